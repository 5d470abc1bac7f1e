"""What retrains on one split: the grid search, and the curves over fewer samples and markers."""

import json
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from cytoscale.execution import Executor
from cytoscale.kernels.random_streams import stream
from cytoscale.network.examples import Examples
from cytoscale.network.fitting import marker_losses, mean_loss
from cytoscale.network.inference import Network
from cytoscale.stats.folds import Grouping, Split
from cytoscale.stats.performance import main_measure
from cytoscale.verbs.train.fitting import Job, Trained, train_networks
from cytoscale.verbs.train.options import Train
from cytoscale.verbs.train.sample_cells import SampleCells
from cytoscale.verbs.train.splits import grid, recipe_for

SHARES_OF_SAMPLES = (0.2, 0.4, 0.6, 0.8, 1.0)
Choice = dict[str, Any]


class Trainer(NamedTuple):
    """What all the networks of one run have in common."""

    examples: Examples
    cells: SampleCells
    options: Train
    pretrained: list[Network]
    executor: Executor

    def job(self, name: str, index: int, split: Split, choice: Choice) -> Job:
        recipe = recipe_for(self.examples.take(split.train), self.options, choice, self.pretrained)
        source = self.pretrained[index % len(self.pretrained)] if self.pretrained else None
        return Job((name, index), split, recipe, source)

    def train(self, label: str, jobs: list[Job]) -> list[Trained]:
        seed = self.options.seed
        return train_networks(label, self.examples, self.cells, jobs, seed, self.executor)

    def on_test(self, split: Split, trained: Trained) -> float:
        targets = self.examples.targets[split.test]
        return main_measure(self.examples.kind, targets, trained.predicted[split.test])


def search_grid(trainer: Trainer, split: Split) -> tuple[Choice, xr.Dataset]:
    """Return the combination with the least loss on validation data, and each one's loss."""
    choices = grid(trainer.options)
    blind = split._replace(test=split.test[:0])
    found = trainer.train("Searching", [trainer.job("grid", 0, blind, c) for c in choices])
    kind = trainer.examples.kind
    targets = trainer.examples.targets[split.validation]
    losses = [mean_loss(kind, targets, each.predicted[split.validation]) for each in found]
    table = pd.DataFrame(choices).assign(loss=losses)
    return choices[np.nanargmin(losses)], _variables("grid", table)


def sample_curve(trainer: Trainer, grouping: Grouping, split: Split, choice: Choice) -> xr.Dataset:
    """Retrain on parts of the training examples: from scratch, and from any pretrained model."""
    starts = [trainer, trainer._replace(pretrained=[])] if trainer.pretrained else [trainer]
    jobs = []
    for repeat in range(trainer.options.repeats):
        for share in SHARES_OF_SAMPLES:
            rows = grouping.thinned(
                split.train, share, stream(trainer.options.seed, "part", repeat)
            )
            jobs += [s.job("samples", repeat, split._replace(train=rows), choice) for s in starts]
    table = {
        "samples": [len(job.split.train) for job in jobs],
        "start": ["pretrained" if job.pretrained else "scratch" for job in jobs],
        "value": [trainer.on_test(split, each) for each in trainer.train("Fewer samples", jobs)],
    }
    return _variables("sample_curve", pd.DataFrame(table))


def marker_curve(trainer: Trainer, names: list[str], split: Split, choice: Choice) -> xr.Dataset:
    """Retrain on the most important markers, ranked on validation data anew at each halving."""
    job = trainer.job("markers", 0, split, choice)
    validation = split.validation
    ranked = np.arange(len(names))
    sizes = [len(names)]
    rows = []
    while sizes:
        jobs = [job._replace(markers=tuple(sorted(ranked[:size]))) for size in sizes]
        found = trainer.train("Fewer markers", jobs)
        for size, each in zip(sizes, found, strict=True):
            kept = json.dumps([names[marker] for marker in ranked[:size]], ensure_ascii=False)
            rows.append({"markers": size, "kept": kept, "value": trainer.on_test(split, each)})
        left = np.sort(ranked[: sizes[-1]])
        rank = partial(marker_losses, found[-1].fit.network, job.recipe)
        examples = trainer.examples.take(validation).of_markers(tuple(left))
        (losses,) = trainer.executor.without_checkpoints().map("", rank, [examples])
        ranked = left[np.argsort(-losses, kind="stable")]
        sizes = sorted({len(left) * 3 // 4, len(left) // 2} - {0}, reverse=True)
    return _variables("marker_curve", pd.DataFrame(rows))


def _variables(name: str, table: pd.DataFrame) -> xr.Dataset:
    return xr.Dataset({f"{name}_{column}": (name, table[column].tolist()) for column in table})
