"""A private systemd; see box.sh."""
import json
import os
import subprocess
from pathlib import Path

from .util import children, until

SCRIPT = Path(__file__).with_name("box.sh")


class Unavailable(Exception):
    pass


class Box:
    def __init__(self, directory):
        if os.geteuid() != 0:
            raise Unavailable("a private systemd needs root")
        mounts = subprocess.run(["findmnt", "-nt", "cgroup2", "-o", "TARGET"], capture_output=True, text=True).stdout
        own = Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip()
        try:
            subprocess.run(["unshare", "--mount", "--pid", "--net", "--cgroup", "--fork", "true"], check=True)
            self.cgroup = Path(mounts.split()[0] + own) / f"waybill-box-{os.getpid()}"
            self.cgroup.mkdir()
        except (OSError, IndexError, subprocess.CalledProcessError) as error:
            raise Unavailable(f"a private systemd needs namespaces and a cgroup2 of its own: {error}") from None
        (directory / "box").mkdir()
        self.log = directory / "box.log"
        with open(self.log, "w") as log:
            self.outer = subprocess.Popen(
                [SCRIPT, "boot", directory / "box", self.cgroup], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def await_boot(self):
        def booted():
            assert self.outer.poll() is None, self.log.read_text()
            sockets = [f"/proc/{pid}/root/run/systemd/private" for pid in children(self.outer.pid)]
            return (self.cgroup / "init.scope").exists() and any(map(os.path.exists, sockets))

        until(booted, "systemd to boot")
        (self.pid,) = children(self.outer.pid)
        self.root = Path(f"/proc/{self.pid}/root")
        self.run("systemctl is-system-running --wait")

    def attempt(self, command, input=""):
        return subprocess.run(
            [SCRIPT, "enter", str(self.pid), self.cgroup, "sh", "-ec", command],
            input=input,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def run(self, command, input=""):
        result = self.attempt(command, input)
        assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
        return result.stdout.strip()

    def write(self, path, text):
        self.run(f"mkdir -p $(dirname {path}); cat >{path}", text)

    def journal(self, match):
        return [json.loads(line) for line in self.run(f"journalctl -t waybill -a -o json {match}").splitlines()]

    def close(self):
        (self.cgroup / "cgroup.kill").write_text("1")
        self.outer.wait()
        until(lambda: "populated 0" in (self.cgroup / "cgroup.events").read_text(), "the box to empty")
        for folder, _, _ in os.walk(self.cgroup, topdown=False):
            os.rmdir(folder)
