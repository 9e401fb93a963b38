"""Jobs that run a user's own statements."""
import threading

import pytest

from harness.databases import ENGINES, OWN_ENGINES, SERVER_ENGINES
from harness.relay import CUT, LOSE_REPLY, ORPHAN, final_commit
from harness.util import until
from harness.waybill import payload, script


@pytest.fixture
def bank(waybill, database):
    """Makes the target "dst", with an account that holds 100."""

    def make(engine):
        dst = waybill.connect("dst", database(engine))
        dst.run("CREATE TABLE account (id integer PRIMARY KEY, gold integer); INSERT INTO account VALUES (7, 100)")
        dst.gold = lambda: dst.value("SELECT gold FROM account WHERE id = 7")
        dst.pay = "UPDATE account SET gold = gold + {} WHERE id = {}".format(
            *(["$1", "$2"] if engine == "postgresql" else "??")
        )
        return dst

    return make


PAY = "UPDATE account SET gold = gold + 1"


def sql(*steps, **keys):
    body = {"sql": steps[0]} if len(steps) == 1 else {"steps": [{"sql": s} if isinstance(s, str) else s for s in steps]}
    return {"connection": "dst", **body, **keys}


@pytest.mark.parametrize("engine", ENGINES)
def test_parameters_steps_and_expected_rows(waybill, bank, engine):
    dst = bank(engine)

    assert waybill.transfer(sql(dst.pay, params=[50, 7], expect_rows=1), kind="sql").result["rows"] == 1
    waybill.transfer(sql(dst.pay + "; -- no change", params=[0, 7], expect_rows=1), kind="sql")
    steps = [
        "INSERT INTO account VALUES (8, 0), (9, 0)",
        {"sql": "SELECT * FROM account WHERE id > 7", "expect_rows": 2},
        {"sql": "SELECT * FROM account WHERE id > 70", "expect_rows": 0},
        "DELETE FROM account WHERE id = 9",
    ]
    assert waybill.transfer(sql(*steps), kind="sql").result == {"rows": 5, "steps": [2, 2, 0, 1]}
    missing = {"sql": dst.pay, "params": [1, 99], "expect_rows": 1}
    waybill.refuse(sql(PAY, {**missing, "abandon_reason": "no such account"}), "no such account", "step 2", kind="sql")
    waybill.refuse(sql(PAY, missing), "unexpected row count", "found 0 rows", kind="sql")

    assert dst.run("SELECT * FROM account ORDER BY id") == [(7, 150), (8, 0)]
    assert dst.count("waybill_ledger WHERE state = 'committed'") == 3


@pytest.mark.parametrize("engine", ["postgresql", "psqlodbc", "sqlite"])
def test_a_change_that_begins_with_with(waybill, bank, engine):
    dst = bank(engine)

    waybill.transfer(
        sql("WITH n AS (SELECT 5 AS n) UPDATE account SET gold = (SELECT n FROM n)", expect_rows=1), kind="sql"
    )
    waybill.transfer(sql("CREATE TABLE other (n integer)", expect_rows=0), kind="sql")

    assert dst.gold() == 5


@pytest.mark.parametrize("engine", ENGINES)
def test_errors_that_cannot_pass_abandon_at_once(waybill, bank, engine):
    dst = bank(engine)

    several = [f"{PAY}; {PAY}", f"CREATE TABLE other (n integer); ROLLBACK; {PAY}"]

    for bad, reason in [
        ("UPDATE nowhere SET n = 1", "unknown table"),
        ("SELECT FROM WHERE", "statement refused"),
        ("INSERT INTO account VALUES (7, 0)", "duplicate key"),
        # On SQL Server a batch is one step.
        *[(text, "statement refused") for text in several if engine != "sqlserver"],
        ({"sql": dst.pay, "params": [1]}, "statement refused"),
    ]:
        waybill.refuse(sql(PAY, bad), reason, "step 2", kind="sql")

    assert dst.gold() == 100


@pytest.mark.parametrize(
    "payload, words",
    [
        ({"connection": "dst"}, 'no "sql"'),
        (sql(PAY, expect_row=1), 'Did you mean "expect_rows"'),
        (sql(PAY, PAY, params=[1]), 'does not go with "steps"'),
        (sql(PAY, {"sql": PAY, "param": []}), "steps[1].param"),
        ({"connection": "dst", "steps": []}, "1 to 10000"),
    ],
)
def test_bad_payloads(waybill, bank, payload, words):
    bank("sqlite")
    waybill.refuse(payload, "bad payload", words, kind="sql")


