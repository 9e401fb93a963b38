"""Random types and edge values between every pair of engines: each row arrives equal, or is refused."""
import datetime
import itertools
import json
import os
import random
import re
import struct
from decimal import Decimal, InvalidOperation

import pytest

from harness.databases import ENGINES
from harness.waybill import payload

SEED = int(os.environ.get("WAYBILL_SEED", 1))
ROUNDS = int(os.environ.get("WAYBILL_ROUNDS", 25))

TYPES = {
    "postgresql": {
        "number": ["smallint", "integer", "bigint", "numeric", "numeric(5,2)", "numeric(30,10)", "numeric(20,0)"],
        "float": ["real", "float8"],
        "boolean": ["boolean"],
        "text": ["text", "varchar(4)", "varchar(40)"],
        "padded": ["char(5)"],
        "bytes": ["bytea"],
        "time": ["time", "time(2)"],
        "uuid": ["uuid"],
        "bits": ["bit(3)", "varbit"],
        "moment": ["date", "timestamp", "timestamp(0)", "timestamptz", "timestamptz(3)"],
        "json": ["jsonb"],
    },
    "mariadb": {
        "number": [
            "tinyint",
            "smallint unsigned",
            "mediumint",
            "integer",
            "bigint",
            "bigint unsigned",
            "decimal(5,2)",
            "decimal(65,30)",
            "year",
        ],
        "float": ["float", "double"],
        "padded": ["char(5)"],
        "bytes": ["blob", "varbinary(4)", "binary(2)"],
        "text": [
            "longtext",
            "varchar(4)",
            "text CHARACTER SET latin1",
            "varchar(40) CHARACTER SET utf8mb3",
            "enum('1', 'a')",
        ],
        "moment": ["date", "datetime", "datetime(6)", "timestamp(3) NULL"],
        "time": ["time", "time(6)"],
        "bits": ["bit(3)"],
    },
    "sqlite": {
        "number": ["INTEGER", "NUMERIC", "DECIMAL(5,2)"],
        "float": ["REAL"],
        "boolean": ["BOOLEAN"],
        "text": ["TEXT", "VARCHAR(4)"],
        "bytes": ["BLOB"],
        "moment": ["DATE", "DATETIME"],
        "time": ["TIME"],
        "any": [""],
    },
}
NUMBERS = [
    *(
        str(sign * 2**bits + step)
        for bits in (0, 7, 8, 15, 16, 23, 24, 31, 32, 53, 63, 64)
        for sign in (1, -1)
        for step in (-1, 0, 1)
    ),
    "0.1",
    "-0.5",
    "1.005",
    "999.99",
    "1000.00",
    "1e-30",
    "1e30",
    "1e300",
    "5e-324",
    "0.30000000000000004",
    "2027",
    "123456789.123456789012345678",
    "3.4028235e38",
    "NaN",
    "Infinity",
    "-Infinity",
    "-0",
]
TEXTS = [
    "",
    " ",
    "a",
    "A",
    "a ",
    " a",
    "abcd",
    "abcd ",
    "ññññ",
    "한글",
    "🙂",
    "NULL",
    "\\N",
    "a\tb\r\nc",
    "\\",
    "'\"",
    "a\0b",
    "1",
    "007",
    " 7",
    "1.0",
    "1e2",
    "0x10",
    "true",
    "101",
    "\ufeff",
    "2027-01-02",
    "10:00",
]
VALUES = {
    "number": NUMBERS,
    "float": NUMBERS,
    "boolean": ["0", "1"],
    "text": TEXTS,
    "padded": TEXTS,
    "any": TEXTS + [1, 2**62, 0.1],
    "bytes": [b"", b"\0", b"ab", b"\xff\xfe", b"\\x41", b"X'41'", bytes(range(256)), bytes(16)],
    "moment": [
        "2027-01-02",
        "0001-01-01",
        "1582-10-10",
        "1969-12-31 23:59:59.999999",
        "1970-01-01 00:00:01",
        "2000-02-29 12:00:00.5",
        "2030-03-31 02:15:00",
        "2038-01-19 03:14:08",
        "9999-12-31 23:59:59",
        "infinity",
        "0120-05-09 BC",
        "0000-00-00",
    ],
    "time": ["00:00:00", "23:59:59.999999", "24:00:00", "12:00:00.25", "-00:00:01", "838:59:59"],
    "uuid": ["00112233-4455-6677-8899-aabbccddeeff"],
    "bits": ["101", "000", "", "1" * 70],
    "json": ['{"a": [1.10, null]}', '"x"', "1"],
}


def read(database, table, column, family):
    """By id. Text, but for floats and bytes; SQLite's values come as they are stored."""
    if database.engine == "sqlite":
        form = column
    elif family == "float":
        form = f"{column}::float8" if database.engine == "postgresql" else f"CAST({column} AS DOUBLE)"
    elif family == "bytes":
        form = column
    elif database.engine == "postgresql":
        form = f"CASE WHEN {column} IS NOT NULL THEN concat({column}) END"
    else:
        form = f"lpad(bin({column} + 0), 3, '0')" if family == "bits" else f"CAST({column} AS CHAR)"
    return {
        id: bytes(value) if isinstance(value, memoryview) else value
        for id, value in database.run(f"SELECT id, {form} FROM {table}")
    }


def float_meanings(value):
    found = {
        str(Decimal(repr(value)).normalize()) if value != value else Decimal(repr(value)),
        Decimal(value) if value == value else "NaN",
    }
    if abs(value) < 3.5e38 and struct.unpack("f", struct.pack("f", value))[0] == value:
        found.add(
            next(
                Decimal(text)
                for digits in range(1, 10)
                if abs(float(text := f"{value:.{digits}g}")) <= 3.40282356e38
                and struct.unpack("f", struct.pack("f", float(text)))[0] == value
            )
        )
    return found


