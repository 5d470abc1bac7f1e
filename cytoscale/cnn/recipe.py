"""What a training run needs to know: the network's shape, the schedule and the data's scales."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import median_abs_deviation

from cytoscale.kernels.cutoffs import levels_near, marker_levels

EPOCHS = 100
FEWEST_STEPS, MOST_STEPS = 300, 1000
# An unseen batch may lie further out than those seen, so gains vary more than they were found to.
GAIN_MARGIN = 1.5
# In standard deviations of the marker. More would drown differences in intensity.
STRONGEST_GAIN = 0.5
CELLS_FOR_LEVELS = 1000


@dataclass(frozen=True)
class Recipe:
    """The network's shape and its training schedule."""

    steps: int
    members: int = 2
    cell_widths: tuple[int, ...] = (16, 16)
    head_widths: tuple[int, ...] = (16,)
    # The last cell layer starts this many standard deviations below its threshold.
    selectivity: float = 2.0
    batch_size: int = 30
    bag_size: int = 2500
    learning_rate: float = 1e-2
    weight_decay: float = 0.05
    # Weight of the penalty on first-layer filters that read many markers.
    sparsity: float = 0.15


def robust_recipe(n_samples: int) -> Recipe:
    """Return the default recipe. Steps are bounded, as a small cohort's epoch is a single one."""
    steps = EPOCHS * n_samples // Recipe.batch_size
    return Recipe(steps=int(np.clip(steps, FEWEST_STEPS, MOST_STEPS)))


@dataclass(frozen=True)
class TrainingSet:
    """Every sample's pool of cells, end to end, with the scales that were measured on them.

    Each pool is shuffled, so any run of its rows is a random bag.
    """

    cells: NDArray[np.float32]  # (cells, markers)
    sizes: NDArray[np.int64]  # (samples,)
    outcomes: NDArray[np.int64]  # (samples,), 1 for the positive class
    centre: NDArray[np.float32]  # (markers,), as are the rest
    scale: NDArray[np.float32]
    gain_sd: NDArray[np.float32]


def _gain_sd(
    pools: Sequence[NDArray[np.float32]], outcomes: NDArray[np.int64], scale: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return each marker's gain, from how its bright level varies within the outcome classes.

    What separates the outcomes is not counted, so the augmentation imitates nuisance only.
    """
    draws = [pool[:CELLS_FOR_LEVELS] for pool in pools]
    reference = marker_levels(np.concatenate(draws)[:: 1 + len(draws) // 100])
    bright = np.stack([levels_near(draw, reference)[1] for draw in draws])
    for outcome in np.unique(outcomes):
        bright[outcomes == outcome] -= np.median(bright[outcomes == outcome], axis=0)
    spread = median_abs_deviation(bright, axis=0, scale="normal")
    return np.minimum(GAIN_MARGIN * spread / scale, STRONGEST_GAIN)


def training_set(
    pools: Sequence[NDArray[np.float32]], outcomes: NDArray[np.int64], rng: np.random.Generator
) -> TrainingSet:
    """Join the samples' pools, each (cells, markers), and measure them with equal weights."""
    sizes = np.array([len(pool) for pool in pools])
    cells = np.concatenate(pools, dtype=np.float32)
    shuffled = np.split(cells, np.cumsum(sizes)[:-1])
    for pool in shuffled:
        pool[:] = pool[rng.permutation(len(pool))]
    means = np.stack([pool.mean(axis=0, dtype=np.float64) for pool in shuffled])
    variances = np.stack([pool.var(axis=0, dtype=np.float64) for pool in shuffled])
    scale = np.sqrt(variances.mean(axis=0) + means.var(axis=0))
    scale[scale == 0] = 1
    return TrainingSet(
        cells=cells,
        sizes=sizes,
        outcomes=outcomes,
        centre=means.mean(axis=0).astype(np.float32),
        scale=scale.astype(np.float32),
        gain_sd=_gain_sd(shuffled, outcomes, scale).astype(np.float32),
    )


class Batches(NamedTuple):
    """The random choices of consecutive optimiser steps."""

    starts: NDArray[np.int32]  # (steps, samples): the first row of each sample's pool
    sizes: NDArray[np.int32]
    offsets: NDArray[np.int32]  # where in the pool the bag begins; it wraps round at the end
    outcomes: NDArray[np.float32]
    gains: NDArray[np.float32]  # (steps, markers, samples), in standard deviations


def draw_batches(
    data: TrainingSet, batch_size: int, steps: int, rng: np.random.Generator
) -> Batches:
    """Choose each step's samples, without repeats, and each sample's bag and gains."""
    n_samples, n_markers = len(data.sizes), len(data.gain_sd)
    size = min(batch_size, n_samples)
    samples = np.stack([rng.choice(n_samples, size, replace=False) for _ in range(steps)])
    starts = np.cumsum(data.sizes) - data.sizes
    gains = rng.normal(size=(steps, n_markers, size)) * data.gain_sd[:, None]
    return Batches(
        starts=starts[samples].astype(np.int32),
        sizes=data.sizes[samples].astype(np.int32),
        offsets=rng.integers(data.sizes[samples], dtype=np.int32),
        outcomes=data.outcomes[samples].astype(np.float32),
        gains=gains.astype(np.float32),
    )
