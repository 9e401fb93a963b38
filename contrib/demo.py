"""make demo: moves a table from SQLite into a throwaway PostgreSQL, then does it again over a link that breaks."""
import contextlib
import json
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from harness.databases import PostgresDatabase, SqliteDatabase  # noqa: E402
from harness.relay import LOSE_REPLY, Relay, final_commit  # noqa: E402
from harness.servers import Postgres  # noqa: E402
from harness.waybill import Waybill  # noqa: E402

ROWS = 100_000


def say(text: str) -> None:
    print(f"\n== {text}\n", flush=True)


def psql(database: PostgresDatabase, sql: str) -> None:
    print(f"=> {sql}", flush=True)
    subprocess.run(
        [*database.client_command(), "-Pformat=aligned", "-Ptuples_only=off", "-Pfooter=off", "-c", sql], check=True
    )


def enqueue(waybill: Waybill, table: str) -> None:
    payload = json.dumps(
        {"source": {"connection": "shop", "table": "payment"}, "target": {"connection": "dwh", "table": table}}
    )
    psql(waybill.queue, f"INSERT INTO waybill.job (payload) VALUES ('{payload}')")


def demonstrate(directory: Path, cleanup: contextlib.ExitStack) -> bool:
    say(f"Starting a throwaway PostgreSQL, and a SQLite source with {ROWS:,} payments")
    server = cleanup.enter_context(Postgres())
    waybill = cleanup.enter_context(contextlib.closing(Waybill(directory, PostgresDatabase(server))))
    shop = waybill.connect("shop", SqliteDatabase(directory), read_only="yes")
    dwh = waybill.connect("dwh", PostgresDatabase(server))
    link = cleanup.enter_context(contextlib.closing(Relay(dwh)))
    shop.run(
        "CREATE TABLE payment (id INTEGER PRIMARY KEY, payee VARCHAR(20), amount DECIMAL(8,2), paid DATE);"
        "INSERT INTO payment SELECT n, 'payee ' || (n % 500), (n * 37 % 100000) / 100.0,"
        f" date('2026-01-01', (n % 365) || ' days') FROM {shop.series(ROWS)}"
    )
    daemon = waybill.start(retry_delay="1s")

    say("A job is one INSERT. The target table does not exist yet, so Waybill creates it")
    enqueue(waybill, "payment")
    waybill.done(1)
    psql(dwh, "SELECT count(*), sum(amount) FROM payment")

    say("Now into a table with no key, and the link drops after COMMIT, before its reply")
    dwh.run("CREATE TABLE posted (LIKE payment)")
    link.when(final_commit(), LOSE_REPLY, then=lambda: setattr(link, "down", True))
    enqueue(waybill, "posted")
    waybill.await_job(2, lambda job: job.status == "failed")
    psql(waybill.queue, "SELECT job_id, status, outcome FROM waybill.batch JOIN waybill.job ON id = job_id ORDER BY 1")

    say("The link is back. Waybill asks the target's ledger instead of loading again")
    link.down = False
    waybill.done(2)
    psql(dwh, "SELECT count(*), sum(amount) FROM posted")
    psql(dwh, "SELECT batch_id, state, fence, target_table, row_count, digest FROM waybill_ledger ORDER BY job_id")
    psql(waybill.queue, "SELECT status, jobs FROM waybill.status")

    say("The daemon's log")
    daemon.stop()
    print(daemon.log())
    return dwh.count("payment") == dwh.count("posted") == ROWS


def main() -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory(prefix="waybill-demo-") as directory, contextlib.ExitStack() as cleanup:
        once = demonstrate(Path(directory), cleanup)
    print("Each batch arrived once. Nothing is left running." if once else "The counts are wrong.")
    return 0 if once else 1


if __name__ == "__main__":
    sys.exit(main())
