"""`make chaos`: the long run."""

import argparse
import asyncio
import shutil
import sys
import tempfile
from pathlib import Path

from tests.chaos.run import draw_faults, run_chaos

parser = argparse.ArgumentParser(prog="python -m tests.chaos")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--orders", type=int, default=10_000)
parser.add_argument("--faults", type=int, default=64)
parser.add_argument("--without-fence", action="store_true", help="show that the checker can fail")
options = parser.parse_args()

folder = Path(tempfile.mkdtemp(prefix="orderloom-chaos-"))
report = asyncio.run(
    run_chaos(
        folder,
        seed=options.seed,
        orders=options.orders,
        faults=draw_faults(options.seed, options.faults),
        with_fence=not options.without_fence,
    )
)
print(f"Seed {options.seed}: {len(report.accepted)} orders accepted, ending as {report.statuses}")
print(f"{report.faults.total()} faults: {dict(report.faults)}")
print(f"{report.attempts_lost} attempts were lost with their node; {len(report.cancelled)} cancels")
print(f"{len(report.violations)} violations", *report.violations[:20], sep="\n  ")
if report.violations:
    sys.exit(f"The database and the logs are in {folder}")
shutil.rmtree(folder)
