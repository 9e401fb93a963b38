"""Scratch databases on a SQL Server or an Oracle that the environment names. Only ODBC can reach them."""
import contextlib
import datetime
import fcntl
import os
import re
import secrets

from .databases import VENDORS, Database
from .servers import PASSWORD
from .util import until


def attribute(address, key):
    return (found := re.search(rf"(?i)(?:^|;){key}=([^;]*)", address)) and found[1]


def without(address, *keys):
    return ";".join(part for part in address.split(";") if part and part.split("=")[0].strip().lower() not in keys)


@contextlib.contextmanager
def one_at_a_time():
    """Babelfish fails when two sessions make or drop databases at once."""
    with open(__file__) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


class VendorDatabase(Database):
    """The tests' SQL is in the words of the other engines, and is put into this one's."""

    spellings = {}

    def statements(self, sql):
        for ours, theirs in self.spellings.items():
            sql = re.sub(ours, theirs, sql)
        if re.match(r"\s*(CREATE (TRIGGER|PROCEDURE)|BEGIN\s)", sql):
            return [sql]
        return [each for each in re.findall(r"(?:'[^']*'|\"[^\"]*\"|\[[^]]*]|[^;])+", sql) if each.strip()]

    def run(self, sql, params=None):
        rows = []
        for statement in self.statements(sql.replace("%s", "?") if params else sql):
            rows = self.execute(statement, params or ())
        return rows

    def execute(self, sql, params):
        cursor = self.connection.cursor()
        cursor.execute(sql, *params)
        rows = [tuple(row) for row in cursor.fetchall()] if cursor.description else []
        while cursor.nextset():
            pass
        cursor.close()
        return rows

    def client(self, sql):
        def show(value):
            midnight = isinstance(value, datetime.datetime) and value.time() == datetime.time()
            return "NULL" if value is None else str(value.date() if midnight else value)

        return [list(map(show, row)) for row in self.run(sql)]

    def connect(self, address=None):
        import pyodbc

        pyodbc.pooling = False
        return pyodbc.connect(address or self.own_address, autocommit=True)

    def admin(self, *statements):
        connection = self.connect(os.environ[VENDORS[self.engine]])
        for statement in statements:
            connection.execute(statement)
        connection.close()

    def settings(self):
        return {"odbc": self.address() + (f";PWD={self.password}" if self.password else "")}


class SqlServerDatabase(VendorDatabase):
    engine = "sqlserver"
    begin = "BEGIN TRANSACTION"
    character_bytes = 2
    spellings = {
        r"\bvarchar\(": "nvarchar(",
        r"(?<=\w) text\b": " nvarchar(max)",
        r"\blength\(": "len(",
        r"ON DELETE RESTRICT": "",
        r"\w+ GENERATED ALWAYS (AS \(.*?\)) STORED": r"\1 PERSISTED",
        r'"((?:[^"]|"")+)"': lambda name: "[" + name[1].replace('""', '"') + "]",
        r"round\(([^(),]*)\)": r"round(\1, 0)",
    }

    def __init__(self):
        given = os.environ[VENDORS[self.engine]]
        self.name = f"waybill_{secrets.token_hex(4)}"
        self.host, _, port = attribute(given, "Server").removeprefix("tcp:").partition(",")
        self.port = int(port or attribute(given, "Port") or 1433)
        self.before_port = ";Port=" if attribute(given, "Port") else ","
        self.user, self.password = attribute(given, "UID"), attribute(given, "PWD")
        self.rest = without(given, "server", "port", "database", "uid", "pwd")
        self.own_address = self.settings()["odbc"]
        with one_at_a_time():
            self.admin(f"CREATE DATABASE {self.name}")
        self.reconnect()
        self.babelfish = "Babelfish" in self.value("SELECT @@VERSION")
        if not self.babelfish:
            # Tests read tables that a frozen attempt has written to.
            self.run(f"ALTER DATABASE {self.name} SET ALLOW_SNAPSHOT_ISOLATION ON")
            self.run(f"ALTER DATABASE {self.name} SET READ_COMMITTED_SNAPSHOT ON")

    def address(self):
        return f"{self.rest};Server={self.host}{self.before_port}{self.port};Database={self.name};UID={self.user}"

    def series(self, count):
        digits = f"(VALUES {', '.join(f'({digit})' for digit in range(10))})"
        places = range(len(str(count - 1)))
        return (
            f"(SELECT n FROM (SELECT 1 + {' + '.join(f'd{p}.d * {10 ** p}' for p in places)} AS n FROM "
            f"{', '.join(f'{digits} d{p} (d)' for p in places)}) every WHERE n <= {count}) series"
        )

    def tables(self):
        return sorted(name for name, in self.run("SELECT name FROM sys.tables"))

    def close(self):
        others = self.run(
            "SELECT session_id FROM sys.dm_exec_sessions WHERE database_id = DB_ID() AND session_id <> @@SPID"
        )
        super().close()
        self.admin(*(f"BEGIN TRY KILL {other} END TRY BEGIN CATCH END CATCH" for other, in others))
        until(self.try_to_drop, "the killed sessions to end")

    def try_to_drop(self):
        import pyodbc

        with contextlib.suppress(pyodbc.ProgrammingError), one_at_a_time():
            self.admin(f"DROP DATABASE {self.name}")
            return True


