"""How often `train` claims a prediction when the outcome has nothing to do with the cells.

Each run is a real training, with default settings, on 60 simulated samples of 100 cells. Batches
differ in every marker's gain. The last design has a true difference, and shows the verdict's power.

With --linear, a ridge regression on random features takes the network's place. That is quick enough
for thousands of runs, and checks the rank test alone: no outcome is refused.
"""

import argparse
import logging
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

import cytoscale
from cytoscale.data.verdict import beats_chance
from cytoscale.kernels.random_streams import stream
from cytoscale.simulate import Simulation
from cytoscale.stats.folds import NO_ROWS, Grouping
from cytoscale.stats.ranking import rank_agreement
from cytoscale.store import save_bundle

SAMPLES = 60
CELLS = 100
RUNS_PER_COHORT = 10
FEATURES = 8
# With fewer, `train` splits by subject.
FEWEST_WHOLE_BATCHES = 3
Rng = np.random.Generator


def noise(sheet: pd.DataFrame, rng: Rng) -> np.ndarray:
    """Half of the subjects are cases."""
    subjects, names = pd.factorize(sheet["subject"])
    return (rng.permutation(len(names)) % 2)[subjects]


def whole_batches(sheet: pd.DataFrame, rng: Rng) -> np.ndarray:
    return noise(sheet.assign(subject=sheet["batch"]), rng)


def mostly_by_batch(sheet: pd.DataFrame, rng: Rng) -> np.ndarray:
    """A fifth of each batch has the other outcome."""
    place = pd.Series(rng.random(SAMPLES), sheet.index).groupby(sheet["batch"]).rank(pct=True)
    return whole_batches(sheet, rng) ^ (place.to_numpy() <= 0.2)


def three_cases(sheet: pd.DataFrame, rng: Rng) -> np.ndarray:
    return (rng.permutation(SAMPLES) < 3).astype(int)


def three_classes(sheet: pd.DataFrame, rng: Rng) -> np.ndarray:
    return rng.permutation(SAMPLES) % 3


def number_by_batch(sheet: pd.DataFrame, rng: Rng) -> np.ndarray:
    return rng.normal(whole_batches(sheet, rng) * 1.5).round(3)


def status(sheet: pd.DataFrame, rng: Rng) -> np.ndarray:
    return sheet["status"].to_numpy()


class Design(NamedTuple):
    outcome: Callable[[pd.DataFrame, Rng], np.ndarray]
    batches: int = 1
    samples_per_subject: int = 1
    fold: float = 1
    ignore_batch: bool = False


DESIGNS = {
    "noise": Design(noise),
    "noise-in-batches": Design(noise, batches=4),
    "repeated-subjects": Design(noise, batches=2, samples_per_subject=3),
    "80-20-two-batches": Design(mostly_by_batch, batches=2),
    "80-20-six-batches": Design(mostly_by_batch, batches=6),
    "whole-batches": Design(whole_batches, batches=6),
    "whole-batches-overridden": Design(whole_batches, batches=6, ignore_batch=True),
    "three-cases": Design(three_cases),
    "three-classes": Design(three_classes, batches=2),
    "number-by-batch": Design(number_by_batch, batches=4),
    "true-difference": Design(status, batches=3, fold=6),
}


def ingest(design: Design, seeds: range, folder: Path) -> cytoscale.Cohort:
    """Simulate a cohort, with a column of outcomes for each seed."""
    simulation = Simulation(
        SAMPLES, CELLS, 8, design.batches, controls=False, fold=design.fold, seed=seeds[0]
    )
    sheet = simulation.sheet
    sheet["subject"] = [f"donor{i // design.samples_per_subject}" for i in range(SAMPLES)]
    for seed in seeds:
        sheet[f"outcome{seed}"] = design.outcome(sheet, stream(seed, "outcome"))
    return cytoscale.ingest(simulation.write(folder), folder / "s.zarr", panel=folder / "panel.csv")


def verdict(cohort: cytoscale.Cohort, design: Design, seed: int, keep: Path | None) -> str:
    options = {"seed": seed, "workers": 1, "ignore_batch": design.ignore_batch}
    try:
        model = cohort.train(f"outcome{seed}", **options)
    except cytoscale.CytoscaleError as error:
        if "confounded" not in str(error):
            raise
        return "refused"
    if keep:
        save_bundle(model, keep)
    return "claimed" if beats_chance(model) else "not claimed"


def verdicts(name: str, seeds: range, keep: Path | None) -> Iterator[str]:
    design = DESIGNS[name]
    # A true outcome cannot be drawn again for the same cells.
    runs_per_cohort = RUNS_PER_COHORT if design.fold == 1 else 1
    for first in range(0, len(seeds), runs_per_cohort):
        own = seeds[first : first + runs_per_cohort]
        with tempfile.TemporaryDirectory() as scratch:
            cohort = ingest(design, own, Path(scratch))
            for seed in own:
                yield verdict(cohort, design, seed, keep and keep / f"{name}.{seed}.npz")


def linear_verdict(design: Design, seed: int) -> str:
    rng, places = stream(seed, "linear"), np.arange(SAMPLES)
    batch, subject = places % design.batches, places // design.samples_per_subject
    status = places // design.batches % 2
    sheet = pd.DataFrame({"batch": batch, "subject": subject, "status": status})
    outcome = design.outcome(sheet, rng)
    is_class = outcome.dtype.kind != "f"
    targets = np.eye(outcome.max() + 1)[outcome] if is_class else outcome[:, None]

    by_batch, by_subject, by_sample = rng.normal(size=(3, SAMPLES, FEATURES))
    features = 2 * by_batch[batch] + by_subject[subject] + by_sample / 2
    features[:, 0] += np.log(design.fold) * status

    groups = batch if design.batches >= FEWEST_WHOLE_BATCHES else subject
    grouping = Grouping(groups, subject, outcome if is_class else np.zeros(SAMPLES, int))
    scores = np.empty(targets.shape)
    for train, _, test in grouping.cross_validation(5, rng, NO_ROWS):
        ridge = Ridge().fit(features[train], targets[train])
        scores[test] = ridge.predict(features[test]).reshape(len(test), -1)
    units = sheet.assign(group=groups, batch=0 if design.ignore_batch else batch)
    found = rank_agreement(targets, scores, units, cross_validated=True)
    return "claimed" if found.low > 0 else "not claimed"


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    arguments.add_argument("--runs", type=int, default=40, help="of each design")
    arguments.add_argument("--seed", type=int, default=0, help="of the first run")
    arguments.add_argument("--keep", type=Path, help="a folder for each run's result")
    arguments.add_argument("--linear", action="store_true")
    given = arguments.parse_args()
    logging.disable(logging.WARNING)
    seeds = range(given.seed, given.seed + given.runs)
    for name in given.designs:
        if given.linear:
            found = Counter(linear_verdict(DESIGNS[name], seed) for seed in seeds)
        else:
            found = Counter(verdicts(name, seeds, given.keep))
        print(f"{name}: {dict(found)}", flush=True)


if __name__ == "__main__":
    main()
