"""CellCnn (Arvaniti and Claassen 2017): one layer of filters, each pooled over its top cells."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax
from sklearn.preprocessing import StandardScaler

from cytoscale.baselines.common import cells_of, combined_cells
from cytoscale.network.adam import Adam
from cytoscale.network.examples import Examples
from cytoscale.network.fitting import mean_loss
from cytoscale.network.inference import Kind

RUNS = 15  # networks trained, each with a random width and learning rate
KEPT_RUNS = 3  # the best on validation data, whose outputs are averaged
TOP_SHARES = (0.0001, 0.01, 0.05, 0.2, 1.0)  # of the cells that a filter is pooled over
SUBSETS_PER_CLASS = 1000
SUBSET_CELLS = 200
BATCH = 200  # subsets
EPOCHS = 20
PATIENCE = 5  # epochs without a lower validation loss
L2 = 1e-4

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

    def predict(self, subsets: NDArray[np.float32]) -> NDArray:
        pools, _ = self.pool(subsets)
        return self.respond(pools)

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
    scaler = StandardScaler().fit(combined_cells(train, rng)[0])
    continuous = train.kind == "continuous"
    centre, scale = (train.targets.mean(), train.targets.std()) if continuous else (0, 1)

    def subsets_of(examples: Examples) -> Subsets:
        sizes = np.bincount(examples.strata)[examples.strata]
        counts = np.ceil(SUBSETS_PER_CLASS / sizes).astype(int)
        parts = []
        for sample, count in zip(examples.last, counts, strict=True):
            cells = scaler.transform(cells_of(examples, sample, rng))
            parts.append(cells[rng.integers(len(cells), size=(count, SUBSET_CELLS))])
        return np.concatenate(parts), (examples.targets.repeat(counts) - centre) / scale

    inner = subsets_of(train.take(~is_validation))
    validation = subsets_of(train.take(is_validation))
    runs = [
        _fit(train, TOP_SHARES[index % len(TOP_SHARES)], inner, validation, rng)
        for index in range(RUNS)
    ]
    best = [run for _, run in sorted(runs, key=lambda pair: pair[0])[:KEPT_RUNS]]
    outputs = []
    for sample in wanted.last:
        cells = scaler.transform(cells_of(wanted, sample, rng))[None]
        outputs.append([run.predict(cells)[0] for run in best])
    return np.mean(outputs, axis=1, dtype=float) * scale + centre


def _fit(
    examples: Examples,
    top_share: float,
    train: Subsets,
    validation: Subsets,
    rng: np.random.Generator,
) -> tuple[float, CellCnn]:
    """Return the least validation loss, and the network of that epoch."""
    width = int(rng.integers(3, 10))
    rate = 10 ** rng.uniform(-3, -2)
    n_filter_weights = (examples.n_markers + 1) * width
    n_output_weights = (width + 1) * examples.n_outputs
    weights = rng.uniform(-0.05, 0.05, n_filter_weights + n_output_weights).astype(np.float32)

    def run_of(vector: NDArray[np.float32]) -> CellCnn:
        filters = vector[:n_filter_weights].reshape(-1, width)
        output = vector[n_filter_weights:].reshape(width + 1, -1)
        return CellCnn(filters, output, top_share, examples.kind)

    subsets, targets = train
    validation_subsets, validation_targets = validation
    optimiser = Adam(weights)
    runs = []
    losses = []
    for epoch in range(EPOCHS):
        for rows in np.array_split(rng.permutation(len(targets)), len(targets) // BATCH):
            kept = 2.0 * rng.integers(2, size=(len(rows), width))  # dropout of half
            optimiser.step(run_of(weights).gradient(subsets[rows], targets[rows], kept), rate)
        run = run_of(weights.copy())
        runs.append(run)
        losses.append(mean_loss(examples.kind, validation_targets, run.predict(validation_subsets)))
        if epoch - np.argmin(losses) >= PATIENCE:
            break
    return min(losses), runs[np.argmin(losses)]
