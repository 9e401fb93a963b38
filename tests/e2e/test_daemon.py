"""The program: its commands, its configuration, starting and stopping."""
import json
import socket

import pytest

from harness.databases import ENGINES, SERVER_ENGINES
from harness.servers import PASSWORD
from harness.waybill import mark, payload


def test_help_version_and_usage(waybill):
    assert all(word in waybill.command("--help").stdout for word in ("run", "migrate", "check", "plan", "status"))
    assert waybill.command("--version").stdout.startswith("waybill 0.")
    for arguments, complaint in [
        ((), "no command"),
        (("stats",), '"status"'),
        (("run", "--json"), "no option"),
        (("run", "now"), '"now"'),
        (("plan",), "FILE"),
        (("--loud",), "--loud"),
    ]:
        result = waybill.command(*arguments)
        assert result.returncode == 64 and complaint in result.stderr


def test_wrong_config_stops_the_start_with_file_and_line(waybill, tmp_path):
    path = tmp_path / "bad.conf"
    for text, words in [
        ("[waybill]\ndatabase = dbname=x\n\nworker = 4\n", [":4:", '"worker"', '"workers"']),
        ("[waybill]\ndatabase = dbname=x\n[connection a]\nodbc = x\ndialect = db2\n", [":3:", "db2"]),
    ]:
        path.write_text(text)
        result = waybill.command("run", config=path)
        assert result.returncode == 78 and all(word in result.stderr for word in [str(path), *words])
    path.write_text("[waybill]\n", encoding="utf-16")
    assert "UTF-8" in waybill.command("run", config=path).stderr


@pytest.mark.parametrize("engine", ENGINES[1:])
def test_config_as_people_save_it_with_a_long_connection_string(waybill, pair, engine):
    src, dst = pair(engine, "postgresql")
    src.run("CREATE TABLE t (n integer); INSERT INTO t VALUES (1)")
    driver, rest = src.settings()["odbc"].split(";", 1)
    path = waybill.directory / "saved.conf"
    path.write_bytes(
        f"""\ufeff; saved on Windows
  [ Waybill ]
\tDATABASE =   "{waybill.queue.address()}"  \n
  Spool_Dir={waybill.spool}   ; on the fast disk
[Connection   SRC]
ODBC = {driver};Description={'long ' * 200} ;{rest};
[connection dst]
postgresql = {dst.address()}""".replace(
            "\n", "\r\n"
        ).encode()
    )

    path.chmod(0o600)

    waybill.start(config=path)
    waybill.transfer(payload("t"))

    assert dst.run("SELECT n FROM t") == [(1,)]


def test_check(waybill, database, postgres):
    for engine in ENGINES:
        waybill.connect(engine, database(engine))
    good = waybill.command("check")
    assert good.returncode == 0, good.stdout
    assert all(f"connection {engine}: commits are durable" in good.stdout for engine in ENGINES)
    assert [database.tables() for database, _ in waybill.connections.values()] == [[]] * len(ENGINES)

    waybill.connect("nodriver", database("sqlite"), odbc="Driver=Sqlight;Database=x")
    postgres.admin(
        "REVOKE CREATE ON SCHEMA public FROM pg_database_owner, public",
        database=waybill.connect("locked", database("postgresql")).name,
    )
    bad = waybill.command("check")
    assert bad.returncode == 1 and "odbcinst -q -d" in bad.stdout and "read_only = yes" in bad.stdout
    assert waybill.command("check", "SQLite").returncode == 0
    assert '"sqlite"' in waybill.command("check", "sqlight").stderr


def test_status_exit_codes_and_json(waybill, pair, relay):
    assert waybill.command("status").returncode == 3
    waybill.migrate()
    assert waybill.command("status").returncode == 2
    _, dst = pair("sqlite", "postgresql")
    link = relay(dst)
    waybill.transfer(payload("SELECT 1 AS n", "t"))
    healthy = waybill.command("status", "--json")
    assert healthy.returncode == 0
    assert json.loads(healthy.stdout)["jobs"] == {"ready": 0, "working": 0, "done": 1, "failed": 0, "abandoned": 0}

    link.down = True
    link.cut_all()
    waybill.first_attempt(payload("SELECT 1 AS n", "t"))
    warning = waybill.command("status")
    assert warning.returncode == 1 and "dst cannot be reached" in warning.stdout


def test_readiness_and_a_clean_stop_that_hands_long_jobs_back(waybill, pair, cleanup):
    _, dst = pair("postgresql", "postgresql")
    systemd = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(f"\0waybill-{waybill.queue.port}")
    systemd.settimeout(30)
    waybill.environment["NOTIFY_SOCKET"] = f"@waybill-{waybill.queue.port}"
    daemon = waybill.start(wait=False)
    assert b"READY=1" in systemd.recv(200)
    long = waybill.submit(payload("SELECT 1 AS n FROM pg_sleep(600)", "t"))
    waybill.await_job(long, lambda job: job.phase == "extract")
    short = waybill.submit(payload("SELECT 2 AS n FROM pg_sleep(1)", "t"))
    waybill.await_job(short, lambda job: job.status == "working")
    unstarted = waybill.submit(payload("SELECT 3 AS n", "t"))

    assert daemon.stop() == 0

    jobs = [waybill.job(number) for number in (long, short, unstarted)]
    assert [(job.status, job.try_count, job.outcome) for job in jobs] == [
        ("failed", 0, "incomplete"),
        ("done", 1, "committed"),
        ("ready", 0, "incomplete"),
    ]
    assert dst.run("SELECT n FROM t") == [(2,)] and waybill.queue.count("waybill.daemon") == 0
    while b"STOPPING=1" not in systemd.recv(200):
        pass


