"""Reloading, the watchdog, floods and secrets, with no systemd."""
import json
import os
import signal
import socket
from pathlib import Path

import pytest

from harness.databases import OWN_ENGINES
from harness.relay import CUT, STALL
from harness.util import free_port, until
from harness.waybill import payload, script


def reload(waybill, daemon, word="reloaded", **settings):
    before = daemon.log().count(word)
    waybill.write_config("daemon0.conf", **settings)
    os.kill(daemon.pid, signal.SIGHUP)
    until(lambda: daemon.log().count(word) > before)


def test_a_reload_changes_everything_and_drops_nothing(waybill, database, tmp_path):
    old, new = waybill.connect("dst", database("postgresql")), database("postgresql")
    old.run("SELECT pg_advisory_lock(1)")
    daemon, port = waybill.start(workers=1), free_port()
    held = waybill.submit(script("CREATE TABLE t AS SELECT 1 AS n FROM pg_advisory_xact_lock(1)"), kind="sql")
    waybill.await_job(held, lambda job: job.status == "working")

    waybill.connect("dst", new)

    reload(waybill, daemon, workers=3, spool_dir=tmp_path / "elsewhere")
    waybill.transfer(script("CREATE TABLE t AS SELECT 2 AS n"), kind="sql")
    reload(waybill, daemon, "was refused", workers=0)
    reload(waybill, daemon, "Restart it instead", database=new.address())
    for host in ("127.0.0.1", "localhost"):
        reload(waybill, daemon, metrics=f"{host}:{port}")
    waybill.transfer(script("INSERT INTO t VALUES (3)"), kind="sql")
    old.run("SELECT pg_advisory_unlock(1)")

    assert waybill.done(held).attempt == 1
    assert (old.run("SELECT n FROM t"), new.run("SELECT n FROM t")) == ([(1,)], [(2,), (3,)])
    reload(waybill, daemon, workers=2)
    until(lambda: len(daemon.workers()) == 2)
    assert daemon.stop() == 0 and "idle worker" not in daemon.log()


def test_a_reload_tries_a_mended_connection_at_once(waybill, database):
    dst = waybill.connect("dst", database("postgresql"))
    port, dst.port = dst.port, free_port()
    daemon = waybill.start(retry_delay="1h")
    job = waybill.first_attempt(script("SELECT 1"), kind="sql")

    dst.port = port
    reload(waybill, daemon, retry_delay="1h")

    waybill.done(job.id)