def text_meanings(text, family):
    found = {text, text.encode()}
    if family == "bits":
        return found | {Decimal(int(text or "0", 2))}
    try:
        found.add("NaN" if text == "NaN" else Decimal(text))
    except InvalidOperation:
        pass
    if text in ("t", "true", "f", "false"):
        found.add(Decimal(text[0] == "t"))
    if match := re.fullmatch(r"(\d+-\d\d-\d\d|infinity)(?: (\d\d:\d\d:[\d.]+))?(?:\+00(?::00)?)?( BC)?", text):
        found.add((match[1], datetime.time.fromisoformat(match[2] or "00:00"), match[3]))
    if match := re.fullmatch(r"(-?)(\d+):(\d\d)(?::([\d.]+))?", text):
        found.add((match[1], int(match[2]), match[3], Decimal(match[4] or 0)))
    if re.fullmatch(r"[0-9a-f-]{36}", text):
        found.add(bytes.fromhex(text.replace("-", "")))
    if family == "json":
        found.add(("json", json.dumps(json.loads(text))))
    return found


def meanings(value, family):
    if isinstance(value, float):
        return float_meanings(value)
    if isinstance(value, str):
        return text_meanings(value, family)
    if isinstance(value, bytes):
        return {value} | (text_meanings(value.decode(), family) if value.isascii() else set())
    return {value if value is None else Decimal(value)}


def equal(left, left_family, right, right_family):
    families = {left_family, right_family}
    if "padded" in families:
        left, right = [
            value.rstrip(" " if isinstance(value, str) else b" ") if isinstance(value, (str, bytes)) else value
            for value in (left, right)
        ]
    if isinstance(left, str) and isinstance(right, str) and families <= {"text", "padded", "any"}:
        return left == right
    family = "json" if "json" in families and None not in (left, right) else None
    return bool(
        meanings(left, left_family) & meanings(right, right_family)
        or family
        and isinstance(left, (str, bytes))
        and isinstance(right, (str, bytes))
        and json.loads(left) == json.loads(right)
    )


def random_type(rng, database, family=None):
    types = TYPES[database.engine]
    family = family if family in types else rng.choice(sorted(types))
    return family, rng.choice(types[family])


def fill(rng, database, family, column):
    """Offers each value to the source, which keeps what it can in its own way."""
    extra = [repr(struct.unpack("d", struct.pack("Q", rng.getrandbits(64)))[0]) for _ in range(8)] * (family == "float")
    for value in [None, *VALUES[family], *extra]:
        place = "CAST(conv(%s, 2, 10) AS UNSIGNED)" if (database.engine, family) == ("mariadb", "bits") else "%s"
        try:
            database.run(f"INSERT INTO t (id, {column}) VALUES (%s, {place})", [next(database.ids), value])
        except Exception:
            continue


@pytest.mark.parametrize("source, target", itertools.product(ENGINES, ENGINES))
def test_each_value_is_equal_or_refused(waybill, pair, source, target):
    rng = random.Random(f"{SEED} {source} {target}")
    src, dst = pair(source, target)
    src.ids = itertools.count(1)
    arrived = refused = 0
    for _ in range(ROUNDS):
        columns = {f"c{n}": random_type(rng, src) for n in range(rng.randint(1, 3))}
        existing = rng.random() < 0.7
        targets = {
            name: random_type(rng, dst, family if rng.random() < 0.5 else None) for name, (family, _) in columns.items()
        }
        for database, schema in ((src, columns), (dst, targets)):
            database.run("DROP TABLE IF EXISTS t")
            if database is src or existing:
                key = "PRIMARY KEY" if rng.random() < 0.5 else ""
                database.run(
                    f"CREATE TABLE t (id integer {key},"
                    f" {', '.join(f'{name} {kind}' for name, (_, kind) in schema.items())})"
                )
        src.run("BEGIN" if source == "sqlite" else "SELECT 1")
        for name, (family, _) in columns.items():
            fill(rng, src, family, name)
        src.run("COMMIT" if source == "sqlite" else "SELECT 1")

        job = waybill.transfer(payload(rng.choice(["t", "SELECT * FROM t"]), "t", max_rejects=1000))

        rejects = {
            id for id, in waybill.queue.run("SELECT data -> 'id' FROM waybill.reject WHERE job_id = %s", [job.id])
        }
        for name, (family, kind) in columns.items():
            target_family = targets[name][0] if existing else created_family(dst, name)
            before, after = read(src, "t", name, family), read(dst, "t", name, target_family)
            assert set(after) == set(before) - rejects
            for id, value in after.items():
                assert equal(before[id], family, value, target_family), (
                    kind,
                    existing and targets[name],
                    before[id],
                    value,
                )
        arrived, refused = arrived + job.result["rows"], refused + len(rejects)
    assert arrived > refused / 2 > 0


def created_family(database, column):
    if database.engine == "sqlite":
        return (
            "text"
            if re.match(
                "TEXT|VARCHAR", database.value("SELECT type FROM pragma_table_info('t') WHERE name = %s", [column])
            )
            else "any"
        )
    name = database.value(
        "SELECT data_type FROM information_schema.columns WHERE table_name = 't' AND column_name = %s"
        f" AND table_schema = {'current_schema()' if database.engine == 'postgresql' else 'database()'}",
        [column],
    )
    for family, pattern in [
        ("float", "real|double|float"),
        ("bytes", "bytea|.*blob|.*binary"),
        ("bits", "bit"),
        ("text", ".*text|varchar|character varying"),
        ("padded", "char"),
    ]:
        if re.match(pattern, name):
            return family
    return "other"
