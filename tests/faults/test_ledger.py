"""Ledgers that cannot be used, or that hold something unexpected."""
import json

import pytest

from harness.bundles import create_notes, enqueue, note, notes
from harness.relay import CUT, final_commit
from harness.util import until
from harness.waybill import mark, payload, script

INSERT = script("INSERT INTO log VALUES (2)")
NO_CREATE = "REVOKE CREATE ON SCHEMA public FROM PUBLIC, pg_database_owner"


@pytest.fixture
def dst(waybill, pair):
    """A target that has its ledger, and one row in the table "log"."""
    _, made = pair("postgresql", "postgresql")
    waybill.transfer(mark(1))
    return made


def submit_with_row(waybill, dst, state, version=1):
    """A job whose batch the ledger knows, though the queue remembers no attempt."""
    number = waybill.submit(INSERT, kind="sql", run_at="infinity")
    dst.run(
        "INSERT INTO waybill_ledger (batch_id, format_version, state, fence, holder, writes, updated_at)"
        " VALUES (%s, %s, %s, 1, 'other', 1, now())",
        [waybill.job(number).batch_id, version, state],
    )
    waybill.queue.run("UPDATE waybill.job SET run_at = now() WHERE id = %s; NOTIFY waybill", [number])
    return number


@pytest.mark.parametrize("state, rows", [("committed", 1), ("fenced", 2)])
def test_a_first_attempt_heeds_a_row_that_is_there(waybill, dst, state, rows):
    waybill.done(submit_with_row(waybill, dst, state))
    assert dst.count("log") == rows


def test_a_row_of_a_newer_format_is_left_alone(waybill, dst):
    job = waybill.await_job(submit_with_row(waybill, dst, "fenced", version=2), lambda job: job.last_error)
    assert "written by a newer Waybill" in job.last_error
    assert (dst.count("log"), dst.count("waybill_ledger WHERE holder = 'other' AND writes = 1")) == (1, 1)


def test_sql_that_deletes_its_own_claim_is_undone(waybill, dst):
    job = waybill.finish(
        waybill.submit({"connection": "dst", "steps": [INSERT["sql"], "DELETE FROM waybill_ledger"]}, kind="sql")
    )
    assert job.status == "abandoned" and "the claim vanished" in job.last_error
    assert dst.count("log") == 1


def test_a_row_that_will_not_stay_is_left_to_a_person(waybill, dst):
    dst.run("CREATE RULE gone AS ON INSERT TO waybill_ledger DO INSTEAD NOTHING")
    job = waybill.await_job(waybill.submit(mark(2, route="staged")), lambda job: job.halfway)
    assert '"missing"' in job.last_error and dst.count("log") == 1


@pytest.mark.parametrize(
    "sql, cure",
    [
        ("REVOKE ALL ON waybill_ledger FROM {}", "Grant this login SELECT, INSERT"),
        (NO_CREATE, "create and drop tables"),
        (f"DROP TABLE waybill_ledger; {NO_CREATE}", "may create tables"),
        ("ALTER TABLE log ADD waybill_row integer", "Rename that column"),
    ],
)
def test_a_target_that_cannot_be_staged_in_says_why(waybill, dst, sql, cure):
    dst.server.admin(sql.format(dst.user), database=dst.name)
    job = waybill.finish(waybill.submit(mark(2, route="staged")))
    assert job.status == "abandoned" and cure in job.last_error and dst.count("log") == 1


def test_a_stage_that_changes_while_it_is_read_is_built_again(waybill, dst):
    dst.run(
        """CREATE SEQUENCE calls; CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           IF nextval('calls') = 1 THEN
               EXECUTE 'DELETE FROM ' || (SELECT tablename FROM pg_tables WHERE tablename LIKE 'waybill_stage%');
           END IF; RETURN NULL; END $$;
           CREATE TRIGGER f AFTER UPDATE ON log EXECUTE FUNCTION f(); ALTER TABLE log ADD v integer"""
    )
    waybill.transfer(payload("SELECT 2 AS n, 0 AS v", "log", mode="upsert", key="n"))
    assert dst.run("SELECT n FROM log ORDER BY n") == [(1,), (2,)]


