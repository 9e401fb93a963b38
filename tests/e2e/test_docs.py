"""The manual's examples run, and it names every setting, payload key and reason."""

import json
import re

import pytest

from harness.util import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


@pytest.mark.parametrize(
    "source, pattern, pages",
    [
        (
            "lib/base/config.c",
            r'\{"(\w+)", parse_',
            ["docs/configuration.md", "etc/waybill.conf", "docs/man/waybill.conf.5"],
        ),
        ("lib/transfer/payload.c", r'\{"(\w+)", SHAPE_', ["docs/jobs.md"]),
        ("lib/transfer/script.c", r'\{"(\w+)", SHAPE_', ["docs/jobs.md"]),
        ("lib/base/error.c", r'\] = "([\w ]+)"', ["docs/jobs.md"]),
    ],
)
def test_everything_is_documented(source, pattern, pages):
    names = re.findall(pattern, (ROOT / source).read_text())
    assert len(names) > 5
    for page in pages:
        text = (ROOT / page).read_text()
        assert [name for name in names if not re.search(rf"[`.]{name}[`.]|{name} =|\.BR? {name}\b", text)] == []


def test_examples_run(waybill, database, tmp_path):
    shop, dwh = waybill.connect("shop", database("mariadb")), waybill.connect("dwh", database("postgresql"))
    shop.run(
        "CREATE TABLE orders (id integer PRIMARY KEY, total integer, note text); INSERT INTO orders VALUES (1, 2, 'x')"
    )
    dwh.run("CREATE SCHEMA sales; CREATE TABLE account AS SELECT 7 AS id, 0 AS gold; CREATE TABLE basket (account int)")
    waybill.start()

    for page in ("README.md", "docs/jobs.md", "docs/queue.md", "docs/runbook.md"):
        for sql in blocks(page, "sql"):
            waybill.queue.run(sql)
    waybill.done(1), waybill.done(2)
    assert dwh.value("SELECT gold FROM account") == 50
    waybill.transfer(json.loads(*blocks("docs/jobs.md", "json")))

    assert dwh.run("SELECT note, remark FROM public.orders, sales.orders AS renamed") == [("x", "x")]
    for text in (*blocks("README.md", "ini"), (ROOT / "etc/waybill.conf").read_text()):
        (tmp_path / "example.conf").write_text(text)
        assert "unknown connection" in waybill.command("check", "none", config=tmp_path / "example.conf").stderr
