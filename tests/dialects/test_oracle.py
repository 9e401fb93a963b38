"""Oracle's types and ways: on the server that the environment names, and on H2's Oracle mode."""
import re

import pytest

from harness.waybill import payload, script


@pytest.fixture(params=["on H2", "on the server"])
def oracle(request, waybill, database, stand_in, vendor):
    """Makes "src" on PostgreSQL, and "dst" on Oracle."""
    dst = waybill.connect("dst", (stand_in if request.param == "on H2" else vendor)("oracle"))
    return waybill.connect("src", database("postgresql")), dst


def back(source, target, **options):
    job = payload(source, target, **options)
    job["source"]["connection"], job["target"]["connection"] = "dst", "src"
    return job


def test_an_empty_text_is_refused_unless_it_may_become_null(waybill, oracle):
    src, dst = oracle
    src.run("CREATE TABLE t (id integer PRIMARY KEY, name varchar(5) NOT NULL, pad char(2))")
    src.run("INSERT INTO t VALUES (1, 'a', ' '), (2, '', 'x')")

    waybill.refuse(payload("t", "strict"), "value refused", "row 2", "into NULL", '"empty_to_null"')
    waybill.transfer(payload("t", convert={"name": "empty_to_null"}))

    assert (dst.count("strict"), dst.run("SELECT * FROM t ORDER BY id")) == (0, [(1, "a", "  "), (2, None, "x ")])


def test_a_date_has_a_time_and_a_bare_number_is_no_double(waybill, oracle):
    src, dst = oracle
    digits = "12345678901234567890.123456789012345678"
    dst.run("CREATE TABLE t (seen DATE, n NUMBER)")
    src.run(f"CREATE TABLE t AS SELECT timestamp '2027-01-02 03:04:05' AS seen, {digits} AS n")
    src.run("CREATE TABLE days (seen date, n numeric)")

    waybill.transfer(payload("t"))
    for number, source in enumerate(["t", "SELECT seen, n FROM t"]):
        waybill.transfer(back(source, f"copy{number}"))
        assert src.client(f"TABLE copy{number}") == [["2027-01-02 03:04:05", digits]]

    waybill.refuse(back("t", "days"), "value refused", "time of day")
    waybill.refuse(payload("SELECT seen + '0.5 s' AS seen FROM t", "t"), "value refused", "0 decimal places")
    waybill.refuse(payload("SELECT date '1582-10-10' AS seen", "t"), "value refused", "calendar")
    waybill.refuse(payload(f"SELECT {digits}901 AS n", "t"), "value refused", "41 significant digits")


def test_names_fold_to_capitals(waybill, oracle):
    src, dst = oracle
    src.run(
        'CREATE TABLE item (id integer PRIMARY KEY, "Größe m²" integer, "order" integer);'
        "INSERT INTO item VALUES (1, 2, 3)"
    )

    for mode in ("append", "upsert"):
        waybill.transfer(payload("item", mode=mode))
    waybill.transfer(back("Item", "again"))

    assert (
        dst.run('SELECT id, "Größe m²", "ORDER" FROM item')
        == src.run('SELECT id, "Größe m²", "order" FROM again')
        == [(1, 2, 3)]
    )


def test_upsert_writes_only_rows_that_differ(waybill, oracle):
    src, dst = oracle
    src.run("CREATE TABLE t (code varchar(3) PRIMARY KEY, note text, seen timestamptz)")
    src.run(
        "INSERT INTO t VALUES ('a', repeat('x', 9000), now()), ('b', NULL, NULL)," "('c', 'y', NULL), ('d', NULL, NULL)"
    )
    waybill.transfer(payload("t"))
    src.run("UPDATE t SET note = CASE code WHEN 'd' THEN 'z' END WHERE code > 'b'")

    result = waybill.transfer(payload("t", mode="upsert")).result
    waybill.transfer(back("t", "again"))

    assert (result["updated"], result["unchanged"]) == (2, 2)
    assert src.run("TABLE again ORDER BY 1") == src.run("TABLE t ORDER BY 1")


