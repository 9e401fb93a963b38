"""What `make install` puts in place."""
import os
import re
import subprocess

import pytest

from harness.util import BUILD, ROOT, SANITIZED
from harness.waybill import payload

pytestmark = pytest.mark.skipif(SANITIZED, reason="the installation is the same without the sanitizers")


def run(*command, **options):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    result = subprocess.run(command, capture_output=True, text=True, **{"env": environment, **options})
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def files(top):
    return {str(path.relative_to(top)) for path in top.rglob("*") if path.is_file()}


def test_install_and_uninstall_keep_the_configuration(tmp_path):
    make = ["make", "-C", ROOT, f"DESTDIR={tmp_path}", "PREFIX=/usr/local"]
    run(*make, "install")
    config = tmp_path / "etc/waybill/waybill.conf"
    config.write_text("mine")
    run(*make, "install")

    unit = (tmp_path / "usr/local/lib/systemd/system/waybill.service").read_text()
    assert "ExecStart=/usr/local/bin/waybill" in unit and "usr/local/share/man/man5/waybill.conf.5" in files(tmp_path)
    headers = run("readelf", "-dlW", tmp_path / "usr/local/bin/waybill")
    assert all(mark in headers for mark in ("BIND_NOW", "PIE", "GNU_RELRO"))

    run(*make, "uninstall")
    assert files(tmp_path) == {"etc/waybill/waybill.conf"} and config.read_text() == "mine"


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_a_clone_installs_and_runs_a_transfer(waybill, pair, tmp_path):
    _, dst = pair("sqlite", "postgresql")
    run("git", "clone", "-q", "--depth=1", f"file://{ROOT}", tmp_path / "clone")
    run("make", "-C", tmp_path / "clone", "install", f"PREFIX={tmp_path}/opt", "CFLAGS=-O0")
    run("rm", "-rf", tmp_path / "clone")

    waybill.start(binary=tmp_path / "opt/bin/waybill")
    waybill.transfer(payload("SELECT 1 AS n", "t"))

    assert dst.run("SELECT n FROM t") == [(1,)]
    assert (
        run(
            "systemd-analyze",
            "verify",
            "--man=no",
            "--recursive-errors=no",
            tmp_path / "opt/lib/systemd/system/waybill.service",
        )
        == ""
    )


def test_the_unit_is_exposed_no_more_than_one_and_a_half():
    run("systemd-analyze", "security", "--offline=true", "--threshold=15", ROOT / "etc/waybill.service")


def test_every_event_has_its_catalog_entry():
    sent = re.findall(r'"([0-9a-f]{32})"', (ROOT / "daemon/log.c").read_text())
    assert re.findall(r"^-- (\w+)$", (ROOT / "etc/waybill.catalog").read_text(), re.M) == sent != []


def test_the_man_page_names_every_command_and_option():
    for page in (ROOT / "docs/man").iterdir():
        assert run("groff", "-man", "-ww", "-z", page) == ""
    words = re.findall(r"^  ([a-z]+)|(--[a-z-]+)", run(BUILD / "waybill", "--help"), re.M)
    page = (ROOT / "docs/man/waybill.1").read_text().replace("\\-", "-")
    assert len(words) > 20 and [word for word in map("".join, words) if f" {word}" not in page] == []


@pytest.mark.parametrize(
    "line, expected",
    [
        ("re", "retry resolve resume"),
        ("status --", "--config --help --json --watch"),
        ("resolve 7 c", "committed"),
        ("-c {config} check s", "shop"),
    ],
)
def test_completion(tmp_path, line, expected):
    (tmp_path / "conf").write_text("[connection shop]\n[connection dwh]\n")
    script = (
        f". {ROOT}/contrib/waybill.bash; COMP_WORDS=(waybill {line.format(config=tmp_path / 'conf')});"
        f"COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _waybill {BUILD}/waybill; echo ${{COMPREPLY[*]}}"
    )
    assert run("bash", "-c", script).strip() == expected