def test_a_read_only_connection_runs_none(waybill, bank):
    dst = bank("postgresql")
    waybill.connect("dst", dst, read_only="yes")
    waybill.refuse(sql(PAY), "not permitted", kind="sql")


def test_copy_through_the_client_is_refused(waybill, bank):
    dst = bank("postgresql")
    for statement in ("COPY account FROM STDIN", "COPY account TO STDOUT"):
        waybill.refuse(sql(PAY, statement), "statement refused", "COPY", kind="sql")
    assert dst.gold() == 100


@pytest.mark.parametrize("engine", SERVER_ENGINES)
@pytest.mark.parametrize("fate", [CUT, LOSE_REPLY, ORPHAN])
def test_a_cut_at_the_commit_pays_once(waybill, bank, relay, engine, fate):
    dst = bank(engine)
    trap = relay(dst).when(final_commit(), fate)
    waybill.start()

    job = waybill.done(waybill.submit(sql(PAY), kind="sql"))

    trap.wait()
    assert (dst.gold(), job.result["rows"]) == (101, 1)


@pytest.mark.parametrize("engine", SERVER_ENGINES)
def test_a_deadlock_is_retried(waybill, bank, engine):
    dst = bank(engine)
    dst.run("INSERT INTO account VALUES (8, 100); CREATE TABLE ballast (n integer)")
    waybill.transfer(sql("SELECT 1"), kind="sql")
    rival = dst.connect().cursor()
    # MariaDB ends the lighter transaction, and PostgreSQL the one that has waited longer.
    rival.execute("BEGIN")
    rival.execute(f"INSERT INTO ballast SELECT n FROM {dst.series(100)}")
    rival.execute("UPDATE account SET gold = gold + 10 WHERE id = 8")
    number = waybill.submit(sql(f"{PAY} WHERE id = 7", f"{PAY} WHERE id = 8"), kind="sql")
    waiting = "information_schema.processlist WHERE info" if engine == "mariadb" else "pg_stat_activity WHERE query"
    until(lambda: dst.count(f"{waiting} = '{PAY} WHERE id = 8'"))
    if engine != "mariadb":
        threading.Event().wait(0.2)
    rival.execute("UPDATE account SET gold = gold + 10 WHERE id = 7")
    rival.execute("COMMIT")

    assert waybill.done(number).attempt == 2 and "eadlock" in waybill.failures(number)[0]
    assert dst.run("SELECT gold FROM account") == [(111,), (111,)]


PROCEDURES = {
    "postgresql": f"CREATE PROCEDURE pay(n integer) LANGUAGE plpgsql AS $$ BEGIN {PAY}; COMMIT; PERFORM 1 / n; END $$",
    "mariadb": f"CREATE PROCEDURE pay(n integer) BEGIN {PAY}; COMMIT;"
    " IF n = 0 THEN SIGNAL SQLSTATE '45000'; END IF; END",
}
SELF_COMMITTING = [
    *[(engine, [PAY, "COMMIT", "SELECT * FROM nowhere"]) for engine in ENGINES],
    *[(engine, ["CALL pay(0)"]) for engine in OWN_ENGINES[:3]],
    ("mariadb", [PAY, "CREATE TABLE account (n integer)"]),
    ("mariadb", [f"BEGIN NOT ATOMIC ROLLBACK; {PAY}; COMMIT; END"]),
    ("postgresql", [PAY, "COMMIT", "SELECT pg_terminate_backend(pg_backend_pid())"]),
]


