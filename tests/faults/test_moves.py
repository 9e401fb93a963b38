"""Connections, ledgers and folders that change under unfinished jobs."""
import json
import shutil

import pytest

from harness.relay import CUT, LOSE_REPLY, final_commit
from harness.util import until
from harness.waybill import mark, script

JOBS = {"transfer": mark(7), "sql": script("INSERT INTO log VALUES (7)")}


def restart(waybill, **settings):
    waybill.daemons[-1].stop()
    waybill.start(retry_delay="1h", **settings)


def leave_in_doubt(waybill, link, kind="transfer"):
    link.when(final_commit(), LOSE_REPLY)
    job = waybill.first_attempt(JOBS[kind], kind=kind)
    assert (job.status, job.outcome) == ("failed", "unresolved")
    return job.id


def ask_again(waybill, number, action="retry"):
    before = waybill.job(number).attempt
    waybill.queue.run(f"SELECT waybill.{action}(%s)", [number])
    return waybill.await_job(number, lambda job: job.attempt > before and job.status != "working")


@pytest.fixture
def target(waybill, pair, relay):
    """Makes a target with the table "log", behind a relay, and a daemon that by default retries only when asked."""

    def make(engine="postgresql", retry_delay="1h"):
        _, dst = pair("sqlite", engine)
        dst.run("CREATE TABLE log (n integer)")
        link = relay(dst)
        waybill.start(retry_delay=retry_delay, workers=1)
        return dst, link

    return make


@pytest.mark.parametrize("engine, kind", [("postgresql", "transfer"), ("postgresql", "sql"), ("mariadb", "transfer")])
@pytest.mark.parametrize("action", ["retry", "abandon"])
def test_another_ledger_settles_no_doubt(waybill, target, database, engine, kind, action):
    dst, link = target(engine)
    number = leave_in_doubt(waybill, link, kind)
    other = waybill.connect("dst", database(engine))
    restart(waybill)

    job = ask_again(waybill, number, action)

    assert job.outcome == "unresolved" and "another ledger" in job.last_error and "log" not in other.tables()
    waybill.connect("dst", dst)
    restart(waybill)
    assert ask_again(waybill, number).status == "done" and dst.count("log") == 1


@pytest.mark.parametrize("kind", JOBS)
def test_a_warm_session_notices_that_its_ledger_was_made_anew(waybill, target, kind):
    dst, link = target(retry_delay="20ms")
    waybill.transfer(mark(1))
    dst.run("UPDATE waybill_turn SET started_us = started_us + 1 WHERE table_hash = 'ledger'")

    link.when(final_commit(), CUT)

    assert waybill.done(waybill.submit(JOBS[kind], kind=kind)).attempt == 2 and dst.count("log WHERE n = 7") == 1


def test_the_deep_check_hides_no_ledger_that_is_further_along_the_search_path(waybill, target):
    dst, link = target()
    number = leave_in_doubt(waybill, link)
    dst.run(f"CREATE SCHEMA {dst.user}")

    assert waybill.command("check", "--deep", "dst").returncode == 0

    assert ask_again(waybill, number).status == "done" and dst.count("log") == 1


def test_check_finds_a_ledger_that_is_another_logins(waybill, target):
    dst, _ = target()
    waybill.transfer(mark(1))
    role = f"sales_{dst.name}"
    dst.server.admin(f"CREATE ROLE {role} LOGIN PASSWORD 'x'; CREATE SCHEMA AUTHORIZATION {role}", database=dst.name)
    waybill.connect("sales", dst, postgresql=f"{dst.address()} user={role} password=x")

    result = waybill.command("check", "sales")

    assert result.returncode == 1 and "waybill_ledger" in result.stdout and "search path" in result.stdout


def test_what_keeps_a_job_in_doubt_is_its_last_error(waybill, target):
    dst, link = target()
    number = leave_in_doubt(waybill, link)
    waybill.connect("dst", dst, read_only="yes")
    restart(waybill)

    job = ask_again(waybill, number, "abandon")

    assert job.outcome == "unresolved" and "read-only" in job.last_error


def fail_with_a_stage(waybill, dst):
    dst.server.admin(f"ALTER DATABASE {dst.name} SET lock_timeout = '200ms'")
    holder = dst.transaction()
    holder.execute("LOCK log IN SHARE MODE")
    job = waybill.first_attempt(mark(7, route="staged"))
    holder.execute("ROLLBACK")
    assert (job.status, job.outcome) == ("failed", "incomplete") and dst.stages()
    return job.id


def test_a_job_is_not_kept_for_a_daemon_that_no_longer_serves_its_queue(waybill, target):
    dst, _ = target()
    number = fail_with_a_stage(waybill, dst)
    restart(waybill, queues="reports")
    waybill.start(spool_dir=waybill.directory / "another")

    assert ask_again(waybill, number).status == "done" and dst.count("log") == 1


def test_a_stage_is_swept_after_its_job_has_become_a_sql_job(waybill, target):
    dst, _ = target()
    number = fail_with_a_stage(waybill, dst)

    waybill.queue.run(
        "SELECT waybill.abandon(%(id)s); UPDATE waybill.job SET kind = 'sql', payload = %(payload)s WHERE id = %(id)s;"
        "SELECT waybill.retry(%(id)s)",
        {"id": number, "payload": json.dumps(JOBS["sql"])},
    )

    waybill.done(number)
    until(lambda: not dst.stages(), "the stage to go")


def test_a_spool_folder_that_was_removed_is_made_again(waybill, target):
    dst, _ = target()
    shutil.rmtree(waybill.spool)
    waybill.transfer(mark(1))

    shutil.rmtree(waybill.spool)
    waybill.spool.symlink_to(waybill.directory / "nowhere")
    assert "cannot be made again" in waybill.first_attempt(mark(2)).last_error and dst.count("log") == 1
    waybill.spool.unlink()
