"""`make chaos`: the long run."""

import argparse
import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from tests.chaos.faults import FAULTS, KAFKA_FAULTS, RESTORES, draw_faults
from tests.chaos.hazards import HAZARD_FAULTS
from tests.chaos.run import PATIENCE, run_chaos
from tests.chaos.sabotage import SAFEGUARDS

parser = argparse.ArgumentParser(prog="python -m tests.chaos")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--orders", type=int, default=10_000)
parser.add_argument("--faults", type=int, default=66)
parser.add_argument(
    "--patience", type=float, default=PATIENCE, help="seconds that the healthy flow may stand still"
)
parser.add_argument(
    "--kafka", action="store_true", help="put the log on three Kafka brokers, and kill them too"
)
parser.add_argument(
    "--no-restores", action="store_true", help="lose no commit, and keep the log in PostgreSQL"
)
for safeguard in SAFEGUARDS:
    parser.add_argument(
        f"--without-{safeguard}",
        dest="without",
        action="store_const",
        const=safeguard,
        help="show that the checker can fail",
    )
options = parser.parse_args()

kinds = FAULTS + KAFKA_FAULTS if options.kafka else FAULTS
once = HAZARD_FAULTS + ([] if options.no_restores else RESTORES)
folder = Path(tempfile.mkdtemp(prefix="orderloom-chaos-"))
report = asyncio.run(
    run_chaos(
        folder,
        seed=options.seed,
        orders=options.orders,
        faults=draw_faults(options.seed, options.faults, kinds, once),
        on_kafka=options.kafka,
        without=options.without,
        patience=options.patience,
    )
)
print(f"Seed {options.seed}: {len(report.accepted)} orders accepted, ending as {report.statuses}")
print(f"{len(report.purchases)} more orders ran steps in parallel, waited and split")
print(
    f"{len(report.transfers)} more shared a transaction: {report.shared_commits} in one commit, "
    f"{report.deadlocks} through a deadlock"
)
print(f"{report.faults.total()} faults: {dict(report.faults)}")
print(f"{report.attempts_lost} attempts were lost with their node; {len(report.cancelled)} cancels")
print(f"The database forgot {report.orders_forgotten} orders by going back")
print(f"The healthy flow stood still for {report.standstill:.1f} s at most")
print(f"{len(report.violations)} violations", *report.violations[:20], sep="\n  ")
if report.violations:
    sys.exit(f"The processes' logs and a dump of the database are in {folder}")
shutil.rmtree(folder)
