"""Who may do what."""
import json

import psycopg2
import pytest

from harness.util import until
from harness.waybill import mark, payload, script


@pytest.fixture
def person(waybill, postgres, cleanup):
    waybill.migrate()

    def make(name, level=None):
        role = f"{name} of {waybill.queue.name}"
        postgres.admin(f'CREATE ROLE "{role}" LOGIN')
        if level:
            waybill.queue.run("SELECT waybill.grant_access(%s, %s)", [role, level])
        connection = postgres.connect(waybill.queue.name, user=role)
        cleanup.callback(connection.close)

        def run(sql, params=None):
            cursor = connection.cursor()
            cursor.execute(sql, params)
            return cursor.fetchall() if cursor.description else cursor.rowcount

        run.role = role
        return run

    return make


def refused(run, *statements):
    for statement in statements:
        with pytest.raises(psycopg2.errors.InsufficientPrivilege):
            run(statement)


ENQUEUE = "INSERT INTO waybill.job (payload, dedupe_key) VALUES (%s, %s) ON CONFLICT DO NOTHING RETURNING id"
SCHEDULE = "INSERT INTO waybill.schedule (name, cron, payload) VALUES ('s', '@yearly', '{}')"
PRIVATE = ["job", "batch", "failure", "reject", "job_archive"]


def test_an_enqueuer_has_only_its_own_jobs(waybill, pair, person):
    _, dst = pair("postgresql", "postgresql")
    dst.run("CREATE TABLE t (n integer CHECK (n > 0))")
    ann, bob, reader = person("ann", "enqueue"), person("bob", "enqueue"), person("reader", "read")
    for _, settings in waybill.connections.values():
        settings["roles"] = ann.role
    waybill.start()
    for job in [payload("SELECT 0 AS n", "t", max_rejects=1), payload("nowhere"), payload("nowhere")]:
        waybill.finish(ann(ENQUEUE, [json.dumps(job), None])[0][0])
    waybill.queue.run("DELETE FROM waybill.job WHERE id = 3")

    for table in PRIVATE:
        assert ann(f"SELECT * FROM waybill.{table}") == reader(f"SELECT * FROM waybill.{table}") != []
        assert bob(f"SELECT * FROM waybill.{table}") == []
    assert bob("SELECT waybill.story(1), waybill.story(3), waybill.overview() IS NULL") == [(None, None, False)]
    assert bob("UPDATE waybill.job SET priority = 9") == 0
    refused(
        bob,
        "SELECT waybill.retry(2)",
        "SELECT waybill.abandon(2)",
        "SELECT waybill.pause()",
        "DELETE FROM waybill.job",
        "UPDATE waybill.job SET status = 'done'",
        f"INSERT INTO waybill.job (payload, enqueued_by) VALUES ('{{}}', '{ann.role}')",
        "INSERT INTO waybill.job (payload, batch_id) VALUES ('{}', gen_random_uuid())",
        f"SELECT waybill.grant_access('{bob.role}', 'operate')",
        "SELECT waybill.sign_off('{}')",
        SCHEDULE,
    )
    refused(reader, "INSERT INTO waybill.job (payload) VALUES ('{}')", "SELECT waybill.retry(2)")

    ann(
        "UPDATE waybill.job SET payload = %s WHERE id = 2; SELECT waybill.retry(2)",
        [json.dumps(payload("SELECT 5 AS n", "t"))],
    )
    waybill.done(2)
    theirs = bob(ENQUEUE, [json.dumps(payload("SELECT 6 AS n", "t")), "once"])[0][0]
    assert bob(ENQUEUE, ["{}", "once"]) == []
    assert waybill.finish(theirs).abandon_reason == "not permitted" and dst.run("SELECT n FROM t") == [(5,)]


def test_an_operator_cannot_borrow_anothers_connections(waybill, log, person):
    operator = person("operator", "operate")
    owners = waybill.submit(mark(1), run_at="infinity")
    waybill.queue.run(SCHEDULE)
    waybill.start()

    refused(operator, "UPDATE waybill.job SET payload = '{}'", "UPDATE waybill.schedule SET owner = 'etl'")
    operator(
        "UPDATE waybill.schedule SET kind = 'sql', payload = %s, next_run = now()",
        [json.dumps(script("DROP TABLE log"))],
    )
    job = waybill.finish(until(lambda: waybill.queue.value("SELECT last_job_id FROM waybill.schedule")))
    assert (job.enqueued_by, job.abandon_reason) == (operator.role, "not permitted")

    operator("SELECT waybill.pause(), waybill.resume(), waybill.retry(%s)", [owners])
    waybill.done(owners)
    assert operator("DELETE FROM waybill.job") == 2
    assert operator("SELECT DISTINCT archived_by FROM waybill.job_archive") == [(operator.role,)]


def test_no_one_has_access_until_it_is_granted(waybill, person):
    stranger, former = person("stranger"), person("former", "operate")
    waybill.queue.run("SELECT waybill.grant_access(%s, 'none')", [former.role])
    for run in (stranger, former):
        refused(run, "SELECT * FROM waybill.status", "SELECT waybill.pause()")
    with pytest.raises(psycopg2.Error, match="unknown level"):
        waybill.queue.run("SELECT waybill.grant_access(%s, 'all')", [former.role])


def test_every_function_pins_its_search_path(waybill):
    waybill.migrate()
    assert not waybill.queue.run(
        "SELECT proname FROM pg_proc WHERE pronamespace = 'waybill'::regnamespace"
        " AND ('search_path=pg_catalog, pg_temp' = ANY (proconfig)) IS NOT TRUE"
    )
