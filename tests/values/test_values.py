"""Values that other tools bend. Each arrives exactly, or its job names the column and the row."""
import itertools

import pytest

from harness.databases import ENGINES
from harness.waybill import payload

PG, MY, LITE = "postgresql", "mariadb", "sqlite"


def through_both_drivers(cases):
    """Each case that involves PostgreSQL also runs through psqlODBC."""
    for case in cases:
        yield case
        if PG in case:
            yield tuple("psqlodbc" if item == PG else item for item in case)


def grouped(cases):
    """By pair of engines, so that one daemon serves many cases."""
    groups = {}
    for case in through_both_drivers(cases):
        groups.setdefault((case[0], case[3]), []).append(case)
    return [pytest.param(*engines, each, id="-".join(engines)) for engines, each in groups.items()]


def prepare(src, dst, source_type, values, target_type):
    for database, column_type in ((src, source_type), (dst, target_type)):
        database.run("DROP TABLE IF EXISTS t")
        if column_type is not None:
            database.run(f"CREATE TABLE t (id integer PRIMARY KEY, v {column_type})")
    src.run("INSERT INTO t VALUES " + ", ".join(f"({n}, {value})" for n, value in enumerate(values, 1)))


# Source engine, type and values; target engine and type (None: created); how to read it, and what must be read.
EXACT = [
    (
        PG,
        "text",
        [f"repeat('k', {n})" for n in (127, 128, 129, 300, 2047, 2048)] + ["repeat('ñ', 70000) || 'Z'"],
        MY,
        "longtext",
        "v",
        ["k" * n for n in (127, 128, 129, 300, 2047, 2048)] + ["ñ" * 70000 + "Z"],
    ),
    (
        PG,
        "date",
        ["'infinity'", "'0120-05-09 BC'", "'-infinity'", "'12000-01-01'"],
        PG,
        "date",
        "v",
        ["infinity", "0120-05-09 BC", "-infinity", "12000-01-01"],
    ),
    (PG, "text", ["''", "NULL", "'NULL'", "' '"], LITE, "TEXT", "quote(v)", ["''", "NULL", "'NULL'", "' '"]),
    (PG, "bytea", ["''", "NULL", r"'\x0027'"], LITE, "BLOB", "quote(v)", ["X''", "NULL", "X'0027'"]),
    (LITE, "BLOB", ["x''", "NULL", "x'00ff'"], MY, "blob", "hex(v)", ["", "NULL", "00FF"]),
    (LITE, "TEXT", ["'X''41'''", "'a' || char(0) || 'ñ'"], MY, "text", "hex(v)", ["5827343127", "6100C3B1"]),
    (MY, "tinyint(1)", ["0", "6", "-3", "NULL"], PG, "smallint", "v", ["0", "6", "-3", "NULL"]),
    (MY, "bit(12)", ["b'100000000101'", "0"], PG, "bit(12)", "v", ["100000000101", "000000000000"]),
    (PG, "bit(64)", ["repeat('1', 64)::bit(64)"], MY, "bit(64)", "v + 0", ["18446744073709551615"]),
    (MY, "bit(1)", ["1", "0"], PG, "boolean", "v", ["t", "f"]),
    (PG, "boolean", ["true", "false"], MY, None, "v", ["1", "0"]),
    (
        LITE,
        "INTEGER",
        ["9007199254740995", "-9223372036854775808"],
        PG,
        "bigint",
        "v",
        ["9007199254740995", "-9223372036854775808"],
    ),
    (MY, "bigint unsigned", ["18446744073709551615"], PG, None, "v", ["18446744073709551615"]),
    (MY, "bigint unsigned", ["18446744073709551615"], MY, None, "v", ["18446744073709551615"]),
    (MY, "int(6) zerofill", ["42"], LITE, None, "quote(v)", ["42"]),
    (
        LITE,
        "REAL",
        ["0.1 + 0.7", "9e999", "4.9406564584124654e-324"],
        PG,
        "float8",
        "v",
        ["0.7999999999999999", "Infinity", "5e-324"],
    ),
    (MY, "float", ["16777215", "1.1754944e-38"], PG, None, "v", ["1.6777215e+07", "1.1754944e-38"]),
    (PG, "float8", ["'NaN'", "'-0'", "'-Infinity'"], PG, None, "v", ["NaN", "-0", "-Infinity"]),
    (
        PG,
        "numeric",
        ["1e-30 + 1e40", "1.10", "'NaN'"],
        LITE,
        None,
        "v",
        ["1" + "0" * 40 + "." + "0" * 29 + "1", "1.10", "NaN"],
    ),
    (
        PG,
        "numeric",
        ["1.10", "0.000", "-1e-20", "'Infinity'"],
        PG,
        None,
        "v",
        ["1.10", "0.000", "-0." + "0" * 19 + "1", "Infinity"],
    ),
    (PG, "money", ["1234.56"], MY, None, "v + 0e0", ["1234.56"]),
    (MY, "decimal(8,2)", ["1234.56"], PG, "money", "v::numeric", ["1234.56"]),
    (MY, "datetime", ["'2030-03-31 02:15:00'"], PG, "timestamp", "v", ["2030-03-31 02:15:00"]),
    (MY, "timestamp(6) NULL", ["'2030-10-27 00:30:00.000001'"], PG, None, "v", ["2030-10-27 00:30:00.000001+00"]),
    (PG, "timestamptz", ["'2030-10-27 02:30:00+02'"], MY, "timestamp NULL", "v", ["2030-10-27 00:30:00"]),
    (PG, "timestamptz", ["'2030-10-27 02:30:00+02'"], LITE, None, "v", ["2030-10-27 00:30:00+00:00"]),
    (LITE, "TEXT", ["'2030-01-01T01:00:00+05:45'"], PG, "timestamptz", "v", ["2029-12-31 19:15:00+00"]),
    (MY, "date", ["'0000-00-00'", "'2027-06-00'"], MY, None, "v", ["0000-00-00", "2027-06-00"]),
    (MY, "time(6)", ["'-838:59:59'", "'00:00:00.000001'"], PG, "interval", "v", ["-838:59:59", "00:00:00.000001"]),
    (MY, "year", ["0", "2155"], MY, "year", "v", ["0000", "2155"]),
    (MY, "varchar(9) CHARACTER SET cp1251", ["'Жук'"], PG, None, "v", ["Жук"]),
    (PG, "text", ["'€'"], MY, "varchar(1) CHARACTER SET latin1", "hex(v)", ["80"]),
    (PG, "char(4)", ["'ab'"], PG, None, "v", ["ab  "]),
    (PG, "char(4)", ["'ab'"], MY, "char(3)", "v", ["ab"]),
    (PG, "text", ["'1'", "'it''s'"], MY, "enum('it''s', '1')", "v", ["1", "it's"]),
    (PG, "text", ["''", "'a,c'"], MY, "set('a', 'b', 'c')", "v", ["", "a,c"]),
    (
        PG,
        "uuid",
        ["'00112233-4455-6677-8899-aabbccddeeff'"],
        MY,
        "binary(16)",
        "hex(v)",
        ["00112233445566778899AABBCCDDEEFF"],
    ),
    (PG, "json", ["""'{"a":1, "a":2}'"""], MY, None, "v", ['{"a":1, "a":2}']),
    (MY, "json", ["""'{"n": 12345678901234567890.10}'"""], PG, "jsonb", "v", ['{"n": 12345678901234567890.10}']),
    (PG, "integer[]", ["'{1,NULL}'"], PG, "bigint[]", "v", ["{1,NULL}"]),
    (PG, "inet", ["'10.0.0.1'"], LITE, None, "v", ["10.0.0.1"]),
    (LITE, "INTEGER", ["'n/a'", "2.75", "x'00'"], LITE, None, "quote(v)", ["'n/a'", "2.75", "X'00'"]),
    (LITE, "", ["1", "'1'", "1.0"], LITE, None, "quote(v)", ["1", "'1'", "1.0"]),
]

