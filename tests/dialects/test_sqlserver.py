"""SQL Server's own types and ways. These need the server that WAYBILL_TEST_SQLSERVER names."""
import re

import pytest

from harness.waybill import payload, script


@pytest.fixture
def server(waybill, database, vendor):
    """Makes "src" on PostgreSQL, and "dst" on SQL Server."""
    dst = waybill.connect("dst", vendor("sqlserver"))
    dst.spellings = {}
    return waybill.connect("src", database("postgresql")), dst


def read(source, connection, target, **options):
    job = payload(source, target, **options)
    job["source"]["connection"], job["target"]["connection"] = "dst", connection
    return job


# A type, a literal, and what PostgreSQL then prints.
VALUES = [
    ("bit", "1", "t"),
    ("tinyint", "255", "255"),
    ("money", "-922337203685477.5808", "-922337203685477.5808"),
    ("smallmoney", "0.0001", "0.0001"),
    ("numeric(38,38)", "0." + "9" * 38, "0." + "9" * 38),
    ("real", "0.1", "0.1"),
    ("char(4)", "'é€'", "é€  "),
    ("varchar(max)", "'ß'", "ß"),
    ("nchar(3)", "N'한'", "한  "),
    ("ntext", "N'🙂'", "🙂"),
    ("binary(2)", "0x0100", "\\x0100"),
    ("image", "0x00ff", "\\x00ff"),
    ("uniqueidentifier", "'00112233-4455-6677-8899-AABBCCDDEEFF'", "00112233-4455-6677-8899-aabbccddeeff"),
    ("xml", "'<a>1</a>'", "<a>1</a>"),
    ("time(3)", "'23:59:59.999'", "23:59:59.999"),
    ("smalldatetime", "'2079-06-06T23:59:00'", "2079-06-06 23:59:00"),
    ("datetime", "'1753-01-02T23:59:59.997'", "1753-01-02 23:59:59.997"),
    ("datetimeoffset(6)", "'2027-01-02T03:04:05.000006-09:30'", "2027-01-02 12:34:05.000006+00"),
]


def test_each_type_is_read_and_written(waybill, server):
    src, dst = server
    columns = ", ".join(f"c{number} {kind} NULL" for number, (kind, _, _) in enumerate(VALUES))
    dst.run(f"CREATE TABLE t (id int PRIMARY KEY, {columns}); INSERT INTO t (id) VALUES (2)")
    dst.run(f"INSERT INTO t VALUES (1, {', '.join(literal for _, literal, _ in VALUES)})")
    expected = [["1", *(shown for _, _, shown in VALUES)], ["2", *["NULL"] * len(VALUES)]]

    waybill.transfer(read("t", "dst", "twin"))
    assert waybill.transfer(read("t", "dst", "twin", mode="upsert")).result["unchanged"] == 2
    for name, source in [("table", "twin"), ("query", "WITH a AS (SELECT * FROM twin) SELECT * FROM a")]:
        waybill.transfer(read(source, "src", f"by_{name}"))
        assert src.client(f"TABLE by_{name} ORDER BY 1") == expected
    assert dst.value(f"SELECT DATEPART(tzoffset, c{len(VALUES) - 1}) FROM twin WHERE id = 1") == -570


def test_values_that_the_server_would_change_are_refused(waybill, server):
    _, dst = server
    dst.run("CREATE TABLE t (v varchar(4) COLLATE Latin1_General_CI_AS, n nvarchar(3), d datetime, s smalldatetime)")
    cases = [
        ("'ā' AS v", "character set"),
        ("'🙂🙂' AS n", "3 UTF-16 units"),
        ("timestamp '2027-01-02 03:04:05.005' AS d", "0, 3 or 7"),
        ("date '1752-12-31' AS d", "no room"),
        ("timestamp '2027-01-02 03:04:30' AS s", "whole minutes"),
    ]

    for value, words in cases:
        waybill.refuse(payload(f"SELECT {value}", "t"), "value refused", words)
    waybill.transfer(payload(f"SELECT 'éé€€' AS v, {cases[2][0]}", "t", convert={"d": "round"}))

    assert dst.run("SELECT v, DATEPART(millisecond, d) FROM t") == [("éé€€", 7)]


def test_identity_case_and_odd_names(waybill, server):
    src, dst = server
    dst.run("CREATE TABLE [odd] (id int IDENTITY PRIMARY KEY, [größe?] nvarchar(9), twice AS id * 2)")
    src.run("""CREATE TABLE t (id integer, "größe?" text); INSERT INTO t VALUES (5, 'abc'), (9, 'x')""")

    waybill.transfer(payload("t", "ODD"))
    src.run("""UPDATE t SET "größe?" = CASE id WHEN 5 THEN 'ABC' ELSE 'x ' END; INSERT INTO t VALUES (20, NULL)""")
    assert waybill.transfer(payload("t", "dbo.[odd]", mode="upsert")).result["updated"] == 2
    waybill.transfer(script("INSERT INTO [odd] ([größe?]) VALUES ('new')"), kind="sql")

    assert dst.run("SELECT * FROM [odd] ORDER BY id") == [
        (5, "ABC", 10),
        (9, "x ", 18),
        (20, None, 40),
        (21, "new", 42),
    ]


@pytest.mark.parametrize("route", ["auto", "staged"])
def test_a_trigger_that_ends_the_transaction_lets_no_row_through(waybill, server, route):
    _, dst = server
    dst.run("CREATE TABLE t (n int)")
    dst.run("CREATE TRIGGER veto ON t AFTER INSERT AS IF EXISTS (SELECT 1 FROM inserted WHERE n = 5) ROLLBACK")

    job = waybill.first_attempt(payload("SELECT generate_series(1, 9) AS n", "t", route=route), max_tries=1)

    assert (job.status, dst.count("t")) == ("abandoned", 0)


def test_a_batch_is_one_step_and_cannot_leave_the_transaction_open(waybill, server):
    _, dst = server
    dst.run("CREATE TABLE t (n int PRIMARY KEY)")

    waybill.transfer(script("BEGIN TRANSACTION; SET NOCOUNT ON; INSERT INTO t VALUES (1)"), kind="sql")
    waybill.refuse(script("INSERT INTO t VALUES (2); INSERT INTO t VALUES (1); COMMIT"), "duplicate key", kind="sql")
    number = waybill.submit(script("ROLLBACK; INSERT INTO t VALUES (3)"), kind="sql")

    assert waybill.await_job(number, lambda job: job.halfway).outcome == "unresolved"
    assert dst.run("SELECT n FROM t") == [(1,)]


def test_chinook(waybill, server, samples, chinook):
    src, dst = server
    text = (samples / "chinook-sqlserver.sql").read_text(encoding="utf-8-sig")
    for batch in re.split(r"(?m)^GO$", re.search("(?s)CREATE TABLE.*", text)[0]):
        if batch.strip():
            dst.execute(batch, ())

    for table in chinook.tables():
        waybill.transfer(read(table, "src", table))
        waybill.transfer(payload(table, f"{table}2"))
        assert dst.run(f"SELECT * FROM {table}2 ORDER BY 1, 2") == dst.run(f"SELECT * FROM {table} ORDER BY 1, 2")

    assert sum(src.count(table) for table in chinook.tables()) == 15607
    assert src.client("SELECT sum(total) FROM invoice") == [["2328.60"]]
