"""A job in a bundle behaves as it does alone."""
import pytest

from harness.bundles import NOTE, audit, bundled, create_notes, enqueue, note, notes
from harness.util import until
from harness.waybill import script


@pytest.fixture
def dst(waybill, database):
    made = create_notes(waybill.connect("dst", database("postgresql")))
    waybill.start()
    return made


def test_each_job_is_its_own_transaction_with_its_own_result(waybill, dst):
    steps = {"connection": "dst", "steps": ["SELECT generate_series(1, 7)", "UPDATE note SET n = n WHERE false"]}
    enqueue(waybill, [*notes(1, 2000), steps, note(2002, expect_rows=1)])
    waybill.drain()
    assert dst.run("SELECT count(*), count(DISTINCT n), count(DISTINCT xmin::text) FROM note") == [(2001, 2001, 2001)]
    assert waybill.queue.run("SELECT DISTINCT status, try_count FROM waybill.job") == [("done", 1)]
    assert [waybill.job(number).result for number in (2000, 2001)] == [
        {"rows": 1, "steps": [1]},
        {"rows": 7, "steps": [7, 0]},
    ]
    assert dst.count("waybill_ledger WHERE state = 'committed'") == 2002
    assert len(bundled(waybill)) > 1500


@pytest.mark.parametrize(
    "bad, reason",
    [
        (note(-1), "constraint violated"),
        (note(400, expect_rows=2, abandon_reason="too few"), "too few"),
        (note(400, "INSERT INTO nowhere VALUES ($1)"), "unknown table"),
        (note(400, "WITH o AS (INSERT INTO orphan VALUES (9)) " + NOTE), "constraint violated"),
        (note(400, parms=[]), "bad payload"),
        (script("ROLLBACK"), "statement refused"),
    ],
)
def test_a_bad_job_takes_no_other_with_it(waybill, dst, bad, reason):
    dst.run("CREATE TABLE orphan (p int REFERENCES orphan (id) INITIALLY DEFERRED, id int UNIQUE)")
    enqueue(waybill, [*notes(1, 399), bad, *notes(401, 800)])
    waybill.drain()
    audit(waybill, dst)
    assert waybill.queue.run("SELECT id, abandon_reason FROM waybill.job WHERE status <> 'done'") == [(400, reason)]
    assert waybill.queue.run("SELECT DISTINCT try_count FROM waybill.job") == [(1,)]
    assert waybill.queue.run("SELECT job_id FROM waybill.failure") == [(400,)]
    assert len(bundled(waybill)) > 400


def test_a_job_that_waits_holds_up_no_other(waybill, dst):
    holder = dst.transaction()
    holder.execute("SELECT pg_advisory_xact_lock(7)")
    waiting = note(400, "INSERT INTO note (n) SELECT $1 FROM pg_advisory_xact_lock(7)")
    enqueue(waybill, [*notes(1, 399), waiting, *notes(401, 800)])
    until(lambda: waybill.queue.count("waybill.job WHERE status = 'done'") == 799)
    holder.execute("COMMIT")
    assert waybill.done(400).try_count == 1 and waybill.failures(400) == []
    audit(waybill, dst)


def test_no_session_state_reaches_the_next_job(waybill, dst, postgres):
    role = f"other_{dst.name}"
    postgres.admin(f"CREATE ROLE {role} ROLE {dst.user}")
    dst.run(
        f"""CREATE SEQUENCE counter;
        CREATE FUNCTION litter(n integer) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
            CREATE TEMP TABLE note (n integer, seen text);
            EXECUTE 'DECLARE left_open CURSOR WITH HOLD FOR SELECT 1';
            PERFORM nextval('counter'), pg_advisory_lock(n);
            SET search_path = pg_temp; SET TimeZone = 'Asia/Seoul'; SET DateStyle = 'German'; SET ROLE {role};
            SET my.secret = 'x';
        END $$;
        CREATE FUNCTION look() RETURNS text LANGUAGE plpgsql AS $$ BEGIN
            RETURN lastval();
        EXCEPTION WHEN object_not_in_prerequisite_state THEN
            RETURN concat_ws(' ', current_user, timestamptz '2020-01-02',
                nullif(current_setting('my.secret', true), ''),
                (SELECT count(*) FROM pg_cursors WHERE is_holdable),
                (SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory'));
        END $$"""
    )
    pairs = [(note(n, "SELECT litter($1)"), note(n, "INSERT INTO note VALUES ($1, look())")) for n in range(1, 151)]
    enqueue(waybill, [job for pair in pairs for job in pair])
    waybill.drain()
    assert dst.run("SELECT seen, count(*) FROM note GROUP BY 1") == [(f"{dst.user} 2020-01-02 00:00:00+00 0 0", 150)]
    assert len(bundled(waybill)) > 50


def test_now_as_a_literal_is_each_jobs_own(waybill, dst):
    sql = "INSERT INTO note VALUES ($1, (timestamptz 'now' = now())::text)"
    enqueue(waybill, [note(number, sql) for number in range(1, 301)])
    waybill.drain()
    assert dst.run("SELECT seen, count(*) FROM note GROUP BY 1") == [("true", 300)] and bundled(waybill)


def test_a_job_with_one_try_runs_alone(waybill, dst):
    enqueue(waybill, notes(1, 100), max_tries=1)
    waybill.drain()
    assert dst.count("note") == 100 and not bundled(waybill)


def test_a_bundle_lends_no_rights(waybill, dst, postgres):
    role = f"stranger_{dst.name}"
    postgres.admin(f"CREATE ROLE {role} ROLE {waybill.queue.user}")
    waybill.queue.run("SELECT waybill.grant_access(%s, 'enqueue'), waybill.pause()", [role])
    enqueue(waybill, notes(1, 300))
    waybill.queue.run(f"SET ROLE {role}")
    enqueue(waybill, notes(301, 310))
    waybill.queue.run("RESET ROLE")
    enqueue(waybill, notes(311, 400))
    waybill.queue.run("SELECT waybill.resume()")
    waybill.drain()
    assert dst.count("note") == 390 and waybill.queue.count("waybill.job WHERE abandon_reason = 'not permitted'") == 10
