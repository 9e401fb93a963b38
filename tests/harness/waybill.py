"""A queue, its configuration and its daemons, driven as a user would drive them."""
import json
import os
import signal
import subprocess
import types

from .util import BUILD, ROOT, children, process_status, send_signal, until

FAST = {"workers": 2, "retry_delay": "20ms"}


def sanitizer_options(directory):
    report = f"log_path={directory}/sanitizer"
    return {
        "ASAN_OPTIONS": f"{report}:verify_asan_link_order=0:handle_segv=0:fast_unwind_on_malloc=1",
        "UBSAN_OPTIONS": f"{report}:print_stacktrace=1",
        "LSAN_OPTIONS": f"suppressions={ROOT}/tests/harness/leaks.txt:print_suppressions=0",
    }


class Daemon:
    def __init__(self, command, environment, log):
        self.log_path = log
        with open(log, "ab") as output:
            self.process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stderr=output)
        self.pid = self.process.pid

    def log(self):
        return self.log_path.read_text()

    def await_log(self, text):
        until(lambda: text in self.log() or self.process.poll() is not None, f'"{text}" in the log')
        assert text in self.log(), self.log()

    def workers(self):
        return children(self.pid)

    def signal_all(self, number):
        send_signal([self.pid, *self.workers()], number)

    def peak_mib(self):
        return max(int(process_status(pid, "VmHWM")) for pid in [self.pid, *self.workers()]) / 1024

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Waybill:
    def __init__(self, directory, queue):
        self.directory, self.queue = directory, queue
        self.spool = directory / "spool"
        self.settings = dict(FAST)
        self.connections = {}
        self.environment = {**os.environ, "TZ": "Europe/Berlin", **sanitizer_options(directory)}
        self.environment.pop("JOURNAL_STREAM", None)
        self.environment.pop("NOTIFY_SOCKET", None)
        self.daemons = []

    def connect(self, name, database, **settings):
        self.connections[name] = (database, settings)
        return database

    def write_config(self, name="waybill.conf", **overrides):
        sections = {
            "waybill": {"database": self.queue.address(), "spool_dir": self.spool, **self.settings, **overrides}
        }
        for connection, (database, settings) in self.connections.items():
            sections[f"connection {connection}"] = {**database.settings(), **settings}
        path = self.directory / name
        path.write_text(
            "".join(
                f"[{title}]\n" + "".join(f"{key} = {value}\n" for key, value in lines.items())
                for title, lines in sections.items()
            )
        )
        path.chmod(0o600)
        return path

    def command(self, *arguments, config=None, **options):
        return subprocess.run(
            [BUILD / "waybill", "-c", config or self.write_config(), *arguments],
            text=True,
            capture_output=True,
            env=self.environment,
            timeout=60,
            **options,
        )

    def migrate(self):
        result = self.command("migrate")
        assert result.returncode == 0, result.stderr

    def start(self, binary="waybill", prefix=(), wait=True, config=None, **overrides):
        number = len(self.daemons)
        config = config or self.write_config(f"daemon{number}.conf", **overrides)
        daemon = Daemon(
            [*prefix, BUILD / binary, "-c", config, "run"], self.environment, self.directory / f"daemon{number}.log"
        )
        self.daemons.append(daemon)
        if wait:
            daemon.await_log("ready")
        return daemon

    def submit(self, payload, **columns):
        columns = {"payload": payload if isinstance(payload, str) else json.dumps(payload), **columns}
        return self.queue.value(
            f"INSERT INTO waybill.job ({', '.join(columns)})"
            f" VALUES ({', '.join(['%s'] * len(columns))}) RETURNING id",
            list(columns.values()),
        )

    def job(self, number):
        return types.SimpleNamespace(
            **self.queue.value(
                "SELECT to_jsonb(j) - 'payload' || jsonb_build_object('outcome', b.outcome, 'generation', b.generation)"
                " FROM waybill.job j JOIN waybill.batch b ON b.job_id = j.id WHERE id = %s",
                [number],
            )
        )

    def await_job(self, number, condition, timeout=60):
        try:
            return until(lambda: condition(job := self.job(number)) and job, timeout=timeout)
        except TimeoutError:
            raise AssertionError(f"job {number} is stuck: {self.job(number)}") from None

    def finish(self, number, timeout=60):
        return self.await_job(number, lambda job: job.status in ("done", "abandoned"), timeout)

    def done(self, number, timeout=60):
        job = self.finish(number, timeout)
        assert job.status == "done", job.last_error
        return job

    def transfer(self, payload, **columns):
        """Runs a job that must succeed at its first attempt."""
        job = self.first_attempt(payload, **columns)
        assert (job.status, job.attempt) == ("done", 1), job.last_error
        return job

    def refuse(self, payload, reason, *words, **columns):
        """Runs a job that must be abandoned at its first attempt, with these words in its error, and a hint."""
        job = self.first_attempt(payload, **columns)
        assert (job.status, job.abandon_reason, job.attempt) == ("abandoned", reason, 1), job.last_error
        for word in (*words, "\nhint: "):
            assert word in job.last_error, job.last_error
        return job

    def first_attempt(self, payload, **columns):
        if not self.daemons:
            self.start()
        number = self.submit(payload, **columns)
        self.await_job(number, lambda job: job.attempt, timeout=10)
        return self.await_job(number, lambda job: job.finished_at or job.last_error, timeout=180)

    def drain(self, timeout=120):
        until(
            lambda: not self.queue.count("waybill.job WHERE status NOT IN ('done', 'abandoned')"),
            "the queue to drain",
            timeout,
        )

    def failures(self, number):
        return [
            error
            for error, in self.queue.run(
                "SELECT error FROM waybill.failure WHERE job_id = %s ORDER BY attempt", [number]
            )
        ]

    def spools(self):
        return sorted(self.spool.glob("*"))

    def close(self):
        for daemon in self.daemons:
            if daemon.process.poll() is None:
                daemon.signal_all(signal.SIGCONT)
                daemon.process.terminate()
                # A second signal hands running jobs back at once.
                daemon.process.send_signal(signal.SIGINT)
        for daemon in self.daemons:
            try:
                daemon.process.wait(15)
            except subprocess.TimeoutExpired:
                daemon.kill()


def payload(source, target=None, **options):
    """From connection "src" to "dst". A source with a space in it is a query."""
    source = source if isinstance(source, dict) else {"query" if " " in source else "table": source}
    return {
        "source": {"connection": "src", **source},
        "target": {"connection": "dst", **({"table": target} if target else {})},
        **options,
    }


def mark(number, **options):
    """A transfer that appends its number to the table "log"."""
    return payload(f"SELECT {number} AS n", "log", **options)


def script(sql, connection="dst", **keys):
    return {"connection": connection, "sql": sql, **keys}
