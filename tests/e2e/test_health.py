"""What the queue says of itself, and its upkeep."""
import json
import os
import subprocess

import pytest

from harness.util import free_port, until
from harness.waybill import mark, script


def problems(waybill):
    return dict(waybill.queue.run("SELECT name, detail FROM waybill.health WHERE NOT ok"))


def test_stale_working_rows_are_critical_until_a_daemon_starts(waybill, log):
    waybill.migrate()
    waybill.queue.run(
        "INSERT INTO waybill.job (payload) SELECT %s FROM generate_series(1, 847);"
        "UPDATE waybill.job SET status = 'working'",
        [json.dumps(mark(1))],
    )
    result = waybill.command("status")
    assert result.returncode == 2 and "847 working jobs" in result.stdout
    assert set(problems(waybill)) == {"daemon", "reaper", "leases", "archiver"}

    waybill.start()
    waybill.drain()
    assert len(log.numbers()) == 847 and waybill.command("status").returncode == 0


def test_jobs_that_wait_too_long_or_for_no_daemon(waybill, log):
    waybill.start(queues="default, fast")
    number = waybill.submit(mark(1), queue="slow")
    assert list(problems(waybill)) == ["queues"] and '"slow" (1 due)' in problems(waybill)["queues"]

    waybill.queue.run("UPDATE waybill.job SET run_at = now() - interval '1 hour'")
    assert '"slow" has had jobs due for 01:00' in problems(waybill)["backlog"]
    assert waybill.command("status").returncode == 1
    assert 'a daemon that serves queue "slow"' in waybill.command("show", str(number)).stdout

    waybill.start(queues="slow")
    waybill.done(number)
    assert problems(waybill) == {}


def test_a_connection_that_is_down_and_a_rise_in_abandoned_jobs(waybill, log):
    log.port = free_port()
    waybill.start(retry_delay="1h")
    waybill.first_attempt(mark(1))
    for _ in range(10):
        waybill.refuse({}, "bad payload")

    found = problems(waybill)
    assert set(found) == {"connections", "abandoned"}
    assert "dst cannot be reached" in found["connections"] and "10 jobs" in found["abandoned"]

    waybill.queue.run("UPDATE waybill.job SET abandon_date = now() - interval '2 hours' WHERE status = 'abandoned'")
    assert "abandoned" not in problems(waybill)


@pytest.mark.skipif(os.geteuid() != 0, reason="a small file system needs root")
def test_a_filling_spool(waybill):
    waybill.spool.mkdir()
    mount = f'mount -t tmpfs -o size=8m tmpfs {waybill.spool} && exec "$@"'
    if subprocess.run(["unshare", "-m", "sh", "-c", mount, "-", "true"]).returncode:
        pytest.skip("this root may not mount a file system")
    waybill.start(prefix=["unshare", "-m", "sh", "-c", mount, "-"])

    assert "8192 kB free" in until(lambda: problems(waybill).get("spool"))


def test_a_broken_archiver_shows_and_stops_nothing_else(waybill, log):
    waybill.migrate()
    waybill.queue.run("ALTER TABLE waybill.job_archive ADD CONSTRAINT jammed CHECK (false)")
    waybill.queue.run("UPDATE waybill.job SET status = 'abandoned' WHERE id = %s", [waybill.submit({})])
    waybill.start(archive_after="0s")

    waybill.transfer(mark(1))
    assert "jammed" in until(lambda: problems(waybill).get("archiver"))

    waybill.queue.run("ALTER TABLE waybill.job_archive DROP CONSTRAINT jammed")
    until(lambda: waybill.queue.count("waybill.job_archive") == 2 and not problems(waybill))


def test_a_large_backlog_is_archived_and_kept_until_a_retention_is_set(waybill):
    waybill.migrate()
    waybill.queue.run(
        "INSERT INTO waybill.job (payload) SELECT '{}' FROM generate_series(1, 5000);"
        "UPDATE waybill.job SET status = 'abandoned', abandon_date = now() - interval '91 days' * (id > 1)::int"
    )
    keeper = waybill.start()
    until(lambda: waybill.queue.count("waybill.job_archive") == 4999)
    assert (
        waybill.queue.value("SELECT max(n) FROM (SELECT count(*) n FROM waybill.job_archive GROUP BY archived_at) b")
        == 500
    )
    keeper.stop()

    waybill.queue.run("UPDATE waybill.job_archive SET archived_at = now() - interval '2 days' WHERE id > 2")
    waybill.start(archive_retention="1d")
    until(lambda: waybill.queue.count("waybill.job_archive") == 1)
    assert waybill.queue.count("waybill.job") == 1


@pytest.mark.parametrize("engine", ["postgresql", "mariadb", "sqlite"])
def test_ledger_rows_are_pruned_only_long_after_their_jobs_are_archived(waybill, database, engine):
    dst = waybill.connect("dst", database(engine))
    old, recent, present = [waybill.transfer(script("SELECT 1"), kind="sql") for _ in range(3)]
    waybill.queue.run("DELETE FROM waybill.job WHERE id <> %s", [present.id])

    waybill.queue.run(
        "UPDATE waybill.prunable SET archived_at = now() - interval '31 days' WHERE batch_id = %s", [old.batch_id]
    )
    until(lambda: waybill.queue.count("waybill.prunable") == 1)

    assert {batch for batch, in dst.run("SELECT batch_id FROM waybill_ledger")} == {recent.batch_id, present.batch_id}


def test_an_outage_matters_only_to_jobs_that_are_due(waybill):
    waybill.migrate()
    waybill.queue.run("INSERT INTO waybill.outage (connection, probe_at, last_error) VALUES ('dst', now(), 'refused')")
    number = waybill.submit(script("SELECT 1"), kind="sql", run_at="2099-01-01")

    assert "connections" not in problems(waybill)
    assert waybill.queue.value("SELECT waybill.story(%s) ->> 'waiting_for'", [number]) == "its run_at"
    waybill.queue.run("UPDATE waybill.job SET run_at = now()")
    assert "connections" in problems(waybill)


def test_a_schedules_abandoned_job_shows_from_the_archive_too(waybill):
    waybill.start()
    waybill.queue.run(
        "INSERT INTO waybill.schedule (name, cron, payload, next_run) VALUES ('s', '@yearly', '{}', now())"
    )
    until(lambda: "last_runs" in problems(waybill))

    waybill.queue.run("DELETE FROM waybill.job")

    assert "last_runs" in problems(waybill)
