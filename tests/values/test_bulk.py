"""The ways that only large batches take."""
import pytest

from harness.databases import ENGINES
from harness.servers import MariaDB
from harness.waybill import payload

every_target = pytest.mark.parametrize("target", ENGINES)


@every_target
def test_a_large_upsert_finds_each_of_a_few_changes(waybill, pair, target):
    src, dst = pair("sqlite", target)
    src.run("CREATE TABLE t (id integer PRIMARY KEY, name varchar(9), qty integer)")
    src.run(f"INSERT INTO t SELECT n, 'pear', nullif(n % 2, 0) FROM {src.series(10100)}")
    waybill.transfer(payload("t"))

    def upsert(*changes):
        for change in changes:
            src.run(change)
        result = waybill.transfer(payload("t", mode="upsert")).result
        assert dst.run("SELECT * FROM t ORDER BY id") == src.run("SELECT * FROM t ORDER BY id")
        return result["inserted"], result["updated"]

    assert upsert() == (0, 0)
    assert upsert(
        "UPDATE t SET name = 'Pear' WHERE id = 1",
        "UPDATE t SET name = 'pear ' WHERE id = 10100",
        "UPDATE t SET qty = CASE id WHEN 8 THEN 0 END WHERE id IN (7, 8)",
        "INSERT INTO t VALUES (0, NULL, NULL)",
    ) == (1, 4)
    assert upsert("UPDATE t SET qty = 5 WHERE id > 9000") == (0, 1100)


@pytest.mark.parametrize(
    "keys, repeated",
    [
        ([(3, 0), (1, 0), (2, 0), (1, 1)], ["a"]),
        ([(1, 0), (2, 0), (2, 1)], ["a"]),
        ([(1, 0), (1 + 2**26, 0), (1 + 2**26, 1)], ["a"]),
        ([(1, 1), (1, 2), (2, 1), (2, 1)], ["a", "b"]),
        ([(1, 2), (2, 1), (1, 2)], ["a", "b"]),
    ],
)
def test_a_repeated_key_is_found_in_any_order(waybill, pair, keys, repeated):
    """With no constraint on the target, nothing else would."""
    src, dst = pair("sqlite", "postgresql")
    for side in (src, dst):
        side.run("CREATE TABLE t (a bigint, b bigint)")
    src.insert("t", keys)
    job = payload("t", mode="upsert", key=repeated)

    waybill.refuse(job, "duplicate key", f"row {len(keys)} ")
    src.run(f"DELETE FROM t WHERE rowid = {len(keys)}")
    waybill.transfer(job)

    assert dst.run("SELECT * FROM t ORDER BY a, b") == sorted(keys[:-1])


class OldMariaDB(MariaDB):
    """Only its name is old."""

    def command(self):
        return [*super().command(), "--version=10.11.10-MariaDB"]


@pytest.mark.parametrize("arrays", [True, False])
def test_mariadb_triggers_run_for_every_row(waybill, database, cleanup, relay, mariadb, arrays):
    if mariadb.mysql:
        pytest.skip("MySQL takes no arrays")
    waybill.connect("src", database("postgresql"))
    dst = waybill.connect("dst", database("mariadb", None if arrays else cleanup.enter_context(OldMariaDB())))
    dst.run("CREATE TABLE t (n int, note text, flags bit(3)); CREATE TABLE seen (n int)")
    for moment in ("BEFORE", "AFTER"):
        dst.run(f"CREATE TRIGGER {moment}_t {moment} INSERT ON t FOR EACH ROW INSERT INTO seen VALUES (NEW.n)")
    link = relay(dst)
    several_rows = link.when(b"UNSIGNED)),(?")

    query = "SELECT n, repeat('x', n % 900) AS note, B'101' AS flags FROM generate_series(1, 9000) n"
    waybill.transfer(payload(query, "t"))

    assert dst.run("SELECT count(*), sum(length(note)), sum(flags) FROM t") == [(9000, 4045500, 45000)]
    assert dst.run("SELECT count(*), sum(n) FROM seen") == [(18000, 9000 * 9001)]
    assert bool(several_rows.link) != arrays


@pytest.mark.parametrize("source", ["postgresql", "sqlite"])
@pytest.mark.parametrize("target", ["postgresql", "psqlodbc"])
@pytest.mark.parametrize("options", [{}, {"convert": {"days": "round"}}])
def test_a_huge_value_that_only_the_server_cannot_read_is_named(waybill, pair, source, target, options):
    """From PostgreSQL it is staged as text, and fails when it is cast. From elsewhere it fails at the stage."""
    src, dst = pair(source, target)
    src.run("CREATE TABLE t (id integer, days text)")
    src.insert("t", [(1, "{}"), (2, "{" + "2027-01-01," * 60000 + "2027-13-01}"), (3, "{}")])
    dst.run("CREATE TABLE t (id integer PRIMARY KEY, days date[])")

    hint = "datestyle" if target == "postgresql" else "Correct the row"
    waybill.refuse(payload("t", **options), "value refused", 'column "days", row 2 (id = 2)', hint)
    waybill.transfer(payload("t", max_rejects=1, **options))

    assert dst.run("SELECT id FROM t ORDER BY id") == [(1,), (3,)]


def test_small_rows_and_huge_ones_in_turn_reach_mariadb_whole(waybill, pair):
    src, dst = pair("postgresql", "mariadb")
    src.run(
        "CREATE TABLE t AS SELECT n, CASE WHEN n % 4 > 0 THEN n::text ELSE '' END AS code,"
        " repeat('x', CASE WHEN n % 4 > 0 THEN 1 ELSE 1100000 END) AS body FROM generate_series(0, 19) n"
    )

    waybill.transfer(payload("t"))

    read = "SELECT n, code, md5(body) FROM t ORDER BY n"
    assert dst.run(read) == src.run(read)