def test_daemon_waits_for_a_queue_that_is_late(waybill, relay):
    link = relay(waybill.queue)
    link.down = True
    daemon = waybill.start(wait=False)
    daemon.await_log("will keep trying")
    link.down = False
    daemon.await_log("ready")


def test_users_text_cannot_forge_a_log_line(waybill, pair):
    pair("sqlite", "sqlite")
    waybill.refuse(payload({"table": "x\n2027 info job 9 done \x1b[2J\x9b"}), "unknown table")
    daemon = waybill.daemons[0]
    daemon.await_log("abandoned")
    assert all(line[:4].isdigit() and line[4] == "-" for line in daemon.log().splitlines())
    assert "\x1b" not in daemon.log() and "\x9b" not in daemon.log()


@pytest.mark.parametrize("engine", SERVER_ENGINES)
def test_any_password_works_from_a_credential(waybill, pair, engine):
    src, dst = pair(engine, "postgresql")
    src.run("CREATE TABLE t (n integer); INSERT INTO t VALUES (1)")
    password = "$ky;}{ =lark'9+%41ñ"
    src.user, src.password = f"reader_{src.name}", None
    src.server.admin(f"CREATE USER {src.user} {'IDENTIFIED BY' if engine == 'mariadb' else 'PASSWORD'} %s", [password])
    src.run(f"GRANT SELECT ON t TO {src.user}")
    (waybill.directory / "erp").write_text(password + "\r\n")
    (waybill.directory / "erp").chmod(0o600)
    waybill.environment["CREDENTIALS_DIRECTORY"] = str(waybill.directory)
    waybill.connect("src", src, password_file="erp", read_only="yes")

    waybill.transfer(payload("t"))
    waybill.transfer(payload("SELECT n FROM t", "t"))

    assert dst.count("t") == 2


@pytest.mark.parametrize("engine", SERVER_ENGINES)
def test_wrong_password_waits_and_is_shown_nowhere(waybill, pair, engine):
    src, _ = pair(engine, "sqlite")
    src.password = "wrong-heron-52"

    job = waybill.first_attempt(payload("t"))

    assert not job.finished_at and 'could not connect to "src"' in job.last_error
    assert any(words in job.last_error for words in ("denied", "authentication failed", "Login failed"))
    daemon = waybill.daemons[0]
    seen = daemon.log() + waybill.command("check").stdout + str(job) + str(waybill.queue.run("TABLE waybill.outage"))
    seen += "".join(open(f"/proc/{pid}/cmdline").read() for pid in [daemon.pid, *daemon.workers()])
    assert "heron" not in seen and PASSWORD not in seen


def test_plan_shows_and_writes_nothing(waybill, pair, tmp_path):
    src, dst = pair("sqlite", "postgresql")
    src.run(
        "CREATE TABLE Item (ItemId INTEGER PRIMARY KEY, Note VARCHAR(3), Extra); INSERT INTO Item VALUES (1, 'long', 2)"
    )
    path = tmp_path / "payload.json"
    path.write_text("\ufeff" + json.dumps(payload("Item"), indent=2).replace("\n", "\r\n"))

    new = waybill.command("plan", path)
    assert new.returncode == 0 and dst.tables() == []
    assert all(
        words in new.stdout for words in ['CREATE TABLE "item"', '"note" varchar(3) NULL', 'PRIMARY KEY ("itemid")']
    )

    dst.run("CREATE TABLE item (itemid integer PRIMARY KEY, note varchar(3))")
    refused = waybill.command("plan", "-", input=json.dumps(payload("Item", mode="upsert", new_columns="ignore")))
    assert refused.returncode == 1 and dst.tables() == ["item"] and dst.count("item") == 0
    assert all(words in refused.stdout for words in ["upsert", 'key:     "itemid"', "left out", 'column "note", row 1'])

    path.write_text('{\n"source": {},\n}')
    assert "line 3" in waybill.command("plan", path).stderr


@pytest.mark.parametrize(
    "setting, value, words",
    [
        ("database", "host=/run;user=etl;password=hunter2", "with spaces between"),
        ("database", "host=/run user=etl,pwd=hunter2", "with spaces between"),
        ("queues", "all", "leave the setting out"),
    ],
)
def test_a_setting_that_would_be_misread_is_refused(waybill, setting, value, words):
    result = waybill.command("check", "--offline", config=waybill.write_config(**{setting: value}))
    assert result.returncode == 78 and words in result.stderr and "hunter2" not in result.stderr


def test_names_in_a_list_may_have_quotes(waybill, log):
    waybill.start(queues="\"reports\", 'default'")
    waybill.transfer(mark(1))
    assert log.numbers() == [1]