# Source engine and type; a harmless value and a bad one; target engine and type; words in the error.
REFUSED = [
    (MY, "varchar(10)", ["'ok'", "x'6162006364'"], PG, "text", "NUL"),
    (PG, "float8", ["1", "'NaN'"], LITE, "REAL", "NaN"),
    (PG, "float8", ["1", "'Infinity'"], MY, "double", "infinity"),
    (PG, "float8", ["0", "'-0'"], MY, "double", "negative zero"),
    (PG, "float8", ["0.5", "0.1"], MY, "float", "32-bit"),
    (PG, "float8", ["0.5", "0.125"], MY, "double(8,2)", "2 decimal places"),
    (PG, "bigint", ["1", "9007199254740993"], LITE, "REAL", "round"),
    (MY, "date", ["'2027-01-01'", "'0000-00-00'"], PG, "date", "calendar"),
    (MY, "date", ["'2027-01-01'", "'2027-06-00'"], PG, "date", "calendar"),
    (PG, "date", ["'2027-01-01'", "'infinity'"], MY, "date", "infinity"),
    (PG, "date", ["'2027-01-01'", "'0120-05-09 BC'"], MY, "date", "no room"),
    (LITE, "INTEGER", ["1", "2.75"], PG, "integer", "whole"),
    (LITE, "INTEGER", ["1", "'n/a'"], PG, "integer", "numbers"),
    (PG, "integer", ["1", "-1"], MY, "int unsigned", "sign"),
    (PG, "integer", ["2027", "27"], MY, "year", "no room"),
    (MY, "tinyint", ["1", "6"], PG, "boolean", "true"),
    (PG, "timestamp(6)", ["'2031-12-31'", "'2031-12-31 23:59:59.700001'"], MY, "datetime(0)", "second"),
    (LITE, "TEXT", ["'2031-12-31'", "'2031-12-31 23:59:59.1234567'"], PG, "timestamp", "second"),
    (LITE, "TEXT", ["'2031-12-31'", "'2031-12-31 10:00:00+02:00'"], PG, "timestamp", "offset"),
    (LITE, "TEXT", ["'2031-12-31'", "'01/02/2031'"], PG, "date", "ISO 8601"),
    (LITE, "TEXT", ["'2031-12-31'", "'today'"], PG, "date", "ISO 8601"),
    (MY, "datetime", ["'2031-12-31'", "'2031-12-31 10:00:00'"], PG, "date", "time of day"),
    (MY, "time", ["'10:00'", "'25:00'"], PG, "time", "no room"),
    (PG, "timestamptz", ["'2031-12-31'", "'2200-01-01'"], MY, "timestamp NULL", "no room"),
    (PG, "numeric", ["1.5", "1.005"], MY, "decimal(8,2)", "2 decimal places"),
    (MY, "decimal(9,3)", ["1.5", "1.005"], PG, "numeric(8,2)", "2 decimal places"),
    (MY, "decimal(9,3)", ["1.5", "1.005"], PG, "money", "holds 2 decimal places, and the value has 3"),
    (MY, "integer", ["1", "100"], PG, "numeric(4,2)", "3 digits"),
    (PG, "numeric", ["1.5", "1.00000000000000000001"], LITE, "NUMERIC", "round"),
    (PG, "text", ["'x'", "'007'"], LITE, "STRING", "number"),
    (PG, "text", ["'abc'", "'abc '"], MY, "varchar(3)", "3 characters"),
    (MY, "text", ["'abc'", "'abc '"], PG, "varchar(3)", "3 characters"),
    (PG, "text", ["'a'", "'a '"], MY, "char(3)", "trailing"),
    (PG, "text", ["'a'", "repeat('ñ', 128)"], MY, "tinytext", "255 bytes"),
    (PG, "text", ["'a'", "'🙂'"], MY, "text CHARACTER SET utf8mb3", "character set"),
    (PG, "text", ["'a'", "'한'"], MY, "text CHARACTER SET latin1", "character set"),
    (LITE, "TEXT", ["'a'", "CAST(x'ff' AS TEXT)"], PG, "text", "UTF-8"),
    (LITE, "TEXT", ["'a'", f"'{'n' * 64}'"], PG, "name", "63"),
    (PG, "text", ["'a'", "'A'"], MY, "enum('a', 'b')", "label"),
    (PG, "text", ["'a,b'", "'b,a'"], MY, "set('a', 'b')", "order"),
    (PG, "bytea", ["'abcd'", "'ab'"], MY, "binary(4)", "exactly 4"),
    (MY, "text", ["'{}'", """'{"a": 1, "a": 2}'"""], PG, "jsonb", "repeated key"),
    (MY, "text", ["'{}'", "'{'"], PG, "json", "json"),
    (PG, "numeric[]", ["'{1.5}'", "'{1.55}'"], PG, "numeric(4,1)[]", "round"),
    (PG, "float8[]", ["'{0.5}'", "'{0.123456789012}'"], PG, "real[]", "round"),
    (LITE, "TEXT", ["'{0.5}'", "'{0.123456789012}'"], PG, "real[]", "round"),
    (LITE, "TEXT", ["'empty'", "'[2027-01-02 10:00,)'"], PG, "daterange", "round"),
    (LITE, "TEXT", ["'1 hour 0.5000000 seconds'", "'1.00000049 seconds'"], PG, "interval", "6 decimal places"),
    (PG, "timestamp[]", ["'{}'", "'{2027-01-02 10:00}'"], PG, "date[]", "round"),
    (MY, "text CHARACTER SET cp1251", ["'?'", "x'98'"], PG, "text", "Unicode"),
    (MY, "varchar(9) CHARACTER SET sjis", ["'日本?'", "x'F040'"], LITE, "BLOB", "Unicode"),
    (PG, "text", ["'?'", "'2'"], MY, "enum('yes', 'no', '?')", "label"),
    (PG, "numeric", ["3", "10"], PG, "bit(2)", "no room"),
    (PG, "interval", ["'1 s'", "'1.5 s'"], PG, "interval(0)", "round"),
    (LITE, "TEXT", ["'10.0.0.1'", "'nonsense'"], PG, "inet", "inet"),
    (PG, "integer", ["1", "NULL"], MY, "integer NOT NULL DEFAULT 0", "NULL"),
    (PG, "integer", ["1", "NULL"], LITE, "INTEGER NOT NULL ON CONFLICT REPLACE DEFAULT 0", "NULL"),
]

