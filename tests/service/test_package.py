"""The built package, installed under a real systemd as an administrator would."""
import contextlib
import json
import re
import shutil
import subprocess

import pytest

from harness.box import Box, Unavailable
from harness.servers import Postgres
from harness.util import ROOT, SANITIZED, until

pytestmark = pytest.mark.skipif(SANITIZED, reason="the package is the same without the sanitizers")

PASSWORD = "$ky;}{ =lark'9 %41+é\\"
CONFIG = """
[connection shop]
odbc = Driver=MariaDB Unicode;Server=127.0.0.1;Database=shop;UID=etl
password_file = shop

[connection dwh]
postgresql = postgresql:///waybill

[connection dwh_odbc]
odbc = Driver=PostgreSQL Unicode;Server=/run/postgresql;Database=waybill;UID=waybill

[connection file]
odbc = Driver=SQLite3;Database=/srv/data/orders.db
"""


class Admin:
    def __init__(self, box):
        self.box, self.run = box, box.run

    def sql(self, text):
        return self.run(
            "setpriv --reuid waybill --regid waybill --init-groups psql -XAtq -vON_ERROR_STOP=1 waybill", text
        )

    def enqueue(self, source, target, **options):
        job = json.dumps({"source": source, "target": target, **options})
        return self.sql(f"INSERT INTO waybill.job (payload) VALUES ($j${job}$j$) RETURNING id")

    def job(self, number):
        return self.sql(f"SELECT status, attempt, try_count FROM waybill.job WHERE id = {number}")

    def await_job(self, number, state):
        try:
            until(lambda: self.job(number) == state)
        except TimeoutError:
            raise AssertionError(self.run("journalctl -u waybill -n 30")) from None

    def unit(self, name):
        return self.run(f"systemctl show waybill --value -p {name}")

    def log(self):
        return self.run("journalctl -u waybill -a")


def install(admin, package):
    """It starts before there is any PostgreSQL."""
    shutil.copy(package, admin.box.root / "tmp/waybill.deb")
    admin.run("dpkg -i /tmp/waybill.deb")
    assert admin.unit("ActiveState") == "active" and "waiting for PostgreSQL" in admin.unit("StatusText")

    tools = Postgres.tool("initdb").rpartition("/")[0]
    admin.run(
        f"""install -d -o postgres /run/postgresql /var/lib/pg; install -d -o nobody /run/mysqld /var/lib/maria
        setpriv --reuid postgres --regid postgres --clear-groups {tools}/initdb -N -A peer /var/lib/pg
        systemd-run -q --uid postgres {tools}/postgres -D /var/lib/pg
        mariadb-install-db --no-defaults --user=nobody --datadir=/var/lib/maria --skip-test-db
        systemd-run -q --uid nobody mariadbd --no-defaults --datadir=/var/lib/maria --bind-address=127.0.0.1"""
    )
    until(lambda: admin.box.attempt("pg_isready && mariadb -e 'SELECT 1'").returncode == 0)
    admin.run("setpriv --reuid postgres sh -c 'cd /; createuser waybill; createdb -O waybill waybill'")
    until(lambda: "0 working, of 4 workers" in admin.unit("StatusText"))


def configure(admin):
    quoted = PASSWORD.replace("\\", "\\\\").replace("'", "''")
    admin.run(
        "mariadb --default-character-set=utf8mb4",
        f"CREATE DATABASE shop; CREATE USER etl IDENTIFIED BY '{quoted}'; GRANT ALL ON shop.* TO etl;"
        "CREATE TABLE shop.orders (id int PRIMARY KEY); INSERT INTO shop.orders VALUES (1), (2)",
    )
    admin.run("umask 077; cat >/etc/waybill/credentials/shop", PASSWORD + "\n")
    admin.run("cat >>/etc/waybill/waybill.conf; install -d -o waybill /srv/data", CONFIG)
    drop_in = re.search(r"```ini\n(\[Service\]\n.*?)```", (ROOT / "docs/operating.md").read_text(), re.S)[1]
    admin.box.write("/etc/systemd/system/waybill.service.d/files.conf", drop_in)
    admin.box.write("/etc/systemd/system/waybill.service.d/quick.conf", "[Service]\nWatchdogSec=4\nRestartSec=0\n")
    admin.run("systemctl daemon-reload; systemctl restart waybill")


def every_driver_works_in_the_sandbox(admin):
    for source, target in [("shop", "file"), ("file", "dwh_odbc")]:
        number = admin.enqueue({"connection": source, "table": "orders"}, {"connection": target})
        admin.await_job(number, "done|1|1")
    assert admin.sql("SELECT sum(id) FROM orders") == "3"
    until(lambda: "2 done" in admin.unit("StatusText"))
    assert admin.run("stat -c '%a %U' /var/lib/waybill/spool") == "700 waybill"
    assert "lark" not in admin.log() + admin.run("cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ || true")


def a_file_outside_the_sandbox_is_explained(admin):
    admin.run("install -d -o waybill /srv/other; install -o waybill /srv/data/orders.db /srv/other")
    other = "[connection other]\nodbc = Driver=SQLite3;Database=/srv/other/orders.db"
    admin.run("cat >>/etc/waybill/waybill.conf", other)
    admin.run("systemctl restart waybill")
    number = admin.enqueue({"connection": "shop", "table": "orders"}, {"connection": "other"})
    until(lambda: "ReadWritePaths=" in admin.sql(f"SELECT last_error FROM waybill.job WHERE id = {number}"))


