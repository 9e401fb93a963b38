"""A target 50 ms away."""
import asyncio
import contextlib
import threading

from harness.util import free_port
from harness.waybill import payload

from .bulk import create, filled, sums
from .rig import race, report, run_job

ONE_WAY = 0.025
WINDOW = 16 << 20  # in flight, so the link's rate is far above any load's


class Distance:
    """A relay that delivers each byte late, and counts the client's turns to speak."""

    def __init__(self, database, delay):
        self.delay = delay
        self.server_port, self.port, self.turns = database.port, free_port(), 0
        self.loop = asyncio.new_event_loop()
        self.loop.run_until_complete(asyncio.start_server(self.serve, "127.0.0.1", self.port, limit=1 << 20))
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    async def serve(self, reader, writer):
        server = await asyncio.open_connection("127.0.0.1", self.server_port, limit=1 << 20)
        last = [None]
        await asyncio.gather(
            self.carry(reader, server[1], last, "client"),
            self.carry(server[0], writer, last, "server"),
            return_exceptions=True,
        )

    async def carry(self, reader, writer, last, speaker):
        while data := await reader.read(1 << 20):
            self.turns += speaker == "client" != last[0]
            last[0] = speaker
            self.loop.call_later(self.delay, writer.write, data)
            while writer.transport.get_write_buffer_size() > WINDOW:
                await asyncio.sleep(0.005)
        self.loop.call_later(self.delay, writer.close)


def distance(rig):
    src = filled(rig)
    expected = sums(src)
    for engine, modes in [("postgresql", ["append", "upsert"]), ("mariadb", ["append"])]:
        dst = rig.database(engine)
        link, idle_link = Distance(dst, ONE_WAY), Distance(dst, 0)

        def check():
            assert sums(dst) == expected

        with contextlib.ExitStack() as stack:

            def through(port):
                dst.port = port
                return stack.enter_context(rig.waybill(src=src, dst=dst))

            near, relayed, far = through(dst.port), through(idle_link.port), through(link.port)
            create(dst)
            for first in (0, 100, 200):
                before = link.turns
                run_job(far, payload({"table": "t", "where": f"id > {first} AND id <= {first} + 100"}))
            print(f"| A warm 100-row job into {engine} | {link.turns - before} round trips | |", flush=True)
            for mode in modes:
                job = payload("t", mode=mode)
                contenders = {
                    "Waybill": lambda: run_job(far, job),
                    "on loopback": lambda: run_job(near, job),
                    "through the relay with no delay": lambda: run_job(relayed, job),
                }
                seconds = race(contenders, lambda: (create(dst), rig.settle()), check)
                report(f"{mode.title()} into {engine} 50 ms away, in {far.daemons[0].peak_mib():.0f} MiB", seconds)
        dst.run("DROP TABLE t")