# The same, with a conversion that lets the value through, and what must then be read.
CONVERTED = [
    (
        PG,
        "numeric",
        ["1.005", "-1.005", "9.999", "-0.001"],
        MY,
        "decimal(8,2)",
        "round",
        ["1.01", "-1.01", "10.00", "0.00"],
    ),
    (PG, "numeric", ["1.009", "-1.009"], MY, "decimal(8,2)", "truncate", ["1.00", "-1.00"]),
    (LITE, "REAL", ["2.5", "0.4", "0.05"], PG, "integer", "round", ["3", "0", "0"]),
    (LITE, "REAL", ["0.1"], PG, "real", "round", ["0.1"]),
    (PG, "timestamp", ["'2031-12-31 23:59:59.7'"], MY, "datetime", "round", ["2032-01-01 00:00:00"]),
    (PG, "timestamp", ["'1969-12-31 23:59:59.7'"], MY, "date", "truncate", ["1969-12-31"]),
    (PG, "text", ["'ññññ'", "'a'"], MY, "varchar(3)", "truncate", ["ñññ", "a"]),
    (PG, "text", ["'a  '"], MY, "char(3)", "trim", ["a"]),
    (MY, "text", ["x'6162006364'"], PG, "varchar(3)", ["strip_nul", "truncate"], ["abc"]),
    (MY, "date", ["'0000-00-00'", "'2027-01-01'"], PG, "date", "null_if_invalid", ["NULL", "2027-01-01"]),
    (PG, "interval", ["'1.6 s'"], PG, "interval(0)", "round", ["00:00:02"]),
]


