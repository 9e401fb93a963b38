"""Spools and stages that are damaged or left behind, and batches that come out of order."""
import itertools
import signal

import pytest

from harness.books import ROUTES
from harness.databases import ENGINES, SERVER_ENGINES
from harness.injector import FAIL, FREEZE, HANG, KILL
from harness.util import send_signal, until
from harness.waybill import payload


def freeze_before_transaction(injector, engine, skip):
    """The source's own transaction does not count."""
    begin = {
        "mariadb": "START TRANSACTION",
        "sqlite": "BEGIN IMMEDIATE",
        "sqlserver": "BEGIN TRANSACTION",
        "oracle": "LOCK TABLE",
    }.get(engine)
    injector.arm(FREEZE, begin or "BEGIN", skip=skip + (not begin))


@pytest.mark.parametrize("engine, route", itertools.product(ENGINES, ROUTES))
def test_full_disk(waybill, books, injector, engine, route):
    books = books(engine)
    waybill.start()
    injector.arm(FAIL, ".open", skip=6, times=1_000_000)

    number = books.post(route, rows=3000, width=1000, max_tries=100)

    job = waybill.await_job(number, lambda job: job.attempt > 2 and job.status == "failed")
    assert "No space left" in job.last_error and job.outcome == "incomplete" and books.rows_of(number) == 0
    injector.disarm()
    books.settle(number)
    books.await_tidy()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("damage", ["header", "last chunk", "manifest", "cut short", "removed"])
def test_damaged_spool_is_extracted_again_and_never_mixed(waybill, pair, injector, engine, damage):
    src, dst = pair("postgresql", engine)
    src.run("CREATE TABLE t AS SELECT n, 'old' AS age, repeat('x', 1000) AS note FROM generate_series(1, 3000) n")
    waybill.start()
    injector.arm(HANG, "INSERT INTO waybill_chunk", skip=1)
    number = waybill.submit(payload("t", route="staged"))
    worker = injector.wait()
    (spool,) = until(lambda: list(waybill.spool.glob("*.sealed")))
    assert spool.stat().st_mode & 0o777 == 0o600
    src.run("UPDATE t SET age = 'new'")
    data = bytearray(spool.read_bytes())
    data[{"header": 40, "manifest": -5}.get(damage, -100_000)] ^= 1
    spool.unlink() if damage == "removed" else spool.write_bytes(data[: 2_000_000 if damage == "cut short" else None])

    send_signal([worker], signal.SIGKILL)

    assert waybill.done(number).generation == 2
    assert dst.run("SELECT age, count(*), count(DISTINCT n) FROM t GROUP BY age") == [("new", 3000, 3000)]
    assert (dst.stages(), waybill.spools()) == ([], [])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM {} WHERE n = 1500",
        "INSERT INTO {} VALUES (1, 7, 'x', 9999)",
        "UPDATE {} SET n = 7, waybill_row = 9999 WHERE n = 1500",
        "UPDATE {} SET n = 7, waybill_row = 0 WHERE n = 1500",
        "DELETE FROM waybill_chunk WHERE chunk = 2",
        "DELETE FROM waybill_chunk WHERE chunk > 2",
        "UPDATE waybill_chunk SET row_count = 1 WHERE chunk = 2",
        "UPDATE waybill_chunk SET checksum = 'other' WHERE chunk = 2",
        "INSERT INTO waybill_chunk VALUES ('{}', 99, 1, 'extra')",
        "DROP TABLE {}",
    ],
)
def test_stage_that_was_tampered_with_is_built_again(waybill, books, injector, engine, statement):
    books = books(engine)
    waybill.start()
    freeze_before_transaction(injector, engine, skip=3)
    number = books.post("staged", rows=1700, width=1000)
    worker = injector.wait()
    (stage,) = books.target.stages()
    assert books.target.count(stage) == 1700

    books.target.run(statement.format(stage))
    send_signal([worker], signal.SIGCONT)

    books.settle(number)
    books.await_tidy()


