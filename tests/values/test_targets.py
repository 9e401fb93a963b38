"""Keys, names, constraints and the rest of what a target table brings."""
import signal

import pytest

from harness.databases import ENGINES, SERVER_ENGINES
from harness.injector import FREEZE, KILL
from harness.util import send_signal, until
from harness.waybill import payload

every_target = pytest.mark.parametrize("target", ENGINES)


@every_target
@pytest.mark.parametrize("options", [{"mode": "upsert"}, {"mode": "append"}, {"mode": "replace"}])
def test_duplicate_keys_are_refused_across_chunks(waybill, pair, target, options):
    src, dst = pair("sqlite", target)
    dst.run("CREATE TABLE t (id integer PRIMARY KEY, note text)")
    query = f"SELECT CASE n WHEN 900 THEN 12 ELSE n END AS id, '{'x' * 1000}' AS note FROM {src.series(1000)}"

    waybill.refuse(payload(query, "t", **options), "duplicate key", "id", "row 900 (id = 12)", "row 12 ")

    assert dst.count("t") == 0 and dst.stages() == []


@pytest.mark.parametrize(
    "target, key, twin",
    [
        ("mariadb", "varchar(9) COLLATE utf8mb4_general_ci", "PEAR"),
        ("mariadb", "varchar(9) COLLATE utf8mb4_general_ci", "pear "),
        ("sqlite", "TEXT COLLATE NOCASE", "PEAR"),
    ],
)
def test_keys_that_the_target_takes_for_equal(waybill, pair, target, key, twin):
    src, dst = pair("postgresql", target)
    src.run("CREATE TABLE t (code text PRIMARY KEY)")
    src.insert("t", [("pear",), (twin,)])
    dst.run(f"CREATE TABLE t (code {key} PRIMARY KEY)")

    waybill.refuse(payload("t", mode="upsert"), "duplicate key", "code", "row 2")
    waybill.transfer(payload("t", "created", mode="upsert"))

    assert (dst.count("t"), dst.count("created")) == (0, 2)


@every_target
def test_null_in_a_key(waybill, pair, target):
    src, dst = pair("mariadb", target)
    src.run("CREATE TABLE t (site integer, bay integer); INSERT INTO t VALUES (4, 1), (4, NULL)")
    dst.run("CREATE TABLE t (site integer, bay integer, UNIQUE (site, bay))")

    waybill.refuse(payload("t", mode="upsert", key=["site", "bay"]), "value refused", 'column "bay", row 2')

    dst.run("INSERT INTO t VALUES (9, NULL), (9, 9)")
    waybill.transfer(payload({"table": "t", "where": "bay = 1"}, mode="mirror", key=["site", "bay"]))
    assert dst.run("SELECT * FROM t") == [(4, 1)]


@every_target
def test_upsert_never_reaches_a_row_through_another_unique_key(waybill, pair, target):
    _, dst = pair("sqlite", target)
    replace = " ON CONFLICT REPLACE" * (target == "sqlite")
    dst.run(
        f"CREATE TABLE t (id integer PRIMARY KEY, mail varchar(9), n integer,"
        f" CONSTRAINT one_each UNIQUE (mail){replace});"
        "INSERT INTO t VALUES (1, 'a', 0)"
    )

    for mode in ("upsert", "append"):
        waybill.refuse(
            payload("SELECT 3 AS id, 'b' AS mail, 5 AS n UNION ALL SELECT 2, 'a', 5", "t", mode=mode),
            "duplicate key",
            "mail",
            "row 2 (id = 2)",
        )

    assert dst.run("SELECT * FROM t") == [(1, "a", 0)]


@every_target
def test_upsert_writes_what_differs_only_in_case_or_scale(waybill, pair, target):
    _, dst = pair("sqlite", target)
    text = "TEXT COLLATE NOCASE" if target == "sqlite" else "text"
    number = "numeric" if dst.engine == "postgresql" else "text"
    dst.run(
        f"CREATE TABLE t (id integer PRIMARY KEY, name {text}, n {number});"
        "INSERT INTO t VALUES (1, 'a', '1.0'), (2, 'b', '1.0')"
    )

    waybill.transfer(
        payload("SELECT 1 AS id, 'A' AS name, '1.0' AS n UNION ALL SELECT 2, 'b', '1.00'", "t", mode="upsert")
    )

    assert dst.client("SELECT * FROM t ORDER BY id") == [["1", "A", "1.0"], ["2", "b", "1.00"]]


