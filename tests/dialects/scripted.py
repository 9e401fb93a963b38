"""The other end of driver.c: a stand-in for a server, whose answers a test can overrule."""
import contextlib
import json
import re
import socket
import struct
import threading

from harness.relay import close
from harness.util import BUILD, free_port

SUCCESS, WITH_INFO, ERROR, NO_DATA = 0, 1, -1, 100
ROW_SUCCEEDED, ROW_FAILED = 0, 5
C_WCHAR, C_BINARY, C_DOUBLE, C_BIGINT = -8, -2, 8, -25
DECODERS = {
    C_WCHAR: lambda data: data.decode("utf-16-le"),
    C_BINARY: bytes,
    C_DOUBLE: lambda data: struct.unpack("d", data)[0],
    C_BIGINT: lambda data: struct.unpack("q", data)[0],
}


class Refusal(Exception):
    """Its arguments are a SQLSTATE, a native code and words."""


def failure(*diagnostics, code=ERROR):
    return {"code": code, "diagnostics": diagnostics}


def cell(value):
    if isinstance(value, bytes):
        return "b" + value.hex()
    if isinstance(value, float):
        return "d" + struct.pack("d", value).hex()
    return None if value is None else "w" + str(value).encode("utf-16-le", "surrogatepass").hex()


def table(rows, columns=None):
    columns = columns or [{"name": "", "type_name": ""}] * (len(rows[0]) if rows else 1)
    return {"columns": columns, "rows": [list(map(cell, row)) for row in rows]}


class Session:
    """One connection. A subclass has run(sql, params), which gives a result or raises Refusal, and end()."""

    tag = None

    def __init__(self, server, link):
        self.server, self.link = server, link

    def connect(self, request):
        self.server.logins.append(request)
        return {"product": self.product, "driver": self.server.library.name}

    def disconnect(self, request):
        return {}

    def check_binding(self, param):
        pass

    def execute(self, request):
        """As the real drivers do, it goes on after a set that fails, and then reports success with a remark."""
        sql = request["sql"]
        for param in request["params"]:
            self.check_binding(param)
        columns = [
            [None if value is None else DECODERS[param["c_type"]](bytes.fromhex(value)) for value in param["values"]]
            for param in request["params"]
        ]
        sets = list(zip(*columns)) or [()]
        if len(sets) == 1:
            return self.run_set(sql, sets[0])
        outcome = {"count": 0, "statuses": [], "diagnostics": []}
        for params in sets:
            try:
                outcome["count"] += self.run_set(sql, params)["count"]
                outcome["statuses"].append(ROW_SUCCEEDED)
            except Refusal as refusal:
                outcome["statuses"].append(ROW_FAILED)
                outcome["diagnostics"] += [refusal.args] if refusal.args else []
        return {**outcome, "code": WITH_INFO if ROW_FAILED in outcome["statuses"] else SUCCESS}

    def run_set(self, sql, params):
        return self.server.overrule(self, f"{sql} -- {params}"[:4000], lambda: self.run(sql, params))

    def answer(self, request):
        try:
            if request["call"] != "execute":
                return self.server.overrule(
                    self, f"{request['call']}()", lambda: getattr(self, request["call"])(request)
                )
            request["sql"] = bytes.fromhex(request["sql"]).decode("utf-16-le")
            self.server.executed.append(request)
            return self.execute(request)
        except Refusal as refusal:
            return failure(*filter(None, [refusal.args]))

    def serve(self):
        with contextlib.suppress(OSError), self.link, self.link.makefile("rb") as lines:
            for line in lines:
                answer = self.answer(json.loads(line))
                self.link.sendall(json.dumps(answer if isinstance(answer, list) else [answer]).encode() + b"\n")
        self.server.sessions.remove(self)
        self.end()


class Scripted:
    """A database behind the scripted driver, which is loaded under a real driver's file name."""

    host, password = "127.0.0.1", "lark"

    def __init__(self, directory, library):
        self.library = directory / library
        if not self.library.exists():
            self.library.symlink_to(BUILD / "scripted.so")
        self.port = free_port()
        self.listener = socket.create_server((self.host, self.port))
        self.sessions, self.logins, self.executed, self.script = [], [], [], []
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                session = self.session_class(self, self.listener.accept()[0])
                self.sessions.append(session)
                threading.Thread(target=session.serve, daemon=True).start()

    def settings(self):
        return {"odbc": f"Driver={self.library};Port={self.port};UID=etl;PWD={self.password}"}

    def once(self, pattern, action):
        """The next call that matches is answered by action(session, proceed). Each cue waits for the one before."""
        self.script.append((pattern, action))

    def overrule(self, session, text, proceed):
        if self.script and re.search(self.script[0][0], text, re.S):
            return self.script.pop(0)[1](session, proceed)
        return proceed()

    def tagged(self, tag):
        return [session for session in self.sessions if session.tag == tag]

    def kill(self, number):
        for session in list(self.sessions):
            if session.link.fileno() == number:
                close(session.link)

    def close(self):
        close(self.listener)
        self.listener.close()
        for session in list(self.sessions):
            close(session.link)


def refuse(*diagnostic):
    """An action that only fails."""

    def action(session, proceed):
        raise Refusal(*diagnostic)

    return action


def rewrite(sql, rules):
    for pattern, replacement in rules.items():
        sql = re.sub(pattern, replacement, sql, flags=re.S)
    return sql
