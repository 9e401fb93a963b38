"""Servers with full durability, a daemon with its default settings, and the timing of contenders side by side."""
import contextlib
import os
import shlex
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness.databases import MariaDatabase, PostgresDatabase, SqliteDatabase
from harness.servers import PASSWORD, USER, MariaDB, Postgres
from harness.waybill import Waybill

REPEATS = int(os.environ.get("BENCH_REPEATS", 3))
ROWS = int(os.environ.get("BENCH_ROWS", 1000000))


class PlainPostgres(Postgres):
    def command(self):
        return [
            *(self.tool("postgres"), "-D", self.data, "-h", "127.0.0.1", "-p", self.port, "-k", self.directory),
            *("--shared_buffers=1GB", "--max_wal_size=16GB", "--max_connections=200", "--TimeZone=UTC"),
        ]


class PlainMariaDB(MariaDB):
    def command(self):
        awkward = ("--sql-mode", "--default-time-zone", "--character-set-server", "--innodb-buffer-pool-size")
        kept = [word for word in super().command() if not str(word).startswith(awkward)]
        return [*kept, "--character-set-server=utf8mb4", "--innodb-buffer-pool-size=2G", "--innodb-log-file-size=2G"]


class Rig(contextlib.ExitStack):
    def __enter__(self):
        super().__enter__()
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="waybill-bench-")))
        self.postgres = self.enter_context(PlainPostgres())
        self.mariadb = self.enter_context(PlainMariaDB())
        return self

    def database(self, engine):
        if engine == "sqlite":
            return SqliteDatabase(self.directory)
        if engine == "mariadb":
            return MariaDatabase(self.mariadb)
        return PostgresDatabase(self.postgres, odbc=engine == "psqlodbc")

    @contextlib.contextmanager
    def waybill(self, start=True, **connections):
        made = Waybill(Path(tempfile.mkdtemp(dir=self.directory)), self.database("postgresql"))
        made.settings = {}
        for name, database in connections.items():
            made.connect(name, database)
        try:
            made.start() if start else made.migrate()
            yield made
        finally:
            made.close()

    def finished_jobs(self, waybill, count):
        self.postgres.admin(
            "SET session_replication_role = replica; INSERT INTO waybill.job (payload, status, finished_at)"
            f" SELECT '{{}}', 'done', now() FROM generate_series(1, {count})",
            database=waybill.queue.name,
        )
        waybill.queue.run("VACUUM ANALYZE waybill.job")

    def settle(self):
        """So that no contender pays for another's writes."""
        self.postgres.admin("CHECKPOINT")
        os.sync()


def run_job(waybill, payload, kind="transfer"):
    """Enqueues, and returns the job's result as soon as it is done."""
    number = waybill.submit(payload, kind=kind)
    started = time.monotonic()
    while True:
        status, result, error = waybill.queue.run(
            "SELECT status, result, last_error FROM waybill.job WHERE id = %s", [number]
        )[0]
        if status == "done":
            return result
        assert not error, error
        time.sleep(min((time.monotonic() - started) / 20, 0.02))


def url(database):
    scheme = {"postgresql": "postgresql", "mariadb": "mysql"}.get(database.engine)
    return (
        f"{scheme}://{USER}:{PASSWORD}@127.0.0.1:{database.port}/{database.name}"
        if scheme
        else f"sqlite://{database.path}"
    )


def client(database, *sql):
    """A shell command that runs the engine's own client."""
    if database.engine == "sqlite":
        return shlex.join(["sqlite3", "-tabs", str(database.path), *sql])
    if database.engine == "postgresql":
        words = [database.server.tool("psql"), "-Xq", "-vON_ERROR_STOP=1", url(database) + "?sslmode=disable"]
        return shlex.join(words + [f"-c{each}" for each in sql])
    words = ["mariadb", "--no-defaults", "-NBq", "--local-infile", "--default-character-set=utf8mb4", "-h127.0.0.1"]
    return shlex.join([*words, f"-P{database.port}", f"-u{USER}", f"-p{PASSWORD}", database.name, "-e", ";".join(sql)])


def shell(command):
    result = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command], capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def race(contenders, prepare=lambda: None, check=lambda: None):
    """Runs the contenders in turn, again and again, checks each one's result, and gives their median seconds."""
    times = {name: [] for name in contenders}
    for _ in range(REPEATS):
        for name, run in contenders.items():
            prepare()
            started = time.monotonic()
            run()
            times[name].append(time.monotonic() - started)
            check()
    return {name: statistics.median(each) for name, each in times.items()}


def report(work, seconds):
    """The first is Waybill's. A ratio above 1 means that it was faster."""
    (_, ours), *others = seconds.items()
    shown = [f"{name} {value:.3g} s ({value / ours:.2f}x)" for name, value in others]
    print(f"| {work} | {ours:.3g} s | {'; '.join(shown)} |", flush=True)