@pytest.mark.parametrize("source, target, cases", grouped(EXACT))
def test_arrives_exactly(waybill, pair, source, target, cases):
    src, dst = pair(source, target)
    for (_, source_type, values, _, target_type, read, expected), way in itertools.product(cases, ["table", "query"]):
        prepare(src, dst, source_type, values, target_type)

        waybill.transfer(payload("t") if way == "table" else payload("SELECT * FROM t", "t", mode="upsert", key="id"))

        assert [row[1] for row in dst.client(f"SELECT id, {read} FROM t ORDER BY id")] == expected, (source_type, way)


@pytest.mark.parametrize("source, target, cases", grouped(REFUSED))
def test_is_refused_by_column_and_row(waybill, pair, source, target, cases):
    src, dst = pair(source, target)
    for _, source_type, values, _, target_type, words in cases:
        prepare(src, dst, source_type, values, target_type)

        waybill.refuse(payload("t"), "value refused", 'column "v", row 2 (id = 2)', words)
        assert dst.count("t") == 0, target_type

        job = waybill.transfer(payload("t", max_rejects=1))
        assert dst.run("SELECT id FROM t") == [(1,)], target_type
        assert waybill.queue.run("SELECT row_number, data -> 'id' FROM waybill.reject WHERE job_id = %s", [job.id]) == [
            (2, 2)
        ]


