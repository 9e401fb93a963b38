"""Orders for faults.c, which is preloaded into the daemons."""
import mmap
import struct

from .util import BUILD, until

FAIL, KILL, SEGFAULT, HANG, FREEZE = range(1, 6)
ORDER = struct.Struct("iiii200s")


class Injector:
    def __init__(self, waybill):
        path = waybill.directory / "fault-order"
        path.write_bytes(bytes(ORDER.size))
        with open(path, "r+b") as file:
            self.order = mmap.mmap(file.fileno(), ORDER.size)
        waybill.environment.update(LD_PRELOAD=str(BUILD / "faults.so"), WAYBILL_TEST_FAULT=str(path))

    def arm(self, action, subject, skip=0, times=1):
        """Strikes at calls whose statement or path holds the subject."""
        self.order[:] = ORDER.pack(0, skip, times, 0, str(subject).encode())
        self.order[:4] = struct.pack("i", action)

    def disarm(self):
        self.order[:4] = bytes(4)

    def victim(self):
        return ORDER.unpack(self.order)[3]

    def wait(self):
        return until(self.victim, "the fault to happen")
