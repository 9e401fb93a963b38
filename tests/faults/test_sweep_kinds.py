"""Every kind of job, cut at its first exchange with the target, then at its second, and so on."""
import itertools

import pytest

from harness.relay import CUT
from harness.waybill import payload, script

ADD = "UPDATE total SET n = n + 1"
ROWS = "SELECT 1 AS id, {0} AS n UNION ALL SELECT 2, {1}"
POST = ADD + " * (SELECT count(*) FROM {stage})"
STEPS = ["SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "SAVEPOINT mine", ADD]


# Each is given the number of its run, and adds 1 to the total, if not otherwise then by a trigger on t.
JOBS = {
    "mirror": lambda n: payload("s", "t", mode="mirror"),
    "increment": lambda n: payload("s", "t", mode="upsert", cursor="n", lookback=1),
    "tables": lambda n: payload({"tables": [{"table": "s", "target": "t"}, "other"]}, mode="replace"),
    "rejects": lambda n: payload(ROWS.format(n, -1), "t", mode="upsert", max_rejects=1),
    "apply": lambda n: payload(ROWS.format(n, "NULL"), apply=POST, key="n", max_rejects=1),
    "steps": lambda n: {"connection": "dst", "steps": STEPS},
}
TRIGGERS = {
    "postgresql": f"""CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {ADD}; RETURN NULL; END $$;
        CREATE TRIGGER f AFTER INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION f()""",
    "mariadb": f"""CREATE TRIGGER i AFTER INSERT ON t FOR EACH ROW {ADD};
        CREATE TRIGGER u AFTER UPDATE ON t FOR EACH ROW {ADD}""",
}


def sweep(waybill, link, run):
    """Gives the number of exchanges that were cut."""
    waybill.start(workers=1, retry_delay="1ms")
    run(1)
    for skip in itertools.count():
        trap = link.when(b"", CUT, skip=skip)
        run(skip + 2)
        link.on_request = None
        if not trap.link:
            return skip


@pytest.mark.parametrize("engine, kind", itertools.product(TRIGGERS, JOBS))
def test_each_exchange(waybill, pair, relay, engine, kind):
    src, dst = pair("postgresql", engine)
    src.run("CREATE TABLE s (id integer PRIMARY KEY, n integer); INSERT INTO s VALUES (1, 0)")
    src.run("CREATE TABLE other (n integer)")
    dst.run("CREATE TABLE t (id serial PRIMARY KEY, n integer CHECK (n > 0)); CREATE TABLE total AS SELECT 0 AS n")
    dst.run(TRIGGERS[engine])

    def run(number):
        src.run("UPDATE s SET n = %s", [number])
        waybill.done(waybill.submit(JOBS[kind](number), kind="sql" if kind == "steps" else "transfer"))
        assert dst.value("SELECT n FROM total") == number
        assert kind in ("apply", "steps") or dst.run("SELECT * FROM t") == [(1, number)]

    assert sweep(waybill, relay(dst), run) > 6


def test_each_exchange_with_a_new_target(waybill, pair, relay):
    _, dst = pair("postgresql", "postgresql")

    def run(number):
        dst.run("DROP TABLE IF EXISTS t, waybill_ledger, waybill_turn, waybill_chunk, waybill_cursor")
        waybill.done(waybill.submit(payload(ROWS.format(number, 0), "t", mode="upsert", key="id")))
        assert dst.run("SELECT * FROM t ORDER BY id") == [(1, number), (2, 0)]

    assert sweep(waybill, relay(dst), run) > 20


@pytest.mark.parametrize(
    "engine, setup, sql",
    [
        ("postgresql", f"; CREATE PROCEDURE p() LANGUAGE plpgsql AS $$ BEGIN {ADD}; COMMIT; END $$", "CALL p()"),
        ("mariadb", "; ALTER TABLE total ENGINE = MyISAM", ADD),
    ],
)
def test_each_exchange_of_sql_that_commits_by_itself(waybill, database, relay, engine, setup, sql):
    """It runs once, or is left to a person; never twice."""
    dst = waybill.connect("dst", database(engine))
    dst.run("CREATE TABLE total AS SELECT 0 AS n" + setup)

    def run(_):
        dst.run("UPDATE total SET n = 0")
        job = waybill.await_job(waybill.submit(script(sql), kind="sql"), lambda job: job.finished_at or job.halfway)
        assert (job.status, dst.value("SELECT n FROM total")) in [("done", 1), ("failed", 0), ("failed", 1)]

    assert sweep(waybill, relay(dst), run) > 6


@pytest.mark.parametrize("first_fate", ["abandoned", "half committed"])
def test_each_exchange_after_an_operators_retry(waybill, pair, relay, first_fate):
    """The ledger row then has an old fence, or a claim that a person has undone."""
    _, dst = pair("postgresql", "postgresql")
    dst.run("CREATE TABLE total AS SELECT 0 AS n; CREATE TABLE gate (n integer)")
    link = relay(dst)
    waybill.start(workers=1, retry_delay="1ms")
    gate = {"sql": "SELECT 1 FROM gate", "expect_rows": 1}

    def retry(number, skip):
        trap = link.when(b"", CUT, skip=skip)
        waybill.queue.run("SELECT waybill.retry(%s)", [number])
        job = waybill.await_job(number, lambda job: job.finished_at or job.halfway)
        link.on_request = None
        return job, trap

    for skip in itertools.count():
        dst.run("DELETE FROM gate; UPDATE total SET n = 0")
        if first_fate == "abandoned":
            number = waybill.refuse(payload("SELECT 1 AS n", apply=[gate, ADD]), "unexpected row count").id
            retry(number, 10**9)
        else:
            number = waybill.submit({"connection": "dst", "steps": ["COMMIT", gate, ADD]}, kind="sql")
            waybill.await_job(number, lambda job: job.halfway and job.status == "failed")
            waybill.queue.run("SELECT waybill.resolve(%s, 'incomplete')", [number])
        dst.run("INSERT INTO gate VALUES (1)")

        job, trap = retry(number, skip)

        total = dst.value("SELECT n FROM total")
        assert (job.status, total) == ("done", 1) or (job.halfway and total <= 1 and first_fate != "abandoned")
        if not trap.link:
            break
    assert skip > 10
