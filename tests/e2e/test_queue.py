"""The job table: its states, its order, and several daemons on it."""
import collections
import itertools
import json
import re
import subprocess

import psycopg2
import pytest

from harness.bundles import create_notes, enqueue, note, notes
from harness.util import BUILD, until
from harness.waybill import mark, payload, script

STATUSES = ["ready", "working", "done", "failed", "abandoned"]
PATHS = {
    "ready": [],
    "working": ["working"],
    "done": ["working", "done"],
    "failed": ["working", "failed"],
    "abandoned": ["abandoned"],
}
MOVES = {
    ("ready", "working"),
    ("working", "done"),
    ("working", "failed"),
    ("working", "abandoned"),
    ("failed", "ready"),
    ("failed", "abandoned"),
    ("ready", "abandoned"),
    ("abandoned", "ready"),
}


def job_in(waybill, status):
    number = waybill.submit({})
    for step in PATHS[status]:
        waybill.queue.run("UPDATE waybill.job SET status = %s WHERE id = %s", [step, number])
    return number


def test_database_allows_only_the_documented_moves(waybill):
    waybill.migrate()
    allowed = set()
    for old, new in itertools.product(STATUSES, STATUSES + ["deleted"]):
        try:
            waybill.queue.run("UPDATE waybill.job SET status = %s WHERE id = %s", [new, job_in(waybill, old)])
            allowed.add((old, new))
        except psycopg2.errors.CheckViolation:
            pass
    assert allowed == MOVES | {(status, status) for status in STATUSES}


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE waybill.job SET batch_id = gen_random_uuid()",
        "UPDATE waybill.job SET enqueued_by = 'postgres'",
        "UPDATE waybill.job SET attempt = attempt - 1",
        "UPDATE waybill.job SET payload = '[]'",
        "DELETE FROM waybill.job",
        "TRUNCATE waybill.job",
        "INSERT INTO waybill.job (payload, status) VALUES ('{}', 'done')",
        "INSERT INTO waybill.job (payload, enqueued_by) VALUES ('{}', 'postgres')",
    ],
)
def test_database_refuses(waybill, statement):
    waybill.migrate()
    job_in(waybill, "working")
    with pytest.raises(psycopg2.errors.CheckViolation):
        waybill.queue.run(statement)


def test_status_shows_all_five_with_zeros(waybill):
    waybill.migrate()
    job_in(waybill, "ready"), job_in(waybill, "ready"), job_in(waybill, "abandoned")
    assert waybill.queue.run("SELECT status, jobs, oldest_age IS NOT NULL FROM waybill.status") == [
        ("ready", 2, True),
        ("working", 0, False),
        ("done", 0, False),
        ("failed", 0, False),
        ("abandoned", 1, True),
    ]


def test_deleted_and_old_jobs_are_archived_with_their_reasons(waybill, log):
    bad = waybill.refuse(payload("nowhere"), "unknown table").id
    waiting = waybill.submit(mark(1), run_at="infinity")
    waybill.queue.run("DELETE FROM waybill.job WHERE id = %s", [waiting])
    waybill.start(archive_after="0s")

    until(lambda: not waybill.queue.count("waybill.job"))
    assert waybill.queue.run(
        "SELECT id, status, abandon_reason, outcome, jsonb_array_length(history)"
        " FROM waybill.job_archive ORDER BY id"
    ) == [(bad, "abandoned", "unknown table", "incomplete", 1), (waiting, "abandoned", "deleted", "incomplete", 0)]


def test_jobs_run_by_priority_then_time_and_not_early(waybill, log):
    waybill.migrate()
    waybill.submit(mark(4), priority=5)
    waybill.submit(mark(3))
    waybill.submit(mark(2), run_at="2001-01-01")
    waybill.submit(mark(1), priority=-1)
    late = waybill.submit(mark(5), priority=-9, run_at="infinity")
    waybill.start(workers=1)

    until(lambda: len(log.numbers()) == 4)
    waybill.queue.run("UPDATE waybill.job SET run_at = now() + '0.3 s' WHERE id = %s", [late])
    job = waybill.done(late)

    assert log.numbers() == [1, 2, 3, 4, 5]
    assert waybill.queue.value("SELECT claimed_at >= run_at FROM waybill.job WHERE id = %s", [job.id])


