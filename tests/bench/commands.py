"""The command line, on a queue that is empty and on one with a million jobs."""
import json

from harness.waybill import payload

from .bulk import create, filled
from .rig import ROWS, race, report, run_job


def call(waybill, *arguments):
    result = waybill.command(*map(str, arguments))
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def commands(rig):
    src, dst = filled(rig, 100), rig.database("postgresql")
    path = rig.directory / "job.json"
    path.write_text(json.dumps(payload("t", mode="upsert")))

    def abandon_and_retry(waybill):
        call(waybill, "abandon", waybill.waiting, "for the benchmark")
        call(waybill, "retry", waybill.waiting)

    ways = {
        "status": lambda waybill: call(waybill, "status"),
        "show": lambda waybill: call(waybill, "show", waybill.finished),
        "plan": lambda waybill: call(waybill, "plan", path),
        "submit --wait": lambda waybill: call(waybill, "submit", "--wait", path),
        "abandon, retry": abandon_and_retry,
        "pause, resume": lambda waybill: [call(waybill, verb, "other") for verb in ("pause", "resume")],
        "migrate": lambda waybill: call(waybill, "migrate"),
        "check": lambda waybill: call(waybill, "check"),
        "check --deep": lambda waybill: call(waybill, "check", "--deep", "dst"),
    }
    with rig.waybill(src=src, dst=dst) as small, rig.waybill(src=src, dst=dst) as large:
        rig.finished_jobs(large, ROWS)
        for waybill in (small, large):
            waybill.finished = waybill.transfer(path.read_text()).id
            waybill.queue.run("SELECT waybill.pause('held')")
            waybill.waiting = waybill.submit(path.read_text(), queue="held")
        for name, way in ways.items():
            seconds = race({"Waybill": lambda: way(large), "an empty queue": lambda: way(small)})
            report(f"`{name}`, beside {ROWS:,} jobs", seconds)


def submitting(rig):
    path = rig.directory / "job.json"
    path.write_text(json.dumps(payload("t")))
    for rows in (100, ROWS):
        src, dst = filled(rig, rows), rig.database("postgresql")

        def check():
            assert dst.count("t") == rows

        with rig.waybill(src=src, dst=dst) as waybill:
            contenders = {
                "Waybill": lambda: call(waybill, "submit", "--wait", path),
                "INSERT": lambda: run_job(waybill, payload("t")),
            }
            report(f"`submit --wait` of {rows:,} rows", race(contenders, lambda: create(dst), check))