def test_an_attempt_older_than_the_ledgers_memory_applies_nothing(waybill, dst):
    """Its row could have been pruned, so its absence proves nothing."""
    create_notes(dst)
    waybill.queue.run(
        """CREATE FUNCTION age() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           NEW.claimed_at := NEW.claimed_at - interval '20 days'; RETURN NEW; END $$;
           CREATE TRIGGER z BEFORE UPDATE OF status ON waybill.job FOR EACH ROW
           WHEN (NEW.status = 'working' AND NEW.id > 20) EXECUTE FUNCTION age()"""
    )
    enqueue(waybill, notes(2, 20))
    waybill.drain()
    enqueue(waybill, [note(21)])

    job = waybill.await_job(21, lambda job: job.last_error)
    assert "older than half of prune_after" in job.last_error and dst.count("note") == 19


def test_several_tables_that_are_slow_to_read_are_staged(waybill, dst):
    src, _ = waybill.connections["src"]
    src.run("CREATE TABLE a AS SELECT 1 AS n; CREATE VIEW b AS SELECT 2 AS n FROM pg_sleep(1.5)")
    number = waybill.submit(payload({"tables": ["a", "b"]}))
    until(dst.stages)
    waybill.done(number)
    assert dst.run("SELECT * FROM a, b") == [(1, 2)]


def test_rows_are_pruned_together_and_a_missing_ledger_needs_none(waybill, dst):
    def prune():
        waybill.queue.run("DELETE FROM waybill.job; UPDATE waybill.prunable SET archived_at = '2000-01-01'")
        until(lambda: not waybill.queue.count("waybill.prunable"))

    waybill.transfer(mark(2))
    prune()
    assert dst.count("waybill_ledger") == 0
    waybill.transfer(mark(3))
    dst.run("DROP TABLE waybill_ledger")
    prune()


def test_compare_needs_its_connections(waybill, dst):
    waybill.refuse({**payload("log"), "target": {"connection": "none"}}, "unknown connection", kind="compare")
    waybill.refuse(payload({"connection": "none", "table": "log"}), "unknown connection", kind="compare")


def test_a_batch_that_loses_the_race_for_a_tables_first_turn_is_extracted_again(waybill, dst):
    waybill.transfer(mark(2, mode="replace"))
    (table,) = dst.run("DELETE FROM waybill_turn WHERE table_hash <> 'ledger' RETURNING table_hash")[0]
    rival = dst.transaction()
    rival.execute("INSERT INTO waybill_turn VALUES (%s, 1, 1)", [table])

    number = waybill.submit(mark(3, mode="replace"))
    until(lambda: dst.count("pg_stat_activity WHERE wait_event = 'transactionid' AND datname = current_database()"))
    rival.execute("COMMIT")

    assert waybill.done(number).generation == 2 and dst.run("SELECT n FROM log") == [(3,)]


def test_losing_the_race_to_create_the_ledger_costs_no_try(waybill, dst):
    dst.run("ALTER TABLE waybill_ledger RENAME TO model")
    rival = dst.transaction()
    rival.execute("CREATE TABLE waybill_ledger (LIKE model INCLUDING ALL)")

    number = waybill.submit(mark(2))
    until(lambda: dst.count("pg_stat_activity WHERE wait_event = 'transactionid' AND datname = current_database()"))
    rival.execute("COMMIT")

    assert waybill.done(number).attempt == 1 and dst.count("log") == 2 and dst.count("waybill_ledger") == 1


def test_a_doubt_is_settled_for_a_job_that_may_no_longer_run(waybill, pair, relay):
    _, dst = pair("postgresql", "postgresql")
    relay(dst).when(final_commit(), CUT)
    waybill.start(retry_delay="1h")
    job = waybill.first_attempt(mark(1))
    waybill.daemons[0].stop()
    del waybill.connections["src"]

    waybill.start()
    waybill.queue.run("SELECT waybill.retry(%s)", [job.id])

    assert (job.outcome, waybill.finish(job.id).abandon_reason) == ("unresolved", "unknown connection")
    assert dst.run("SELECT state FROM waybill_ledger") == [("fenced",)] and dst.count("log") == 0


def test_a_working_compare_can_be_abandoned(waybill, dst):
    number = waybill.submit(payload("SELECT 1 AS n FROM pg_sleep(60)", "log"), kind="compare")
    waybill.await_job(number, lambda job: job.phase == "compare")
    waybill.queue.run("SELECT waybill.abandon(%s, 'enough')", [number])
    assert waybill.finish(number).abandon_reason == "enough"


