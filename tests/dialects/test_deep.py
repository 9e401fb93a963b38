"""`waybill check --deep`, and the generic dialect, which depends on it."""
import pytest

from harness.databases import ENGINES
from harness.waybill import payload, script

from dialects.scripted import Refusal

OWN_TABLES = ["waybill_chunk", "waybill_ledger", "waybill_turn"]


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
    assert dst.tables() == OWN_TABLES and [dst.count(table) for table in OWN_TABLES] == [0, 0, 0]
    assert list(scratch.iterdir()) == []


def ignore_rollbacks(session):
    session.rollback = session.commit


def lose_the_fence(session):
    run = session.run
    session.run = lambda sql, params: run(sql.replace("AND fence = ? AND holder = ?", "AND ? || ? IS NOT NULL"), params)


def drop_the_ledgers_key(session):
    run = session.run
    session.run = lambda sql, params: run(sql.replace(", PRIMARY KEY (batch_id)", ""), params)


def trim_text(session):
    run = session.run
    session.run = lambda sql, params: run(sql, [each.rstrip() if isinstance(each, str) else each for each in params])


def refuse_merges(session):
    def run(sql, params, run=session.run):
        if sql.startswith("MERGE"):
            raise Refusal("HY000", 900, "ORA-00900")
        return run(sql, params)

    session.run = run


def test_it_catches_a_server_that_breaks_its_promises(waybill, stand_in):
    dst = waybill.connect("dst", stand_in("oracle"))

    def session_class(*arguments, make=dst.session_class):
        session = make(*arguments)
        for flaw in (ignore_rollbacks, lose_the_fence, drop_the_ledgers_key, trim_text, refuse_merges):
            flaw(session)
        return session

    dst.session_class = session_class

    output, failed = deep(waybill)

    for case in ("a rollback undoes", "a fence shuts out", "a second claim", "text(8): ' ' came back", "upsert"):
        assert any(line.startswith(f"FAILED {case}") for line in failed), output


def test_a_read_only_connection_is_not_written_to(waybill, database):
    dst = waybill.connect("dst", database("postgresql"), read_only="yes")
    assert "left out" in deep(waybill)[0] and dst.tables() == []


def test_the_generic_dialect_is_a_target_only_once_it_has_passed(waybill, database):
    src = waybill.connect("src", database("postgresql"))
    dst = waybill.connect("dst", database("psqlodbc"), dialect="generic")
    table = 'CREATE TABLE item (id integer PRIMARY KEY, "Größe" varchar(9), price decimal(8,2), seen timestamp(3))'
    src.run(table)
    src.insert("item", [(1, "한🙂", "1.50", "2027-01-02 03:04:05.678"), (2, None, None, None)])

    waybill.refuse(payload("item"), "unsuitable target", "waybill check --deep dst")
    waybill.refuse(script("SELECT 1"), "unsuitable target", kind="sql")
    assert "item" not in dst.tables() and waybill.command("check", "dst").returncode == 1
    assert deep(waybill)[1] == [] and waybill.command("check", "dst").returncode == 0

    dst.run(f"{table}; CREATE TABLE part (item integer REFERENCES item ON DELETE CASCADE)")
    waybill.transfer(payload("item"))
    src.run("UPDATE item SET price = 2 WHERE id = 1; DELETE FROM item WHERE id = 2")
    dst.run("INSERT INTO part VALUES (2)")
    waybill.refuse(payload("item", mode="mirror"), "unsuitable target", "cascade")
    dst.run("DELETE FROM part")
    waybill.transfer(payload("item", mode="mirror"))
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