class OracleDatabase(VendorDatabase):
    engine = "oracle"
    spellings = {
        r"\bvarchar\((\d+)\)": r"VARCHAR2(\1 CHAR)",
        r"(?<=\w) text\b": " CLOB",
        r"\bbigint\b": "NUMBER(19)",
        r"ON DELETE RESTRICT| STORED": "",
        r"(?<=\w) integer\b": " NUMBER(10)",
        r"'(\d{4}-\d\d-\d\d)'": r"DATE '\1'",
    }
    privileges = "CREATE SESSION, CREATE TABLE, CREATE VIEW, CREATE TRIGGER, CREATE PROCEDURE, UNLIMITED TABLESPACE"

    def __init__(self):
        given = os.environ[VENDORS[self.engine]]
        self.user = self.name = f"waybill_{secrets.token_hex(4)}"
        self.password = PASSWORD
        self.host, port, self.service = re.fullmatch(r"/*([^:/]+):?(\d*)/(.+)", attribute(given, "DBQ")).groups()
        self.port = int(port or 1521)
        self.rest = without(given, "dbq", "uid", "pwd")
        self.own_address = self.settings()["odbc"]
        self.admin(
            f'CREATE USER {self.user} IDENTIFIED BY "{self.password}"',
            f"GRANT {self.privileges}, ALTER SYSTEM, SELECT ANY DICTIONARY TO {self.user}",
        )
        self.reconnect()
        self.run("ALTER SESSION SET NLS_DATE_FORMAT = 'YYYY-MM-DD'")

    def address(self):
        return f"{self.rest};DBQ={self.host}:{self.port}/{self.service};UID={self.user}"

    def series(self, count):
        return f"(SELECT LEVEL AS n FROM dual CONNECT BY LEVEL <= {count}) series"

    def transaction(self):
        connection = self.connect()
        connection.autocommit = False
        return connection.cursor()

    def tables(self):
        return sorted(name.lower() for name, in self.run("SELECT table_name FROM user_tables"))

    def close(self):
        others = self.run("SELECT sid || ',' || serial# FROM v$session WHERE username = USER AND sid <> USERENV('SID')")
        super().close()
        self.admin(*(f"ALTER SYSTEM KILL SESSION '{other}' IMMEDIATE" for other, in others))
        self.admin(f"DROP USER {self.user} CASCADE")


# The tests of every engine that do not suit these two, and why.
LEFT_OUT = {
    "it is in the other engines' own SQL": [
        "test_a_deadlock_is_retried",
        "test_no_session_state_reaches_the_next_job",
        "test_each_value_is_equal_or_refused",
    ],
    "it needs a server that the tests started": [
        "test_target_crashes",
        "test_any_password_works_from_a_credential",
        "test_any_character_works_in_a_password_and_none_shows",
    ],
    "letter case in names has its own tests in tests/dialects": ["test_quoted_name_matches_only_itself"],
}
VENDOR_DATABASES = {"sqlserver": SqlServerDatabase, "oracle": OracleDatabase}