@every_target
@pytest.mark.parametrize("kind", ["check", "foreign key", "trigger"])
def test_what_only_the_server_can_refuse_is_traced_to_its_row(waybill, pair, target, kind):
    src, dst = pair("sqlite", target)
    dst.extra = ";FKSupport=1"
    rule = {
        "check": ", CONSTRAINT not_13 CHECK (qty <> 13)",
        "trigger": "",
        "foreign key": ", CONSTRAINT not_13 FOREIGN KEY (qty) REFERENCES lucky (n)",
    }[kind]
    dst.run(
        "CREATE TABLE lucky (n integer PRIMARY KEY); INSERT INTO lucky VALUES (1);"
        f"CREATE TABLE t (id integer PRIMARY KEY, qty integer{rule})"
    )
    if kind == "trigger":
        dst.run(
            {
                "postgresql": "CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql"
                " AS $$ BEGIN RAISE 'not_13'; END $$;"
                "CREATE TRIGGER veto BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.qty = 13) EXECUTE FUNCTION veto()",
                "mariadb": "CREATE TRIGGER veto BEFORE INSERT ON t FOR EACH ROW IF NEW.qty = 13 THEN"
                " SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'not_13'; END IF",
                "sqlite": "CREATE TRIGGER veto BEFORE INSERT ON t WHEN NEW.qty = 13"
                " BEGIN SELECT RAISE(ABORT, 'not_13'); END",
                "sqlserver": "CREATE TRIGGER veto ON t AFTER INSERT AS BEGIN"
                " IF EXISTS (SELECT 1 FROM inserted WHERE qty = 13) THROW 50000, 'not_13', 1 END",
                "oracle": "CREATE TRIGGER veto BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.qty = 13)"
                " BEGIN RAISE_APPLICATION_ERROR(-20000, 'not_13'); END;",
            }[dst.engine]
        )
    query = f"SELECT n + 10000 AS id, CASE WHEN n IN (4321, 4400) THEN 13 ELSE 1 END AS qty FROM {src.series(5000)}"
    # SQLite does not say which foreign key failed.
    words = (
        []
        if (target, kind) == ("sqlite", "foreign key")
        else ["not_13"] + ["qty"] * (kind != "trigger" and target != "sqlite")
    )

    if (target, kind) == ("sqlserver", "trigger"):
        # It ends the whole transaction, and the search for the row with it.
        job = waybill.first_attempt(payload(query, "t", max_rejects=2))
        assert (job.abandon_reason, dst.count("t")) == ("constraint violated", 0) and "not_13" in job.last_error
        return
    waybill.refuse(payload(query, "t"), "constraint violated", "row 4321 (id = 14321)", *words)
    waybill.refuse(payload(query, "t", max_rejects=1), "constraint violated", "max_rejects")
    assert dst.count("t") == waybill.queue.count("waybill.reject") == 0

    assert waybill.transfer(payload(query, "t", max_rejects=2)).result["rejected"] == 2
    assert dst.count("t") == 4998
    assert waybill.queue.run("SELECT row_number, data FROM waybill.reject ORDER BY 1") == [
        (4321, {"id": 14321, "qty": 13}),
        (4400, {"id": 14400, "qty": 13}),
    ]


@pytest.mark.parametrize("engine", SERVER_ENGINES)
def test_quoted_name_matches_only_itself(waybill, pair, engine):
    src, dst = pair(engine, engine)
    src.run('CREATE TABLE "Orders" (n integer); INSERT INTO "Orders" VALUES (1)')
    dst.run("CREATE TABLE orders (n integer); INSERT INTO orders VALUES (2)")

    waybill.transfer(payload('"Orders"', mode="replace"))

    assert dst.run('SELECT a.n, b.n FROM "Orders" a, orders b') == [(1, 2)]


def test_key_that_would_set_itself(waybill, pair):
    _, dst = pair("sqlite", "mariadb")
    dst.run("CREATE TABLE t (id integer, at timestamp ON UPDATE current_timestamp, n integer, PRIMARY KEY (id, at))")

    for n in (1, 2):
        waybill.transfer(payload(f"SELECT 1 AS id, '2020-01-01 00:00:00' AS at, {n} AS n", "t", mode="upsert"))

    assert dst.client("SELECT * FROM t") == [["1", "2020-01-01 00:00:00", "2"]]


