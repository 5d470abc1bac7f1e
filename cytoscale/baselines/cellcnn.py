"""CellCnn (Arvaniti and Claassen 2017): one layer of filters, each pooled over its top cells."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax
from sklearn.preprocessing import StandardScaler

from cytoscale.baselines.common import cells_of, pooled
from cytoscale.network.adam import Adam
from cytoscale.network.examples import Examples
from cytoscale.network.fitting import mean_loss
from cytoscale.network.inference import Kind

RUNS, KEPT_RUNS = 15, 3
TOP_SHARES = (0.0001, 0.01, 0.05, 0.2, 1.0)
SUBSETS_PER_CLASS, SUBSET_CELLS, BATCH = 1000, 200, 200
EPOCHS, PATIENCE, L2 = 20, 5, 1e-4

Subsets = tuple[NDArray[np.float32], NDArray[np.float64]]  # (subsets, cells, markers), targets


class CellCnn(NamedTuple):
    """One network. The last row of each matrix is its bias."""

    filters: NDArray[np.float32]  # (markers + 1, filters)
    output: NDArray[np.float32]  # (filters + 1, outputs)
    top_share: float
    kind: Kind

    def pool(self, subsets: NDArray[np.float32]) -> tuple[NDArray, NDArray]:
        """Return the pools, (subsets, filters), and each cell's weight in them."""
        response = self.filters[:-1].T @ subsets.swapaxes(1, 2) + self.filters[-1][:, None]
        top = max(1, int(self.top_share * subsets.shape[1]))
        lowest = np.partition(response, -top, axis=2)[:, :, -top, None]
        counted = ((response >= lowest) & (response > 0)) / np.float32(top)
        return (counted * response).sum(axis=2), counted

    def respond(self, pools: NDArray) -> NDArray:
        linear = pools @ self.output[:-1] + self.output[-1]
        if self.kind == "continuous":
            return linear
        return expit(linear) if self.kind == "binary" else softmax(linear, axis=1)

    def gradient(self, subsets: NDArray, targets: NDArray, kept: NDArray) -> NDArray:
        """Return the penalised loss's gradient, flat. `kept` is dropout's factor on the pools."""
        pools, counted = self.pool(subsets)
        n_outputs = self.output.shape[1]
        truth = np.eye(n_outputs)[targets.astype(int)] if n_outputs > 1 else targets[:, None]
        error = (self.respond(pools * kept) - truth) / len(targets)
        by_pool = error @ self.output[:-1].T * kept
        filters = np.einsum("sf,sfm->mf", by_pool, counted @ subsets) + 2 * L2 * self.filters[:-1]
        output = (pools * kept).T @ error + 2 * L2 * self.output[:-1]
        biases = (by_pool * counted.sum(axis=2)).sum(axis=0)
        return np.r_[filters.ravel(), biases, output.ravel(), error.sum(axis=0)]


def predict(
    train: Examples, is_validation: NDArray[np.bool_], wanted: Examples, rng: np.random.Generator
) -> NDArray[np.float64]:
    scaler = StandardScaler().fit(pooled(train, rng)[0])
    continuous = train.kind == "continuous"
    centre, scale = (train.targets.mean(), train.targets.std()) if continuous else (0, 1)

    def subsets_of(examples: Examples) -> Subsets:
        sizes = np.bincount(examples.strata)[examples.strata]
        counts = -(-SUBSETS_PER_CLASS // sizes)
        parts = []
        for sample, count in zip(examples.last, counts, strict=True):
            cells = scaler.transform(cells_of(examples, sample, rng))
            parts.append(cells[rng.integers(len(cells), size=(count, SUBSET_CELLS))])
        return np.concatenate(parts), (examples.targets.repeat(counts) - centre) / scale

    inner, validation = (
        subsets_of(train.take(~is_validation)),
        subsets_of(train.take(is_validation)),
    )
    runs = [
        _fit(train, TOP_SHARES[index % len(TOP_SHARES)], inner, validation, rng)
        for index in range(RUNS)
    ]
    best = [run for _, run in sorted(runs, key=lambda pair: pair[0])[:KEPT_RUNS]]
    samples = (scaler.transform(cells_of(wanted, sample, rng))[None] for sample in wanted.last)
    each = [[run.respond(run.pool(cells)[0])[0] for run in best] for cells in samples]
    return np.mean(each, axis=1, dtype=float) * scale + centre


def _fit(
    like: Examples, top_share: float, train: Subsets, validation: Subsets, rng: np.random.Generator
) -> tuple[float, CellCnn]:
    """Return the least validation loss, and the network of that epoch."""
    width, rate = int(rng.integers(3, 10)), 10 ** rng.uniform(-3, -2)
    cut = (like.n_markers + 1) * width
    weights = rng.uniform(-0.05, 0.05, cut + (width + 1) * like.n_outputs).astype(np.float32)

    def run_of(vector: NDArray[np.float32]) -> CellCnn:
        filters, output = vector[:cut].reshape(-1, width), vector[cut:].reshape(width + 1, -1)
        return CellCnn(filters, output, top_share, like.kind)

    optimiser, losses, runs = Adam(weights), list[float](), []
    while len(losses) < EPOCHS and (not losses or np.argmin(losses) >= len(losses) - PATIENCE):
        for rows in np.array_split(rng.permutation(len(train[1])), len(train[1]) // BATCH):
            kept = 2.0 * rng.integers(2, size=(len(rows), width))
            optimiser.step(run_of(weights).gradient(train[0][rows], train[1][rows], kept), rate)
        runs.append(run := run_of(weights.copy()))
        losses.append(mean_loss(like.kind, validation[1], run.respond(run.pool(validation[0])[0])))
    return min(losses), runs[np.argmin(losses)]
