"""Whole public databases, compared row for row through each engine's own client."""
import shutil

from harness.waybill import payload

SAKILA_ORDER = [
    "actor",
    "country",
    "city",
    "address",
    "category",
    "language",
    "film",
    "film_actor",
    "film_category",
    "film_text",
    "store",
    "staff",
    "customer",
    "inventory",
    "rental",
    "payment",
]


def load_sakila(database, samples):
    database.client((samples / "sakila-mariadb.sql").read_text())


def test_chinook_from_sqlite_into_postgresql(waybill, database, samples, tmp_path):
    src = waybill.connect(
        "src", database("sqlite", path=shutil.copyfile(samples / "chinook.sqlite", tmp_path / "chinook"))
    )
    dst = waybill.connect("dst", database("postgresql"))
    assert len(src.tables()) == 11

    for table in src.tables():
        waybill.transfer(payload(table))
        read = f"SELECT * FROM {table} ORDER BY 1, 2"
        assert dst.client(read) == src.client(read)

    assert sum(dst.count(table) for table in src.tables()) == 15607
    assert dst.client("SELECT sum(Total) FROM Invoice") == [["2328.60"]]


def test_sakila_rentals_and_payments_from_mariadb_into_postgresql(waybill, pair, samples):
    src, dst = pair("mariadb", "postgresql")
    load_sakila(src, samples)

    for table in ("rental", "payment"):
        waybill.transfer(payload(table))
        read = f"SELECT * FROM {table} ORDER BY 1"
        # MariaDB's TIMESTAMP is an instant, which psql prints with its zone.
        assert dst.client(read) == [[*row[:-1], row[-1] + "+00"] for row in src.client(read)]

    assert dst.count("rental") == 16044 and dst.client("SELECT sum(amount) FROM payment") == [["67416.51"]]


def test_all_of_sakila_through_postgresql_and_sqlite_and_back(waybill, database, samples):
    stops = [
        waybill.connect(f"stop{place}", database(engine))
        for place, engine in enumerate(["mariadb", "postgresql", "sqlite", "mariadb"])
    ]
    first, last = stops[0], stops[-1]
    load_sakila(first, samples)
    load_sakila(last, samples)
    assert sorted(SAKILA_ORDER) == first.tables()
    # Store and staff refer to each other, so no order of single tables satisfies both.
    last.run(
        "ALTER TABLE store DROP FOREIGN KEY fk_store_staff; SET foreign_key_checks = 0;"
        + "".join(f"TRUNCATE {table};" for table in SAKILA_ORDER)
        + "SET foreign_key_checks = 1"
    )

    for place in range(3):
        for table in SAKILA_ORDER:
            waybill.transfer(
                {"source": {"connection": f"stop{place}", "table": table}, "target": {"connection": f"stop{place + 1}"}}
            )

    last.run("ALTER TABLE store ADD FOREIGN KEY (manager_staff_id) REFERENCES staff (staff_id)")
    for table in SAKILA_ORDER:
        read = f"SELECT * FROM {table} ORDER BY 1, 2"
        assert last.run(read) == first.run(read)
    assert sum(last.count(table) for table in SAKILA_ORDER) == 47273
