"""Random faults over three daemons. WAYBILL_FAULTS sets how many, and WAYBILL_SEED which."""
import collections
import logging
import os
import random
import signal
import time

from harness.books import ROUTES, Books
from harness.databases import ENGINES
from harness.relay import CUT, DELAY, LOSE_REPLY, ORPHAN, final_commit
from harness.util import SANITIZED, process_status, send_signal

FAULTS = int(os.environ.get("WAYBILL_FAULTS", 300))
SEED = int(os.environ.get("WAYBILL_SEED", 1))


def footprint(pid):
    """Resident MiB, and the descriptors that stay open: a sweep or a reconnect holds a few more for a moment."""
    counts = []
    for _ in range(20):
        counts.append(len(os.listdir(f"/proc/{pid}/fd")))
        time.sleep(0.025)
    return round(int(process_status(pid, "VmRSS")) / 1024, 1), min(counts)


class Chaos:
    """Only faults that strike are counted. The first daemon's processes are spared, so that growth would show."""

    def __init__(self, waybill, books, links):
        self.waybill, self.books, self.links = waybill, books, links
        self.random = random.Random(SEED)
        self.daemons = [self.start(place) for place in range(3)]
        self.traps = {}
        self.later = []
        self.struck = []

    def start(self, place):
        return self.waybill.start(
            lease="1s",
            retry_delay="2ms",
            net_timeout="3s",
            wait=False,
            spool_dir=self.waybill.spool if place else self.waybill.directory / "apart",
        )

    def trap(self):
        link = self.random.choice(self.links)
        old = self.traps.get(link)
        if old and not old.link:
            return
        fate = self.random.choice([CUT, LOSE_REPLY, ORPHAN, DELAY])
        at_commit = link in self.links[2:] and self.random.random() < 0.3
        self.traps[link] = link.when(
            final_commit() if at_commit else b"",
            fate,
            skip=0 if at_commit else self.random.randrange(60),
            then=lambda: self.struck.append(fate + " at COMMIT" * at_commit),
        )
        if old:
            self.later += [
                (time.monotonic() + self.random.uniform(0, 0.1), old.link.release),
                (time.monotonic() + 0.2, old.link.cut),
            ]

    def cut_every_link(self):
        link = self.random.choice(self.links)
        self.struck += ["every link to a server cut"] * bool(link.links)
        link.cut_all()

    def kill_worker(self):
        workers = self.random.choice(self.daemons[1:]).workers()
        self.struck += ["worker killed"] * bool(workers)
        send_signal(self.random.sample(workers, min(len(workers), 1)), signal.SIGKILL)

    def freeze(self):
        daemon = self.random.choice(self.daemons[1:])
        pids = self.random.choice([daemon.workers()[:1], [daemon.pid], [daemon.pid, *daemon.workers()]])
        send_signal(pids, signal.SIGSTOP)
        self.later.append((time.monotonic() + self.random.uniform(0.1, 2), lambda: send_signal(pids, signal.SIGCONT)))
        self.struck += ["frozen"] * bool(pids)

    def kill_daemon(self):
        place = self.random.choice([1, 2])
        self.daemons[place].kill()
        self.daemons[place] = self.start(place)
        self.struck.append("daemon killed")

    def operator(self):
        action, status = self.random.choice([("abandon", "'working', 'failed'"), ("retry", "'abandoned'")])
        self.waybill.queue.run(
            f"SELECT waybill.{action}(id) FROM (SELECT id FROM waybill.job"
            f" WHERE status IN ({status}) LIMIT 1 FOR UPDATE SKIP LOCKED) chosen"
        )

    def catch_up(self, moment):
        for _, action in [entry for entry in self.later if entry[0] <= moment]:
            action()
        self.later = [entry for entry in self.later if entry[0] > moment]

    def step(self):
        choose = self.random.choice
        if self.waybill.queue.count("waybill.job WHERE finished_at IS NULL") < 30:
            for _ in range(5):
                choose(self.books).post(
                    choose(ROUTES),
                    rows=choose([1, 3, 10, 10, 100]),
                    width=choose([1] * 9 + [4000]),
                    max_tries=choose([1, 2, 5, 5]),
                )
        self.random.choices(
            [self.trap, self.cut_every_link, self.kill_worker, self.operator, self.freeze, self.kill_daemon],
            [800, 10, 25, 20, 3, 2],
        )[0]()
        self.catch_up(time.monotonic())
        time.sleep(0.003)

    def run_until(self, faults):
        deadline = time.monotonic() + 60 + faults
        while len(self.struck) < faults:
            assert time.monotonic() < deadline, "too few faults are striking"
            self.step()

    def calm(self):
        """Lets every job end, and gives the footprints of the first daemon's supervisor and its largest worker."""
        self.catch_up(float("inf"))
        self.traps.clear()
        for link in self.links:
            link.on_request = None
            link.cut_all()
        self.waybill.drain()
        self.waybill.done(self.books[0].post())
        return footprint(self.daemons[0].pid), max(map(footprint, self.daemons[0].workers()))


def test_chaos(waybill, database, relay):
    source = waybill.connect("src", database("postgresql"))
    books = [Books(waybill, waybill.connect(engine, database(engine)), engine) for engine in ENGINES]
    links = [relay(each) for each in [waybill.queue, source, *(each.target for each in books[:3])]]
    waybill.migrate()
    chaos = Chaos(waybill, books, links)

    chaos.run_until(FAULTS // 4)
    early = chaos.calm()
    chaos.run_until(FAULTS)
    late = chaos.calm()

    outcomes = waybill.queue.run("SELECT status, abandon_reason, count(*), sum(attempt) FROM waybill.job GROUP BY 1, 2")
    logging.info(
        f"seed {SEED}: {len(chaos.struck)} faults: {dict(collections.Counter(chaos.struck))}\n"
        f"(status, reason, jobs, attempts): {outcomes}\n"
        f"(MiB, descriptors) of supervisor and worker: {early} after a quarter, {late} at the end"
    )
    for each in books:
        each.audit()
        each.await_tidy()
    assert {reason for _, reason, _, _ in outcomes} <= {None, "out of tries", "by operator"}
    assert waybill.queue.count("waybill.job WHERE status = 'done' AND attempt > 1") > FAULTS / 50
    (supervisor_mib, supervisor_files), (worker_mib, worker_files) = late
    assert supervisor_files <= early[0][1] + 2 and worker_files <= 4 + 2 * (1 + len(ENGINES))
    assert SANITIZED or (supervisor_mib < early[0][0] + 2 and worker_mib < 40)
