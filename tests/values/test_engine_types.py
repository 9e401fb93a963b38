"""Types and keys that behave in a way of their own on one engine."""
import json

import pytest

from harness.waybill import payload

PG, MY, LITE = "postgresql", "mariadb", "sqlite"


@pytest.fixture
def text_into(pair):
    """Makes a source with these values as text, and a target column of that type."""

    def make(engine, column_type, values):
        src, dst = pair(LITE, engine)
        src.run("CREATE TABLE t (id integer PRIMARY KEY, v text)")
        src.insert("t", list(enumerate(values)))
        if engine == PG:
            dst.run("CREATE EXTENSION hstore")
        dst.run(f"CREATE TABLE t (id integer PRIMARY KEY, v {column_type})")
        return dst

    return make


def test_char_key_without_padding_loses_no_row(waybill, pair):
    src, dst = pair(MY, LITE)
    src.run("CREATE TABLE t (k char(10) COLLATE utf8mb4_nopad_bin PRIMARY KEY, filler text)")
    src.run(
        "INSERT INTO t SELECT concat(seq DIV 3, elt(seq MOD 3 + 1, '', '\t', '\n')), repeat('x', 900 + seq MOD 77)"
        " FROM seq_1_to_24000"
    )

    waybill.transfer(payload("t"))

    assert dst.count("t") == 24000