@pytest.mark.parametrize("source, target, cases", grouped(CONVERTED))
def test_is_converted_only_when_asked(waybill, pair, source, target, cases):
    src, dst = pair(source, target)
    for _, source_type, values, _, target_type, conversion, expected in cases:
        prepare(src, dst, source_type, values, target_type)
        waybill.refuse(payload("t"), "value refused")

        waybill.transfer(payload("t", convert={"v": conversion}))

        assert [row[0] for row in dst.client("SELECT v FROM t ORDER BY id")] == expected


PG_ONLY = """CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE DOMAIN cents AS numeric(6,2) NOT NULL CHECK (VALUE > 0);
    CREATE TYPE duo AS (a integer, b text);
    CREATE TABLE odd (a integer[], b text[], r tstzrange, s tsvector, i interval, z timetz, p point, n cidr, x xml,
                      m mood, c cents, d duo, v varbit, f float8[], j jsonb, o oid, q money, h "char")"""


@pytest.mark.parametrize("driver", ENGINES[:2])
@pytest.mark.parametrize("stop", ENGINES)
def test_types_with_no_counterpart_load_back(waybill, database, driver, stop):
    stops = [waybill.connect(f"stop{place}", database(engine)) for place, engine in enumerate([driver, stop, driver])]
    stops[0].run(
        PG_ONLY
        + r"""; INSERT INTO odd VALUES ('[0:1]={1,NULL}', '{"a\"b","NULL",NULL}',
        '[2027-01-01 00:00+02,infinity)', 'fat:2 cat:3A', '-1 year 2 days -00:00:00.000001',
        '10:00+05:45', '(0.1,1e300)', '10.0.0.0/8', 'a<b/>', 'sad', 1.50, '(,)', '010',
        '{0.30000000000000004}', '{"a": 1.10}', 4294967295, -0.01, 'x')"""
    )
    stops[2].run(PG_ONLY)

    for place in range(2):
        waybill.transfer(
            {"source": {"connection": f"stop{place}", "table": "odd"}, "target": {"connection": f"stop{place + 1}"}}
        )

    assert stops[2].client("TABLE odd") == stops[0].client("TABLE odd")


@pytest.mark.parametrize("stop", ENGINES)
@pytest.mark.parametrize("key", ["", "PRIMARY KEY"])
def test_mariadb_types_with_no_counterpart_load_back(waybill, database, stop, key):
    stops = [waybill.connect(f"stop{place}", database(engine)) for place, engine in enumerate([MY, stop, MY])]
    for each in stops[::2]:
        each.run(
            f"CREATE TABLE odd (id integer {key}, g geometry, i inet6, u uuid, s set('a', 'b'), y year, b bit(9),"
            " e enum('🙂', 'x'), l text CHARACTER SET utf16, f float, d double(8,3), z varbinary(9))"
        )
    stops[0].run(
        r"INSERT INTO odd VALUES (1, ST_GeomFromText('POINT(0.1 2)', 4326), '::1', uuid(), 'a,b', 0, 257, '🙂',"
        r" '🙂''\\', 0.1, 1.001, x'001a275c'), (2, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'NULL', NULL, NULL, '')"
    )

    for place in range(2):
        waybill.transfer(
            {"source": {"connection": f"stop{place}", "table": "odd"}, "target": {"connection": f"stop{place + 1}"}}
        )

    assert stops[2].run("SELECT * FROM odd ORDER BY id") == stops[0].run("SELECT * FROM odd ORDER BY id")


@pytest.mark.parametrize("driver", ENGINES[:2])
def test_postgresql_database_in_another_encoding(waybill, database, driver):
    latin = database(driver, options="ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    waybill.connect("src", waybill.connect("dst", latin))
    other = waybill.connect("other", database(LITE))
    latin.run("CREATE TABLE t (id integer PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'ñ')")

    waybill.transfer({**payload("t"), "target": {"connection": "other"}})
    assert other.run("SELECT v FROM t") == [("ñ",)]

    other.run("INSERT INTO t VALUES (2, '한')")
    waybill.refuse(payload({"connection": "other", "table": "t"}, mode="upsert"), "value refused", 'column "v", row 2')