def test_identity_beside_another_key(waybill, pair):
    _, dst = pair("sqlite", "postgresql")
    dst.run("CREATE TABLE t (id integer GENERATED ALWAYS AS IDENTITY, mail text, n integer)")
    job = "SELECT {} AS id, 'a' AS mail, {} AS n".format

    for n in (1, 2):
        waybill.transfer(payload(job(7, n), "t", mode="upsert", key="mail"))
    waybill.refuse(payload(job(8, 3), "t", mode="upsert", key="mail"), "constraint violated", '"id"', "row 1")

    assert dst.run("TABLE t") == [(7, "a", 2)]


def test_sqlite_column_and_trigger_keep_their_own_rules(waybill, pair):
    _, dst = pair("postgresql", "sqlite")
    dst.run(
        "CREATE TABLE t (k TEXT COLLATE NOCASE); CREATE TABLE seen (once UNIQUE);"
        "CREATE TRIGGER note AFTER INSERT ON t BEGIN INSERT OR IGNORE INTO seen VALUES (1); END"
    )
    twins = "SELECT unnest('{pear,PEAR}'::text[]) AS k"

    waybill.refuse(payload(twins, "t", mode="upsert", key="k"), "duplicate key", "row 2")
    waybill.transfer(payload(twins, "t"))

    assert (dst.count("t"), dst.count("seen")) == (2, 1)


def test_row_larger_than_the_servers_packet(waybill, pair, cleanup):
    _, dst = pair("postgresql", "mariadb")
    cleanup.callback(dst.run, f"SET GLOBAL max_allowed_packet = {dst.value('SELECT @@max_allowed_packet')}")
    dst.run("SET GLOBAL max_allowed_packet = 2097152")
    job = "SELECT repeat('x', {}) AS body".format

    waybill.refuse(payload(job(2100000), "t"), "value refused", 'column "body", row 1', "max_allowed_packet")
    waybill.transfer(payload(job(2060000), "t"))

    assert dst.run("SELECT length(body) FROM t") == [(2060000,)]


@pytest.mark.parametrize("driver", ENGINES[:2])
@pytest.mark.parametrize("route", ["auto", "staged"])
def test_counts_and_sequences_of_an_unusual_table(waybill, pair, driver, route):
    _, dst = pair(driver, driver)
    dst.run(
        "CREATE SEQUENCE shared; CREATE TABLE t (id integer DEFAULT nextval('shared'));"
        "CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;"
        "CREATE TRIGGER skip BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.id = 5) EXECUTE FUNCTION skip()"
    )
    query = f"SELECT unnest('{{5,900}}'::int[]) AS id WHERE 'true' = {'$1' if driver == 'postgresql' else '?'}; -- both"

    assert waybill.transfer(payload({"query": query, "params": [True]}, "t", route=route)).result["inserted"] == 1

    assert dst.value("SELECT nextval('shared')") == 901


@pytest.mark.parametrize("driver", ENGINES[:2])
def test_deferred_constraint_fails_the_commit(waybill, pair, driver):
    _, dst = pair("sqlite", driver)
    dst.run("CREATE TABLE t (id integer PRIMARY KEY, boss integer REFERENCES t DEFERRABLE INITIALLY DEFERRED)")

    waybill.refuse(
        payload("SELECT 1 AS id, 1 AS boss UNION ALL SELECT 2, 9", "t"), "constraint violated", "t_boss_fkey", "row 2"
    )

    assert dst.count("t") == 0


@every_target
@pytest.mark.parametrize("mode", ["replace", "mirror"])
def test_rows_set_aside_are_recorded_once_and_delete_nothing(waybill, pair, injector, target, mode):
    src, dst = pair("sqlite", target)
    dst.run(
        "CREATE TABLE t (id integer PRIMARY KEY, qty integer NOT NULL CHECK (qty <> 13), note text);"
        "INSERT INTO t VALUES (2, 0, 'old'), (3, 0, 'old'), (900, 0, 'old'), (5000, 0, 'old')"
    )
    query = (
        "SELECT n AS id, CASE WHEN n IN (2, 900) THEN NULL WHEN n = 3 THEN 13 ELSE 1 END AS qty,"
        f" '{'x' * 1000}' AS note FROM {src.series(1000)}"
    )
    waybill.start()
    injector.arm(KILL, "state = 'committed'", times=2)

    job = waybill.done(waybill.submit(payload(query, "t", mode=mode, max_rejects=3)))

    assert (job.attempt, job.result["rejected"], job.result["deleted"], dst.count("t")) == (3, 3, 1, 1000)
    assert dst.run("SELECT id FROM t WHERE note = 'old' ORDER BY 1") == [(2,), (3,), (900,)]
    assert waybill.queue.run("SELECT row_number, data ->> 'qty' FROM waybill.reject ORDER BY 1") == [
        (2, None),
        (3, "13"),
        (900, None),
    ]


