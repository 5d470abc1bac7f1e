"""How often `train` claims a prediction when the outcome has nothing to do with the cells.

Each run is a real training, with default settings, on 60 simulated samples of 100 cells. Batches
differ in every marker's gain. The last design has a true difference, and shows the verdict's power.
"""

import argparse
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import cytoscale
from cytoscale.kernels.streams import stream
from cytoscale.simulate import Simulation
from cytoscale.stages.train.verdict import beats_chance
from cytoscale.store import save_bundle

SAMPLES = 60
CELLS = 100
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
    "80/20-two-batches": Design(mostly_by_batch, batches=2),
    "80/20-six-batches": Design(mostly_by_batch, batches=6),
    "whole-batches": Design(whole_batches, batches=6),
    "whole-batches-overridden": Design(whole_batches, batches=6, ignore_batch=True),
    "three-cases": Design(three_cases),
    "three-classes": Design(three_classes, batches=2),
    "number-by-batch": Design(number_by_batch, batches=4),
    "true-difference": Design(status, batches=3, fold=6),
}


def ingest(design: Design, seed: int, folder: Path) -> cytoscale.Cohort:
    simulation = Simulation(
        SAMPLES, CELLS, 8, design.batches, controls=False, fold=design.fold, seed=seed
    )
    sheet = simulation.sheet
    sheet["subject"] = [f"donor{i // design.samples_per_subject}" for i in range(SAMPLES)]
    sheet["outcome"] = design.outcome(sheet, stream(seed, "outcome"))
    return cytoscale.ingest(simulation.write(folder), folder / "s.zarr", panel=folder / "panel.csv")


def run(name: str, seed: int, keep: Path | None) -> str:
    design = DESIGNS[name]
    with tempfile.TemporaryDirectory() as scratch:
        cohort = ingest(design, seed, Path(scratch))
        try:
            model = cohort.train("outcome", seed=seed, workers=1, ignore_batch=design.ignore_batch)
        except cytoscale.CytoscaleError:
            return "refused"
    if keep:
        save_bundle(model, keep / f"{name.replace('/', '-')}.{seed}.npz")
    return "claimed" if beats_chance(model) else "not claimed"


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    arguments.add_argument("--runs", type=int, default=40, help="of each design")
    arguments.add_argument("--seed", type=int, default=0, help="of the first run")
    arguments.add_argument("--keep", type=Path, help="a folder for each run's result")
    given = arguments.parse_args()
    logging.disable(logging.WARNING)
    for name in given.designs:
        seeds = range(given.seed, given.seed + given.runs)
        verdicts = pd.Series([run(name, seed, given.keep) for seed in seeds])
        print(f"{name}: {verdicts.value_counts().to_dict()}", flush=True)


if __name__ == "__main__":
    main()