@pytest.mark.parametrize("engine, steps", SELF_COMMITTING)
def test_sql_that_commits_and_then_fails_waits_for_a_person(waybill, bank, engine, steps):
    dst = bank(engine)
    dst.run(PROCEDURES.get(dst.engine, "SELECT 1"))
    waybill.start()
    number = waybill.submit(sql(*steps), kind="sql")

    job = waybill.await_job(number, lambda job: job.halfway and job.status == "failed")
    assert job.outcome == "unresolved" and f"waybill.resolve({number}" in job.last_error
    waybill.queue.run("SELECT waybill.retry(%s)", [number])
    again = waybill.await_job(number, lambda again: again.attempt > job.attempt and again.status == "failed")
    assert (again.outcome, again.last_error, dst.gold()) == ("unresolved", job.last_error, 101)
    assert "waybill.resolve" in waybill.command("status").stdout

    assert waybill.command("resolve", str(number), "committed", "the rest is not needed").returncode == 0
    assert (waybill.job(number).status, dst.gold()) == ("done", 101)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_job_resolved_as_incomplete_can_be_retried(waybill, bank, engine):
    dst = bank(engine)
    waybill.start()
    number = waybill.submit(sql(PAY, "COMMIT", "SELECT * FROM later"), kind="sql")
    for _ in range(2):
        waybill.await_job(number, lambda job: job.halfway)
        assert dst.gold() == 101
        dst.run("UPDATE account SET gold = 100")
        assert waybill.queue.value("SELECT waybill.resolve(%s, 'incomplete', 'undone')", [number]) == "abandoned"
        dst.run("CREATE TABLE later (n integer)" if _ else "SELECT 1")
        waybill.queue.run("SELECT waybill.retry(%s)", [number])

    waybill.done(number)
    assert dst.gold() == 101


@pytest.mark.parametrize(
    "engine, steps",
    [
        *[(engine, ["CALL pay(1)"]) for engine in OWN_ENGINES[:3]],
        *[(engine, [PAY, "COMMIT", "CREATE TABLE other (n integer)"]) for engine in ENGINES],
        ("mariadb", ["LOCK TABLES account WRITE", PAY]),
        *[(engine, ["SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", PAY]) for engine in OWN_ENGINES[:3]],
        ("psqlodbc", [f"DO $x$ BEGIN {PAY}; END $x$"]),
        ("sqlite", [f"CREATE TRIGGER t AFTER DELETE ON account BEGIN SELECT 1; {PAY}; END;", PAY]),
    ],
)
def test_sql_that_commits_and_succeeds_is_done(waybill, bank, engine, steps):
    dst = bank(engine)
    dst.run(PROCEDURES.get(dst.engine, "SELECT 1"))

    waybill.transfer(sql(*steps), kind="sql")

    assert dst.gold() == 101


@pytest.mark.parametrize("step", ["OPTIMIZE TABLE account", "/* weekly */ repair table account", "VALUES (1), (2)"])
def test_statements_whose_rows_the_mariadb_driver_does_not_expect(waybill, bank, step):
    dst = bank("mariadb")

    if dst.server.mysql:
        waybill.refuse(sql(step, PAY), "statement refused", "ALTER TABLE ... FORCE", kind="sql")
    else:
        waybill.transfer(sql(step, PAY), kind="sql")

    assert dst.gold() == (100 if dst.server.mysql else 101)


@pytest.mark.parametrize("engine", ["postgresql", "psqlodbc", "sqlite"])
def test_vacuum_and_a_stray_rollback(waybill, bank, engine):
    dst = bank(engine)

    waybill.transfer(sql("VACUUM"), kind="sql")
    waybill.refuse(sql(PAY, "VACUUM"), "statement refused", "a job of its own", kind="sql")
    waybill.refuse(sql(PAY, "ROLLBACK", PAY), "statement refused", "ROLLBACK", kind="sql")

    assert dst.gold() == 100


LEAKS = {
    "postgresql": (
        ["SET search_path = pg_catalog", "SET TimeZone = 'Asia/Seoul'", "PREPARE p AS SELECT 1", "SET ROLE {role}"],
        "SELECT 1 FROM account WHERE current_user = session_user AND current_setting('TimeZone') = 'UTC'"
        " AND NOT EXISTS (SELECT FROM pg_prepared_statements WHERE name = 'p')",
    ),
    "mariadb": (
        ["SET @left = 1", "SET time_zone = '+09:00'", "USE information_schema"],
        "SELECT 1 FROM account WHERE @left IS NULL AND @@time_zone = '+00:00'",
    ),
    "sqlite": (["PRAGMA case_sensitive_like = 1"], "SELECT 1 FROM account WHERE 'a' LIKE 'A'"),
}