@pytest.mark.parametrize("target", SERVER_ENGINES)
@pytest.mark.parametrize("route", ["auto", "staged"])
def test_readers_see_the_old_rows_until_a_replace_commits(waybill, pair, injector, target, route):
    src, dst = pair("postgresql", target)
    src.run("CREATE TABLE t AS SELECT n AS id, nullif(n, 4321) AS qty FROM generate_series(1, 5000) n")
    dst.run(
        "CREATE TABLE t (id integer PRIMARY KEY, qty integer NOT NULL);"
        f"INSERT INTO t SELECT n, 0 FROM {dst.series(40)}"
    )
    waybill.refuse(payload("t", mode="replace", route=route), "value refused", 'column "qty", row 4321')
    src.run("DELETE FROM t WHERE qty IS NULL")
    injector.arm(FREEZE, "state = 'committed'")

    number = waybill.submit(payload("t", mode="replace", route=route))
    worker = injector.wait()
    assert dst.count("t WHERE qty = 0") == dst.count("t") == 40
    send_signal([worker], signal.SIGCONT)

    waybill.done(number)
    assert dst.count("t") == 4999


@every_target
@pytest.mark.parametrize("mode", ["replace", "mirror"])
def test_empty_source_empties_a_table_only_if_allowed(waybill, pair, target, mode):
    src, dst = pair("sqlite", target)
    src.run("CREATE TABLE t (id integer)")
    dst.run(f"CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t SELECT n FROM {dst.series(40)}")

    waybill.refuse(payload("t", mode=mode), "empty source", "source is empty", "allow_empty")
    assert dst.count("t") == 40
    waybill.transfer(payload("t", mode=mode, allow_empty=True))
    assert dst.count("t") == 0


def test_replace_keeps_views_indexes_and_grants(waybill, pair):
    _, dst = pair("sqlite", "postgresql")
    dst.run(
        "CREATE TABLE t (n integer); INSERT INTO t VALUES (1); CREATE VIEW v AS TABLE t; CREATE INDEX i ON t (n);"
        "GRANT SELECT ON t TO pg_monitor"
    )

    waybill.transfer(payload("SELECT 2 AS n", "t", mode="replace"))

    assert dst.run("SELECT n, to_regclass('i')::text, has_table_privilege('pg_monitor', 't', 'SELECT') FROM v") == [
        (2, "i", True)
    ]


@pytest.mark.parametrize("kind", ["enum", "set"])
def test_a_label_that_the_catalogue_cannot_show(waybill, pair, kind):
    _, dst = pair("postgresql", "mariadb")
    dst.run(f"CREATE TABLE t (mood {kind}('a🍐', 'b?'))")

    for other in ("a🍎", "a?", "b🍐"):
        waybill.refuse(payload(f"SELECT '{other}' AS mood", "t"), "value refused", 'column "mood"')
    waybill.transfer(payload("SELECT 'a🍐' AS mood UNION ALL SELECT 'b?'", "t"))

    assert dst.run("SELECT * FROM t ORDER BY 1") == [("a🍐",), ("b?",)]


@pytest.mark.parametrize(
    "declared, exact, bent",
    [("real[]", "{1.5}", "{0.123456789123}"), ("money", "1.25", "1.255"), ("interval(0)", "00:00:01", "00:00:01.5")],
)
def test_a_key_is_not_rounded_either(waybill, pair, declared, exact, bent):
    _, dst = pair("sqlite", "postgresql")
    dst.run(f"CREATE TABLE t (k {declared} PRIMARY KEY, n integer)")

    waybill.refuse(payload(f"SELECT '{bent}' AS k, 1 AS n", "t", mode="upsert"), "value refused", 'column "k"')
    for n, mode in enumerate(["append", "upsert", "mirror"]):
        waybill.transfer(payload(f"SELECT '{exact}' AS k, {n} AS n", "t", mode=mode))
        assert dst.run("SELECT n FROM t WHERE k = %s", [exact]) == dst.run("SELECT n FROM t") == [(n,)]


