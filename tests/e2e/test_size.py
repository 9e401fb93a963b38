"""Long tables, wide tables and large values."""
import hashlib

import pytest

from harness.databases import ENGINES
from harness.relay import CUT
from harness.util import SANITIZED
from harness.waybill import payload

measures_memory = pytest.mark.skipif(SANITIZED, reason="the sanitizers' own memory would be measured")


@measures_memory
@pytest.mark.parametrize(
    "source, target, key",
    [
        ("psqlodbc", "mariadb", ""),
        ("mariadb", "psqlodbc", "PRIMARY KEY"),
        ("mariadb", "postgresql", ""),
        ("sqlite", "postgresql", ""),
    ],
)
def test_memory_stays_flat(waybill, pair, source, target, key):
    src, dst = pair(source, target)
    src.run(
        f"CREATE TABLE big (n integer {key}, note text);"
        f"INSERT INTO big SELECT n, '{'x' * 500}' FROM {src.series(300000)}"
    )

    waybill.transfer(payload("big"))

    assert dst.run("SELECT count(*), sum(length(note)) FROM big") == [(300000, 150000000)]
    assert waybill.daemons[0].peak_mib() < 64


@measures_memory
def test_two_million_rows(waybill, pair):
    _, dst = pair("postgresql", "sqlite")

    waybill.transfer(payload("SELECT n, repeat('x', 500) AS note FROM generate_series(1, 2000000) n", "big"))

    assert dst.run("SELECT count(*), sum(n), min(length(note)) FROM big") == [(2000000, 2000001000000, 500)]
    assert waybill.daemons[0].peak_mib() < 64
    dst.path.unlink()


@pytest.mark.parametrize("source, target", zip(ENGINES, ENGINES[1:] + ENGINES[:1]))
def test_a_thousand_columns(waybill, pair, source, target):
    src, dst = pair(source, target)
    src.run(f"CREATE TABLE wide (id integer PRIMARY KEY, {', '.join(f'c{n} integer' for n in range(999))})")
    rows = [tuple(range(first, first + 1000)) for first in range(20)]
    src.insert("wide", rows)

    waybill.transfer(payload("wide"))
    dst.run("UPDATE wide SET c998 = 0 WHERE id = 3")
    assert waybill.transfer(payload("wide", mode="upsert")).result["updated"] == 1

    assert dst.run("SELECT * FROM wide ORDER BY id") == rows


@pytest.mark.parametrize("source, target", zip(ENGINES, ENGINES[1:] + ENGINES[:1]))
def test_one_large_value_among_small_ones(waybill, pair, source, target):
    src, dst = pair(source, target)
    src.run(
        f"CREATE TABLE doc (id integer PRIMARY KEY, body {'longtext' if source == 'mariadb' else 'text'});"
        f"INSERT INTO doc SELECT n, 'small' FROM {src.series(5000)}"
    )
    body = "ñ'\\\t0123456789" * (2 << 20)
    src.run("UPDATE doc SET body = %s WHERE id = 2500", [body])

    waybill.transfer(payload("doc"))

    assert dst.count("doc WHERE body = 'small'") == 4999
    assert (
        hashlib.md5(dst.value("SELECT body FROM doc WHERE id = 2500").encode()).digest()
        == hashlib.md5(body.encode()).digest()
    )
    assert SANITIZED or waybill.daemons[0].peak_mib() < 64 + 6 * 30


@pytest.mark.parametrize("target", ["postgresql", "mariadb", "sqlite"])
@pytest.mark.parametrize("index", [", PRIMARY KEY (code, n)", ""])
def test_matching_many_rows_with_and_without_an_index(waybill, pair, target, index):
    """A plan that is quadratic would not end."""
    _, dst = pair("postgresql", target)
    dst.run(f"CREATE TABLE big (code {'varchar(40)' if index else 'text'}, n integer, qty integer{index})")
    query = "SELECT md5(n::text) AS code, n, {} AS qty FROM generate_series({}, {}) n"
    key = {} if index else {"key": ["code", "n"]}
    waybill.transfer(payload(query.format(1, 1, 100000), "big"))

    upsert = waybill.transfer(payload(query.format("(n > 2000)::int", 1001, 101000), "big", mode="upsert", **key))
    mirror = waybill.transfer(payload(query.format(1, 501, 101000), "big", mode="mirror", **key))

    assert [upsert.result[count] for count in ("inserted", "updated", "deleted")] == [1000, 1000, 0]
    assert [mirror.result[count] for count in ("inserted", "updated", "deleted")] == [0, 1000, 500]
    assert dst.run("SELECT count(*), sum(qty) FROM big") == [(100500, 100500)]
    again = waybill.transfer(payload(query.format(1, 501, 101000), "big", mode="mirror", **key))
    assert (again.result["unchanged"], again.result["deleted"]) == (100500, 0)


@measures_memory
def test_largest_value_and_one_byte_more(waybill, pair):
    _, dst = pair("postgresql", "postgresql")
    query = "SELECT n, repeat('x', CASE n WHEN 2 THEN {} ELSE 1 END) AS body FROM generate_series(1, 3) n"

    waybill.refuse(payload(query.format((256 << 20) + 1), "doc"), "value refused", 'column "body", row 2', "256 MiB")
    waybill.transfer(payload(query.format(256 << 20), "doc"))

    assert dst.run("SELECT length(body) FROM doc ORDER BY n") == [(1,), (256 << 20,), (1,)]
    assert waybill.daemons[0].peak_mib() < 2 * 256 + 64, "only libpq's two copies are held together"


@measures_memory
@pytest.mark.parametrize("other_column", ["integer", "inet"])
def test_a_huge_value_is_loaded_from_one_copy(waybill, pair, relay, other_column):
    """A retry only loads, by binary or by text COPY."""
    _, dst = pair("postgresql", "postgresql")
    dst.run(f"CREATE TABLE doc (body bytea, other {other_column})")
    relay(dst).when(b"state = 'committed'", CUT)
    waybill.start(retry_delay="1h")
    query = "SELECT repeat('x', CASE n WHEN 50 THEN 100 << 20 ELSE 1 END)::bytea AS body FROM generate_series(1, 99) n"
    job = waybill.first_attempt(payload(query, "doc"))
    waybill.daemons[0].stop()

    daemon = waybill.start()
    waybill.queue.run("SELECT waybill.retry(%s)", [job.id])

    assert waybill.done(job.id).generation == 1
    assert dst.run("SELECT count(*), sum(length(body)) FROM doc") == [(99, 98 + (100 << 20))]
    assert daemon.peak_mib() < 100 + 32
