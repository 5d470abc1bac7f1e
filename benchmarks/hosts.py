"""The default study across four hosts: what each stage moves and costs, and so 10 billion cells.

The hosts are network namespaces of this machine, so this needs Linux, root, iproute2, openssl and
SeaweedFS's `weed`. They share its cores, which makes the seconds a poor guide to a real cluster's.
PYTHONPATH chooses the copy of cytoscale that is measured.
"""

import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import heading, parser, row, table, workspace

import cytoscale
from cytoscale.simulate import Simulation

# Only now that cytoscale is loaded, as another copy of it comes with tests of its own.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.hosts.cluster import COSTS, WORKERS, FourHosts

GOAL_CELLS = 10_000_000_000
GOAL_STAGE_TASKS = 51_579  # the most that plan.py finds for any stage at that size
CORES = 128
STORAGE_RATE = 5e9  # bytes a second
NO_STAGES = ("upload", "scan", "end")
CUT_AFTER_BYTES = 1_000_000


def print_cost(name: str, cost: dict) -> None:
    row(
        name,
        f"{cost['seconds']:.1f}",
        f"{cost['s3_in'] / 1e6:,.1f}",
        f"{cost['s3_out'] / 1e6:,.1f}",
        f"{cost['driver_bytes'] / 1e6:,.1f}",
        f"{cost['tasks']:,}",
        f"{1000 * cost['scheduler_cpu'] / max(cost['tasks'], 1):.1f}",
        f"{cost['driver_cpu']:.1f}",
        f"{cost['worker_cpu']:.1f}",
    )


def print_projection(total: Counter, n_stages: int, cells: int, stored: int) -> None:
    factor = GOAL_CELLS / cells
    moved = total["s3_in"] + total["s3_out"]
    core_seconds = factor * total["worker_cpu"]
    per_task = total["scheduler_cpu"] / total["tasks"]
    tasks = n_stages * GOAL_STAGE_TASKS
    heading(f"From {cells:,} cells to 10 billion")
    print("Fixed costs, such as fits on a subsample, count here as if they grew with the cells.\n")
    table("", "Measured", "For 10 billion cells", "Which takes")
    row("Store", f"{stored / cells:,.0f} B a cell", f"{factor * stored / 1e12:.1f} TB", "")
    row(
        "To and from S3",
        f"{moved / cells:,.0f} B a cell",
        f"{factor * moved / 1e12:.1f} TB",
        f"{factor * moved / STORAGE_RATE / 60:,.0f} min at {STORAGE_RATE / 1e9:g} GB/s",
    )
    row(
        "Workers' CPU",
        f"{1e6 * total['worker_cpu'] / cells:,.1f} µs a cell",
        f"{core_seconds / 3600:,.0f} core-hours",
        f"{core_seconds / CORES / 60:,.0f} min on {CORES} cores",
    )
    row(
        "Scheduler's CPU",
        f"{1000 * per_task:.1f} ms a task",
        f"{tasks:,} tasks, at {GOAL_STAGE_TASKS:,} a stage",
        f"{tasks * per_task / 60:,.0f} min on its one core",
    )


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--samples", type=int, default=20, help="besides four controls")
    arguments.add_argument("--cells", type=int, default=20_000, help="in a sample")
    arguments.add_argument("--megabits", type=int, default=1000, help="a link's rate, each way")
    arguments.add_argument("--delay", type=float, default=0.5, help="a link's, each way, in ms")
    arguments.add_argument("--cut", choices=[*WORKERS, "s3"], help="the host to cut off")
    arguments.add_argument("--after", default="gate", help="the last stage before the cut")
    arguments.add_argument("--seconds", type=float, default=60, help="that the cut lasts")
    given = arguments.parse_args()
    simulation = Simulation(given.samples, given.cells, markers=25, instrument="mass")
    total = Counter()
    n_stages = 0
    with (
        workspace(given.data, simulation) as (data, _),
        TemporaryDirectory() as scratch,
        FourHosts(Path(scratch), data, given.megabits, given.delay / 1000) as cluster,
    ):
        heading(f"Links of {given.megabits:,} Mbit/s, {4 * given.delay:g} ms there and back")
        print(f"Measuring {Path(cytoscale.__file__).parent}\n")
        table(
            "Stage",
            "Seconds",
            "Into S3, MB",
            "Out of S3, MB",
            "Driver's link, MB",
            "Tasks",
            "Scheduler's CPU a task, ms",
            "Driver's CPU, s",
            "Workers' CPU, s",
        )
        for stage in cluster.run():
            if stage["stage"] not in NO_STAGES:
                print_cost(f"`{stage['stage']}`", stage)
                total.update({name: stage[name] for name in COSTS})
                n_stages += 1
            if given.cut and stage["stage"] == given.after:
                cluster.hosts[given.cut].link.cut(CUT_AFTER_BYTES, given.seconds)
    print_cost("All", total)
    print_projection(total, n_stages, stage["cells"], stage["stored"])


if __name__ == "__main__":
    main()