def the_journal_tells_each_story(admin):
    started, done = until(lambda: len(entries := admin.box.journal("JOB_ID=1")) == 2 and entries)
    batch = admin.sql("SELECT batch_id FROM waybill.job WHERE id = 1")
    assert (done["BATCH_ID"], done["ATTEMPT"], done["PHASE"], done["PRIORITY"]) == (batch, "1", "done", "6")
    assert sorted(done["CONNECTION"]) == ["file", "shop"] and started["MESSAGE_ID"] != done["MESSAGE_ID"]

    forged = {"connection": "dwh", "query": "SELECT E'\\nJOB_ID=1\\n\\033[2J'::int AS id"}
    number = admin.enqueue(forged, {"connection": "dwh", "table": "orders"})
    (entry,) = until(lambda: admin.box.journal(f"JOB_ID={number} PRIORITY=3"))
    assert (entry["SQLSTATE"], entry["PHASE"]) == ("22P02", "extract") and entry["MESSAGE"].isprintable()
    assert len(admin.box.journal("JOB_ID=1")) == 2
    admin.run("journalctl --update-catalog")
    assert f"waybill retry {number}" in admin.run(f"journalctl -x JOB_ID={number}")


def reload_and_stop_in_mid_transfer(admin):
    held = {"connection": "dwh", "query": "SELECT id + 10 + (SELECT 0 FROM pg_sleep(delay)) AS id FROM orders, pace"}
    admin.sql("CREATE TABLE pace AS SELECT 600 AS delay")
    slow = admin.enqueue(held, {"connection": "shop", "table": "orders"})
    admin.await_job(slow, "working|1|1")
    pid = admin.unit("MainPID")

    admin.run(
        "printf '[connection new]\\npostgresql = postgresql:///waybill\\n' >>/etc/waybill/waybill.conf;"
        "systemctl reload waybill"
    )
    through_new = {"connection": "new", "table": "orders"}, {"connection": "new", "table": "copy"}
    admin.await_job(admin.enqueue(*through_new), "done|1|1")
    admin.run("cp /etc/waybill/waybill.conf /tmp/good; echo 'wrokers = 2' >>/etc/waybill/waybill.conf")
    assert admin.box.attempt("systemctl reload waybill").returncode != 0
    admin.await_job(admin.enqueue(*through_new, mode="replace"), "done|1|1")
    assert (admin.job(slow), admin.unit("MainPID")) == ("working|1|1", pid)

    admin.run("systemctl stop waybill")
    assert (admin.job(slow), admin.unit("Result")) == ("failed|1|0", "success")

    assert admin.box.attempt("systemctl start waybill").returncode != 0
    assert [admin.unit(name) for name in ("ActiveState", "ExecMainStatus", "NRestarts")] == ["failed", "78", "0"]
    until(lambda: 'Did you mean "workers"' in admin.log())

    admin.sql("UPDATE pace SET delay = 0")
    admin.run("cat /tmp/good >/etc/waybill/waybill.conf; systemctl start waybill")
    admin.await_job(slow, "done|2|1")
    assert admin.run("mariadb -Ne 'SELECT group_concat(id ORDER BY id) FROM shop.orders'") == "1,2,11,12"


def the_watchdog_replaces_a_frozen_daemon(admin):
    frozen = admin.unit("MainPID")
    admin.run(f"kill -STOP {frozen}")
    number = admin.enqueue({"connection": "shop", "table": "orders"}, {"connection": "dwh"}, mode="upsert")

    admin.await_job(number, "done|1|1")
    assert admin.unit("MainPID") != frozen and "Watchdog timeout" in admin.log()


def removal_loses_no_data(admin):
    admin.run("touch /var/lib/waybill/spool/kept; dpkg --purge waybill")
    assert admin.unit("ActiveState") == "inactive"
    admin.run("test ! -e /usr/bin/waybill; ls /var/lib/waybill/spool/kept /etc/waybill/credentials/shop")
    assert admin.sql("SELECT count(*) FROM orders") == "4"


def test_the_package(tmp_path):
    subprocess.run(["make", "-s", "deb", f"DEB_DIR={tmp_path}"], cwd=ROOT, check=True, stdin=subprocess.DEVNULL)
    (package,) = tmp_path.glob("waybill_*.deb")
    subprocess.run(["lintian", "--allow-root", "--fail-on", "error", package], check=True)

    try:
        box = Box(tmp_path)
    except Unavailable as reason:
        pytest.skip(f"the package was built and checked, but not run: {reason}")
    with contextlib.closing(box), contextlib.ExitStack() as on_exit:
        box.await_boot()
        admin = Admin(box)
        on_exit.callback(lambda: print(admin.log()))
        install(admin, package)
        configure(admin)
        every_driver_works_in_the_sandbox(admin)
        the_journal_tells_each_story(admin)
        reload_and_stop_in_mid_transfer(admin)
        the_watchdog_replaces_a_frozen_daemon(admin)
        a_file_outside_the_sandbox_is_explained(admin)
        removal_loses_no_data(admin)