@pytest.mark.parametrize("engine", ENGINES)
def test_no_session_state_reaches_the_next_job(waybill, bank, postgres, engine):
    dst = bank(engine)
    role = f"lesser_{waybill.queue.name}"
    postgres.admin(f"CREATE ROLE {role} ROLE {dst.user}")
    leaks, probe = LEAKS[dst.engine]
    steps = ["CREATE TEMPORARY TABLE account (id integer)", *(leak.format(role=role) for leak in leaks)]
    waybill.start(workers=1)

    for ending, status in [("SELECT 1", "done"), ("SELECT * FROM nowhere", "abandoned")]:
        assert waybill.first_attempt(sql(*steps, ending), kind="sql").status == status
        waybill.transfer(sql(probe, expect_rows=1), kind="sql")


@pytest.mark.parametrize(
    "steps", [[PAY, "SELECT * FROM nowhere"], [PAY, "SELECT sleep(600)"], ["INSERT INTO relay VALUES (1)", "SELECT x"]]
)
def test_a_write_that_cannot_roll_back_is_never_repeated(waybill, bank, steps):
    dst = bank("mariadb")
    dst.run("ALTER TABLE account ENGINE=MyISAM; CREATE TABLE relay (n integer)")
    dst.run(f"CREATE TRIGGER pass AFTER INSERT ON relay FOR EACH ROW {PAY}")
    waybill.start()

    number = waybill.submit(sql(*steps), kind="sql", timeout="2 s")

    assert waybill.await_job(number, lambda job: job.halfway).outcome == "unresolved" and dst.gold() == 101


@pytest.mark.parametrize(
    "step, gold",
    [
        (PAY.replace("account", "outer_view"), 101),
        ("-- note\nINSERT INTO `values` VALUES (8, 1)", 101),
        (PAY.replace("account", "# set the balance\n account"), 101),
        ("DELETE a FROM (SELECT 7 AS id FROM dual WHERE (1 = 1)) d JOIN account a USING (id)", None),
    ],
)
def test_nor_is_one_that_is_less_plain(waybill, bank, step, gold):
    dst = bank("mariadb")
    dst.run("ALTER TABLE account ENGINE=MyISAM; CREATE VIEW `values` AS SELECT * FROM account WHERE id > 0")
    dst.run("CREATE TABLE t (n integer); CREATE VIEW outer_view AS SELECT *, (SELECT n FROM t WHERE n) c FROM `values`")
    waybill.start()

    number = waybill.submit(sql(step, "SELECT sleep(600)"), kind="sql", timeout="2 s")

    waybill.await_job(number, lambda job: job.halfway)
    assert dst.value("SELECT sum(gold) FROM account") == gold


def test_only_to_name_a_table_that_cannot_roll_back_commits_nothing(waybill, bank):
    dst = bank("mariadb")
    dst.run("CREATE TABLE legacy (id integer) ENGINE=MyISAM; CREATE TABLE t (legacy text)")
    steps = [
        "INSERT INTO t (legacy) SELECT id FROM legacy",
        "/* legacy */ UPDATE t SET legacy = 'from the legacy system'",
        "DELETE FROM t WHERE legacy IN (SELECT id FROM legacy)",
        "CREATE TEMPORARY TABLE copy ENGINE=InnoDB SELECT * FROM legacy",
        "SET @n = (SELECT count(*) FROM legacy)",
        "WITH c AS (SELECT * FROM legacy) SELECT * FROM c, legacy",
        "(SELECT id FROM legacy) UNION (SELECT 2)",
    ]

    waybill.refuse(sql(PAY, *steps, {"sql": PAY, "expect_rows": 0}), "unexpected row count", "step 9", kind="sql")

    assert dst.gold() == 100


@pytest.mark.parametrize("engine, opening", [("mariadb", ["BEGIN"]), ("postgresql", ["COMMIT", "BEGIN"])])
def test_a_job_that_ends_in_a_rollback_is_not_done(waybill, bank, engine, opening):
    dst = bank(engine)
    waybill.transfer(sql(PAY, "SAVEPOINT p", PAY, "ROLLBACK WORK TO p"), kind="sql")

    job = waybill.first_attempt(sql(*opening, PAY, "rollback work -- a trial"), kind="sql")

    assert (job.outcome, dst.gold()) == ("unresolved", 101) and "rolled Waybill's transaction back" in job.last_error


