"""Transfer against training from scratch, and two visits against one, on simulated cohorts."""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import cytoscale
from cytoscale.kernels.random_streams import stream
from cytoscale.simulate import PLANTED, Simulation

TRAINING_SAMPLES = 30


@dataclass(frozen=True)
class BeforeAndAfter(Simulation):
    """Samples pair up into subjects. Their own levels vary much more than cases' rise does."""

    def shares(self, sample):
        index = self.sheet.index.get_loc(sample)
        subject, is_after = divmod(index, 2)
        shares = super().shares(self.sheet.index[index - is_after])
        shares[PLANTED] = 0.02 * stream(self.seed, "level", subject).lognormal(0, 0.8)
        shares[PLANTED] *= 2 if is_after and subject % 2 else 1
        return shares / shares.sum()


def ingested(simulation, folder, change=lambda sheet: sheet):
    simulation.write(folder)
    change(simulation.sheet).to_csv(folder / "samples.csv")
    return cytoscale.ingest(folder / "samples.csv", folder / "s.zarr", panel=folder / "panel.csv")


def auroc(result):
    return f"{result['estimate'][0, 0].item():.3f}"


def transfer(folder, seed):
    """Pretrain on one cohort; then train on 30 samples of another, with other batch effects."""
    alike = {"cells": 1500, "markers": 12, "controls": False}
    source = ingested(Simulation(120, batches=6, seed=seed + 100, **alike), folder / "source")
    source.train("status", epochs=75, out=folder / "model.npz")
    target = ingested(
        Simulation(TRAINING_SAMPLES + 120, batches=5, fold=2.5, seed=seed, **alike),
        folder / "target",
        lambda sheet: sheet.drop(columns="subject"),
    )
    test = list(target.samples.index[TRAINING_SAMPLES:])
    scratch = target.train("status", test=test)
    taken_over = target.train("status", test=test, pretrained=folder / "model.npz")
    print(f"30 samples: from scratch {auroc(scratch)}, pretrained {auroc(taken_over)}")


def visits(folder, seed):
    def paired(sheet):
        subject, is_after = np.divmod(np.arange(len(sheet)), 2)
        status = np.where(subject % 2, "case", "healthy")
        after = np.where(is_after, status, "")
        return sheet.assign(subject=subject, visit=is_after + 1, status=after).drop(columns="batch")

    simulation = BeforeAndAfter(160, 1500, markers=8, batches=1, controls=False, seed=seed)
    cohort = ingested(simulation, folder / "visits", paired)
    last, both = cohort.train("status"), cohort.train("status", visits="visit")
    print(f"80 subjects: last visit {auroc(last)}, both visits {auroc(both)}")


arguments = argparse.ArgumentParser(description=__doc__)
arguments.add_argument("--seed", type=int, default=0)
arguments.add_argument("--only", choices=["transfer", "visits"])
given = arguments.parse_args()
with tempfile.TemporaryDirectory() as scratch_folder:
    for experiment in transfer, visits:
        if given.only in (None, experiment.__name__):
            experiment(Path(scratch_folder), given.seed)
