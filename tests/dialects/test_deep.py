"""`waybill check --deep`, and the generic dialect, which depends on it."""
import itertools

import pytest

from harness.databases import ENGINES
from harness.injector import FAIL
from harness.waybill import payload, script

OWN_TABLES = ["waybill_chunk", "waybill_cursor", "waybill_ledger", "waybill_turn"]


def deep(waybill):
    result = waybill.command("check", "--deep", "dst")
    failed = [line for line in result.stdout.splitlines() if line.startswith("FAILED")]
    assert result.returncode == bool(failed), result.stderr
    return result.stdout, failed


@pytest.mark.parametrize("engine", [*ENGINES, "oracle on H2"])
def test_it_passes_and_cleans_up(waybill, database, stand_in, tmp_path, engine):
    dst = waybill.connect("dst", stand_in("oracle") if engine == "oracle on H2" else database(engine))
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    waybill.environment["TMPDIR"] = str(scratch)

    output, failed = deep(waybill)

    assert failed == [] and output.count("\nok ") == 32, output
    assert dst.tables() == OWN_TABLES and [dst.count(table) for table in OWN_TABLES[:3]] == [0, 0, 0]
    assert dst.run("SELECT table_hash FROM waybill_turn") == [("ledger",)]
    assert list(scratch.iterdir()) == []


# Each gives the statement and the parameters that a flawed server would run instead.
FLAWS = {
    "a rollback undoes": lambda sql, params: ("COMMIT" if sql == "ROLLBACK" else sql, params),
    "a fence shuts out": lambda sql, params: (sql.replace("fence = ? AND holder = ?", "? || ? IS NOT NULL"), params),
    "a second claim": lambda sql, params: (sql.replace(", PRIMARY KEY (batch_id)", ""), params),
    "upsert": lambda sql, params: (sql.replace("0, 1) = 1", "0, 1) = 2"), params),
    "64-bit float": lambda sql, params: (
        sql,
        [round(each, 15) if isinstance(each, float) else each for each in params],
    ),
}


def test_it_catches_a_server_that_breaks_its_promises(waybill, stand_in):
    dst = waybill.connect("dst", stand_in("oracle"))

    class Flawed(dst.session_class):
        def run(self, *statement):
            for flaw in FLAWS.values():
                statement = flaw(*statement)
            return super().run(*statement)

    dst.session_class = Flawed

    output, _ = deep(waybill)

    assert [case for case in FLAWS if f"FAILED {case}" not in output] == [], output
    assert dst.tables() == OWN_TABLES and dst.count("waybill_ledger") == 0


def test_a_read_only_connection_is_not_written_to(waybill, database):
    dst = waybill.connect("dst", database("postgresql"), read_only="yes")
    assert "left out" in deep(waybill)[0] and dst.tables() == []


def test_the_generic_dialect_is_a_target_only_once_it_has_passed(waybill, database, injector):
    src = waybill.connect("src", database("postgresql"))
    dst = waybill.connect("dst", database("psqlodbc"), dialect="generic")
    table = 'CREATE TABLE item (id integer PRIMARY KEY, "Größe" varchar(9), price decimal(8,2), seen timestamp(3))'
    src.run(table)
    src.insert("item", [(1, "한🙂", "1.50", "2027-01-02 03:04:05.678"), (2, None, None, None)])

    waybill.refuse(payload("item"), "unsuitable target", "waybill check --deep dst")
    waybill.refuse(script("SELECT 1"), "unsuitable target", kind="sql")
    assert "item" not in dst.tables() and waybill.command("check", "dst").returncode == 1
    dst.run("DROP TABLE waybill_ledger")
    injector.arm(FAIL, "SQLGetTypeInfo", times=1000)
    assert deep(waybill)[1] and "waybill_ledger" not in dst.tables()
    injector.disarm()
    # The driver's timestamp follows the server's time zone, in which that hour does not exist.
    assert "'2027-03-28 02:30:00' came back" in deep(waybill)[1][0]
    waybill.refuse(payload("item"), "unsuitable target")
    dst.run(f"ALTER DATABASE {dst.name} SET TimeZone = 'UTC'")
    assert deep(waybill)[1] == [] and waybill.command("check", "dst").returncode == 0

    waybill.daemons.pop().stop()
    dst.run(f"{table}; CREATE TABLE part (item integer REFERENCES item ON DELETE CASCADE)")
    waybill.transfer(payload("item"))
    src.run("UPDATE item SET price = 2 WHERE id = 1; DELETE FROM item WHERE id = 2")
    dst.run("INSERT INTO part VALUES (2)")
    waybill.refuse(payload("item", mode="mirror"), "unsuitable target", "cascade")
    dst.run("DELETE FROM part")
    for skip in itertools.count():
        injector.arm(FAIL, "SQLGetTypeInfo", skip=skip)
        if waybill.done(waybill.submit(payload("item", mode="mirror"))).attempt == 1:
            break
    assert dst.run("TABLE item") == src.run("TABLE item")


def test_a_driver_that_fails_is_no_target(waybill, database):
    """This one gives every error the same SQLSTATE."""
    waybill.connect("src", database("postgresql"))
    dst = waybill.connect("dst", database("sqlite"), dialect="generic")

    assert deep(waybill)[1]
    waybill.refuse(payload("SELECT 1 AS n", "t"), "unsuitable target")
    assert "t" not in dst.tables()


@pytest.mark.parametrize("engine", ["psqlodbc", "mariadb", "sqlite"])
def test_the_generic_dialect_is_always_a_source(waybill, database, engine):
    src = waybill.connect("src", database(engine), dialect="generic", read_only="yes")
    dst = waybill.connect("dst", database("postgresql"))
    src.run("CREATE TABLE item (id integer PRIMARY KEY, name varchar(40), note text, added date)")
    src.insert("item", [(1, "Größe 한글", "ß" * 5000, "2027-01-02"), (2, None, "", None)])

    waybill.transfer(payload("ITEM", "item", mode="upsert"))
    waybill.transfer(payload({"query": "SELECT id, name FROM item WHERE id < ?", "params": [2]}, "some"))
    waybill.refuse(payload({"table": "item", "where": "1 = 1); DELETE FROM item WHERE (1 = 1"}), "statement refused")

    assert dst.client("SELECT * FROM item ORDER BY id") == src.client("SELECT * FROM item ORDER BY id")
    assert dst.run('TABLE "some"') == [(1, "Größe 한글")]
