"""A stand-in for Oracle: H2 in its Oracle mode runs each statement that it accepts, and the rest are played here."""
import base64
import contextlib
import re
import secrets
import socket
from pathlib import Path

from harness.vendors import OracleDatabase

from .scripted import C_BIGINT, Refusal, Scripted, Session, rewrite, table

OPTIONS = "MODE=Oracle;LOCK_TIMEOUT=60000;TIME ZONE=UTC;NON_KEYWORDS=VALUE;SCHEMA_SEARCH_PATH=PUBLIC,SYS"
# All that H2 does not take as it stands.
IGNORED = r"ALTER SESSION|LOCK TABLE"
INTO_H2 = {
    r"SYS_CONTEXT\('USERENV', 'CURRENT_SCHEMA'\)": "CURRENT_SCHEMA",
    r"SYS_CONTEXT\('USERENV', 'SESSION_USER'\)": "CURRENT_SCHEMA",
    r"SYS_CONTEXT\('USERENV', 'DATABASE_ROLE'\)": "'PHYSICAL STANDBY'",
    r"TO_CHAR\((max\([\w\"]+\))\)": r"CAST(\1 AS VARCHAR)",
    r" PURGE$": "",
    # H2 has no NLS settings, but casts in the formats that they are set to.
    r'TO_CHAR\(([\w."]+)\)': r"CAST(\1 AS VARCHAR)",
    # H2's own loses the sign of -00:30.
    r"TO_TIMESTAMP_TZ\(\?, '.*?'\)": "CAST(? AS TIMESTAMP(9) WITH TIME ZONE)",
    r"DBMS_LOB.COMPARE\((\S+), (\S+)\) = 0": r"\1 = \2",
    r"^SET TRANSACTION READ ONLY": "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL SNAPSHOT",
}
ERRORS = {23505: 1, 23502: 1400, 23503: 2292, 23506: 2291, 23513: 2290, 22001: 12899, 42101: 955, 42122: 904}
ERRORS.update(dict.fromkeys([42102, 42103, 42104], 942))
# How Oracle's driver describes a column. A bare NUMBER passes for a float.
DESCRIPTIONS = {
    "NUMERIC": ("DECIMAL", 3),
    "DECFLOAT": ("NUMBER", 6),
    "INTEGER": ("NUMBER", 6),
    "CHARACTER VARYING": ("VARCHAR2", 12),
    "TIMESTAMP": ("TIMESTAMP", 93),
    "TIMESTAMP WITH TIME ZONE": ("TIMESTAMP", 93),
}


def encode(value):
    kind = {type(None): "n", bytes: "b", float: "d"}.get(type(value), "s")
    text = str(value).replace("nan", "NaN").replace("inf", "Infinity") if kind == "d" else str(value)
    return kind + base64.b64encode(value if kind == "b" else text.encode()).decode()


def decode(field):
    data = base64.b64decode(field[1:])
    return {"n": lambda data: None, "b": bytes, "d": float, "s": bytes.decode}[field[0]](data)


def chunks(items, size):
    return list(zip(*[iter(items)] * size))


class H2:
    def __init__(self, port, name):
        self.link = socket.create_connection(("127.0.0.1", port))
        self.lines = self.link.makefile()
        self.link.sendall(f"jdbc:h2:mem:{name};{OPTIONS}\n".encode())

    def run(self, sql, params=()):
        """Gives the columns and the rows, or else None and a count."""
        self.link.sendall("\t".join(map(encode, [sql, *params])).encode() + b"\n")
        kind, *fields = self.lines.readline().rstrip("\n").split("\t")
        number, *rest = map(decode, fields)
        if kind == "error":
            native = ERRORS.get(int(number), 900)
            raise Refusal("HY000", native, f"ORA-{native:05}: {rest[0][:600]}".encode("ascii", "replace").decode())
        if kind == "count":
            return None, int(number)
        cells = 4 * int(number)
        return chunks(rest[:cells], 4), chunks(rest[cells:], int(number))

    def close(self):
        self.lines.close()
        self.link.close()


def describe(name, kind, size, scale):
    type_name, sql_type = DESCRIPTIONS.get(kind, (kind, 0))
    return {"name": name, "type_name": type_name, "sql_type": sql_type, "size": int(size), "scale": int(scale)}


class OracleSession(Session):
    product = "Oracle"

    def __init__(self, server, link):
        super().__init__(server, link)
        self.h2 = server.connect()

    def end(self):
        self.h2.close()

    def commit(self, request):
        return self.run("COMMIT", ())

    def rollback(self, request):
        return self.run("ROLLBACK", ())

    def autocommit(self, request):
        """Turning it on commits."""
        return self.run("COMMIT; SET AUTOCOMMIT ON" if request["on"] else "SET AUTOCOMMIT OFF", ())

    disconnect = commit

    def check_binding(self, param):
        if param["c_type"] == C_BIGINT:
            raise Refusal("HY004", 0, "Invalid SQL data type <-25>")

    def run(self, sql, params):
        if "SET_CLIENT_INFO" in sql:
            self.tag = params[0]
        elif "gv$session" in sql:
            return table([(each.link.fileno(), 7, 1) for each in self.server.tagged(*params) if each is not self])
        elif doomed := re.match(r"ALTER SYSTEM KILL SESSION '(\d+),7,@1'", sql):
            self.server.kill(int(doomed[1]))
        elif not re.match(IGNORED, sql):
            columns, rows = self.h2.run(rewrite(sql, INTO_H2), [None if each in ("", b"") else each for each in params])
            return table(rows, [describe(*column) for column in columns]) if columns else {"count": rows}
        return {}


def plain(value, column):
    return (
        int(value) if column[1] in ("NUMERIC", "DECFLOAT", "BIGINT") and re.fullmatch(r"-?\d+", value or "") else value
    )


class OracleOnH2(Scripted, OracleDatabase):
    session_class = OracleSession

    def __init__(self, directory, bridge):
        self.bridge, self.name = bridge, secrets.token_hex(4)
        self.reconnect()
        self.connection.run((Path(__file__).parent / "catalogue.sql").read_text())
        Scripted.__init__(self, directory, "libsqora.so.19.1")

    def connect(self):
        return H2(self.bridge, self.name)

    def execute(self, sql, params):
        columns, rows = self.connection.run(sql, params)
        return [tuple(map(plain, row, columns)) for row in rows] if columns else []

    def tables(self):
        return sorted(name.lower() for name, in self.run("SELECT table_name FROM all_tables WHERE owner = 'PUBLIC'"))

    def close(self):
        Scripted.close(self)
        with contextlib.suppress(OSError):
            self.connection.close()
