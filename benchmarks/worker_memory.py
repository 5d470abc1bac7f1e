"""A new worker's peak memory in each verb, beside what the check before any work allows for."""

import resource
import sys

from harness import parser, workspace

import cytoscale
from cytoscale.execution.memory import Size, bytes_needed
from cytoscale.registry import find_verb
from cytoscale.simulate import Simulation

VERBS = {
    "gate": {"gates": ["clean"]},
    "register": {},
    "annotate": {},
    "template": {"components": 50},
    "assign": {},
    "embed": {},
    "compare": {"by": "status"},
    "train": {"outcome": "status", "folds": 2, "epochs": 2},
    "predict": {},
    "explain": {"repeats": 1},
}


def peak_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's ru_maxrss starts from the parent's.
    with open("/proc/self/status") as status:  # noqa: PTH123
        return next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--markers", type=int, default=40)
    arguments.add_argument("--samples", type=int, default=12)
    arguments.add_argument("--cores", type=int, default=1)
    given = arguments.parse_args()
    simulation = Simulation(given.samples, cells=66_000, markers=given.markers, batches=2)
    with workspace(given.data, simulation) as (data, scratch):
        store, panel = scratch / "store", data / "panel.csv"
        verbs = {"ingest": {}, **VERBS, "export": {"dir": scratch / "out"}}
        for verb, options in verbs.items():
            with cytoscale.cluster("processes", workers=1, cores=given.cores) as client:
                if verb == "ingest":
                    cohort = cytoscale.ingest(data / "samples.csv", store, panel=panel)
                else:
                    getattr(cohort, verb)(**options)
                (peak,) = client.run(peak_bytes).values()
            size = Size(len(cohort.panel), cohort.samples["n_cells"].sum())
            allowed = bytes_needed(find_verb(verb), given.cores, size)
            print(
                f"{verb}: peak {peak / 1e6:.0f} MB; allowed for {allowed / 1e6:.0f} MB", flush=True
            )


if __name__ == "__main__":
    main()