def test_reaped_jobs_that_no_daemon_can_settle(waybill, log):
    """A payload that cannot be read was never applied. One whose target is unknown here may have been."""
    waybill.migrate()
    elsewhere = {**mark(1), "target": {"connection": "gone", "table": "log"}}
    unreadable, applied, unapplied = [waybill.submit(each) for each in ({}, elsewhere, elsewhere)]
    waybill.queue.run("UPDATE waybill.job SET status = 'working', attempt = 1, try_count = 1, doubt_from = 1")
    waybill.start(retry_delay="1h")

    assert waybill.finish(unreadable).abandon_reason == "bad payload"
    for number, outcome, status in [(applied, "committed", "done"), (unapplied, "incomplete", "abandoned")]:
        job = waybill.await_job(number, lambda job: job.attempt == 2 and job.status == "failed")
        assert job.outcome == "unresolved" and "unknown connection" in job.last_error
        assert waybill.queue.value("SELECT waybill.resolve(%s, %s, 'I looked')", [number, outcome]) == status
        assert (waybill.job(number).outcome, waybill.job(number).result["note"]) == (outcome, "I looked")
    with pytest.raises(psycopg2.Error, match="not failed and unresolved"):
        waybill.queue.run("SELECT waybill.resolve(%s, 'committed', '')", [unapplied])


def test_infinite_run_at_holds_up_nothing(waybill, log):
    waybill.migrate()
    waybill.queue.run("UPDATE waybill.job SET run_at = 'infinity' WHERE id = %s", [job_in(waybill, "failed")])

    waybill.transfer(mark(1), run_at="-infinity")
    waybill.transfer(mark(2))


def test_jobs_on_one_table_take_turns_unless_both_append(waybill, log):
    log.run("CREATE SCHEMA other; CREATE TABLE other.log (n integer)")
    waybill.start(workers=4)
    slow = waybill.submit(payload("SELECT 1 AS n FROM pg_sleep(1)", "public.log", mode="replace"))
    waybill.await_job(slow, lambda job: job.status == "working")

    later = waybill.submit(payload("SELECT 2 AS n", '"log"'))
    waybill.transfer(payload("SELECT 3 AS n", "other.log", mode="replace"))

    waybill.done(later)
    assert log.numbers() == [1, 2]


@pytest.mark.parametrize("blocked_by", ["serial_key", "turn"])
def test_a_long_blocked_backlog_holds_up_no_other_job(waybill, log, blocked_by):
    waybill.migrate()
    waybill.queue.run(
        "INSERT INTO waybill.job (payload, serial_key) SELECT %s, %s FROM generate_series(1, 50000)",
        [
            json.dumps(payload("SELECT 1 AS n FROM pg_sleep(600)", "busy", mode="replace")),
            "one" if blocked_by == "serial_key" else None,
        ],
    )

    for number in range(5):
        waybill.transfer(mark(number))

    assert waybill.queue.count("waybill.job WHERE status = 'working'") == 1


def test_insert_notifies_and_polling_covers_for_it(waybill, log):
    waybill.start()
    waybill.queue.run("LISTEN waybill")
    waybill.transfer(mark(1))
    assert waybill.queue.connection.notifies

    waybill.queue.run("ALTER TABLE waybill.job DISABLE TRIGGER wake")
    waybill.transfer(mark(2))


def test_of_two_inserts_that_begin_together_one_notifies_and_the_other_runs_without_it(waybill, log):
    waybill.start()
    waybill.queue.run("LISTEN waybill")
    first, second = (waybill.queue.connect().cursor() for _ in range(2))

    def hundredth_of_start(cursor):
        cursor.execute("ROLLBACK; BEGIN; SELECT (extract(epoch FROM now()) * 100)::bigint")
        return cursor.fetchone()

    until(lambda: hundredth_of_start(first) == hundredth_of_start(second))
    for number, cursor in enumerate([first, second], 1):
        cursor.execute("INSERT INTO waybill.job (payload) VALUES (%s)", [json.dumps(mark(number))])
    second.execute("COMMIT")
    first.execute("ROLLBACK")

    waybill.drain()
    assert log.numbers() == [2] and not waybill.queue.connection.notifies


def test_a_row_that_someone_has_locked_holds_up_no_other(waybill, log):
    waybill.migrate()
    locked, other = waybill.submit(mark(1)), waybill.submit(mark(2))
    holder = waybill.queue.connect().cursor()
    holder.execute("BEGIN; SELECT FROM waybill.job WHERE id = %s FOR UPDATE", [locked])
    waybill.start()

    waybill.done(other)
    holder.connection.close()
    waybill.done(locked)
    assert log.numbers() == [2, 1]


def test_two_daemons_drain_a_thousand_jobs_once_each(waybill, log):
    waybill.start(workers=3), waybill.start(workers=3)
    waybill.queue.run(
        "INSERT INTO waybill.job (payload) SELECT unnest(%s::jsonb[])", [[json.dumps(mark(n)) for n in range(1000)]]
    )
    waybill.drain()

    assert collections.Counter(log.numbers()) == collections.Counter(range(1000))
    assert waybill.queue.run(
        "SELECT status, count(*), count(DISTINCT worker_id), max(attempt)" " FROM waybill.job GROUP BY 1"
    ) == [("done", 1000, 2, 1)]
    assert log.count("waybill_ledger WHERE state = 'committed'") == 1000


