"""What `explain` finds and costs: its F1 against known cells, and its time beside `predict`.

A data folder's sheet needs `status`, with the positive value `case`. If it has `gates/`, with a
STEM.npy for each file that is 1 for the cells responsible, they are the truth.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from harness import command, ingest, parser, workspace

import cytoscale
from cytoscale.simulate import PLANTED, Simulation
from cytoscale.verbs.explain.summary import describe


def f1(cohort: cytoscale.Cohort, truths: dict[str, np.ndarray]) -> float:
    both = either = 0
    population = cohort.dataset["population"]
    for sample, truth in truths.items():
        found = population.sel(sample=sample).to_numpy()[: len(truth)] == 1
        both, either = both + (found & truth).sum(), either + found.sum() + truth.sum()
    return 2 * both / either


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--samples", type=int, default=100, help="to simulate")
    arguments.add_argument("--cells", type=int, default=100_000, help="in a simulated sample")
    arguments.add_argument("--unseen", type=int, default=2, help="batches with outcomes withheld")
    arguments.add_argument("--register", action="store_true")
    given = arguments.parse_args()
    simulation = Simulation(given.samples, given.cells, markers=25, batches=9, controls=False)
    with workspace(given.data, simulation) as (data, scratch):
        sheet = pd.read_csv(data / "samples.csv", dtype=str)
        unseen = sheet["batch"].isin(sorted(set(sheet["batch"]))[::-1][: given.unseen])
        sheet["status"] = sheet["status"].mask(unseen, "")
        sheet["file"] = [str(data.resolve() / file) for file in sheet["file"]]
        cohort = ingest(data, scratch / "s", sheet)
        if given.register:
            cohort.register()
        cohort.train("status", positive="case", out=scratch / "model.npz")
        costs = {verb: command(verb, cohort.path) for verb in ("predict", "explain")}
        print(describe(cohort.result("explain")))
        samples = cohort.samples
        for verb, cost in costs.items():
            print(f"{verb}: {cost}, {samples['n_cells'].sum() / cost.seconds:,.0f} cells/s")

        if not given.data:
            truths = {name: simulation.labels(name) == PLANTED for name in samples.index}
            small = Simulation(3, 1000, markers=25, controls=False).write(scratch / "small")
            ingest(small.parent, scratch / "t")
            cost = command("explain", scratch / "t", "--model", scratch / "model.npz")
            print(f"explain on 3 files of 1,000 cells: {cost}")
        elif (data / "gates").is_dir():
            files = samples["file"].map(lambda file: data / "gates" / f"{Path(file).stem}.npy")
            truths = {name: np.load(file) == 1 for name, file in files.items()}
        else:
            return
        print(f"F1 on all samples: {f1(cohort, truths):.3f}")
        if given.unseen:
            blank = {name: truths[name] for name in samples.index[unseen]}
            print(f"F1 on those without outcomes: {f1(cohort, blank):.3f}")


if __name__ == "__main__":
    main()
