"""The commands that wrap the queue's SQL."""
import contextlib
import json
import os
import pty
import re
import socket
import subprocess

from harness.servers import MariaDB
from harness.util import BUILD, until
from harness.waybill import mark, payload, script


def submit(waybill, job, *options):
    return waybill.command("submit", "-", *options, input=job if isinstance(job, str) else json.dumps(job))


def test_submit_sets_columns_and_exits_with_the_outcome(waybill, log):
    waybill.start()
    options = ["--queue=q", "--priority=-3", "--dedupe-key=it's", "--serial-key=s", "--timeout=1 hour", "--max-tries=2"]

    first = submit(waybill, "\ufeff" + json.dumps(mark(1), indent=1).replace("\n", "\r\n"), *options)
    again = submit(waybill, mark(9), *options, "--wait")
    second = submit(waybill, script("INSERT INTO log (n) VALUES (2)"), "--wait", "--after=1")
    bad = submit(waybill, payload("nowhere"), "--wait")

    assert (first.returncode, first.stdout) == (0, "1\n")
    assert again.returncode == 0 and "job 1: done" in again.stdout and "already" in again.stderr
    assert second.returncode == 0 and "\033" not in second.stdout
    assert bad.returncode == 1 and "abandoned (unknown table)" in bad.stdout and "hint:" in bad.stdout
    job = waybill.job(1)
    assert (job.queue, job.priority, job.dedupe_key, job.timeout, job.max_tries) == ("q", -3, "it's", "01:00:00", 2)
    assert log.numbers() == [1, 2]


def test_mistakes_enqueue_and_change_nothing(waybill):
    waybill.migrate()
    for result, status, words in [
        (submit(waybill, '{"source": {},\n}'), 1, "line 2"),
        (submit(waybill, mark(1), "--priority=high"), 1, "high"),
        (waybill.command("retry", "7"), 1, "job 7 does not exist"),
        (waybill.command("show", "7"), 1, "no job 7"),
        (waybill.command("show", "7; DROP"), 64, "not a job's id"),
        (waybill.command("resolve", "7"), 64, "needs ID OUTCOME"),
        (waybill.command("resolve", "7", "maybe"), 1, "'committed' or 'incomplete'"),
        (waybill.command("show", "7", "--wait"), 64, "no option --wait"),
    ]:
        assert (result.returncode, words in result.stderr) == (status, True), result.stderr
    assert waybill.queue.count("waybill.job") == 0


def test_show_tells_the_story_also_from_the_archive(waybill, log):
    number = waybill.refuse(payload("later", "log"), "unknown table").id
    waybill.connections["src"][0].run("CREATE TABLE later AS SELECT 4 AS n")
    assert waybill.command("retry", str(number)).stdout == f"job {number}: ready\n"
    job = waybill.done(number)

    for _ in ("in the queue", "archived"):
        story = waybill.command("show", str(number)).stdout
        for pattern in ["status +done", "attempt 1\n", 'error +source: table "later"', "rows +1", "state +committed"]:
            assert re.search(pattern, story), story
        facts = json.loads(waybill.command("show", str(number), "--json").stdout)
        assert facts["ledger"]["digest"] == facts["manifest"]["digest"] == job.manifest["digest"]
        waybill.queue.run("DELETE FROM waybill.job")


@contextlib.contextmanager
def screen(waybill, terminal, *arguments):
    """Runs a command, and gives a function that returns all that it has printed."""
    ours, theirs = pty.openpty() if terminal else os.pipe()
    os.set_blocking(ours, False)
    command = [BUILD / "waybill", "-c", waybill.write_config("client.conf"), *arguments]
    process = subprocess.Popen(command, stdout=theirs, env={**waybill.environment, "TERM": "xterm"})
    seen = bytearray()

    def read():
        with contextlib.suppress(BlockingIOError):
            seen.extend(os.read(ours, 1 << 16))
        return seen.decode()

    try:
        yield read
    finally:
        process.kill()
        process.wait()
        os.close(ours), os.close(theirs)


def test_progress_is_a_bar_on_a_terminal_and_lines_elsewhere(waybill, pair, tmp_path):
    src, dst = pair("postgresql", "postgresql")
    src.run("CREATE TABLE t AS SELECT n, repeat('x', 500) AS note FROM generate_series(1, 20000) n; ANALYZE t")
    dst.run(
        """CREATE TABLE t (n integer, note text);
           CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS
               $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END $$;
           CREATE TRIGGER gate BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.n = 3000) EXECUTE FUNCTION gate();
           SELECT pg_advisory_lock(1)"""
    )
    (tmp_path / "job.json").write_text(json.dumps(payload({"table": "t"})))
    progress = r"job 1 \w+: \d+/20000 rows, \d+/s"
    waybill.start()

    with screen(waybill, True, "submit", "--wait", tmp_path / "job.json") as bar:
        until(lambda: re.search(r"\r.*\[[#.]{16}\] " + progress, bar()))
        with screen(waybill, True, "status", "--watch") as watch, screen(waybill, False, "status", "--watch") as lines:
            until(lambda: re.search(r"\[[#.]{16}\] " + progress, watch()))
            until(lambda: len(re.findall(progress, lines())) > 1)
            assert "\033" not in lines() and "#" not in lines()
        dst.run("SELECT pg_advisory_unlock(1)")
        until(lambda: "job 1: done" in bar())


def test_commands_commit_durably_whatever_the_servers_defaults(waybill):
    waybill.migrate()
    waybill.queue.run(
        "ALTER TABLE waybill.job ALTER last_error"
        " SET DEFAULT current_setting('synchronous_commit') || ' ' || current_setting('transaction_isolation')"
    )
    waybill.command("submit", "-", input='{"connection": "dst", "sql": "SELECT 1"}')
    assert waybill.job(1).last_error == "on read committed"


def test_check_sees_a_binary_log_that_is_not_flushed(waybill, database, cleanup):
    class Logging(MariaDB):
        def command(self):
            return [*super().command(), "--log-bin=log", "--server-id=1", "--sync-binlog=0"]

    server = cleanup.enter_context(Logging())
    waybill.connect("dst", database("mariadb", server))
    assert "sync_binlog = 1" in waybill.command("check", "dst").stdout
    server.admin("SET GLOBAL sync_binlog = 1")
    assert waybill.command("check", "dst").returncode == 0


def test_a_payload_is_read_from_an_input_that_cannot_be_opened_again(waybill):
    """As under sudo."""
    waybill.migrate()
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b'{"connection": "dst", "sql": "SELECT 1"}')
        ours.shutdown(socket.SHUT_WR)
        assert waybill.command("submit", "-", stdin=theirs).stdout == "1\n"
