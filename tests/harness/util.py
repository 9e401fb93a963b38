"""Small helpers that every part of the harness uses."""
import itertools
import os
import random
import socket
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("WAYBILL_BUILD", ROOT / "build"))
SANITIZED = BUILD.name == "sanitize"
PORTS = itertools.count(random.randrange(500))


def free_port():
    """A port below the ephemeral range, so that no client takes it while its server restarts."""
    lane = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 40
    while True:
        port = 12000 + lane * 500 + next(PORTS) % 500
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
                return port
            except OSError:
                continue


def until(condition, what="a condition", timeout=60):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return result


def children(pid):
    """The ids of a process's children."""
    found = []
    for task in Path(f"/proc/{pid}/task").glob("*"):
        try:
            found += [int(child) for child in (task / "children").read_text().split()]
        except OSError:
            continue
    return found


def send_signal(pids, number):
    for pid in pids:
        try:
            os.kill(pid, number)
        except ProcessLookupError:
            continue


def process_status(pid, field):
    for line in Path(f"/proc/{pid}/status").read_text().splitlines():
        if line.startswith(field + ":"):
            return line.split()[1]
    return None
