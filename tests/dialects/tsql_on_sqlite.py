"""A stand-in for SQL Server: its ways with transactions and errors, over rows that SQLite keeps."""
import re
import sqlite3

from harness.databases import SqliteDatabase

from .scripted import NO_DATA, Refusal, Scripted, Session, rewrite, table

INTO_SQLITE = {
    r"\[dbo\]\.|\(max\)| COLLATE Latin1\w+| WITH \([A-Z, ]*LOCK\)": "",
    r"CAST\(\? AS \w+(\([\d,]+\))?\)": "?",
    r"SELECT TOP \((\d+)\)(.*)": r"SELECT \2 LIMIT \1",
    r"DATALENGTH|DATEPART\(tzoffset, ": lambda found: "length" if found[0] == "DATALENGTH" else "(",
    r"^UPDATE t SET (.*?) FROM (\S+) t JOIN (\S+) s ON (.*?) WHERE": r"UPDATE \2 AS t SET \1 FROM \3 s WHERE \4 AND",
    r"^SAVE TRANSACTION": "SAVEPOINT",
    r"^ROLLBACK TRANSACTION (\w+)": r"ROLLBACK TO \1",
    r"FROM sys.tables WHERE schema_id = SCHEMA_ID\(\)": "FROM sqlite_master WHERE type = 'table'",
}
ERRORS = {
    "no such table": ("42S02", 208),
    "UNIQUE": ("23000", 2627),
    "CHECK": ("23000", 547),
    "already exists": ("42S01", 2714),
    "no such savepoint": ("25000", 3903),
}


class TsqlSession(Session):
    product = "Microsoft SQL Server"

    def __init__(self, server, link):
        super().__init__(server, link)
        self.rows = server.connect()

    def end(self):
        self.rows.close()

    def abort(self):
        """As after a deadlock: nothing tells the driver, and what follows commits by itself."""
        self.rows.execute("ROLLBACK")

    def describe(self, number):
        name = self.rows.execute("SELECT name FROM sqlite_master WHERE rowid = ?", [number]).fetchone()[0]
        for _, column, declared, not_null, _, key in self.rows.execute(f"PRAGMA table_info([{name}])").fetchall():
            kind, *sizes = re.findall(r"\w+", declared.lower().replace("integer", "int"))
            first, last = (int(sizes[0]), int(sizes[-1])) if sizes else (-1, 0)
            length = 2 * first if sizes and kind == "nvarchar" else first
            yield column, kind, length, first, last, None, None, 1 - not_null, int(column == "identity"), 0, key

    def catalogue(self, sql, params):
        if "sys.databases" in sql:
            return [(self.server.durability,)] if "durability" in sql else [(self.server.snapshots, 0, "[shop]")]
        if "sys.synonyms" in sql:
            return [each for each in self.server.synonyms if each[0] == params[0]]
        if "sys.objects" in sql:
            named = "SELECT 'dbo', name, rowid, 'U', 0 FROM sqlite_master WHERE name = ? COLLATE NOCASE"
            return self.rows.execute(named, params[:1])
        if "TableHasForeignRef" in sql:
            return [re.match("SELECT '(.*?)'", sql).groups()] * self.server.hides_keys
        if "CHARINDEX" in sql:
            return []
        if "sys.foreign_keys" in sql:
            return self.server.references
        if "sys.columns" in sql:
            return self.describe(*params)
        if "sys.dm_exec_sessions" in sql:
            return [(each.link.fileno(),) for each in self.server.tagged(*params) if each is not self]
        return [("waybill_ledger",)] if "QUOTENAME" in sql else None

    def run(self, sql, params):
        if guard := re.match(r"IF @@TRANCOUNT = 0 THROW (\d+), '(.*?)', 1; ", sql):
            if not self.rows.in_transaction:
                raise Refusal("42000", int(guard[1]), guard[2])
            sql = sql.removeprefix(guard[0])
        if "CONTEXT_INFO @" in sql:
            self.tag = params[0]
        elif doomed := re.search(r"KILL (\d+)", sql):
            self.server.kill(int(doomed[1]))
        elif sql.endswith("BEGIN TRANSACTION"):
            self.rows.in_transaction or self.rows.execute("BEGIN" if "SNAPSHOT" in sql else "BEGIN IMMEDIATE")
        elif ending := re.search(r"(COMMIT|ROLLBACK) TRANSACTION$", sql):
            self.rows.in_transaction and self.rows.execute(ending[1])
        elif (found := self.catalogue(sql, params)) is not None:
            return table(list(found))
        elif not sql.startswith("SET "):
            return self.run_on_rows(rewrite(sql, INTO_SQLITE), params)
        return {}

    def run_on_rows(self, sql, params):
        try:
            cursor = self.rows.execute(sql, params)
            if cursor.description:
                return table(cursor.fetchall(), [{"name": each[0], "type_name": "int"} for each in cursor.description])
            return {"count": cursor.rowcount, **({} if cursor.rowcount else {"code": NO_DATA})}
        except sqlite3.Error as error:
            codes = next((codes for words, codes in ERRORS.items() if words in str(error)), ("42000", 102))
            raise Refusal(*codes, str(error)) from None


class TsqlOnSqlite(Scripted, SqliteDatabase):
    session_class = TsqlSession
    snapshots, durability, references, synonyms, hides_keys = 1, 0, (), (), False

    def __init__(self, directory, library="libtdsodbc.so"):
        SqliteDatabase.__init__(self, directory)
        self.run("PRAGMA journal_mode = WAL")
        Scripted.__init__(self, directory, library)