def test_a_delete_that_would_cascade_is_refused(waybill, oracle):
    _, dst = oracle
    dst.run(
        "CREATE TABLE t (a integer, b integer, PRIMARY KEY (a, b));"
        "INSERT INTO t VALUES (1, 2); INSERT INTO t VALUES (2, 1);"
        "CREATE TABLE part (x integer, y integer, FOREIGN KEY (y, x) REFERENCES t ON DELETE CASCADE);"
        "INSERT INTO part VALUES (2, 1)"
    )

    waybill.refuse(payload("SELECT 2 AS a, 1 AS b", "t", mode="mirror"), "unsuitable target", "cascade")
    waybill.transfer(payload("SELECT 1 AS a, 2 AS b", "t", mode="mirror"))

    assert (dst.run("SELECT * FROM t"), dst.count("part")) == ([(1, 2)], 1)


def test_a_sql_job_with_a_64_bit_parameter(waybill, oracle):
    _, dst = oracle
    dst.run("CREATE TABLE t (n bigint)")

    waybill.transfer(script("INSERT INTO t VALUES (?)", params=[2**63 - 1], expect_rows=1), kind="sql")

    assert dst.run("SELECT n FROM t") == [(2**63 - 1,)]


def test_chinook(waybill, oracle, samples, chinook):
    src, dst = oracle
    text = (samples / "chinook-oracle.sql").read_text(encoding="utf-8-sig")
    text = re.sub(r"(?s)/\*{5}.*?\*{5}/", "", re.search(r"(?s)(CREATE TABLE Album.*)commit;", text)[1])
    for statement in re.findall(r"(?:'[^']*'|[^;'])+;", text):
        dst.execute(statement[:-1], ())

    for table in chinook.tables():
        waybill.transfer(back(table, table))

    assert sum(src.count(table) for table in chinook.tables()) == 15607
    assert src.client("SELECT sum(total) FROM invoice") == [["2328.60"]]
    for table in ("Track", "Invoice", "InvoiceLine", "Artist"):
        assert src.client(f"SELECT * FROM {table} ORDER BY 1") == chinook.client(f"SELECT * FROM {table} ORDER BY 1")


def test_a_foreign_key_that_may_be_hidden_is_not_risked(waybill, database, stand_in):
    waybill.connect("src", database("postgresql"))
    dst = waybill.connect("dst", stand_in("oracle"))
    dst.run("CREATE TABLE t (a integer PRIMARY KEY); INSERT INTO t VALUES (1)")
    dst.run("INSERT INTO sys.all_tab_privs VALUES ('PUBLIC', 'T', 'REFERENCES')")
    job = payload("SELECT 2 AS a", "t", mode="replace")

    waybill.refuse(job, "not permitted", "SELECT ANY TABLE")
    dst.run("INSERT INTO sys.session_privs VALUES ('SELECT ANY TABLE')")

    assert waybill.transfer(job).result["deleted"] == 1


def test_synonyms_are_followed_and_never_hidden_by_a_new_table(waybill, database, stand_in):
    src, dst = waybill.connect("src", database("postgresql")), waybill.connect("dst", stand_in("oracle"))
    dst.run("CREATE SCHEMA books; CREATE TABLE books.entry (n integer)")
    for synonym in [
        ("PUBLIC", "ENTRIES", "BOOKS", "LATEST", None),
        ("BOOKS", "LATEST", "BOOKS", "ENTRY", None),
        ("PUBLIC", "GONE", "BOOKS", "DROPPED", None),
        ("PUBLIC", "ROUND", "PUBLIC", "ROUND", None),
        ("PUBLIC", "FAR", "BOOKS", "ENTRY", "BRANCH"),
    ]:
        dst.insert("sys.all_synonyms", [synonym])

    waybill.transfer(payload("SELECT 7 AS n", "entries"))
    waybill.transfer(back("books.latest", "copy"))
    waybill.refuse(payload("SELECT 8 AS n", "gone"), "unknown table", "BOOKS.DROPPED")
    waybill.refuse(payload("SELECT 8 AS n", "round"), "unknown table", "synonym")
    waybill.refuse(payload("SELECT 8 AS n", "far"), "unknown table", "BRANCH")

    assert dst.run("SELECT n FROM books.entry") == src.run("TABLE copy") == [(7,)]
    assert all(name.startswith("waybill_") for name in dst.tables())
