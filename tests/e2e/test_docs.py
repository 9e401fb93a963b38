"""The manual's examples run, and it names every setting, payload key and reason."""

import json
import re

import pytest

from harness.util import ROOT, until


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
        ("lib/base/error.c", r'\] = "([\w ]+)"', ["docs/states.md"]),
    ],
)
def test_everything_is_documented(source, pattern, pages):
    names = re.findall(pattern, (ROOT / source).read_text())
    assert len(names) > 5
    for page in pages:
        text = (ROOT / page).read_text()
        assert [name for name in names if not re.search(rf"[`.]{name}[`.]|{name} =|\.BR? {name}\b", text)] == []


def test_links_and_paths_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        text = page.read_text()
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
            linked = page.parent / path if path else page
            assert linked.exists(), (page, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], page
        for path in re.findall(r"`((?:lib|daemon|sql|tests)/[\w/.]*)`", text):
            assert (ROOT / path).exists(), (page, path)


def test_getting_started(waybill, database, tmp_path):
    shop, dwh = waybill.connect("shop", database("mariadb")), waybill.connect("dwh", database("postgresql"))
    shop.server.admin(f"GRANT PROCESS ON *.* TO {shop.user}")
    shop.run(
        "CREATE TABLE orders (id integer PRIMARY KEY, updated_at datetime);"
        "CREATE TABLE tag (name char(9) PRIMARY KEY);"
        "INSERT INTO orders VALUES (1, '2020-01-01'); INSERT INTO tag VALUES ('too long')"
    )
    dwh.run("CREATE TABLE tag (name varchar(3) PRIMARY KEY)")
    first, nightly, retry = blocks("docs/getting-started.md", "sql")
    waybill.start()

    waybill.queue.run(first)
    assert waybill.done(1).result["inserted"] == 1
    waybill.queue.run(nightly)
    until(lambda: waybill.queue.count("waybill.job WHERE status = 'abandoned'"))
    assert "Widen the target column" in waybill.command("show", "2").stdout
    status = waybill.command("status")
    assert status.returncode == 1 and 'the last job of "nightly" was abandoned: see "waybill show 2"' in status.stdout
    dwh.run("ALTER TABLE tag ALTER name TYPE text")
    waybill.queue.run(retry)
    waybill.done(2)
    assert dwh.run("SELECT id, name FROM orders, tag") == [(1, "too long")]

    config = tmp_path / "example.conf"
    config.write_text((ROOT / "etc/waybill.conf").read_text() + blocks("docs/getting-started.md", "ini")[0])
    assert "unknown connection" in waybill.command("check", "none", config=config).stderr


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