def test_job_of_a_killed_daemon_is_reaped_and_finishes(waybill, log):
    first = waybill.start()
    number = waybill.submit(payload("SELECT 7 AS n FROM pg_sleep(1)", "log"))
    waybill.await_job(number, lambda job: job.status == "working")
    workers = first.workers()
    first.kill()
    second = waybill.start()

    job = waybill.done(number)
    assert (log.numbers(), job.attempt, job.try_count) == ([7], 2, 2)
    assert "reaped" in second.log()
    until(
        lambda: not any(subprocess.run(["readlink", f"/proc/{pid}/exe"], capture_output=True).stdout for pid in workers)
    )


def test_retries_back_off_then_the_job_is_abandoned_and_can_be_retried(waybill, log):
    log.run(
        """CREATE FUNCTION busy() RETURNS trigger LANGUAGE plpgsql AS
               $$ BEGIN RAISE 'try later' USING ERRCODE = 'deadlock_detected'; END $$;
               CREATE TRIGGER busy BEFORE INSERT ON log EXECUTE FUNCTION busy()"""
    )
    waybill.start(retry_delay="100ms")

    job = waybill.finish(waybill.submit(mark(1), max_tries=4))

    assert (job.status, job.abandon_reason, job.try_count, job.attempt) == ("abandoned", "out of tries", 4, 4)
    assert job.abandon_date and "try later" in job.last_error and "40P01" in job.last_error
    gaps = [
        gap
        for gap, in waybill.queue.run(
            "SELECT extract(epoch FROM failed_at - lag(failed_at) OVER (ORDER BY attempt))"
            " FROM waybill.failure ORDER BY attempt OFFSET 1"
        )
    ]
    assert all(gap >= least for gap, least in zip(gaps, [0.1, 0.2, 0.4], strict=True))
    assert (log.numbers(), log.stages(), waybill.spools()) == ([], [], [])

    log.run("DROP TRIGGER busy ON log")
    waybill.queue.run("UPDATE waybill.job SET payload = %s; SELECT waybill.retry(%s)", [json.dumps(mark(2)), job.id])
    retried = waybill.done(job.id)
    assert (retried.batch_id, retried.attempt, retried.try_count, log.numbers()) == (job.batch_id, 5, 1, [2])


def test_serial_key_after_and_dedupe_key(waybill, log):
    waybill.migrate()
    slow = waybill.submit(payload("SELECT 1 AS n FROM pg_sleep(0.3)", "log"), serial_key="k", dedupe_key="once")
    second = waybill.submit(mark(2), serial_key="k", priority=-1)
    waybill.submit(mark(3), after=[slow, second], priority=-2)
    bad = waybill.submit(payload("nowhere"))
    orphan = waybill.submit(mark(4), after=[bad])
    waybill.queue.run(
        "INSERT INTO waybill.job (payload, dedupe_key) VALUES (%s, 'once') ON CONFLICT DO NOTHING",
        [json.dumps(mark(5))],
    )
    waybill.start(workers=4)
    waybill.drain()

    assert log.numbers() == [1, 2, 3]
    assert waybill.job(orphan).abandon_reason == "dependency abandoned"


@pytest.mark.parametrize("ending", ["abandon", "timeout"])
def test_a_job_that_is_stopped_for_good_does_not_wait_for_its_queue(waybill, log, ending):
    waybill.start()
    slow = payload("SELECT 1 AS n FROM pg_sleep(600)", "log", mode="replace")
    stopped = waybill.submit(slow, queue="bulk", max_tries=1 + (ending == "abandon"), timeout="2 s")
    waybill.await_job(stopped, lambda job: job.attempt)
    behind = waybill.submit(mark(2))

    waybill.queue.run("SELECT waybill.pause('bulk')")
    if ending == "abandon":
        waybill.queue.run("SELECT waybill.abandon(%s)", [stopped])

    waybill.done(behind)
    assert waybill.job(stopped).status == "abandoned" and log.numbers() == [2]


@pytest.mark.parametrize("change", ["after = '{1}'", "serial_key = 'k'"])
def test_a_job_that_has_been_attempted_cannot_be_made_to_wait(waybill, change):
    waybill.migrate()
    job_in(waybill, "ready")
    number = job_in(waybill, "failed")

    with pytest.raises(psycopg2.Error, match="no longer be made to wait"):
        waybill.queue.run(f"UPDATE waybill.job SET {change} WHERE id = %s", [number])
    waybill.queue.run("UPDATE waybill.job SET after = NULL, serial_key = NULL")


