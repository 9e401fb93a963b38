"""The Prometheus endpoint, the alert rules and the dashboard."""
import json
import re
import socket
import subprocess
import urllib.error
import urllib.request

import pytest

from harness.util import ROOT, free_port, until
from harness.waybill import payload, script


def scrape(port, path="metrics"):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return opener.open(f"http://127.0.0.1:{port}/{path}", timeout=30).read().decode()


def samples(text):
    return {name: float(value) for name, value in re.findall(r"^waybill_(.*) (\S+)$", text, re.M)}


def promtool(*arguments, **options):
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def test_metrics_count_and_all_that_contrib_uses_exist(waybill, pair, tmp_path):
    pair("postgresql", "postgresql")
    port = free_port()
    waybill.start(metrics=f"127.0.0.1:{port}", queues="default")
    done = waybill.transfer(payload("SELECT generate_series(1, 30) AS n", "t"))
    reason = 'a "b"\\\nwaybill_jobs 9'
    waybill.refuse(script("SELECT 1", expect_rows=0, abandon_reason=reason), reason, kind="sql")
    waybill.submit({}, queue="nowhere")

    until(lambda: (found := samples(scrape(port)))["queue_up"] and found["attempt_duration_seconds_count"] == 2)
    found = samples(text := scrape(port))

    promtool("check", "metrics", input=text)
    assert [found[f'jobs{{status="{status}"}}'] for status in ("ready", "working", "done")] == [1, 0, 1]
    assert found[r'abandoned_jobs{reason="a \"b\"\\\nwaybill_jobs 9"}'] == 1
    assert (found["rows_moved_total"], found["bytes_moved_total"]) == (30, done.manifest["bytes"])
    assert found['health_ok{check="queues",severity="warning"}'] == 0

    dashboard = json.loads((ROOT / "contrib/monitoring/dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    used = re.findall(r"waybill_\w+", " ".join([*queries, ""]) + (ROOT / "contrib/monitoring/alerts.yml").read_text())
    assert used and [name for name in used if not re.search(rf"^{name}[ {{]", text, re.M)] == []
    rules = [{"record": "panel", "expr": query, "labels": {"n": str(n)}} for n, query in enumerate(queries)]
    (tmp_path / "panels.yml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "panels.yml", ROOT / "contrib/monitoring/alerts.yml")
    promtool("test", "rules", ROOT / "tests/service/alerts_test.yml")


def test_it_answers_without_the_queue_and_outlasts_rude_clients(waybill, relay, cleanup):
    port = free_port()
    link = relay(waybill.queue)
    daemon = waybill.start(metrics=port)
    until(lambda: samples(scrape(port))["queue_up"])
    for request in (b"", b"GET /metrics HTTP/1.1\r\n\r\n", b"\xff" * 20000):
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(request)
    with pytest.raises(urllib.error.HTTPError, match="404"):
        scrape(port, "other")

    link.on_request = lambda *_: "cut"
    link.cut_all()

    assert samples(scrape(port))["queue_up"] == 0 and daemon.stop() == 0


def test_it_is_off_by_default_and_a_taken_port_is_an_error(waybill):
    daemon = waybill.start()
    assert f"pid={daemon.pid}," not in subprocess.run(["ss", "-Hltnp"], capture_output=True, text=True).stdout

    with socket.create_server(("127.0.0.1", free_port())) as taken:
        result = waybill.command("run", config=waybill.write_config(metrics=taken.getsockname()[1]))
    assert result.returncode == 78 and "a port that is free" in result.stderr
