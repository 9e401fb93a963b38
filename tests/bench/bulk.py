"""A million rows of 12 mixed columns."""


from harness.waybill import payload

from .rig import ROWS, client, race, report, run_job, shell, url

COLUMNS = (
    "id bigint PRIMARY KEY, customer integer, qty smallint, price decimal(12,2), ratio double precision,"
    " code varchar(12),"
    " name varchar(60), note varchar(200), day date, created {stamp}, changed {stamp}, active smallint"
)
GENERATED = """SELECT n, (n * 7919 % 100003)::int, n % 97, (n * 31 % 1000003) / 100.0, n % 4096 / 16.0,
    left(md5(n::text), 10),
    'Name ñ ' || md5((n + 1)::text), repeat(md5((n + 2)::text), 2) || ' and so on', date '2020-01-01' + (n % 2000)::int,
    timestamp '2020-01-01' + n * interval '1.000001 s', timestamp '2024-01-01' + n * interval '3 s', n % 2
    FROM generate_series(1::bigint, {}) n"""
# Sums that every engine works out alike.
CHECK = (
    "SELECT count(*), sum(id), sum(customer), sum(qty), sum(round(price * 100)), sum(ratio * 16), min(code), max(name),"
    " sum(length(note)), max(day), max(created), sum(active) FROM t"
)
TEXT_OUT, TEXT_IN = "COPY t TO STDOUT", "COPY t FROM STDIN"
BINARY_OUT, BINARY_IN = f"{TEXT_OUT} (FORMAT binary)", f"{TEXT_IN} (FORMAT binary)"
LOAD_DATA = "LOAD DATA LOCAL INFILE '/dev/stdin' INTO TABLE t CHARACTER SET utf8mb4"


def create(database):
    database.run("DROP TABLE IF EXISTS t")
    stamp = "timestamp" if database.engine == "postgresql" else "datetime(6)"
    database.run(f"CREATE TABLE t ({COLUMNS.format(stamp=stamp)})")


def filled(rig, rows=ROWS):
    database = rig.database("postgresql")
    create(database)
    database.run(f"INSERT INTO t {GENERATED.format(rows)}")
    database.run("VACUUM FREEZE ANALYZE t")
    return database


def copy_of(rig, original, engine):
    database = rig.database(engine)
    create(database)
    load = {"sqlite": ".import /dev/stdin t", "mariadb": LOAD_DATA}.get(engine, TEXT_IN)
    shell(f"{client(original, TEXT_OUT)} | {client(database, load)}")
    return database


def sums(database):
    return database.run(CHECK)


def pgloader(rig, source, target):
    script = rig.directory / "pgloader.load"
    options = "data only, include no drop, create no tables, create no indexes, no foreign keys, reset no sequences"
    if source.engine != "sqlite":
        options += ", workers = 4, concurrency = 1, prefetch rows = 25000"
    rename = f" ALTER SCHEMA '{source.name}' RENAME TO 'public'" if source.engine == "mariadb" else ""
    script.write_text(f"LOAD DATABASE FROM {url(source)} INTO {url(target)} WITH {options}{rename};")
    shell(f"pgloader --quiet --root-dir {rig.directory}/pgloader {script}")


def appends(rig):
    original = filled(rig)
    expected, dump = sums(original), rig.directory / "rows.copy"
    shell(f"{client(original, BINARY_OUT)} >{dump}")
    for source, target in [
        ("mariadb", "postgresql"),
        ("postgresql", "postgresql"),
        ("sqlite", "postgresql"),
        ("postgresql", "mariadb"),
    ]:
        src, dst = original if source == "postgresql" else copy_of(rig, original, source), rig.database(target)
        reader = client(src, TEXT_OUT if source == "postgresql" else "SELECT * FROM t")
        pipe = f"{reader} | {client(dst, LOAD_DATA if target == 'mariadb' else TEXT_IN)}"

        def check():
            assert sums(dst) == expected

        with rig.waybill(src=src, dst=dst) as waybill:
            contenders = {"Waybill": lambda: run_job(waybill, payload("t")), "piped clients": lambda: shell(pipe)}
            if target == "postgresql":
                contenders["pgloader"] = lambda: pgloader(rig, src, dst)
            if source == target:
                contenders["binary pipe"] = lambda: shell(f"{client(src, BINARY_OUT)} | {client(dst, BINARY_IN)}")
            if source == "mariadb":
                contenders["binary COPY alone"] = lambda: shell(f"{client(dst, BINARY_IN)} <{dump}")
                contenders["staged"] = lambda: run_job(waybill, payload("t", route="staged"))
            seconds = race(contenders, lambda: (create(dst), rig.settle()), check)
        staged = seconds.pop("staged", None)
        report(f"Append, {source} to {target}", seconds)
        if staged:
            report("The same, staged", {"Waybill": staged, "pgloader": seconds["pgloader"]})
        dst.run("DROP TABLE t")


def upserts(rig):
    src = filled(rig)
    expected, names = sums(src), [each.split()[0] for each in COLUMNS.replace("12,2", "").split(",")][1:]

    for target in ("postgresql", "mariadb"):
        dst = filled(rig) if target == "postgresql" else copy_of(rig, src, target)
        if target == "postgresql":
            old, new = (", ".join(f"{table}.{name}" for name in names) for table in ("t", "excluded"))
            merge = (
                f"ON CONFLICT (id) DO UPDATE SET ({', '.join(names)}) = ({new}) WHERE ({old}) IS DISTINCT FROM ({new})"
            )
            load = ["CREATE TEMP TABLE s (LIKE t)", "COPY s FROM STDIN"]
        else:
            merge = "ON DUPLICATE KEY UPDATE " + ", ".join(f"{name} = s.{name}" for name in names)
            load = ["CREATE TEMPORARY TABLE s LIKE t", LOAD_DATA.replace("TABLE t", "TABLE s")]
        pipe = f"{client(src, TEXT_OUT)} | {client(dst, *load, f'INSERT INTO t SELECT * FROM s {merge}')}"

        def prepare():
            dst.run("UPDATE t SET qty = qty + 1 WHERE id % 100 = 0")
            dst.run("VACUUM ANALYZE t" if target == "postgresql" else "ANALYZE TABLE t")
            rig.settle()

        def check():
            assert sums(dst) == expected

        with rig.waybill(src=src, dst=dst) as waybill:
            contenders = {
                "Waybill": lambda: run_job(waybill, payload("t", mode="upsert")),
                "pipe and merge": lambda: shell(pipe),
            }
            report(f"Upsert into {target}, 1% changed", race(contenders, prepare, check))
        dst.run("DROP TABLE t")


def memory(rig):
    for rows in (ROWS, 10 * ROWS):
        src, dst = filled(rig, rows), rig.database("postgresql")
        expected = sums(src)

        def check():
            assert sums(dst) == expected

        with rig.waybill(src=src, dst=dst) as waybill:
            seconds = race(
                {"Waybill": lambda: run_job(waybill, payload("t"))}, lambda: (create(dst), rig.settle()), check
            )
            report(f"Append of {rows:,} rows; largest process {waybill.daemons[0].peak_mib():.0f} MiB", seconds)
        src.run("DROP TABLE t"), dst.run("DROP TABLE t")
