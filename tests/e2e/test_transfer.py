"""Each mode between each pair of engines."""
import itertools

import pytest

from harness.databases import ENGINES
from harness.waybill import payload

PAIRS = list(itertools.product(ENGINES, ENGINES))
ITEM = "(id integer PRIMARY KEY, name varchar(40), price decimal(8,2), added date)"
READ = "SELECT id, name, round(price * 100), added FROM {} ORDER BY id"


def read(database, table):
    return [[id, name, cents.split(".")[0], added] for id, name, cents, added in database.client(READ.format(table))]


@pytest.mark.parametrize("source, target", PAIRS)
def test_modes(waybill, pair, source, target):
    src, dst = pair(source, target)
    src.run(f"CREATE TABLE item {ITEM}")
    src.insert("item", [(1, "Größe 한글 🙂", "1.50", "2027-01-02"), (2, None, None, None), (3, "", "-0.07", "1999-12-31")])

    assert waybill.transfer(payload("item")).result["inserted"] == 3
    assert (
        read(dst, "item")
        == read(src, "item")
        == [["1", "Größe 한글 🙂", "150", "2027-01-02"], ["2", "NULL", "NULL", "NULL"], ["3", "", "-7", "1999-12-31"]]
    )
    with pytest.raises(Exception, match="(?i)unique|duplicate"):
        dst.run("INSERT INTO item (id) VALUES (1)")

    for route in ("auto", "staged"):
        dst.run("DELETE FROM item WHERE id > 1")
        waybill.transfer(payload({"table": "item", "where": "id > 1 -- the rest"}, route=route))
        assert read(dst, "item") == read(src, "item")

    src.run("UPDATE item SET name = 'renamed' WHERE id = 2; DELETE FROM item WHERE id = 3")
    src.insert("item", [(4, "it's \\ new", "999999.99", "2000-02-29")])
    kept = read(dst, "item")[2]
    result = waybill.transfer(payload("item", mode="upsert")).result
    assert (result["inserted"], result["updated"], result["unchanged"]) == (1, 1, 1)
    assert read(dst, "item") == sorted(read(src, "item") + [kept])

    for number, options in enumerate([{"mode": "replace"}, {"mode": "replace", "route": "staged"}, {"mode": "mirror"}]):
        dst.run(f"INSERT INTO item (id) VALUES ({100 + number}); UPDATE item SET price = 0 WHERE id = 1")
        waybill.transfer(payload("item", **options))
        assert read(dst, "item") == read(src, "item")
    assert dst.run("SELECT DISTINCT state FROM waybill_ledger") == [("committed",)]
    assert dst.count("waybill_ledger") == 7
    assert (dst.stages(), dst.count("waybill_chunk"), waybill.spools()) == ([], 0, [])


@pytest.mark.parametrize("source, target", PAIRS)
def test_query_with_parameters(waybill, pair, source, target):
    src, dst = pair(source, target)
    src.run(f"CREATE TABLE item {ITEM}")
    src.insert(
        "item", [(n, "x'; DROP TABLE item; --" if n % 2 else "other", f"{n}.25", "2027-01-02") for n in range(9)]
    )
    marks = ("$1", "$2", "$3") if source == "postgresql" else "???"
    query = "SELECT id, name, price, added, id * 2 AS twice FROM item WHERE id > {} AND name = {} AND price < {};"

    waybill.transfer(payload({"query": query.format(*marks), "params": [1, "x'; DROP TABLE item; --", 7.25]}, "odd"))

    assert read(dst, "odd") == [row for row in read(src, "item") if row[0] in "35"]
    assert dst.run("SELECT twice FROM odd ORDER BY 1") == [(6,), (10,)]