@pytest.mark.parametrize(
    "target, ddl",
    [
        ("mariadb", "CREATE TABLE t (n integer) ENGINE=MyISAM"),
        ("mariadb", "CREATE TABLE t (n integer) ENGINE=Aria"),
        *[(engine, "CREATE VIEW t AS SELECT 1 AS n") for engine in ENGINES],
    ],
)
def test_target_that_cannot_roll_back(waybill, pair, target, ddl):
    _, dst = pair("sqlite", target)
    dst.run(ddl)

    waybill.refuse(payload("SELECT 2 AS n", "t"), "unsuitable target", "roll")

    assert dst.count("t WHERE n = 2") == 0


@every_target
def test_columns_match_by_name_and_the_target_fills_in_the_rest(waybill, pair, target):
    src, dst = pair("mariadb", target)
    src.run(
        "CREATE TABLE t (H integer, w integer, area integer AS (w * H), old_name text, unwanted text, grade text);"
        "INSERT INTO t (w, H, old_name, grade) VALUES (6, 7, 'x', 'A')"
    )
    dst.run(
        "CREATE TABLE t (w integer, h integer, area integer GENERATED ALWAYS AS (w * h) STORED, name text,"
        " colour varchar(9) NOT NULL DEFAULT 'red')"
    )
    job = payload({"table": "t", "columns": ["h", "w", "area", "old_name", "grade"]}, rename={"old_name": "name"})

    waybill.refuse(job, "unknown column", '"grade"')
    waybill.transfer({**job, "new_columns": "ignore"})
    waybill.transfer({**job, "new_columns": "add", "route": "staged"})

    assert sorted(dst.client("SELECT * FROM t")) == [["6", "7", "42", "x", "red", grade] for grade in ("A", "NULL")]


def test_source_gains_a_column(waybill, pair):
    src, dst = pair("postgresql", "sqlite")
    src.run("CREATE TABLE t (id integer); INSERT INTO t VALUES (1)")
    waybill.transfer(payload("t"))
    src.run("ALTER TABLE t ADD grade text")

    waybill.refuse(payload("t"), "unknown column", '"grade"')

    assert dst.run("SELECT * FROM t") == [(1,)]


@pytest.mark.parametrize(
    "target, identity",
    [
        *[(driver, kind) for driver in ENGINES[:2] for kind in ("integer GENERATED ALWAYS AS IDENTITY", "serial")],
        ("mariadb", "integer AUTO_INCREMENT"),
        ("sqlite", "INTEGER"),
    ],
)
@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_identity_values_are_kept_and_the_sequence_moves_past_them(waybill, pair, target, identity, mode):
    _, dst = pair("sqlite", target)
    dst.run(f"CREATE TABLE t (id {identity} PRIMARY KEY, n integer)")

    waybill.transfer(payload("SELECT 0 AS id, 1 AS n UNION ALL SELECT 900, 1", "t", mode=mode))
    waybill.transfer(payload("SELECT 5 AS id, 1 AS n", "t", mode=mode))

    dst.run("INSERT INTO t (n) VALUES (2)")
    assert dst.run("SELECT id FROM t ORDER BY id") == [(0,), (5,), (900,), (901,)]


@pytest.mark.parametrize("source, target", zip(ENGINES * 2, ENGINES[1:] + ENGINES[:1] + ENGINES))
def test_any_name_works(waybill, pair, source, target):
    src, dst = pair(source, target)
    names = ["select", "two words", 'a"b', "c`d", "이름", "e'f", "g?h", "i.j", "k\\", "l; --", "{m}", "$1", "n@o"]
    quoted = ['"' + name.replace('"', '""') + '"' for name in names]
    table = '"odd ""table"".?"'
    src.run(
        f"CREATE TABLE {table} ({', '.join(name + ' integer' for name in quoted)},"
        f" PRIMARY KEY ({quoted[2]}, {quoted[6]}))"
    )
    src.run(f"INSERT INTO {table} VALUES {tuple(range(len(names)))}")

    for options in ({}, {"mode": "mirror"}, {"mode": "replace"}):
        waybill.transfer(payload({"table": table}, **options))
    waybill.transfer(payload("SELECT * FROM " + ('`odd "table".?`' if source == "mariadb" else table), "from query"))

    for copy in (table, '"from query"'):
        assert dst.run(f"SELECT {', '.join(quoted)} FROM {copy}") == [tuple(range(len(names)))]