@pytest.mark.parametrize("engine, route", itertools.product(SERVER_ENGINES, ROUTES))
def test_target_altered_after_it_was_described(waybill, pair, injector, engine, route):
    _, dst = pair("sqlite", engine)
    dst.run("CREATE TABLE t (n decimal(5,2))")
    waybill.transfer(payload("SELECT 1 AS n", "t"))
    freeze_before_transaction(injector, engine, skip=0)
    number = waybill.submit(payload("SELECT 1.25 AS n", "t", route=route))
    worker = injector.wait()

    change = {"postgresql": "ALTER n TYPE", "sqlserver": "ALTER COLUMN n"}.get(dst.engine, "MODIFY n")
    dst.run(f"ALTER TABLE t {change} decimal(5,1)")
    send_signal([worker], signal.SIGCONT)

    assert waybill.finish(number).abandon_reason == "value refused" and dst.count("t") == 1


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("mode", ["upsert", "replace"])
@pytest.mark.parametrize("newer_connection", ["dst", "alias"])
def test_older_batch_never_overwrites_a_newer(waybill, pair, injector, engine, mode, newer_connection):
    src, dst = pair("postgresql", engine)
    waybill.connect("alias", dst)
    src.run("CREATE TABLE price (id integer PRIMARY KEY, cents integer); INSERT INTO price VALUES (1, 100)")
    waybill.start(retry_delay="1h")
    injector.arm(KILL, "state = 'committed'")
    older = waybill.submit(payload("price", mode=mode))
    waybill.await_job(older, lambda job: job.status == "failed")
    src.run("UPDATE price SET cents = 200")

    newer = waybill.submit({**payload("price", mode=mode), "target": {"connection": newer_connection}})
    waybill.transfer(payload("price", "unrelated"))
    if newer_connection == "alias":
        waybill.done(newer)
    else:
        assert waybill.job(newer).attempt == 0
    waybill.queue.run("SELECT waybill.retry(%s)", [older])

    waybill.done(older), waybill.done(newer)
    assert dst.run("SELECT cents FROM price") == [(200,)]


def test_operators_retry_extracts_todays_rows(waybill, pair, injector):
    src, dst = pair("postgresql", "postgresql")
    src.run("CREATE TABLE price AS SELECT 100 AS cents")
    waybill.start(retry_delay="1h")
    injector.arm(KILL, "state = 'committed'")
    number = waybill.submit(payload("price"))
    waybill.await_job(number, lambda job: job.status == "failed")
    src.run("UPDATE price SET cents = 200")

    waybill.queue.run("SELECT waybill.abandon(%s), waybill.retry(%s)", [number, number])

    assert waybill.done(number).generation == 2 and dst.run("SELECT cents FROM price") == [(200,)]


@pytest.mark.parametrize("engine", ENGINES)
def test_orphans_are_swept_and_live_ones_are_not(waybill, books, injector, engine):
    books = books(engine)
    daemon = waybill.start(retry_delay="1h")
    injector.arm(KILL, "state = 'committed'", times=3)
    deleted, abandoned, live = [books.post("staged") for _ in range(3)]
    until(lambda: waybill.queue.count("waybill.job WHERE status = 'failed'") == 3)
    assert daemon.stop() == 0 and len(books.target.stages()) == len(waybill.spools()) == 3
    foreign = waybill.spool / ("0" * 8 + waybill.spools()[0].name[8:])
    foreign.touch()
    waybill.queue.run("DELETE FROM waybill.job WHERE id = %s; SELECT waybill.abandon(%s)", [deleted, abandoned])

    waybill.start()

    until(lambda: waybill.queue.count("waybill.leftover") == 1 and len(waybill.spools()) == 2)
    batch = waybill.job(live).batch_id
    assert [batch.replace("-", "") in stage for stage in books.target.stages()] == [True] and foreign.exists()
    waybill.queue.run("SELECT waybill.retry(%s)", [live])
    assert books.settle(live).generation == 1


@pytest.mark.parametrize("engine", ENGINES)
def test_claim_that_was_committed_halfway_is_never_rerun(waybill, books, injector, engine):
    books = books(engine)
    waybill.start(retry_delay="1h")
    injector.arm(KILL, "state = 'committed'")
    number = books.post("staged")
    waybill.await_job(number, lambda job: job.status == "failed")
    books.target.run("UPDATE waybill_ledger SET state = 'claimed'")

    waybill.queue.run("SELECT waybill.retry(%s)", [number])

    job = waybill.await_job(number, lambda job: job.attempt == 2 and job.status != "working")
    assert (job.status, job.outcome, books.rows_of(number)) == ("failed", "unresolved", 0)
