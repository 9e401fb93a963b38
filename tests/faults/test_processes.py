"""Workers and daemons that freeze, crash or hang."""
import itertools
import signal
import subprocess

import pytest

from harness.books import ROUTES, Misapplied
from harness.databases import ENGINES, SERVER_ENGINES
from harness.injector import FREEZE, HANG, SEGFAULT
from harness.servers import USER
from harness.util import send_signal, until

BEFORE_CLAIM = {"auto": "INSERT INTO waybill_ledger", "staged": "state = 'claimed' WHERE"}


def freeze_with_supervisor(daemon, injector, books, route, step, **columns):
    """Stops a worker before that statement, and its supervisor too, which would otherwise kill it."""
    injector.arm(FREEZE, step)
    number = books.post(route, **columns)
    worker = injector.wait()
    daemon.process.send_signal(signal.SIGSTOP)
    return number, worker


def start_as_another_login(waybill, books, **options):
    """This daemon will not end the first one's session, which leaves only the ledger to stop it."""
    target = books.target
    if target.engine in ("postgresql", "mariadb"):
        target.user = f"other_{target.name}"
    if target.engine == "postgresql":
        target.server.admin(
            f"CREATE USER {target.user} PASSWORD '{target.password}' IN ROLE {USER};"
            f"ALTER USER {target.user} SET role = {USER}"
        )
    elif target.engine == "mariadb":
        target.server.admin(
            f"CREATE USER {target.user} IDENTIFIED BY '{target.password}';"
            f"GRANT ALL ON {target.name}.* TO {target.user}"
        )
    waybill.start(lease="1s", spool_dir=waybill.directory / "elsewhere", **options)


def has_spool_open(worker):
    links = subprocess.run(f"readlink /proc/{worker}/fd/*", shell=True, capture_output=True, text=True).stdout
    return ".sealed" in links or ".open" in links


def thaw(daemon, worker):
    """The worker goes first, and runs until its attempt is over."""
    assert has_spool_open(worker)
    send_signal([worker], signal.SIGCONT)
    until(lambda: not has_spool_open(worker))
    daemon.process.send_signal(signal.SIGCONT)
    daemon.await_log("no longer owns the job")


@pytest.mark.parametrize("engine, route", itertools.product(ENGINES, ROUTES))
def test_worker_frozen_past_its_lease_before_commit(waybill, books, injector, engine, route):
    books = books(engine)
    waybill.start(lease="1s")
    books.settle(books.post(route))
    # On PostgreSQL, each transaction also begins with READ COMMITTED.
    matches = (2 if route == "staged" else 1) * (2 if books.target.engine == "postgresql" else 1)
    injector.arm(FREEZE, "COMMIT", skip=matches - 1)

    number = books.post(route)
    job = books.settle(number)
    send_signal([injector.victim()], signal.SIGCONT)

    assert job.attempt == 2 and "frozen for longer than the lease, in phase commit" in waybill.failures(number)[0]
    books.settle(books.post(route))


@pytest.mark.parametrize("engine, route", itertools.product(ENGINES, ROUTES))
@pytest.mark.parametrize("tries, status", [(5, "done"), (1, "abandoned")])
@pytest.mark.parametrize("moment", ["before its claim", "before its commit"])
def test_thawed_daemon_applies_and_reports_nothing(waybill, books, injector, engine, route, tries, status, moment):
    if engine == "sqlite" and moment == "before its commit":
        pytest.skip("nothing can take SQLite's write lock from a process that lives")
    books = books(engine)
    first = waybill.start(lease="1s")
    books.settle(books.post(route))
    step = (
        "BEGIN IMMEDIATE"
        if engine == "sqlite"
        else BEFORE_CLAIM[route]
        if moment == "before its claim"
        else "state = 'committed'"
    )
    number, worker = freeze_with_supervisor(first, injector, books, route, step, max_tries=tries)
    if moment == "before its claim":
        start_as_another_login(waybill, books)
    else:
        waybill.start(lease="1s", spool_dir=waybill.directory / "elsewhere")
    before = waybill.finish(number)

    thaw(first, worker)

    assert before.status == status and waybill.job(number) == before
    books.audit()
    books.await_tidy()


