"""A job's SQL cannot reach the daemon's files, which include the passwords of connections that it may not use."""
import pytest

from harness.waybill import payload, script


@pytest.fixture
def private(tmp_path):
    path = tmp_path / "private"
    path.write_text("not for jobs")
    return path


@pytest.mark.parametrize("form", ["{}", "{{ {} }}", "/* first */ {}"])
def test_mariadb_is_sent_no_file(waybill, database, private, form):
    dst = waybill.connect("dst", database("mariadb"))
    dst.run("CREATE TABLE t (line text)")
    sql = form.format(f"load data local infile '{private}' INTO TABLE t")

    waybill.refuse(script(sql), "not permitted", "file of the daemon's", kind="sql")

    assert dst.count("t") == 0


@pytest.mark.parametrize("settings", [{}, {"dialect": "generic"}], ids=["sqlite", "generic"])
def test_a_sqlite_source_reads_no_file(waybill, database, private, settings):
    waybill.connect("src", database("sqlite"), **settings)
    dst = waybill.connect("dst", database("postgresql"))

    job = waybill.first_attempt(payload(f"SELECT blob_import('{private}') AS b", "t"))

    assert "no such function: blob_import" in job.last_error
    assert "t" not in dst.tables()


@pytest.mark.parametrize(
    "steps, words",
    [
        (["SELECT blob_export(x'00', '{private}')"], "no such function"),
        (["CREATE TABLE d (b DEFAULT (blob_export(x'00', '{private}')))", "INSERT INTO d DEFAULT VALUES"], "unknown"),
        (["SELECT load_extension('{private}')"], "not authorized"),
        (["CREATE TEMP TABLE d (b DEFAULT (fts3_tokenizer('simple')))", "INSERT INTO d DEFAULT VALUES"], "unknown"),
        (["PRAGMA hard_heap_limit = 1"], "whole process"),
        (["ATTACH '{other}' AS o", "DELETE FROM o.t"], "other files"),
        (["ATTACH '' || '{other}' AS o", "DELETE FROM o.t"], "other files"),
        (["VACUUM INTO '{private}.copy'"], "authorization denied"),
        (["PRAGMA temp_store_directory = '{private.parent}'"], "other files"),
        (["PRAGMA writable_schema = ON", "DELETE FROM sqlite_master"], "may not be modified"),
    ],
)
def test_sql_on_sqlite_keeps_to_its_database(waybill, database, private, steps, words):
    waybill.connect("dst", database("sqlite"))
    other = database("sqlite")
    other.run("CREATE TABLE t AS SELECT 1")
    steps = [step.format(private=private, other=other.path) for step in steps]

    job = waybill.first_attempt({"connection": "dst", "steps": steps}, kind="sql")

    assert words in job.last_error
    assert (private.read_text(), other.count("t")) == ("not for jobs", 1)
    assert not private.with_suffix(".copy").exists()


def test_sqlites_full_text_search_still_works(waybill, database):
    waybill.connect("dst", database("sqlite"))
    steps = ["CREATE VIRTUAL TABLE v USING fts4(body, tokenize=porter)", "INSERT INTO v VALUES ('moving rows')"]
    found = {"sql": "SELECT 1 FROM v WHERE v MATCH 'move'", "expect_rows": 1}

    assert waybill.transfer({"connection": "dst", "steps": [*steps, found]}, kind="sql").result["steps"][2] == 1
