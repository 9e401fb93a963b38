"""Increments, many tables, apply and compare, with SQL Server and Oracle at each end."""
import pytest

from harness.waybill import payload


@pytest.fixture(params=["oracle on H2", "oracle", "sqlserver"])
def both(request, waybill, database, stand_in, vendor):
    engine = request.param.split()[0]
    dst = waybill.connect("dst", (vendor if engine == request.param else stand_in)(engine))
    return waybill.connect("src", database("postgresql")), dst


def test_there_and_back(waybill, both):
    src, dst = both
    src.run(
        """CREATE TABLE a (id integer PRIMARY KEY, changed timestamp(6)); CREATE TABLE b (LIKE a INCLUDING ALL);
           INSERT INTO a VALUES (1, '2020-01-01'), (2, '2020-01-13 10:00:00.123456'); INSERT INTO b TABLE a;
           CREATE SCHEMA back"""
    )
    there = payload({"tables": "*"}, mode="upsert", cursor="changed")
    back = {
        **there,
        "source": {"connection": "dst", "tables": "*"},
        "target": {"connection": "src", "schema": "back"},
        "lookback": "1m",
    }

    assert [waybill.transfer(job).result["rows"] for job in (there, back)] == [4, 4]
    src.run("INSERT INTO b VALUES (3, '2020-01-13 10:00:00.123456')")
    assert [waybill.transfer(job).result["rows"] for job in (there, back)] == [3, 3]

    assert src.run("TABLE back.b ORDER BY id") == src.run("TABLE b ORDER BY id")
    assert waybill.transfer(there, kind="compare").result["equal"] == 5

    waybill.transfer(payload("b", apply="DELETE FROM a WHERE id IN (SELECT id - 2 FROM {stage})"))
    assert dst.run("SELECT id FROM a") == [(2,)]