def test_nothing_is_applied_until_the_rows_set_aside_are_recorded(waybill, dst):
    waybill.queue.run("ALTER TABLE waybill.reject RENAME TO away")
    number = waybill.submit(payload("SELECT 2 AS n", apply=INSERT["sql"], max_rejects=1), max_tries=100)
    waybill.await_job(number, lambda job: "could not record" in (job.last_error or ""))
    assert dst.count("log") == 1
    waybill.queue.run("ALTER TABLE waybill.away RENAME TO reject")
    waybill.done(number)
    assert dst.count("log") == 2


def test_rows_are_not_set_aside_because_of_a_cycle(waybill, dst):
    src, _ = waybill.connections["src"]
    for database in (src, dst):
        database.run("CREATE TABLE a (n int PRIMARY KEY); CREATE TABLE b (n int PRIMARY KEY REFERENCES a)")
    dst.run("ALTER TABLE a ADD FOREIGN KEY (n) REFERENCES b")
    waybill.refuse(payload({"tables": ["a", "b"]}, max_rejects=1), "constraint violated", "form a cycle")


def test_a_ledger_that_cannot_be_pruned_is_reported(waybill, dst):
    dst.run(f"REVOKE DELETE ON waybill_ledger FROM {dst.user}")
    waybill.queue.run("DELETE FROM waybill.job; UPDATE waybill.prunable SET archived_at = '2000-01-01'")
    waybill.daemons[0].await_log("could not prune")
    assert waybill.queue.count("waybill.prunable") == dst.count("waybill_ledger") == 1


@pytest.mark.parametrize(
    "table, route", [("waybill_ledger", "auto"), ("waybill_turn", "auto"), ("waybill_chunk", "staged")]
)
def test_a_constraint_added_to_one_of_our_tables_stops_the_batch(waybill, dst, table, route):
    dst.run(f"ALTER TABLE {table} ADD CONSTRAINT meddling CHECK (false) NOT VALID")
    dst.run(f"REVOKE DELETE ON waybill_chunk FROM {dst.user}")

    job = waybill.finish(waybill.submit(mark(2, mode="replace", route=route), max_tries=2))

    assert job.status == "abandoned" and dst.run("SELECT n FROM log") == [(1,)]


def test_giving_up_waits_for_a_fence_that_the_queue_has_forgotten(waybill, pair, relay):
    _, dst = pair("postgresql", "postgresql")
    relay(dst).when(final_commit(), CUT)
    waybill.start(retry_delay="1h")
    job = waybill.first_attempt(mark(1))
    dst.run(
        "INSERT INTO waybill_ledger (batch_id, format_version, state, fence, holder, writes, updated_at)"
        " VALUES (%s, 1, 'fenced', 50, 'other', 1, now())",
        [job.batch_id],
    )

    waybill.queue.run("SELECT waybill.abandon(%s, 'enough')", [job.id])
    waybill.await_job(job.id, lambda job: job.attempt >= 50 and job.status != "working")
    waybill.queue.run("UPDATE waybill.job SET run_at = now(); NOTIFY waybill")

    assert waybill.finish(job.id).abandon_reason == "enough"
    assert dst.value("SELECT fence FROM waybill_ledger") > 50 and dst.count("log") == 0


@pytest.mark.parametrize("trouble", ["down", "cut", "cut later", "renamed", "no chunks"])
def test_a_stage_is_swept_in_the_end(waybill, pair, relay, trouble):
    _, dst = pair("postgresql", "postgresql")
    link = relay(dst)
    link.when(b"DELETE FROM waybill_chunk", CUT)
    waybill.start(retry_delay="1h")
    waybill.queue.run("ALTER TABLE waybill.leftover ALTER sweep_at SET DEFAULT 'infinity'")
    waybill.transfer(mark(1, route="staged"))
    assert dst.stages()

    def sweep():
        waybill.queue.run("UPDATE waybill.leftover SET sweep_at = now()")

    if trouble == "no chunks":
        dst.run("DROP TABLE waybill_chunk")
    else:
        link.down = trouble == "down"
        link.when(b"waybill_chunk" if trouble == "cut later" else b"pg_terminate_backend", CUT)
        if trouble == "renamed":
            # As if a reload had taken the connection away between the claim and the worker.
            waybill.queue.run(
                """CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                   NEW.connection := 'gone'; RETURN NEW; END $$;
                   CREATE TRIGGER f BEFORE UPDATE OF sweeps ON waybill.leftover FOR EACH ROW EXECUTE FUNCTION f()"""
            )
        sweep()
        waybill.daemons[0].await_log("could not sweep")
        link.down, link.on_request = False, None
        waybill.queue.run("DROP FUNCTION IF EXISTS f CASCADE; UPDATE waybill.leftover SET connection = 'dst'")
    sweep()

    until(lambda: not dst.stages() and not waybill.queue.count("waybill.leftover"))


