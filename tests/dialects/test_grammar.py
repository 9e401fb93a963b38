"""Every statement that the two dialects send in a tour of the product, parsed by a grammar that others wrote."""
import json
import os
import re
import socket
import subprocess
import types
from pathlib import Path

import pytest

from harness.util import ROOT, until
from harness.waybill import payload, script

from dialects.scripted import refuse, rewrite

GRAMMARS = ROOT / "build" / "grammars"
KINDS = """(id integer PRIMARY KEY, up integer, flag boolean, price numeric(8,2), ratio float8, name varchar(9),
            note text, data bytea, day date, clock time, seen timestamp, stamp timestamptz, tag uuid)"""


def complaints(grammar, statements):
    if not (GRAMMARS / "installed").exists():
        pytest.skip("npm could not install the grammars")
    output = subprocess.run(
        ["node", Path(__file__).parent / "parse.js"],
        input=json.dumps({"grammar": grammar, "statements": statements}),
        env={**os.environ, "NODE_PATH": str(GRAMMARS / "node_modules")},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
    return {sql: complaint for sql, complaint in zip(statements, json.loads(output)) if complaint}


def tour(waybill, src, dst):
    src.run(f"CREATE TABLE item {KINDS}; INSERT INTO item (id) VALUES (1), (2)")
    waybill.transfer(payload("item"))
    assert waybill.transfer(payload("item", max_rejects=2)).result["rejected"] == 2
    waybill.refuse(payload("SELECT 1 AS id UNION ALL SELECT 1", "item", mode="upsert"), "duplicate key")
    waybill.transfer(payload("SELECT 3 AS id, 4 AS extra", "item", new_columns="add"))
    if dst.engine == "oracle":
        dst.run("ALTER TABLE item ADD FOREIGN KEY (up) REFERENCES item ON DELETE CASCADE")
    else:
        dst.run("ALTER TABLE item ADD [identity] int")
        src.run("ALTER TABLE item ADD identity integer")
        dst.references = [(1, "dbo", "item", "up", "id", 1)]
    for mode in ("mirror", "replace"):
        waybill.transfer(payload("item", mode=mode))
    src.run("CREATE TABLE back AS SELECT * FROM item LIMIT 0; ALTER TABLE back ADD extra integer")
    for source in ({"table": "item", "where": "id > 0"}, {"query": "WITH a AS (SELECT id FROM item) SELECT id FROM a"}):
        waybill.transfer({"source": {"connection": "dst", **source}, "target": {"connection": "src", "table": "back"}})
    waybill.transfer(script("DELETE FROM item WHERE id = ?", params=[2]), kind="sql")

    # A slow statement, about which the server is asked, and which then leaves an orphan to be ended.
    def dawdle(session, proceed):
        until(lambda: any("status" in each["sql"] for each in dst.executed[mark:]))
        session.tag, orphan.tag = None, session.tag
        return refuse("HY000", 60, "deadlock")(session, proceed)

    mark = len(dst.executed)
    orphan = types.SimpleNamespace(tag=None, link=socket.socket())
    dst.sessions.append(orphan)
    dst.once("DELETE FROM item", dawdle)
    waybill.done(waybill.submit(script("DELETE FROM item"), kind="sql"))
    assert waybill.command("check", "dst").returncode == 0
    orphan.link.close()


# What the grammars lack, though the vendors document it.
BEYOND = {
    "TSQL": {r"SET (ROWCOUNT|TEXTSIZE|LOCK_TIMEOUT) -?\d+;": ""},
    "PLSQL": {r"^ALTER (SESSION SET (NLS_|TIME_ZONE|ISOLATION_LEVEL)|SYSTEM KILL).*": "COMMIT"},
}


@pytest.mark.parametrize("engine, grammar, marker", [("sqlserver", "TSQL", "@p"), ("oracle", "PLSQL", ":p")])
def test_every_statement_parses(waybill, database, stand_in, engine, grammar, marker):
    src, dst = waybill.connect("src", database("postgresql")), waybill.connect("dst", stand_in(engine))
    waybill.start(net_timeout="2s")
    tour(waybill, src, dst)
    statements = {
        re.sub(r"(?<=stage_)\w+|(?<=check_)\w+", "x", each["sql"]).replace("?", marker) for each in dst.executed
    }
    broken = "SELECT 1 FROM item WHERE id > 0 LIMIT 1 1"

    found = complaints(grammar, [broken, *(rewrite(sql, BEYOND[grammar]).rstrip(";") + ";" for sql in statements)])

    assert list(found) == [broken], found
    assert len(statements) > 50 and all(any(word in sql for sql in statements) for word in ("KILL", "doomed", "HAVING"))