@pytest.mark.parametrize("engine", ["postgresql", "mariadb"])
def test_an_isolation_level_after_a_comment(waybill, bank, engine):
    dst = bank(engine)
    waybill.transfer(sql("-- for money\n/* ! */ set\ttransaction\n ISOLATION LEVEL SERIALIZABLE", PAY), kind="sql")
    assert dst.gold() == 101


@pytest.mark.parametrize("order, expected", [("MDY", "2027-01-05"), ("DMY", "2027-05-01")])
@pytest.mark.parametrize("engine", ["postgresql", "psqlodbc"])
def test_a_date_is_read_in_the_servers_own_order(waybill, bank, postgres, engine, order, expected):
    dst = bank(engine)
    postgres.admin(f"ALTER DATABASE {dst.name} SET DateStyle = 'SQL, {order}'")

    waybill.transfer(sql("CREATE TABLE t AS SELECT date '01/05/27' AS day"), kind="sql")

    assert str(dst.value("SELECT day FROM t")) == expected


def test_rows_are_counted_where_the_server_gives_no_count(waybill, bank):
    bank("postgresql").run("CREATE PROCEDURE p(INOUT n integer) LANGUAGE sql AS 'SELECT 1'")
    assert waybill.transfer(sql("CALL p(1)", "SHOW TimeZone", "SET jit = off"), kind="sql").result["steps"] == [1, 1, 0]


def test_a_step_that_renames_its_session_can_still_be_stopped(waybill, bank):
    dst = bank("postgresql")
    waybill.start(net_timeout="2s")

    waybill.transfer(sql("SET application_name = 'mine'", "SELECT pg_sleep(3)", PAY), kind="sql")

    assert dst.gold() == 101


def test_a_procedure_that_commits_may_outlast_net_timeout(waybill, database):
    dst = waybill.connect("dst", database("postgresql"))
    dst.run(
        """CREATE TABLE note (n integer); CREATE PROCEDURE p() LANGUAGE plpgsql AS $$ BEGIN
           INSERT INTO note VALUES (1); COMMIT; PERFORM pg_sleep(3); INSERT INTO note VALUES (2); END $$"""
    )
    waybill.start(net_timeout="2s")
    waybill.transfer(script("CALL p()"), kind="sql")
    assert dst.run("SELECT n FROM note ORDER BY n") == [(1,), (2,)]


@pytest.mark.parametrize("engine", ["postgresql", "psqlodbc", "mariadb"])
def test_what_a_trigger_sets_reaches_no_later_job(waybill, pair, engine):
    _, dst = pair("postgresql", engine)
    dst.run("CREATE TABLE t (n integer); CREATE TABLE seen (zone text)")
    if engine == "mariadb":
        dst.run("CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW SET time_zone = '+09:00', @tenant = 7")
        dst.run("CREATE TABLE moment (at timestamp NULL)")
        look, clean = "concat(@@time_zone, coalesce(@tenant, ''))", "+00:00"
    else:
        dst.run(
            """CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
               SET TimeZone = 'Asia/Seoul'; SET app.tenant = 7; RETURN NEW; END $$;
               CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f();
               CREATE TABLE moment (at timestamptz)"""
        )
        look, clean = "concat(current_setting('TimeZone'), current_setting('app.tenant', true))", "UTC"
    waybill.start(workers=1)

    waybill.transfer(payload("SELECT 1 AS n", "t"))
    waybill.transfer(payload("SELECT timestamp '2020-01-01 12:00' AS at", "moment"))
    waybill.transfer(payload("SELECT 2 AS n", "t"))
    waybill.transfer(script(f"INSERT INTO seen VALUES ({look})"), kind="sql")

    assert (dst.value("SELECT at FROM moment").hour, dst.value("SELECT zone FROM seen")) == (12, clean)


def test_psqlodbcs_own_settings_hold_for_every_job(waybill, pair):
    _, dst = pair("postgresql", "psqlodbc")
    dst.run("CREATE SCHEMA books; CREATE TABLE books.t (n integer); CREATE TABLE public.t (n integer)")
    waybill.connect("dst", dst, odbc=dst.settings()["odbc"] + ";ConnSettings=SET search_path TO books")
    waybill.start(workers=1)

    for _ in range(2):
        waybill.transfer(payload("SELECT 1 AS n", "t"))
        waybill.transfer(sql("INSERT INTO t VALUES (2)"), kind="sql")

    assert (dst.count("books.t"), dst.count("public.t")) == (4, 0)
