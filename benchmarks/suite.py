"""Time every verb and the heavy kernels, and print Markdown tables.

Files of each shape are simulated, or drawn from the cells of the data folder. Give real ones for
CytoNormPy, which can fail on simulated cells. They go to TMPDIR; `cohort` needs 26 GB there.
"""

import compileall
import os
import platform
import tempfile
from functools import partial
from pathlib import Path

from harness import ingest, parser, pooled_cells, seconds_of
from speed import kernels, verbs
from speed.cohorts import Shape, cell_types
from speed.study import VERBS, Bench

import cytoscale

PARTS = {
    "cohort": verbs.cohort,
    "chain": verbs.chain,
    "drafted": verbs.drafted,
    "small": verbs.small,
    "files": verbs.files,
    "scaling": verbs.scaling,
    "kernels": kernels.shares,
    "rivals": kernels.beside_rivals,
    **{name: partial(verbs.shape, name) for name in verbs.SHAPES},
}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments.add_argument("--peers", type=Path, help="a Python with the packages of peers.txt")
    arguments.add_argument("--peer-seconds", type=float, default=90, help="limit; tenfold in chain")
    arguments.add_argument("--scale", type=float, default=1, help="of the cells in each file")
    arguments.add_argument("--thorough", action="store_true", help="API and peers on every shape")
    given = arguments.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        types = cell_types(pooled_cells(ingest(given.data, Path(scratch)))) if given.data else []
    bench = Bench(types, given.peers, given.peer_seconds, given.scale, given.thorough)
    source = f"drawn from {given.data.name}" if given.data else "simulated"
    print(f"{os.cpu_count()} cores, {platform.platform()}. Cells are {source}. Single runs.")

    # So that no part pays for compiling, which pip does for Python's own code when it installs.
    compileall.compile_dir(Path(cytoscale.__file__).parent, quiet=1)
    with bench.study(Shape(16, 500)) as study:
        for verb in VERBS[1:-3]:
            study.command(verb, **({"epochs": 1} if verb == "train" else {}))
    for name in given.parts:
        seconds = seconds_of(partial(PARTS[name], bench))
        print(f"\n({name} took {seconds:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