@pytest.mark.parametrize("mutant, tries, rows", [("no_claim", 5, 6), ("no_fence", 1, 3)])
def test_suite_catches_a_build_without_the_claim_or_the_fence(waybill, books, injector, mutant, tries, rows):
    books = books("postgresql")
    first = waybill.start(binary=f"mutants/{mutant}", lease="1s")
    waybill.done(books.post("staged"))
    step = "LOCK TABLE" if mutant == "no_claim" else BEFORE_CLAIM["auto"]
    number, worker = freeze_with_supervisor(first, injector, books, "auto", step, max_tries=tries)
    start_as_another_login(waybill, books, binary=f"mutants/{mutant}")
    waybill.finish(number)

    thaw(first, worker)

    with pytest.raises(Misapplied, match=rf"found \[\(2, {rows}, 3"):
        books.audit()


@pytest.mark.parametrize("engine", SERVER_ENGINES)
def test_killed_daemon_is_taken_over_by_one_without_its_spool(waybill, books, injector, engine):
    books = books(engine)
    first = waybill.start()
    injector.arm(HANG, "INSERT INTO waybill_chunk", skip=2)
    number = books.post("staged", rows=4000, width=1000)
    injector.wait()
    waybill.await_job(number, lambda job: job.manifest)
    waybill.start(spool_dir=waybill.directory / "elsewhere")

    first.kill()
    killed_at = waybill.queue.value("SELECT clock_timestamp()")
    job = books.settle(number)

    assert (job.attempt, job.generation) == (2, 2) and books.target.stages() == []
    assert (waybill.queue.value("SELECT claimed_at FROM waybill.job") - killed_at).total_seconds() < 3
    assert waybill.spools()
    waybill.start()
    books.await_tidy()


def test_retry_goes_to_the_daemon_that_has_the_rows(waybill, books, injector):
    books = books("postgresql")
    holder = waybill.start(retry_delay="300ms")
    injector.arm(SEGFAULT, "state = 'committed'", times=3)
    # The pause puts the seal after the fence, whose report would otherwise tell of the rows too.
    number = books.post("staged", source="generate_series(1, 3) n, pg_sleep(0.2)")
    assert waybill.await_job(number, lambda job: job.status == "failed").spool_store
    waybill.start(spool_dir=waybill.directory / "elsewhere")

    job = books.settle(number)

    assert (job.attempt, job.generation) == (4, 1) and f":{holder.pid}:" in job.worker_id


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("action, words", [(SEGFAULT, "signal 11"), (HANG, "hung")])
def test_driver_that_crashes_or_hangs_costs_one_worker_and_one_try(waybill, books, injector, engine, action, words):
    books = books(engine)
    daemon = waybill.start(net_timeout="1s", workers=3)
    workers = set(daemon.workers())
    injector.arm(action, "state = 'committed'")

    job = books.settle(books.post())

    assert (job.attempt, job.try_count) == (2, 2) and words in waybill.failures(job.id)[0]
    assert workers - set(daemon.workers()) == {injector.victim()} and len(daemon.workers()) == 3


@pytest.mark.parametrize("step", ["application_name", "COPY (", "COMMIT"])
def test_poison_job_ends(waybill, books, injector, step):
    books = books("postgresql")
    waybill.start()
    injector.arm(SEGFAULT, step, times=1000)

    job = waybill.finish(books.post(max_tries=3))

    assert (job.abandon_reason, job.try_count) == ("out of tries", 3) and "signal 11" in job.last_error
    injector.disarm()
    books.settle(books.post())
    books.await_tidy()


@pytest.mark.parametrize("step, status", [("state = 'committed'", "abandoned"), (".sealed", "done")])
def test_operator_abandons_a_working_job(waybill, books, injector, step, status):
    books = books("postgresql")
    waybill.start()
    injector.arm(HANG, step)
    number = books.post("staged")
    injector.wait()

    assert waybill.queue.value("SELECT waybill.abandon(%s, 'wrong month')", [number]) == "working"

    job = waybill.finish(number)
    assert (job.status, job.abandon_reason) == (status, "wrong month" if status == "abandoned" else None)
    books.audit()
    books.await_tidy()
