"""The whole `ingest` command beside FlowIO, its memory on one large file, and `scan`."""

import shutil
import sys
from pathlib import Path

from harness import Cost, command, measure, parser, workspace

from cytoscale.sheets import read_samples
from cytoscale.simulate import Simulation

MARKERS = 25
FLOWIO = """
import sys, flowio, numpy
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

def read(path):
    numpy.arcsinh(flowio.FlowData(path).as_array() / 150)

if sys.argv[1] == "one":
    for path in sys.argv[2:]:
        read(path)
else:
    with ProcessPoolExecutor(mp_context=get_context("fork")) as pool:
        list(pool.map(read, sys.argv[2:]))
"""


def simulation(gigabytes: float, files: int) -> Simulation:
    cells = round(gigabytes * 1e9 / (4 * MARKERS * files))
    return Simulation(samples=files, cells=cells, markers=MARKERS, controls=False)


def ingest(data: Path, scratch: Path, *options: object) -> Cost:
    cost = command("ingest", data / "samples.csv", scratch / "store", *options)
    shutil.rmtree(scratch / "store")
    return cost


def against_flowio(data: Path, scratch: Path, repeats: int) -> None:
    files = read_samples(data / "samples.csv")["file"].tolist()
    contenders = {
        "cytoscale, all cores, compensating": lambda: ingest(data, scratch),
        "cytoscale, all cores": lambda: ingest(data, scratch, "--compensation", "none"),
        "cytoscale, one worker": lambda: ingest(
            data, scratch, "--compensation", "none", "--workers", 1
        ),
        "FlowIO, a process per core": lambda: measure(sys.executable, "-c", FLOWIO, "all", *files),
        "FlowIO, one process": lambda: measure(sys.executable, "-c", FLOWIO, "one", *files),
    }
    rounds = [[run() for run in contenders.values()] for _ in range(repeats)]
    size = sum(Path(file).stat().st_size for file in files) / 1e9
    print(f"{len(files):,} files, {size:.2f} GB. Whole processes, median of {repeats}.")
    print("cytoscale checks the study, reads, and writes a store; it transforms when read.")
    print("FlowIO reads, calls as_array and takes arcsinh; it compensates and writes nothing.")
    medians = [sorted(costs)[repeats // 2] for costs in zip(*rounds, strict=True)]
    for name, cost in zip(contenders, medians, strict=True):
        speed = medians[-1].seconds / cost.seconds
        print(f"  {name}: {cost} in its largest process; {speed:.1f}× one FlowIO process's speed")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--gigabytes", type=float, default=2, help="of simulated events")
    arguments.add_argument("--files", type=int, default=40, help="that share those gigabytes")
    arguments.add_argument("--scan-files", type=int, default=1000)
    arguments.add_argument("--repeats", type=int, default=3)
    given = arguments.parse_args()
    with workspace(given.data, simulation(given.gigabytes, given.files)) as (data, scratch):
        against_flowio(data, scratch, given.repeats)
    with workspace(None, simulation(given.gigabytes, 1)) as (data, scratch):
        print(f"ingest of one file of {given.gigabytes:g} GB: {ingest(data, scratch)}")
    small = Simulation(samples=given.scan_files, cells=100, markers=MARKERS, controls=False)
    with workspace(None, small) as (data, scratch):
        cost = command("scan", data, "--out", scratch / "drafts")
        print(f"scan of {given.scan_files:,} files: {cost}")


if __name__ == "__main__":
    main()