@pytest.fixture
def manager(waybill):
    """Hears what a daemon tells systemd."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0waybill-{os.getpid()}-{free_port()}")
        manager.settimeout(60)
        waybill.environment["NOTIFY_SOCKET"] = "@" + manager.getsockname()[1:].decode()
        yield manager


def test_the_watchdog_is_not_fed_while_maintenance_fails(waybill, manager):
    waybill.start(lease="1s")
    until(lambda: b"WATCHDOG=1\nSTATUS=0 working" in manager.recv(4096))

    waybill.queue.run("ALTER TABLE waybill.schedule RENAME TO broken")
    until(lambda: b"does not exist" in manager.recv(4096))
    assert not any(b"WATCHDOG" in manager.recv(4096) for _ in range(10))

    waybill.queue.run("ALTER TABLE waybill.broken RENAME TO schedule")
    until(lambda: b"WATCHDOG=1" in manager.recv(4096))


def test_the_watchdog_is_fed_while_the_queue_answers_no_login(waybill, manager, relay):
    link = relay(waybill.queue)
    waybill.start(lease="1s", net_timeout="5min")
    until(lambda: b"WATCHDOG=1\nSTATUS=0 working" in manager.recv(4096))

    def fall_silent():
        link.on_request = lambda *_: STALL

    link.when(b"waybill.maintain", CUT, then=fall_silent).wait()
    for _ in range(3):
        until(lambda: b"WATCHDOG=1\nSTATUS=waiting for PostgreSQL" in manager.recv(4096))

    link.on_request = None
    link.cut_all()
    until(lambda: b"WATCHDOG=1\nSTATUS=0 working" in manager.recv(4096))


def test_a_flood_is_summed_up_but_every_first_failure_is_told(waybill, database):
    waybill.connect("dst", database("postgresql"))
    daemon = waybill.start(retry_delay="1ms")
    busy = script("DO $$ BEGIN RAISE 'busy' USING ERRCODE = '40001'; END $$")
    waybill.queue.run(
        "INSERT INTO waybill.job (kind, payload) SELECT 'sql', %s FROM generate_series(1, 100)", [json.dumps(busy)]
    )
    waybill.drain()
    daemon.stop()

    log = daemon.log()
    for number in range(1, 101):
        assert f"job {number} attempt 1: failed" in log and f"job {number} attempt 5: abandoned" in log
    assert log.count(": failed") < 400 and "left out" in log


@pytest.mark.parametrize("engine", OWN_ENGINES[:3])
def test_any_character_works_in_a_password_and_none_shows(waybill, database, tmp_path, engine):
    dst = waybill.connect("dst", database(engine), password_file="dst")
    password = " lark" + "".join(map(chr, range(33, 127))) + "%41+é한}} "
    dst.user, dst.password = f"odd_{dst.name}", None
    if engine == "mariadb":
        password = f"({password})"  # its driver trims the ends
        dst.server.admin(f"GRANT ALL ON {dst.name}.* TO {dst.user} IDENTIFIED BY %s", [password])
    else:
        dst.server.admin(f"CREATE ROLE {dst.user} LOGIN IN ROLE etl PASSWORD %s", [password])
    (tmp_path / "credentials").mkdir()
    (tmp_path / "credentials/dst").touch(0o600)
    (tmp_path / "credentials/dst").write_text(password + "wrong\r\n")
    daemon = waybill.start()
    job = waybill.first_attempt(script("SELECT 1"), kind="sql")
    (tmp_path / "credentials/dst").write_text(password + "\r\n")

    waybill.done(job.id)

    assert "lark" not in daemon.log() + waybill.command("show", str(job.id)).stdout
    for pid in [daemon.pid, *daemon.workers()]:
        assert int(Path(f"/proc/{pid}/coredump_filter").read_text(), 16) == 0
        assert "Max core file size 0 0" in " ".join(Path(f"/proc/{pid}/limits").read_text().split())


@pytest.mark.parametrize(
    "line, words",
    [
        ("postgresql = postgresql://etl:lark@db/x", "chmod o-rwx"),
        ("postgresql = host=db password=lark", "chmod o-rwx"),
        ("odbc = Driver=x; Pwd = {lark}", "chmod o-rwx"),
        ("odbc = Driver=x\npassword_file = {secret}", "chmod o-rwx {secret}"),
        ("postgresql = postgresql://etl:a@lark@db/x", "password_file"),
        ("postgresql = postgresql://etl:lark/b@db/x", "password_file"),
        ("postgresql = postgresql://db:5432/x?user=etl@corp", None),
        ("odbc = Driver=x;UID=etl;PWD=;", None),
    ],
)
def test_a_password_that_others_could_see_is_refused(waybill, tmp_path, line, words):
    config, secret = tmp_path / "open.conf", tmp_path / "secret"
    config.write_text(f"[waybill]\ndatabase = dbname=x\n[connection c]\n{line.replace('{secret}', str(secret))}\n")
    secret.write_text("lark")
    config.chmod(0o644), secret.chmod(0o644)

    result = waybill.command("check", "--offline", config=config)

    assert result.returncode == (78 if words else 0)
    assert (words or "").format(secret=secret) in result.stderr and "lark" not in result.stderr


def test_the_queue_takes_a_password_file(waybill, pair, tmp_path):
    pair("sqlite", "sqlite")
    (tmp_path / "queue").touch(0o600)
    (tmp_path / "queue").write_text(waybill.queue.password)
    waybill.queue.password = None
    waybill.start(password_file=tmp_path / "queue")

    assert waybill.transfer(payload("SELECT 1 AS n", "t", max_rejects=1)).result["rows"] == 1
