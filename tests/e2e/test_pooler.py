"""The queue, a source and a target behind PgBouncer in transaction mode."""
import json

import psycopg2
import pytest

from harness.pooler import PgBouncer
from harness.util import until
from harness.waybill import mark, payload, script


@pytest.fixture
def pooled(postgres, waybill, cleanup):
    def route(*databases, size=3):
        bouncer = cleanup.enter_context(PgBouncer(postgres, size))
        cleanup.callback(waybill.close)
        for database in databases:
            database.port = bouncer.port

    return route


def test_two_daemons_poll_and_keep_only_the_lease(waybill, log, pooled):
    pooled(waybill.queue)
    first, second = waybill.start(lease="3s"), waybill.start(lease="3s")
    waybill.queue.run(
        "INSERT INTO waybill.job (payload) SELECT unnest(%s::jsonb[])", [[json.dumps(mark(n)) for n in range(100)]]
    )
    waybill.drain()
    assert waybill.queue.count("waybill.job WHERE attempt > 1") == 0

    slow = waybill.submit(payload("SELECT 100 AS n FROM pg_sleep(1)", "log"))
    owner = waybill.await_job(slow, lambda job: job.status == "working").worker_id
    (first if f":{first.pid}:" in owner else second).kill()

    assert waybill.done(slow).attempt == 2
    assert sorted(log.numbers()) == list(range(101))
    assert waybill.command("status").returncode == 0
    assert (
        waybill.queue.count(
            f"pg_locks l JOIN pg_stat_activity a USING (pid) WHERE datname = '{waybill.queue.name}'"
            " AND locktype = 'advisory' AND mode = 'ShareLock'"
        )
        == 0
    )


def test_no_setting_is_relied_on_or_left_behind(waybill, pair, pooled):
    src, dst = pair("postgresql", "postgresql")
    pooled(waybill.queue, src, dst, size=1)
    for each in (src, dst):
        each.run("CREATE TABLE t (id integer PRIMARY KEY, span interval, ratios float8[])")
    src.run("INSERT INTO t VALUES (1, '-1 day +2 hours', '{0.1234567890123456}')")
    steps = ["SET search_path = pg_catalog", "SET work_mem = '7MB'", "CREATE TEMP TABLE left_behind ()"]

    waybill.transfer({"connection": "dst", "steps": steps}, kind="sql")
    waybill.transfer(payload("t", mode="upsert"))
    waybill.transfer(
        script("SELECT FROM t WHERE current_setting('synchronous_commit') = 'on'", expect_rows=1), kind="sql"
    )

    assert dst.client("SELECT * FROM t") == src.client("SELECT * FROM t")
    until(lambda: not dst.stages())
    for each in (waybill.queue, src, dst):
        cursor = psycopg2.connect(each.address()).cursor()
        cursor.execute(
            "SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val"
            " AND name NOT LIKE 'tcp_%' AND name <> 'transaction_isolation'"
            " AND name NOT IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone')"
            " UNION ALL SELECT relname FROM pg_class WHERE relpersistence = 't'"
        )
        assert cursor.fetchall() == []
        cursor.connection.close()


def test_settings_that_a_job_commits_lead_no_attempt_to_another_ledger(waybill, database, pooled):
    dst = waybill.connect("dst", database("postgresql"))
    dst.run("CREATE SCHEMA app; CREATE TABLE app.a AS SELECT 0 AS n")
    pooled(dst, size=1)
    busy = "DO $$ BEGIN RAISE 'busy' USING ERRCODE = '40001'; END $$"
    steps = ["SET search_path = app", "UPDATE a SET n = n + 1", "COMMIT", busy]

    job = waybill.first_attempt({"connection": "dst", "steps": steps}, kind="sql")
    waybill.transfer(script("SELECT FROM public.waybill_ledger", expect_rows=2), kind="sql")

    assert (job.halfway, dst.value("SELECT n FROM app.a")) == (True, 1)