@pytest.mark.parametrize("source", ENGINES)
@pytest.mark.parametrize("shape", ["key", "compound key", "no key", "view", "query"])
def test_every_row_of_a_long_source_arrives_once(waybill, pair, source, shape):
    src, dst = pair(source, "postgresql")
    key = {"key": ", PRIMARY KEY (n)", "compound key": ", PRIMARY KEY (part, label)"}.get(shape, "")
    src.run(f"CREATE TABLE big (n integer, part integer, label varchar(20), note text{key})")
    label = "'L' || n" if source == "sqlite" else "concat('L', n)"
    src.run(f"INSERT INTO big SELECT n, n % 7, {label}, '{'x' * 50}' FROM {src.series(60000)}")
    src.run("CREATE VIEW seen AS SELECT * FROM big")

    job = waybill.transfer(payload({"view": "seen", "query": "SELECT * FROM big"}.get(shape, "big"), "copy"))

    assert job.manifest["rows"] == 60000 and job.manifest["chunks"] > 1
    assert dst.run(
        "SELECT count(*), count(DISTINCT n), sum(n), bool_and(label = 'L' || n AND part = n % 7)" " FROM copy"
    ) == [(60000, 60000, 60000 * 60001 // 2, True)]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("route", ["auto", "staged"])
def test_source_and_target_in_one_database(waybill, database, engine, route):
    both = waybill.connect("src", waybill.connect("dst", database(engine)))
    both.run(
        f"CREATE TABLE big (n integer, note text); INSERT INTO big SELECT n, '{'x' * 200}' FROM {both.series(30000)}"
    )

    waybill.transfer(payload("big", "copy", route=route))
    waybill.transfer(payload("big", "big", route=route))

    assert (both.count("copy"), both.count("big")) == (30000, 60000)


@pytest.mark.parametrize("target", ENGINES)
def test_empty_source_makes_an_empty_table(waybill, pair, target):
    src, dst = pair("postgresql", target)
    src.run(f"CREATE TABLE item {ITEM}")

    for mode in ("append", "upsert", "replace"):
        assert waybill.transfer(payload("item", mode=mode)).result["rows"] == 0
    assert dst.count("item") == 0


def test_manifest_and_ledger_agree(waybill, pair):
    src, dst = pair("sqlite", "postgresql")
    src.run(f"CREATE TABLE item {ITEM}; INSERT INTO item (id) VALUES (1), (2)")

    job = waybill.transfer(payload("item"))

    assert waybill.queue.run(
        "SELECT outcome, batch_id::text, row_count, digest, generation FROM waybill.batch"
    ) == dst.run("SELECT state, batch_id, row_count, digest, generation FROM waybill_ledger")
    assert [column["name"] for column in job.manifest["columns"]] == ["id", "name", "price", "added"]


def test_query_is_read_in_the_servers_own_syntax(waybill, pair, cleanup):
    src, dst = pair("mariadb", "postgresql")
    src.run("CREATE TABLE t (name char(5)); INSERT INTO t VALUES ('a')")
    src.run("SET GLOBAL sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH'")
    cleanup.callback(src.run, "SET GLOBAL sql_mode = ''")

    waybill.transfer(payload("""SELECT "name" || '\\n' AS name FROM t""", "t"))

    assert dst.run("TABLE t") == [("a\\n",)]


def test_psqlodbc_ansi_driver(waybill, database):
    src = waybill.connect("src", database("psqlodbc", odbc="ansi"))
    dst = waybill.connect("dst", database("psqlodbc", odbc="ansi"))
    src.run("""CREATE TABLE t ("이름" text, raw bytea); INSERT INTO t VALUES (E'ñ🙂\\r\\n', '\\x00ff')""")

    waybill.transfer(payload("t"))

    assert dst.run("""SELECT "이름", encode(raw, 'hex') FROM t""") == [("ñ🙂\r\n", "00ff")]


@pytest.mark.parametrize("route", ["auto", "staged"])
def test_a_tables_rules_run(waybill, pair, route):
    _, dst = pair("postgresql", "postgresql")
    dst.run(
        "CREATE TABLE t (n integer); CREATE TABLE history (n integer);"
        "CREATE RULE r AS ON INSERT TO t DO ALSO INSERT INTO history VALUES (NEW.n)"
    )
    waybill.transfer(payload("SELECT 1 AS n", "t", route=route))
    assert dst.run("SELECT * FROM t, history") == [(1, 1)]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_source_that_fails_midway_is_not_taken_to_have_ended(waybill, pair, engine):
    src, dst = pair(engine, "postgresql")
    src.run("CREATE TABLE t (n integer)")
    src.run(f"INSERT INTO t SELECT n FROM {src.series(3000)}")
    dst.run("CREATE TABLE t (n numeric)")
    bad = {"sqlite": "abs(-9223372036854775807 - (n = 2000))", "mariadb": "9223372036854775807 + (n = 2000)"}

    job = waybill.first_attempt(payload(f"SELECT {bad.get(engine, '10000 / (n - 2000)')} AS n FROM t", "t"))

    assert (job.status, dst.count("t")) == ("abandoned", 0) and "source" in job.last_error