def test_created_targets_keep_sizes_not_null_and_keys(waybill, database):
    src = waybill.connect("src", database("mariadb"))
    src.run(
        "CREATE TABLE OrderLine (OrderId int unsigned, Line tinyint, Sku varchar(12) NOT NULL, Price decimal(9,3),"
        ' At datetime(3), "Odd Name" text, PRIMARY KEY (Line, OrderId))'
    )
    pg, my, lite = [waybill.connect(engine, database(engine)) for engine in ("postgresql", "mariadb", "sqlite")]

    for source, target in [("src", "postgresql"), ("postgresql", "mariadb"), ("src", "sqlite")]:
        waybill.transfer({"source": {"connection": source, "table": "OrderLine"}, "target": {"connection": target}})

    assert pg.run(
        "SELECT attname, format_type(atttypid, atttypmod), attnotnull FROM pg_attribute"
        " WHERE attrelid = 'orderline'::regclass AND attnum > 0 ORDER BY attnum"
    ) == [
        ("orderid", "bigint", True),
        ("line", "smallint", True),
        ("sku", "character varying(12)", True),
        ("price", "numeric(9,3)", False),
        ("at", "timestamp(3) without time zone", False),
        ("Odd Name", "text", False),
    ]
    assert (
        pg.value(
            "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'orderline'::regclass"
            " AND contype = 'p'"
        )
        == "PRIMARY KEY (line, orderid)"
    )
    assert [row[1:4] for row in my.run("DESCRIBE OrderLine")[2:]] == [
        ("varchar(12)", "NO", ""),
        ("decimal(9,3)", "YES", ""),
        ("datetime(3)", "YES", ""),
        ("longtext", "YES", ""),
    ]
    assert lite.run("""SELECT type, "notnull", pk FROM pragma_table_info('OrderLine')""") == [
        ("INTEGER", 1, 2),
        ("INTEGER", 1, 1),
        ("VARCHAR(12)", 1, 0),
        ("DECIMAL(9,3)", 0, 0),
        ("DATETIME", 0, 0),
        ("TEXT", 0, 0),
    ]


@pytest.mark.parametrize("driver", ENGINES[:2])
def test_schemas_partitions_and_row_security(waybill, pair, driver):
    src, dst = pair(driver, driver)
    src.run("CREATE SCHEMA sales; CREATE TABLE sales.t AS SELECT n FROM generate_series(1, 4) n")
    dst.run(
        """CREATE SCHEMA "Hub"; CREATE TABLE parted (n integer PRIMARY KEY) PARTITION BY RANGE (n);
               CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (3);
               CREATE TABLE high PARTITION OF parted DEFAULT;
               CREATE TABLE guarded (n integer); CREATE POLICY open ON guarded USING (true);
               ALTER TABLE guarded ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"""
    )

    waybill.transfer({**payload("sales.t"), "target": {"connection": "dst", "schema": "Hub"}})
    for mode in ("append", "upsert", "replace"):
        waybill.transfer(payload("sales.t", "public.parted", mode=mode))
    waybill.transfer(payload("SALES.T", "guarded"))

    assert [dst.count(table) for table in ('"Hub".t', "low", "high", "guarded")] == [4, 2, 2, 4]


@pytest.mark.parametrize("driver", ["postgresql", "psqlodbc"])
def test_row_security_skips_no_update_or_delete_in_silence(waybill, pair, driver):
    _, dst = pair("sqlite", driver)
    dst.run(
        "CREATE TABLE t (id integer PRIMARY KEY, n integer); INSERT INTO t VALUES (1, 0), (2, 0);"
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;"
        "CREATE POLICY r ON t FOR SELECT USING (true); CREATE POLICY w ON t FOR INSERT WITH CHECK (true)"
    )
    job = payload("SELECT 1 AS id, 5 AS n", "t", mode="mirror")

    waybill.refuse({**job, "mode": "replace"}, "not permitted", "row security kept DELETE")
    for command in ("DELETE", "UPDATE"):
        waybill.refuse(job, "not permitted", f"row security kept {command}")
        assert dst.run("SELECT * FROM t ORDER BY id") == [(1, 0), (2, 0)]
        dst.run(f"CREATE POLICY may_{command} ON t FOR {command} USING (true)")

    waybill.transfer(job)
    assert dst.run("SELECT * FROM t") == [(1, 5)]


