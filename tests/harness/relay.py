"""A TCP relay on loopback that breaks links on cue."""
import contextlib
import socket
import struct
import threading

from .databases import VENDORS
from .util import free_port

# What a hook may decide about bytes on their way.
CUT = "cut"  # they are lost, and both ends are cut
LOSE_REPLY = "lose reply"  # they arrive; the reply is lost, and both ends are cut
ORPHAN = "orphan"  # they are lost and the client is cut, but the server notices nothing
DELAY = "delay"  # as ORPHAN, but they arrive when the link is released
STALL = "stall"  # nothing more passes either way, and nobody is told


def close(end):
    with contextlib.suppress(OSError):
        end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        end.shutdown(socket.SHUT_RDWR)


class Link:
    def __init__(self, relay, client):
        self.relay, self.client = relay, client
        self.server = socket.create_connection(("127.0.0.1", relay.server_port))
        self.fate = None
        self.delayed = b""
        self.sent = self.received = 0
        self.pumps = 2
        for end in (self.client, self.server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def cut(self):
        close(self.client)
        close(self.server)

    def release(self):
        """Delivers what was delayed, as a network might, long after the client gave up."""
        delayed, self.delayed = self.delayed, b""
        with contextlib.suppress(OSError):
            self.server.sendall(delayed)

    def decide(self, fate, data):
        self.fate = fate
        if fate == CUT:
            self.cut()
        elif fate in (ORPHAN, DELAY):
            self.delayed = data
            close(self.client)

    def legible(self, data):
        return data.replace(b"\0", b"") if self.relay.wide else data

    def upstream(self, data):
        self.sent += len(data)
        if not self.fate and (hook := self.relay.on_request) and (fate := hook(self, self.legible(data))):
            self.decide(fate, data)
            if fate == LOSE_REPLY:
                self.server.sendall(data)
                # Some requests have no reply to wait for.
                timer = threading.Timer(0.3, self.cut)
                timer.daemon = True
                timer.start()
        if not self.fate:
            self.relay.sent += len(data)
            self.server.sendall(data)

    def downstream(self, data):
        self.received += len(data)
        if not self.fate and (hook := self.relay.on_reply) and (fate := hook(self, data)):
            self.decide(fate, data)
        if self.fate == LOSE_REPLY:
            self.cut()
        if not self.fate:
            self.client.sendall(data)

    def pump(self, end, forward):
        with contextlib.suppress(OSError):
            while data := end.recv(1 << 16):
                forward(data)
        if end is self.server and self.fate != STALL or self.fate not in (ORPHAN, DELAY, STALL):
            self.cut()
        with self.relay.lock:
            self.pumps -= 1
            if not self.pumps:
                self.relay.links.remove(self)
                self.client.close()
                self.server.close()


class Relay:
    """Stands between Waybill and a database. Hooks take (link, bytes), and return a fate or None."""

    def __init__(self, database, listen=socket.create_server):
        self.server_port = database.port
        # Hooks look for ASCII, which these send as UTF-16.
        self.wide = getattr(database, "engine", None) in VENDORS
        self.port = database.port = free_port()
        self.on_request = self.on_reply = None
        self.down = False
        self.accepted = 0
        self.sent = 0  # to the server; not what lay in a socket's buffer when its link was cut
        self.links = []
        self.lock = threading.Lock()
        self.listener = listen((database.host, self.port))
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        while True:
            try:
                client, _ = self.listener.accept()
            except OSError:
                return
            self.accepted += 1
            try:
                if self.down:
                    raise ConnectionRefusedError
                link = Link(self, client)
            except OSError:
                client.close()
                continue
            with self.lock:
                self.links.append(link)
            for end, forward in ((link.client, link.upstream), (link.server, link.downstream)):
                threading.Thread(target=link.pump, args=(end, forward), daemon=True).start()

    def when(self, matches, fate=None, then=None, skip=0):
        """Breaks one link: at the first request that holds these bytes, or that this function accepts."""
        trap = Trap(matches, fate, then, skip)
        self.on_request = trap
        return trap

    def cut_all(self):
        for link in list(self.links):
            link.cut()

    def close(self):
        close(self.listener)
        self.listener.close()
        self.cut_all()


class Trap:
    def __init__(self, matches, fate, then, skip):
        self.matches = matches if callable(matches) else lambda link, data: matches in data
        self.fate, self.then, self.skip = fate, then, skip
        self.link = None
        self.sprung = threading.Event()
        self.lock = threading.Lock()

    def __call__(self, link, data):
        with self.lock:
            if self.link or not self.matches(link, data):
                return None
            self.skip -= 1
            if self.skip >= 0:
                return None
            self.link = link
        if self.then:
            self.then()
        self.sprung.set()
        return self.fate

    def wait(self):
        assert self.sprung.wait(60), "the fault never happened"


def final_commit():
    """Matches the COMMIT that follows the marking of a ledger row, and no other."""
    marked = set()

    def matches(link, data):
        if b"state = 'committed'" in data:
            marked.add(link)
        return link in marked and b"COMMIT" in data

    return matches
