"""What a worker does: fit one network or one baseline on one split, and predict the rest."""

from functools import partial
from importlib import import_module
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.execution import Executor
from cytoscale.kernels.random_streams import stream
from cytoscale.network.examples import Examples
from cytoscale.network.fitting import TrainedNetwork, fit, outputs_of
from cytoscale.network.inference import Network, pool_cells
from cytoscale.network.recipe import Recipe
from cytoscale.stats.folds import Grouping, Split

SCORED_CELLS = 250_000
INNER_FOLDS = 4


class Job(NamedTuple):
    """One network to train. Its random choices follow from its name."""

    name: tuple[object, ...]
    split: Split
    recipe: Recipe
    pretrained: Network | None = None
    markers: tuple[int, ...] | None = None  # None for all


class Trained(NamedTuple):
    fit: TrainedNetwork
    predicted: NDArray[np.float64]  # (examples, outputs); NaN but for validation and test


def train_networks(
    label: str, examples: Examples, jobs: list[Job], seed: int, executor: Executor
) -> list[Trained]:
    return executor.map(label, partial(_train, examples, seed), jobs)


def _train(examples: Examples, seed: int, job: Job) -> Trained:
    examples = examples.of_markers(job.markers) if job.markers else examples
    split = job.split
    watched = None if job.recipe.anneal else examples.take(split.validation)
    found = fit(
        examples.take(split.train), job.recipe, stream(seed, *job.name), watched, job.pretrained
    )
    unseen = examples.take(np.r_[split.validation, split.test])
    pools = {}
    for sample in unseen.present:
        cells = examples.read(sample, SCORED_CELLS, stream(seed, "scored", sample))
        pools[sample] = pool_cells([found.network], cells).pools
    return Trained(
        found, among_all_examples(examples, split, outputs_of(found.network, unseen, pools))
    )


def run_baseline(
    examples: Examples, grouping: Grouping, seed: int, job: tuple[str, int, Split]
) -> NDArray[np.float64]:
    method, index, split = job
    rng = stream(seed, method, index)
    by_subject = grouping._replace(groups=grouping.subjects)
    is_validation = np.isin(split.train, by_subject.folds(split.train, INNER_FOLDS, rng)[0])
    unseen = examples.take(np.r_[split.validation, split.test])
    predict = import_module(f"cytoscale.baselines.{method}").predict
    return among_all_examples(
        examples, split, predict(examples.take(split.train), is_validation, unseen, rng)
    )


def among_all_examples(examples: Examples, split: Split, unseen: NDArray) -> NDArray[np.float64]:
    """Place predictions for the validation and then the test examples among all examples."""
    predicted = np.full((len(examples), examples.n_outputs), np.nan)
    predicted[np.r_[split.validation, split.test]] = unseen
    return predicted
