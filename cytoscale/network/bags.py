"""Mini-batches of bags of cells, in bounded memory, and the scales measured on them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.levels import levels_near, marker_levels
from cytoscale.kernels.random_streams import stream
from cytoscale.network.augmentation import fill_bag
from cytoscale.network.examples import QUICK_SHARE, Examples
from cytoscale.network.recipe import Recipe

# One fit holds at most this many float32 values, 240 MB. A larger cohort's examples take turns.
MOST_HELD_VALUES = 60_000_000
MOST_CELLS_PER_SAMPLE = 50_000
ENOUGH_CELLS = 20_000  # of a sample; more are held only if they are quick to read
STEPS_PER_TURN = 100  # at least
EPOCHS_PER_TURN = 5  # at least, or reading many small samples would take longer than training
# Enough to measure the markers' scales.
MEASURED_SAMPLES = 200
MEASURED_CELLS = 2000  # of each
MAD_TO_SD = 1.4826  # for a normal distribution
# In standard deviations of the marker. More would drown differences in intensity.
STRONGEST_GAIN = 1.0
ALIGNMENT = 64  # bytes; TensorFlow can then read a batch where it lies

# Fresh bags are one array, (markers, bags, cells). Fixed ones stay apart, each (markers, cells).
Bags = NDArray[np.float32] | list[NDArray[np.float32]]


class Scales(NamedTuple):
    """Per marker: its mean and standard deviation, and how much its gain varies in that unit."""

    centre: NDArray[np.float32]
    scale: NDArray[np.float32]
    gain_sd: NDArray[np.float32]


def measure(examples: Examples, recipe: Recipe, rng: np.random.Generator) -> Scales:
    """Measure the markers on some of the samples, with equal weights."""
    if not recipe.standardise:
        zeros = np.zeros(examples.n_markers, np.float32)
        return Scales(centre=zeros, scale=zeros + 1, gain_sd=zeros.copy())
    chosen = examples.take(rng.permutation(len(examples))[:MEASURED_SAMPLES])
    subsamples = [examples.read(sample, MEASURED_CELLS, rng) for sample in chosen.last]
    means = np.stack([cells.mean(axis=0, dtype=np.float64) for cells in subsamples])
    variances = np.stack([cells.var(axis=0, dtype=np.float64) for cells in subsamples])
    scale = np.sqrt(variances.mean(axis=0) + means.var(axis=0))
    scale[scale == 0] = 1
    gain_sd = recipe.gain_margin * _bright_spread(subsamples, chosen.strata) / scale
    gain_sd = np.minimum(gain_sd, STRONGEST_GAIN)
    return Scales(*np.array([means.mean(axis=0), scale, gain_sd], np.float32))


def _bright_spread(subsamples: list[NDArray[np.float32]], strata: NDArray[np.int64]) -> NDArray:
    """Return how each marker's bright level varies among samples of like outcome.

    What separates the outcomes is not counted, so the augmentation imitates nuisance only.
    """
    reference = marker_levels(np.concatenate(subsamples)[:: 1 + len(subsamples) // 50])
    bright = np.stack([levels_near(cells, reference)[1] for cells in subsamples])
    for stratum in np.unique(strata):
        bright[strata == stratum] -= np.median(bright[strata == stratum], axis=0)
    return MAD_TO_SD * np.median(np.abs(bright), axis=0)


def cells_for_bags(
    examples: Examples, sample: int, most: int, recipe: Recipe, rng: np.random.Generator
) -> NDArray[np.float32]:
    """Return (markers, cells), long enough for a bag. Any run of its columns is a random bag."""
    if recipe.fresh_bags:
        enough = max(ENOUGH_CELLS, recipe.bag_size, int(QUICK_SHARE * examples.n_cells[sample]))
        columns = np.ascontiguousarray(examples.read(sample, min(most, enough), rng).T)
        repeats = math.ceil(recipe.bag_size / columns.shape[1])
        return np.tile(columns, repeats) if repeats > 1 else columns
    # A fixed bag is the same in every fit.
    sample_rng = stream(0, "bag", sample)
    cells = examples.read(sample, 10 * recipe.bag_size, sample_rng)
    rows = sample_rng.integers(len(cells), size=recipe.bag_size)
    return np.ascontiguousarray(cells[rows].T)


def batches(
    examples: Examples, recipe: Recipe, scales: Scales, rng: np.random.Generator
) -> Iterator[tuple[NDArray[np.int64], Bags]]:
    """Yield each step's examples and their bags, one for each visit, for ever.

    Fresh bags have random gains, and overwrite those of the step before. A missed visit gets a bag
    of the last one.
    """
    size = min(recipe.batch_size, len(examples))
    samples = np.where(examples.samples < 0, examples.last[:, None], examples.samples)
    bags = aligned((examples.n_markers, size * samples.shape[1], recipe.bag_size))
    most_cells, n_held = _capacity(examples, recipe)
    if n_held < len(examples):
        turn_steps = max(STEPS_PER_TURN, EPOCHS_PER_TURN * n_held // size)
    elif recipe.fresh_bags and most_cells < min(examples.n_cells.max(), MOST_CELLS_PER_SAMPLE):
        # Memory cuts the samples short, so their cells are subsampled again halfway.
        turn_steps = math.ceil(recipe.steps / 2)
    else:
        turn_steps = None  # the first turn never ends
    for turn in _rounds(len(examples), n_held, rng):
        cells_of: dict[int, NDArray[np.float32]] = {}  # frees the last turn's first
        for sample in np.unique(samples[turn]):
            cells_of[sample] = cells_for_bags(examples, sample, most_cells, recipe, rng)
        for step, rows in enumerate(_rounds(len(turn), size, rng)):
            if step == turn_steps:
                break
            chosen = [cells_of[sample] for sample in samples[turn[rows]].ravel()]
            yield turn[rows], _filled(bags, chosen, scales, rng) if recipe.fresh_bags else chosen


def _capacity(examples: Examples, recipe: Recipe) -> tuple[int, int]:
    """Return how many cells to hold of a sample, and how many examples to hold at once."""
    room = MOST_HELD_VALUES // (examples.n_markers * examples.samples.shape[1])
    most = int(np.clip(room // len(examples), 2 * recipe.bag_size, MOST_CELLS_PER_SAMPLE))
    if recipe.fresh_bags and _fits_at_once(examples, most, recipe.bag_size):
        return most, len(examples)
    each = most if recipe.fresh_bags else recipe.bag_size
    return most, min(max(room // each, recipe.batch_size), len(examples))


def _fits_at_once(examples: Examples, most: int, bag_size: int) -> bool:
    """Tell whether there is room for all samples, as some may have fewer than `most` cells."""
    n_read = np.minimum(examples.n_cells[examples.present], most)
    n_held = n_read * np.ceil(bag_size / n_read)
    return n_held.sum() * examples.n_markers <= MOST_HELD_VALUES


def _rounds(n_items: int, size: int, rng: np.random.Generator) -> Iterator[NDArray[np.int64]]:
    """Yield groups of exactly `size` items, from one shuffle after another."""
    while True:
        yield from rng.permutation(n_items)[: n_items - n_items % size].reshape(-1, size)


def _filled(
    bags: NDArray, sources: list[NDArray], scales: Scales, rng: np.random.Generator
) -> NDArray[np.float32]:
    """Copy a run of each sample's cells from a random place, with random gains."""
    starts = rng.integers([cells.shape[1] for cells in sources])
    gains = rng.standard_normal((len(sources), len(bags)), np.float32) * scales.gain_sd
    for place, cells in enumerate(sources):
        fill_bag(bags, place, cells, starts[place], gains[place], scales.scale)
    return bags


def aligned(shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Return an empty array that starts at a multiple of `ALIGNMENT`."""
    size = int(np.prod(shape))
    space = np.empty(size + ALIGNMENT, np.float32)
    start = -space.ctypes.data % ALIGNMENT // space.itemsize
    return space[start : start + size].reshape(shape)
