"""Jobs that prove two tables equal."""
import itertools

import pytest

from harness.databases import OWN_ENGINES
from harness.util import SANITIZED
from harness.waybill import payload

COUNTS = ("equal", "different", "only_in_source", "only_in_target")


def compare(waybill, job):
    result = waybill.transfer(job, kind="compare").result
    return [result[count] for count in COUNTS], result.get("first_keys")


@pytest.mark.parametrize("source, target", itertools.product(OWN_ENGINES, OWN_ENGINES))
def test_a_copy_is_equal_and_each_change_shows(waybill, pair, source, target):
    src, dst = pair(source, target)
    stamp, blob = ("timestamp(3)", "bytea") if src.engine == "postgresql" else ("datetime(3)", "blob")
    src.run(
        "CREATE TABLE t (id integer PRIMARY KEY, price decimal(9,2), ratio float, code char(5), note text,"
        f" seen {stamp} NULL,"
        f" day date, raw {blob}, flag boolean)"
    )
    src.insert(
        "t", [(n, "1.50", 0.1, "ab", "Pear", "2030-01-02 03:04:05.5", "2030-01-02", b"\0\1", True) for n in range(40)]
    )
    src.insert("t", [(40, *[None] * 8)])
    waybill.transfer(payload("t"))
    assert compare(waybill, payload("t"))[0] == [41, 0, 0, 0]

    changes = [
        "price = 1.51",
        "ratio = 0.2",
        "note = 'pear'",
        "note = 'Pear '",
        "note = NULL",
        "flag = '0'",
        "day = '2030-01-03'",
    ]
    for number, change in enumerate(changes, 8):
        dst.run(f"UPDATE t SET {change} WHERE id = {number}")
    dst.run("DELETE FROM t WHERE id BETWEEN 20 AND 39; INSERT INTO t (id) VALUES (-1)")

    assert compare(waybill, payload("t")) == (
        [14, 7, 20, 1],
        {
            "different": [{"id": n} for n in range(8, 15)],
            "only_in_source": [{"id": n} for n in range(20, 30)],
            "only_in_target": [{"id": -1}],
        },
    )


def test_no_collation_decides_and_nothing_is_written(waybill, pair):
    src, dst = pair("postgresql", "mariadb")
    waybill.connect("dst", dst, read_only="yes")
    src.run(
        "CREATE TABLE t (code text, n numeric); INSERT INTO t VALUES ('pear', 1.0), ('é', 2), ('Z', 3.001), ('a', 4)"
    )
    dst.run(
        "CREATE TABLE t (name varchar(9) PRIMARY KEY, n decimal(5,2), extra int) ENGINE=MyISAM;"
        "INSERT INTO t VALUES ('PEAR', 1, 0), ('e', 2, 0), ('Z', 3, 0), ('a', 4, 0)"
    )
    job = payload("t", rename={"code": "name"})

    counts, keys = compare(waybill, job)

    assert counts == [1, 1, 2, 2] and keys["only_in_target"] == [{"name": "PEAR"}, {"name": "e"}]
    assert compare(waybill, {**job, "convert": {"n": "round"}})[0] == [2, 0, 2, 2]
    assert dst.tables() == ["t"] and waybill.spools() == []
    waybill.refuse(payload("t", "none"), "unknown table", "none", kind="compare")
    waybill.refuse(payload("t"), "unknown column", '"code"', kind="compare")
    waybill.refuse({**job, "apply": "DELETE FROM t"}, "bad payload", "apply", kind="compare")


def test_repeated_rows_json_and_filters_on_one_connection(waybill, pair):
    src, _ = pair("postgresql", "sqlite")
    src.run(
        """CREATE TABLE a (n integer, doc json); CREATE TABLE b (n integer, doc jsonb);
           INSERT INTO a VALUES (1, '{"b": 1,  "a": [2]}'), (1, '{"b": 1,  "a": [2]}'), (2, '3'), (9, '0');
           INSERT INTO b VALUES (1, '{"a": [2], "b": 1}'), (2, '4'), (8, '0')"""
    )
    job = {
        "source": {"connection": "src", "table": "a", "where": "n < 5"},
        "target": {"connection": "src", "table": "b", "where": "n < 5"},
    }

    assert compare(waybill, job)[0] == [1, 0, 2, 1]
    assert compare(waybill, {**job, "key": "n"})[0] == [1, 1, 1, 0]


def test_json_numbers_are_compared_by_value_and_in_full(waybill, pair):
    src, dst = pair("postgresql", "postgresql")
    src.run("CREATE TABLE t (id numeric PRIMARY KEY, doc text)"), dst.run(
        "CREATE TABLE t (id numeric PRIMARY KEY, doc jsonb)"
    )
    src.insert("t", [(2, '{"b": 1e2, "a": "\\"1"}'), (10, '{"b":12345678901234567890,"a":-0.10000000000000001}')])
    waybill.transfer(payload("t"))
    assert compare(waybill, payload("t"))[0] == [2, 0, 0, 0]

    src.run("UPDATE t SET doc = replace(replace(doc, '890', '891'), '1e2', '\"1e2\"')")
    assert compare(waybill, payload("t"))[1]["different"] == [{"id": 2}, {"id": 10}]


def test_memory_stays_flat(waybill, pair):
    _, dst = pair("postgresql", "postgresql")
    rows = "SELECT md5(n::text) AS id, n FROM generate_series(1, 1000000) n"
    dst.run(f"CREATE UNLOGGED TABLE t AS {rows} WHERE n <> 5; UPDATE t SET n = 0 WHERE n > 999990")

    assert compare(waybill, payload(rows, "t", key="id"))[0] == [999989, 10, 1, 0]
    assert SANITIZED or waybill.daemons[0].peak_mib() < 64


def test_money_that_a_transfer_rounded_is_equal_and_show_expects_no_ledger_row(waybill, pair):
    _, dst = pair("postgresql", "postgresql")
    dst.run("CREATE TABLE t (id integer PRIMARY KEY, price money)")
    job = payload("SELECT 1 AS id, 1.235 AS price", "t", convert={"price": "round"})
    waybill.transfer(job)

    comparison = waybill.transfer(job, kind="compare")

    assert comparison.result["equal"] == 1 and dst.value("SELECT price::numeric::text FROM t") == "1.24"
    shown = waybill.command("show", str(comparison.id)).stdout
    assert "compare" in shown and "ledger" not in shown