@pytest.mark.parametrize(
    "definition, column_type, kept, rounded",
    [
        ("TYPE m AS (amount numeric(12,{}))", "m", "()", "(1.2345)"),
        ("DOMAIN m AS numeric(12,{})", "m[]", "{NULL}", "{1.2345}"),
    ],
)
@pytest.mark.parametrize("places", [2, 4])
def test_type_of_the_same_name_does_not_round(waybill, pair, definition, column_type, kept, rounded, places):
    src, dst = pair(PG, PG)
    for database, scale in ((src, 4), (dst, places)):
        database.run(f"CREATE {definition.format(scale)}; CREATE TABLE t (id integer PRIMARY KEY, v {column_type})")
    src.insert("t", [(1, kept), (2, rounded)])

    waybill.transfer(payload("t", mode="upsert", max_rejects=1))

    assert dst.run("SELECT v::text FROM t ORDER BY id") == [(kept,), (rounded,)][: places // 2]


@pytest.mark.parametrize("driver", [PG, "psqlodbc"])
def test_created_column_takes_no_unrelated_type(waybill, pair, driver):
    src, dst = pair(driver, driver)
    src.run(
        "CREATE TYPE status AS ENUM ('new'); CREATE DOMAIN code AS text; CREATE DOMAIN cents AS numeric(6,2);"
        " CREATE TABLE t (a status, b status[], c code, d cents); INSERT INTO t VALUES ('new', '{new}', 'x', 1)"
    )
    dst.run("CREATE TABLE status (id integer); CREATE DOMAIN code AS integer; CREATE DOMAIN cents AS numeric(6,2)")

    waybill.transfer(payload("t"))

    assert dst.client("SELECT a, b, c, pg_typeof(d) FROM t") == [["new", "{new}", "x", "cents"]]


@pytest.mark.parametrize("key", ["", "PRIMARY KEY"])
@pytest.mark.parametrize("target, column_type", [(MY, "double(10,2)"), (PG, "numeric(10,2)")])
def test_scaled_double_is_read_as_shown(waybill, pair, key, target, column_type):
    src, dst = pair(MY, target)
    src.run(f"CREATE TABLE t (id integer {key}, v double(10,2))")
    src.run("INSERT INTO t VALUES (1, 7.94), (2, -0.01), (3, NULL)")
    dst.run(f"CREATE TABLE t (id integer, v {column_type})")

    waybill.transfer(payload("t"))

    assert dst.client("SELECT v FROM t ORDER BY id") == [["7.94"], ["-0.01"], ["NULL"]]


def test_sqlite_union_keeps_each_branch(waybill, pair):
    src, dst = pair(LITE, LITE)
    src.run("CREATE TABLE a (r REAL, i INTEGER, s TEXT, d DATE)")
    src.run("INSERT INTO a VALUES (2.0, 9007199254740993, '007', '2027-01-01')")
    query = "SELECT r a, i b, i c, s d, r e, s f, d g FROM a UNION ALL SELECT i, r, s, i, s, r, d FROM a -- both"

    waybill.transfer(payload(query, "t"))

    assert repr(dst.run("SELECT * FROM t")) == repr(src.run(query))
    assert dst.value("SELECT type FROM pragma_table_info('t') WHERE name = 'g'") == "DATE"


@pytest.mark.parametrize(
    "engine, column_type, kept, bent",
    [
        (PG, "hstore", ['"a"=>"1"'], ["a=>1,a=>2"]),
        (PG, "point", ["(0.1,1)"], ["(0.12345678901234567890123,1)"]),
        (PG, "interval", ["1.5 years", "1.1 months", "1.5 ms"], ["0.01 years", "1.5 us", "1.0005ms"]),
        (PG, "interval", ["P0.5Y", "P0001-02-03T04:05:06.7"], ["P0.1Y", "P0.1", "PT1e-7S"]),
        (MY, "tinytext CHARSET sjis", ["あ" * 127 + " ", "~\\"], ["あ" * 127 + "  ", "\\" * 127 + "  "]),
        (MY, "tinytext CHARSET big5", ["Ж" * 127 + " "], ["Ж" * 127 + "  "]),
        (MY, "tinytext CHARSET utf16", ["🙂" * 63 + " "], ["🙂" * 63 + "  "]),
    ],
    ids=["hstore", "point", "interval", "iso", "sjis", "big5", "utf16"],
)
def test_text_is_not_cut_or_rounded(waybill, text_into, engine, column_type, kept, bent):
    dst = text_into(engine, column_type, kept + bent)

    waybill.transfer(payload("t", max_rejects=len(bent)))

    assert dst.run("SELECT id FROM t ORDER BY id") == [(n,) for n in range(len(kept))]


def test_sql_ascii_counts_bytes(waybill, database):
    src = waybill.connect("src", database(LITE))
    dst = waybill.connect("dst", database(PG, options="ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0"))
    src.run("CREATE TABLE t AS SELECT 'é  ' AS v")
    dst.run("CREATE TABLE t (v varchar(3))")

    waybill.refuse(payload("t"), "value refused", "holds 3 bytes")


def test_character_outside_latin1_can_become_null(waybill, text_into):
    dst = text_into(MY, "varchar(9) CHARSET latin1", ["Ж", "\x80", "€\x81\x8d\x8f\x90\x9dé"])

    waybill.transfer(payload("t", convert={"v": "null_if_invalid"}))

    assert dst.run("SELECT hex(v) FROM t ORDER BY id") == [(None,), (None,), ("80818D8F909DE9",)]


def test_every_character_of_a_mariadb_set_is_accepted(waybill, pair):
    src, dst = pair(MY, MY)
    src.run("CREATE TABLE t (id integer PRIMARY KEY)")
    src.run("INSERT INTO t VALUES (1)")
    src.run("SET sql_mode = ''")
    for (name,) in src.run("SELECT character_set_name FROM information_schema.character_sets"):
        if name != "binary" and not name.startswith(("utf", "ucs")):
            src.run(f"ALTER TABLE t ADD {name} mediumtext CHARSET {name}")
            src.run(
                f"UPDATE t SET {name} = (SELECT group_concat(c SEPARATOR '') FROM"
                f" (SELECT seq, convert(char(seq USING utf32) USING {name}) c FROM seq_1_to_65535) s"
                " WHERE hex(convert(c USING utf32)) = lpad(hex(seq), 8, '0'))"
            )

    waybill.transfer(payload("t"))

    assert dst.run("SELECT * FROM t") == src.run("SELECT * FROM t")


def test_sqlite_upsert_tells_real_from_integer(waybill, pair):
    src, dst = pair(LITE, LITE)
    for database, value in ((src, "2.0"), (dst, "2")):
        database.run("CREATE TABLE t (id integer PRIMARY KEY, v)")
        database.run(f"INSERT INTO t VALUES (1, {value})")

    waybill.transfer(payload("t", mode="upsert"))

    assert dst.value("SELECT typeof(v) FROM t") == "real"


def test_sqlite_declared_types(waybill, pair):
    src, dst = pair(LITE, PG)
    src.run("CREATE TABLE t (a ENUM, b VARBINARY(16), c UUID, d UUID)")
    src.run("INSERT INTO t VALUES ('new', x'4142', x'00ff', 'text')")

    waybill.transfer(payload("t"))

    assert dst.client("TABLE t") == [["new", r"\x4142", r"\x00ff", "text"]]


def test_sequence_of_a_domain_is_moved(waybill, pair):
    src, dst = pair(LITE, PG)
    src.run("CREATE TABLE t AS SELECT 7 AS id")
    dst.run("CREATE SEQUENCE s; CREATE DOMAIN d AS integer DEFAULT nextval('s'); CREATE DOMAIN e AS d")
    dst.run("CREATE TABLE t (id e)")

    waybill.transfer(payload("t"))

    assert dst.value("SELECT nextval('s')") == 8


def test_plan_refuses_an_empty_source(waybill, pair):
    src, dst = pair(LITE, PG)
    src.run("CREATE TABLE t (id integer)")
    dst.run("CREATE TABLE t (id integer PRIMARY KEY)")

    def plan(**options):
        return waybill.command("plan", "-", input=json.dumps(payload("t", **options)))

    assert "not checked: duplicate keys" in plan(mode="mirror").stdout
    dst.run("INSERT INTO t VALUES (1)")
    assert "the source is empty" in plan(mode="mirror").stderr
    assert plan(mode="replace").returncode == 1
    assert plan(mode="replace", allow_empty=True).returncode == plan(mode="upsert").returncode == 0


def test_versioned_table_is_mirrored_by_its_key(waybill, pair):
    src, dst = pair(MY, MY)
    for database, rows in ((src, "(1, 2), (2, 2)"), (dst, "(1, 1), (3, 3)")):
        database.run(
            "CREATE TABLE t (id integer PRIMARY KEY, v integer, since timestamp(6) GENERATED ALWAYS AS ROW START,"
            " till timestamp(6) GENERATED ALWAYS AS ROW END, PERIOD FOR SYSTEM_TIME(since, till))"
            " WITH SYSTEM VERSIONING"
        )
        database.run(f"INSERT INTO t (id, v) VALUES {rows}")

    waybill.transfer(payload("t", mode="mirror"))

    assert dst.run("SELECT id, v FROM t ORDER BY id") == [(1, 2), (2, 2)]


def test_mariadb_decimal_is_created_with_35_places(waybill, pair):
    _, dst = pair(MY, MY)
    number = "0." + "1234567" * 5

    waybill.transfer(payload(f"SELECT {number} AS v", "t"))

    assert dst.value("SELECT concat(v) FROM t") == number


@pytest.mark.parametrize(
    "expression, rest, exact",
    [
        ("sum(whole)", "FROM wide", "1" + "7" * 64 + "6"),
        ("-(part + part)", "FROM wide LIMIT 1", "-1" + "7" * 35 + "." + "0" * 30),
        ("1" * 70 + ".5", "", "1" * 70 + ".5"),
        ("0." + "1234567" * 6, "", "0." + "1234567" * 6),
    ],
    ids=["sum", "negative", "long constant", "many places"],
)
def test_a_mariadb_expression_wider_than_any_decimal_is_not_bent(waybill, pair, expression, rest, exact):
    src, dst = pair(MY, PG)
    src.run("CREATE TABLE wide (whole decimal(65,0), part decimal(65,30))")
    src.run("INSERT INTO wide VALUES " + ", ".join([f"({'8' * 65}, {'8' * 35}.5)"] * 2))
    dst.run("CREATE TABLE t (v numeric)")

    waybill.refuse(payload(f"SELECT {expression} AS v {rest}", "t"), "value refused", 'column "v"', "AS CHAR")
    waybill.transfer(payload(f"SELECT CAST({expression} AS CHAR) AS v {rest}", "t"))

    assert dst.client("SELECT v FROM t") == [[exact]]


def test_the_widest_mariadb_decimals_arrive(waybill, pair):
    src, dst = pair(MY, PG)
    greatest, next_greatest = "9" * 35 + "." + "9" * 30, "9" * 35 + "." + "9" * 29 + "8"
    src.run("CREATE TABLE t (v decimal(65,30))")
    src.run(f"INSERT INTO t VALUES ({greatest})")
    dst.run("CREATE TABLE t (v numeric)")

    waybill.transfer(payload("t"))
    waybill.transfer(payload(f"SELECT v - 0.{'0' * 29}1 AS v FROM t WHERE '0.{'1' * 50}' > 0.{'1' * 50}e-9", "t"))

    assert dst.client("SELECT v FROM t ORDER BY v") == [[next_greatest], [greatest]]


def test_a_sqlite_column_declared_binary_keeps_text_and_numbers(waybill, pair):
    _, dst = pair("postgresql", "sqlite")
    dst.run("CREATE TABLE t (id BINARY(16) PRIMARY KEY, flag BINARY); INSERT INTO t VALUES ('abc', 0)")
    waybill.transfer(payload("SELECT 'abc' AS id, 1 AS flag", "t", mode="upsert"))
    assert dst.run("SELECT * FROM t") == [("abc", 1)]


def test_a_zero_beside_sqlites_reals_leaves_them_floats(waybill, pair):
    src, dst = pair("sqlite", "mariadb")
    src.run("CREATE TABLE t (p REAL); INSERT INTO t VALUES (1.25e-40)")
    waybill.transfer(payload("SELECT p FROM t UNION ALL SELECT 0", "t"))
    assert dst.run("SELECT p FROM t ORDER BY p") == [(0,), (1.25e-40,)]