def test_a_spool_of_another_payload_is_not_replayed(waybill, pair, relay):
    src, dst = pair("postgresql", "postgresql")
    src.run("CREATE TABLE log AS SELECT 2 AS n")
    relay(dst).when(final_commit(), CUT)
    waybill.start(retry_delay="1h")
    job = waybill.first_attempt(mark(1))
    forged = json.dumps(payload({"tables": ["log"]}))
    dst.server.admin(
        f"SET session_replication_role = replica; UPDATE waybill.job SET payload = '{forged}'",
        database=waybill.queue.name,
    )

    waybill.queue.run("SELECT waybill.retry(%s)", [job.id])

    assert waybill.done(job.id).generation == 2 and dst.run("SELECT n FROM log") == [(2,)]


def test_a_hint_from_the_server_is_kept(waybill, dst):
    src, _ = waybill.connections["src"]
    for database in (src, dst):
        database.run("CREATE TABLE a (n int PRIMARY KEY); CREATE TABLE b (n int PRIMARY KEY REFERENCES a)")
    src.run("INSERT INTO a VALUES (1)")
    dst.run(
        """ALTER TABLE a ADD FOREIGN KEY (n) REFERENCES b DEFERRABLE;
           CREATE FUNCTION f(n integer DEFAULT 0) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN
           IF n > 0 THEN RAISE 'no' USING HINT = 'Ask accounts.'; END IF; RETURN true; END $$;
           CREATE FUNCTION g() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM f(1); END $$;
           CREATE CONSTRAINT TRIGGER "A" AFTER INSERT ON a INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION g();
           CREATE DOMAIN checked AS integer CHECK (f(VALUE)); CREATE TABLE c (n checked);
           CREATE TABLE d (n int); CREATE RULE r AS ON INSERT TO d DO ALSO INSERT INTO a VALUES (NEW.n)"""
    )

    waybill.refuse(payload({"tables": ["a", "b"]}), "constraint violated", "Ask accounts.")
    dst.run("ALTER TABLE a DROP CONSTRAINT a_n_fkey")
    waybill.refuse(payload("SELECT 1 AS n", "d"), "constraint violated", "COMMIT failed", "Ask accounts.")
    waybill.refuse(payload("SELECT 1 AS n", "c"), "constraint violated", "row 1", "Ask accounts.")
    dst.run("CREATE TABLE e (n timetz)")
    waybill.refuse(payload("SELECT '2020-13-45 10:00+01' AS n", "e"), "value refused", "row 1", "hint: Perhaps")


def test_a_deferred_check_that_may_pass_is_tried_again(waybill, dst):
    dst.run(
        """CREATE SEQUENCE s; CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           IF nextval('s') = 1 THEN RAISE 'busy' USING ERRCODE = '40001'; END IF; RETURN NULL; END $$;
           CREATE CONSTRAINT TRIGGER f AFTER INSERT ON log INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION f()"""
    )
    assert waybill.done(waybill.submit(mark(2, max_rejects=1))).attempt == 2 and dst.count("log") == 2


def test_a_table_of_ours_that_is_out_of_reach_is_not_hidden_by_a_new_one(waybill, dst):
    dst.run(f"DROP TABLE waybill_ledger; REVOKE ALL ON waybill_chunk FROM {dst.user}; CREATE SCHEMA {dst.user}")
    waybill.transfer(mark(2))
    assert dst.run("SELECT tablename FROM pg_tables WHERE schemaname = current_user") == [("waybill_ledger",)]


def test_a_ledger_that_keeps_no_id_still_works(waybill, dst):
    dst.run("DELETE FROM waybill_turn; CREATE RULE r AS ON INSERT TO waybill_turn DO INSTEAD NOTHING")
    waybill.transfer(mark(2))
    assert dst.count("log") == 2


def test_sql_that_commits_under_a_role_that_cannot_see_the_ledger(waybill, dst):
    role = f"lesser_{dst.name}"
    dst.server.admin(f"CREATE ROLE {role} ROLE {dst.user}")

    waybill.transfer({"connection": "dst", "steps": [INSERT["sql"], f"SET ROLE {role}", "COMMIT"]}, kind="sql")

    assert dst.count("log") == 2
