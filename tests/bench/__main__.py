"""Each line gives Waybill's median time, then each peer's, and its ratio to Waybill's."""
import sys

from . import bulk, commands, distant, engines, shapes, small
from .rig import Rig

WORK = [
    bulk.appends,
    bulk.upserts,
    bulk.memory,
    small.transfers,
    small.statements,
    small.latency,
    small.burdens,
    small.enqueueing,
    distant.distance,
    shapes.tables,
    shapes.schema,
    shapes.syncs,
    shapes.chains,
    shapes.daemons,
    shapes.upkeep,
    engines.engine_transfers,
    engines.engine_statements,
    commands.commands,
    commands.submitting,
]

names = sys.argv[1:] or [work.__name__ for work in WORK]
known = {work.__name__: work for work in WORK}
if unknown := set(names) - set(known):
    sys.exit(f"unknown benchmark {unknown.pop()}; there are: {' '.join(known)}")
with Rig() as rig:
    print("| Work | Waybill | Beside it |\n|---|---|---|")
    for name in names:
        known[name](rig)
