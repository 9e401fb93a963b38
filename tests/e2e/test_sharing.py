"""How jobs share workers and connections."""
import json

import pytest

from harness.util import free_port, until
from harness.waybill import mark, payload, script


def slow(seconds, table="log"):
    return payload(f"SELECT 0 AS n FROM pg_sleep({seconds})", table)


def test_a_paused_queue_starts_nothing_and_holds_up_no_other(waybill, log):
    waybill.start()
    assert waybill.command("pause", "night").stdout == "queue night: paused\n"
    waybill.queue.run("INSERT INTO waybill.job (payload, queue) VALUES (%s, 'night')", [json.dumps(mark(1))])

    waybill.transfer(mark(2))
    assert waybill.job(1).attempt == 0 and "to be resumed" in waybill.command("show", "1").stdout

    assert waybill.command("resume", "night").returncode == 0
    waybill.done(1)
    assert log.numbers() == [2, 1]


def test_order_holds_across_queues(waybill, log):
    waybill.migrate()
    for number, queue, priority in [(3, "b", 1), (1, "c", 0), (2, "a", 0), (4, "a", 1), (5, "c", 1)]:
        waybill.submit(mark(number), queue=queue, priority=priority)
    waybill.start(workers=1)
    waybill.drain()
    assert log.numbers() == [1, 2, 3, 4, 5]


def test_max_jobs_binds_all_daemons_together_and_no_other_connection(waybill, log):
    waybill.connect("dst", log, max_jobs=2)
    waybill.connect("free", log)
    waybill.start(workers=4), waybill.start(workers=4)
    for connection in ("dst", "free"):
        waybill.transfer(script("SELECT 1", connection), kind="sql")
    log.run("SELECT pg_advisory_lock(1)")
    for _ in range(6):
        waybill.submit(script("SELECT pg_advisory_xact_lock_shared(1)"), kind="sql")

    until(lambda: log.count("pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()") >= 2)
    waybill.transfer(script("SELECT 1", "free"), kind="sql")
    assert waybill.queue.count("waybill.job WHERE status = 'working'") == 2

    log.run("SELECT pg_advisory_unlock(1)")
    waybill.drain()


def test_long_transfers_leave_room_for_short_jobs(waybill, log):
    waybill.start(workers=2)
    long_ones = [waybill.submit(slow(600)) for _ in range(3)]
    short = waybill.submit(mark(1))
    statement = waybill.submit(script("INSERT INTO log (n) VALUES (2)"), kind="sql")

    waybill.done(short), waybill.done(statement)

    assert log.numbers() == [2, 1]
    jobs = [waybill.job(number) for number in long_ones]
    assert [(job.status, job.attempt, job.try_count) for job in jobs] == [("working", 1, 1)] * 2 + [("ready", 1, 0)]

    waybill.queue.run("SELECT waybill.abandon(%s, 'enough')", [long_ones[0]])
    assert waybill.finish(long_ones[0]).abandon_reason == "enough"
    waybill.await_job(long_ones[2], lambda job: job.attempt == 2)


def test_a_sql_job_ends_at_its_timeout_or_when_it_is_abandoned(waybill, log):
    waybill.start()
    stuck = {"connection": "dst", "steps": ["INSERT INTO log (n) VALUES (1)", "SELECT pg_sleep(600)"]}
    timed, given_up = waybill.submit(stuck, kind="sql", timeout="0.5 s", max_tries=2), waybill.submit(stuck, kind="sql")
    waybill.await_job(given_up, lambda job: job.status == "working")

    assert waybill.command("abandon", str(given_up), "not today").returncode == 0

    assert waybill.finish(given_up).abandon_reason == "not today"
    assert waybill.finish(timed).abandon_reason == "out of tries" and "timeout" in waybill.job(timed).last_error
    assert (
        log.numbers() == []
        and log.count("pg_stat_activity WHERE query = 'SELECT pg_sleep(600)' AND datname = current_database()") == 0
    )


BACKLOGS = {
    "after a waiting job": "SELECT '{1}'::bigint[], NULL FROM generate_series(1, 10000)",
    "after an abandoned job": "SELECT '{2}'::bigint[], NULL FROM generate_series(1, 10000)",
    "a chain": "SELECT ARRAY[CASE n WHEN 3 THEN 1 ELSE n - 1 END], NULL FROM generate_series(3, 10000) n",
    "one serial key": "SELECT NULL::bigint[], 'k' FROM generate_series(1, 10000)",
}


@pytest.mark.parametrize("backlog", BACKLOGS)
def test_jobs_that_wait_for_others_are_passed_over_only_once(waybill, log, backlog):
    waybill.migrate()
    waybill.submit({}, run_at="infinity", serial_key="k"), waybill.submit({})
    waybill.queue.run(
        f"INSERT INTO waybill.job (payload, after, serial_key) SELECT '{{}}', * FROM ({BACKLOGS[backlog]}) b"
    )
    daemon = waybill.start()

    waybill.done(waybill.submit(mark(1)))

    assert waybill.queue.count("waybill.job WHERE status = 'ready' AND NOT parked") == 1
    assert "keep trying" not in daemon.log()


def test_waiting_jobs_notice_each_way_in_which_a_wait_can_end(waybill, log):
    waybill.migrate()
    never, doomed, deleted, rekeyed = [
        waybill.submit(mark(0), run_at="infinity", serial_key=key) for key in (None, None, "a", "b")
    ]
    orphan = waybill.submit(mark(0), after=[never, doomed])
    grandchild = waybill.submit(mark(0), after=[orphan])
    freed = [waybill.submit(mark(1), serial_key="a"), waybill.submit(mark(2), serial_key="b")]
    freed += [waybill.submit(mark(3), after=[never]), waybill.submit(mark(4), after=freed, serial_key="a")]
    waybill.start()
    until(lambda: waybill.queue.count("waybill.job WHERE parked") == 6)

    waybill.queue.run("SELECT waybill.abandon(%s); DELETE FROM waybill.job WHERE id = %s", [doomed, deleted])
    waybill.queue.run("UPDATE waybill.job SET serial_key = NULL WHERE id = %s", [rekeyed])
    waybill.queue.run("UPDATE waybill.job SET after = NULL WHERE id = %s", [freed[2]])

    assert waybill.finish(grandchild).abandon_reason == "dependency abandoned"
    assert [waybill.done(number).attempt for number in freed] == [1] * 4
    assert log.numbers().index(4) > max(log.numbers().index(1), log.numbers().index(2))


def test_a_retry_that_is_not_committed_holds_up_no_other_job(waybill, log, database):
    waybill.connect("down", database("postgresql")).port = free_port()
    waybill.start()
    held = waybill.submit(script("SELECT 1", "down"), kind="sql", run_at="infinity")
    probing = waybill.first_attempt(script("SELECT 1", "down"), kind="sql")
    operator = waybill.queue.connect().cursor()
    operator.execute("BEGIN; SELECT waybill.retry(%s)", [held])

    attempt = waybill.job(probing.id).attempt
    waybill.await_job(probing.id, lambda job: job.attempt > attempt + 1)
    waybill.transfer(mark(1))
    operator.connection.close()