@every_target
def test_a_table_may_have_the_name_of_an_alias(waybill, pair, target):
    _, dst = pair("sqlite", target)
    for name in "stcp":
        dst.run(f"CREATE TABLE {name} (id integer PRIMARY KEY, n integer); INSERT INTO {name} VALUES (1, 0), (2, 0)")
        waybill.transfer(payload("SELECT 1 AS id, 5 AS n UNION SELECT 3, 6", name, mode="mirror"))
        assert dst.run(f"SELECT * FROM {name} ORDER BY id") == [(1, 5), (3, 6)]


@pytest.mark.parametrize("mode", ["replace", "mirror"])
@pytest.mark.parametrize("bad", ["'C-1'", "-1"])
def test_a_source_of_only_bad_rows_empties_no_table(waybill, pair, mode, bad):
    _, dst = pair("sqlite", "postgresql")
    dst.run("CREATE TABLE t (id integer PRIMARY KEY CHECK (id > 0)); INSERT INTO t VALUES (1), (2)")

    job = payload(f"SELECT {bad} AS id", "t", mode=mode, max_rejects=9)
    waybill.refuse(job, "empty source", "every row of the source is bad")

    assert dst.count("t") == 2


@pytest.mark.parametrize("mode", ["upsert", "replace"])
def test_row_security_is_not_blamed_for_what_a_trigger_or_another_writer_did(waybill, pair, mode):
    _, dst = pair("sqlite", "postgresql")
    dst.run(
        """CREATE TABLE t (id integer PRIMARY KEY, n integer); INSERT INTO t VALUES (1, 5), (2, 5);
           ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (true);
           CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
           CREATE TRIGGER f BEFORE UPDATE ON t FOR EACH ROW WHEN (OLD.id = 2) EXECUTE FUNCTION f()"""
    )
    waybill.start()
    other = dst.transaction()
    other.execute("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (9, 9)")
    number = waybill.submit(payload("SELECT 1 AS id, 7 AS n UNION SELECT 2, 7", "t", mode=mode))
    until(lambda: dst.count("pg_stat_activity WHERE wait_event = 'transactionid' AND datname = current_database()"))
    other.execute("COMMIT")

    waybill.done(number)
    expected = {"upsert": [(1, 7), (2, 5), (9, 9)], "replace": [(1, 7), (2, 7)]}
    assert dst.run("SELECT * FROM t ORDER BY id") == expected[mode]


def test_a_sequence_with_an_odd_name_is_moved(waybill, pair):
    _, dst = pair("sqlite", "postgresql")
    dst.run("""CREATE SCHEMA "a b"; CREATE SEQUENCE "a b"."it's"; CREATE TABLE t (id integer)""")
    dst.run("""ALTER TABLE t ALTER id SET DEFAULT nextval('"a b"."it''s"')""")
    waybill.transfer(payload("SELECT 7 AS id", "t"))
    assert dst.value("INSERT INTO t DEFAULT VALUES RETURNING id") == 8


def test_a_deferred_trigger_sets_no_good_row_aside(waybill, pair):
    _, dst = pair("sqlite", "postgresql")
    dst.run(
        """CREATE TABLE t (id integer CHECK (id < 9), amount integer);
           CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
               IF (SELECT sum(amount) FROM t) <> 0 THEN RAISE 'unbalanced'; END IF; RETURN NULL; END $$;
           CREATE CONSTRAINT TRIGGER f AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION f()"""
    )
    rows = "SELECT column1 AS id, column2 AS amount FROM (VALUES (1, 5), (2, 7), (9, 0), (3, -5), (4, {}))".format

    waybill.refuse(payload(rows(0), "t", max_rejects=9), "constraint violated", "unbalanced")
    waybill.refuse(payload(rows(-7), "t"), "constraint violated", "row 3", "t_id_check")
    assert waybill.transfer(payload(rows(-7), "t", max_rejects=9)).result["rejected"] == 1

    assert dst.count("t") == 4
