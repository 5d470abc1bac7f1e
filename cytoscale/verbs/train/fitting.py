"""What a worker does: fit one network or one baseline on one split, or score the rest."""

from functools import partial
from importlib import import_module
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.data.values import Values
from cytoscale.execution import Executor
from cytoscale.kernels.random_streams import stream
from cytoscale.network.examples import Examples
from cytoscale.network.fitting import TrainedNetwork, fit, outputs_of
from cytoscale.network.inference import Network, PartialPool, pool_cells
from cytoscale.network.recipe import Recipe
from cytoscale.stats.folds import Grouping, Split
from cytoscale.store import Block
from cytoscale.verbs.train.sample_cells import SampleCells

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


class _Scorer(NamedTuple):
    network: Network
    markers: tuple[int, ...] | None


def train_networks(
    label: str,
    examples: Examples,
    cells: SampleCells,
    jobs: list[Job],
    seed: int,
    executor: Executor,
) -> list[Trained]:
    fits = executor.map(label, partial(_fit, examples, seed), jobs)
    scorers = [_Scorer(found.network, job.markers) for found, job in zip(fits, jobs, strict=True)]
    unseen = [examples.take(np.r_[job.split.validation, job.split.test]) for job in jobs]
    pools = _held_out_pools(cells, scorers, unseen, seed, executor)
    trained = []
    for index, found in enumerate(fits):
        predicted = outputs_of(found.network, unseen[index], pools[index])
        trained.append(Trained(found, among_all_examples(examples, jobs[index].split, predicted)))
    return trained


def _fit(examples: Examples, seed: int, job: Job) -> TrainedNetwork:
    examples = examples.of_markers(job.markers) if job.markers else examples
    watched = None if job.recipe.anneal else examples.take(job.split.validation)
    rng = stream(seed, *job.name)
    return fit(examples.take(job.split.train), job.recipe, rng, watched, job.pretrained)


def _held_out_pools(
    cells: SampleCells,
    scorers: list[_Scorer],
    unseen: list[Examples],
    seed: int,
    executor: Executor,
) -> list[dict[int, NDArray[np.float64]]]:
    """Return each network's pools of its unseen samples. A sample is read once for them all."""
    scored_by: dict[int, list[int]] = {}
    for index, examples in enumerate(unseen):
        for sample in examples.present.tolist():
            scored_by.setdefault(sample, []).append(index)
    blocks = []
    for sample in sorted(scored_by):
        blocks += cells.blocks_to_score(sample, stream(seed, "scored", sample))
    by_name = {cells.name(sample): indices for sample, indices in scored_by.items()}
    work = partial(_pool_block, cells.values, scorers, by_name)
    found = executor.per_sample("Scoring", work, blocks, _join_each)
    pools: list[dict[int, NDArray[np.float64]]] = [{} for _ in scorers]
    for sample, indices in scored_by.items():
        for index, part in zip(indices, found[cells.name(sample)], strict=True):
            pools[index][sample] = part.pools
    return pools


def _pool_block(
    values: Values, scorers: list[_Scorer], scored_by: dict[str, list[int]], block: Block
) -> list[PartialPool]:
    cells = values.read(block)[0]
    parts = []
    for index in scored_by[block.sample]:
        network, markers = scorers[index]
        parts.append(pool_cells([network], cells.take(markers, axis=1) if markers else cells))
    return parts


def _join_each(first: list[PartialPool], second: list[PartialPool]) -> list[PartialPool]:
    return [one.join(other) for one, other in zip(first, second, strict=True)]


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
