"""A fault at the first exchange, then at the second, and so on, until a run meets none."""
import itertools
import signal

import pytest

from harness.books import ROUTES
from harness.databases import ENGINES, SERVER_ENGINES
from harness.injector import FAIL, FREEZE, KILL
from harness.relay import CUT, LOSE_REPLY, ORPHAN, final_commit
from harness.util import send_signal, until
from harness.waybill import payload


def anything(link, data):
    return True


def sweep(run):
    """Calls run(0), run(1) and so on while it says that its fault happened. Returns how often it did."""
    return next(skip for skip in itertools.count() if not run(skip))


@pytest.mark.parametrize("engine, route", itertools.product(SERVER_ENGINES, ROUTES))
@pytest.mark.parametrize("fate", [CUT, LOSE_REPLY, ORPHAN, "kill"])
def test_each_exchange_with_the_target(waybill, books, relay, engine, route, fate):
    books = books(engine)
    link = relay(books.target)
    daemon = waybill.start(workers=1, retry_delay="1ms")

    def run(skip):
        link.cut_all()
        trap = link.when(
            anything,
            skip=skip,
            **({"then": lambda: send_signal(daemon.workers(), signal.SIGKILL)} if fate == "kill" else {"fate": fate})
        )
        # With one try, the same fault must end in the truth: done and there, or abandoned and absent.
        tries = 1 if skip % 3 == 2 else 5
        job = waybill.finish(books.post(route, max_tries=tries))
        link.on_request = None
        assert job.status == "done" or tries == 1, job.last_error
        books.audit()
        return trap.link

    books.settle(books.post(route))
    assert sweep(run) > 10
    books.await_tidy()


@pytest.mark.parametrize("engine", SERVER_ENGINES)
def test_each_exchange_of_a_retry(waybill, books, relay, engine):
    """The first attempt's commit is lost in doubt; the second fault falls on the attempt that must find out."""
    books = books(engine)
    link = relay(books.target)
    waybill.start(workers=1, retry_delay="1ms")

    def run(skip):
        first = link.when(final_commit(), (CUT, LOSE_REPLY)[skip % 2])
        second = link.when(anything, CUT, skip=skip // 2)
        link.on_request = lambda end, data: second(end, data) if first.link else first(end, data)
        books.settle(books.post())
        return second.link or not skip % 2

    books.settle(books.post())
    assert sweep(run) > 20


@pytest.mark.parametrize("fate", [CUT, LOSE_REPLY, ORPHAN])
@pytest.mark.parametrize("route", ROUTES)
def test_each_exchange_with_the_queue(waybill, books, relay, fate, route):
    books = books("postgresql")
    link = relay(waybill.queue)
    waybill.migrate()

    def run(skip):
        trap = link.when(anything, fate, skip=skip)
        number = books.post(route)
        daemon = waybill.start(wait=False)
        job = books.settle(number)
        link.on_request = None
        assert job.try_count == 1 and daemon.stop() == 0
        link.cut_all()
        return trap.link

    assert sweep(run) > 6


@pytest.mark.parametrize("engine, route", itertools.product(ENGINES, ROUTES))
def test_worker_killed_before_each_statement(waybill, books, injector, engine, route):
    books = books(engine)
    waybill.start(workers=1, retry_delay="1ms")

    def run(skip):
        injector.arm(KILL, "", skip=skip)
        books.settle(books.post(route))
        injector.disarm()
        return injector.victim()

    assert sweep(run) > 15
    books.await_tidy()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("place", ["spool", "sqlite"])
def test_each_write_to_disk_fails(waybill, books, injector, route, place):
    books = books("sqlite")
    waybill.start(workers=1, retry_delay="1ms")
    books.settle(books.post(route))

    def run(skip):
        injector.arm(FAIL, waybill.spool if place == "spool" else books.target.path, skip=skip)
        books.settle(books.post(route, rows=300, width=1000 if place == "spool" else 1))
        injector.disarm()
        return injector.victim()

    assert sweep(run) > 8
    books.await_tidy()


def test_each_write_to_the_spool_of_several_tables_fails(waybill, pair, injector):
    src, dst = pair("postgresql", "postgresql")
    src.run("CREATE TABLE a AS SELECT 1 AS n; CREATE TABLE b AS SELECT 2 AS n")
    waybill.start(workers=1, retry_delay="1ms")

    def run(skip):
        injector.arm(FAIL, waybill.spool, skip=skip)
        waybill.done(waybill.submit(payload({"tables": "*"})))
        injector.disarm()
        assert dst.count("a") == dst.count("b") == skip + 1
        return injector.victim()

    assert sweep(run) > 8


@pytest.mark.parametrize("engine, route", itertools.product(ENGINES, ROUTES))
def test_daemon_killed_at_each_step(waybill, books, injector, engine, route):
    books = books(engine)
    steps = [".open", "INSERT INTO waybill_ledger", "state = 'committed'", ".sealed"]
    steps += ["INSERT INTO waybill_chunk", "state = 'claimed' WHERE", "DROP TABLE"] * (route == "staged")
    daemon = waybill.start(lease="1s")
    books.settle(books.post(route))

    for step in steps:
        injector.arm(FREEZE, step)
        number = books.post(route)
        injector.wait()
        daemon.kill()
        daemon = waybill.start(lease="1s")
        assert books.settle(number).attempt == 2, step
    books.await_tidy()
    until(lambda: not waybill.queue.count("waybill.leftover"))