def test_only_the_owner_and_listed_roles_may_use_a_connection(waybill, log, postgres):
    role = f"clerk_{waybill.queue.name}"
    postgres.admin(f"CREATE ROLE {role}_team; CREATE ROLE {role} LOGIN IN ROLE {role}_team")
    waybill.connections["src"][1]["roles"] = f"nobody, {role}_team"
    waybill.connect("open", log, roles=f"{role}_team")
    waybill.start()
    waybill.queue.run(f"GRANT USAGE ON SCHEMA waybill TO {role}; GRANT INSERT ON waybill.job TO {role}")
    clerk = postgres.connect(waybill.queue.name, user=role).cursor()
    for target in ("dst", "open"):
        clerk.execute(
            "INSERT INTO waybill.job (payload) VALUES (%s)",
            [json.dumps({**mark(1), "target": {"connection": target, "table": "log"}})],
        )
    clerk.connection.close()

    assert waybill.finish(1).abandon_reason == "not permitted"
    assert waybill.done(2).enqueued_by == role and log.numbers() == [1]


def test_many_migrations_at_once_and_the_printed_script(waybill, database):
    config = waybill.write_config()
    racers = [
        subprocess.Popen(
            [BUILD / "waybill", "-c", config, "migrate"], env=waybill.environment, stdout=subprocess.DEVNULL
        )
        for _ in range(6)
    ]
    assert [racer.wait() for racer in racers] == [0] * 6
    by_hand = database("postgresql")
    script = waybill.command("migrate", "--print", config="/no/such/file").stdout

    by_hand.client(script + script)

    listing = (
        "SELECT proname, prosrc FROM pg_proc WHERE pronamespace = 'waybill'::regnamespace"
        " UNION ALL SELECT relname, '' FROM pg_class WHERE relnamespace = 'waybill'::regnamespace ORDER BY 1"
    )
    assert by_hand.run(listing) == waybill.queue.run(listing)
    assert waybill.queue.run("SELECT version FROM waybill.migration ORDER BY 1") == [(1,), (2,), (3,)]


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_queue_is_upgraded_with_its_jobs(waybill, database, version):
    dst = waybill.connect("dst", database("postgresql"))
    dst.run("CREATE TABLE t (n integer)")
    printed = waybill.command("migrate", "--print").stdout
    later = rf"(?s)IF installed < [{version + 1}-9] THEN\nINSERT INTO waybill.migration.*?END IF;"
    waybill.queue.client(re.sub(later, "", printed))
    assert waybill.queue.value("SELECT max(version) FROM waybill.migration") == version
    number = waybill.submit(script("INSERT INTO t VALUES (1)"), kind="sql")

    waybill.start()

    assert waybill.done(number) and dst.count("t") == 1
    assert waybill.queue.count("pg_indexes WHERE indexname IN ('job_parked', 'job_abandoned')") == 2


def test_no_job_is_passed_over_or_left_working_under_an_old_snapshot(waybill, database):
    """Claims then go on from a bookmark, and the reaper takes its time."""
    dst = create_notes(waybill.connect("dst", database("postgresql")))
    waybill.start()
    holder = waybill.queue.connect().cursor()
    holder.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    # As slow as a search would be after a hundred thousand jobs.
    waybill.queue.run(
        "ALTER FUNCTION waybill.ready_queues RENAME TO quick;"
        "CREATE FUNCTION waybill.ready_queues() RETURNS text[] RETURN (SELECT waybill.quick() FROM pg_sleep(0.01))"
    )
    enqueue(waybill, notes(1, 1000))
    waybill.drain()

    waybill.submit(note(1001), kind="sql", priority=-1, run_at="2000-01-01")
    waybill.queue.run(
        "INSERT INTO waybill.job (kind, payload, queue) VALUES ('sql', %s, 'other');"
        "UPDATE waybill.job SET status = 'working', attempt = 1, worker_id = 'gone' WHERE queue = 'other'",
        [json.dumps(note(1002))],
    )

    waybill.drain()
    assert dst.run("SELECT count(*), count(DISTINCT n) FROM note") == [(1002, 1002)]


def test_health_reads_no_job_that_is_done(waybill, postgres):
    waybill.migrate()
    postgres.admin(
        "SET session_replication_role = replica; INSERT INTO waybill.job (payload, status, finished_at)"
        " SELECT '{}', 'done', now() FROM generate_series(1, 20000); ANALYZE waybill.job",
        database=waybill.queue.name,
    )

    plan = json.dumps(waybill.queue.value("EXPLAIN (FORMAT JSON) TABLE waybill.health"))

    assert '"job_abandoned"' in plan and not re.search(r'"Seq Scan",[^{]*"Relation Name": "job"', plan)


def test_a_newer_schema_is_refused_at_start_and_while_running(waybill):
    running = waybill.start()
    waybill.queue.run("INSERT INTO waybill.migration VALUES (99, 'from the future')")

    assert running.process.wait(30) == 78
    for command in ("run", "migrate"):
        result = waybill.command(command)
        assert result.returncode == 78 and "version 99" in result.stderr and "Upgrade" in result.stderr
