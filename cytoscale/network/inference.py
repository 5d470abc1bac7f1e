"""A trained network as plain matrices, and inference with it.

Standardisation and batch normalisation are already folded into the layers, so a network reads
cells as they are. The cell layers' activations are pooled over a sample's cells. That gives its
pool, one number per filter, and the head reads that.
A score is the probability of the positive class, or a continuous outcome in its own units.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logsumexp, softmax

from cytoscale.kernels.dense import Stack

# Added to the mean activation before its logarithm: rarer responses than this hardly count.
POOL_FLOOR = 1e-3
# Few enough for a layer's input and output to stay in cache.
CELLS_PER_SLICE = 5120

# With "log-mean" the pool is the mean, and the head takes its logarithm.
Pooling = Literal["log-mean", "mean", "max"]
Kind = Literal["binary", "classes", "continuous"]


class Layer(NamedTuple):
    """The map x @ weights + bias, with `weights` (inputs, outputs) and `bias` (outputs,)."""

    weights: NDArray[np.float64]
    bias: NDArray[np.float64]

    def of(self, values: NDArray) -> NDArray:
        """Map (inputs, n) to (outputs, n), in the precision of `values`."""
        mapped = self.weights.T.astype(values.dtype) @ values
        mapped += self.bias.astype(values.dtype)[:, None]
        return mapped

    def after_scaling(self, centre: NDArray[np.floating], scale: NDArray[np.floating]) -> "Layer":
        """Return the layer that does to x what this one does to (x - centre) / scale."""
        weights = self.weights / scale[:, None]
        return Layer(weights, self.bias - centre @ weights)


class LayerValues(NamedTuple):
    """A layer's values, (units, n), before and after its ReLU, sigmoid or softmax."""

    before: NDArray
    after: NDArray


class Context(NamedTuple):
    """What the head reads about samples besides their own pools. One row serves for any n."""

    covariates: NDArray[np.float64]  # (samples, covariates)
    # The pools of each sample's subject, (samples, members, visits, filters). A missed visit is
    # NaN, and the sample's own, at place `visit`, is overruled by the pool that the head is given.
    series: NDArray[np.float64]
    visit: NDArray[np.int64]  # (samples,)

    @classmethod
    def of(cls, pools: NDArray, covariates: NDArray, visits: NDArray[np.int64]) -> "Context":
        """`visits`, (samples, visits), holds rows of `pools`, and -1 for a missed visit."""
        series = np.where(visits[:, :, None, None] < 0, np.nan, pools[visits]).swapaxes(1, 2)
        is_own = visits == np.arange(len(visits))[:, None]
        return cls(covariates, series, is_own @ np.arange(visits.shape[1]))

    def take(self, rows: ArrayLike) -> "Context":
        """Return the context of some samples, or of one: a position, positions or a mask."""
        return Context(*(part[np.atleast_1d(rows)] for part in self))

    def member(self, index: int) -> "Context":
        """Return the context as one member of the ensemble sees it."""
        return self._replace(series=self.series[:, index : index + 1])


# For a network with neither covariates nor visits.
NO_CONTEXT = Context(np.zeros((1, 0)), np.zeros((1, 0, 0, 0)), np.zeros(1, np.int64))


@dataclass(frozen=True)
class Network:
    """Layers shared by all cells, a pool over cells, and the head's layers.

    A ReLU follows every layer but the head's last. Methods that take a context want this
    network's own: `context.member(index)`.
    """

    cell_layers: tuple[Layer, ...]
    head_layers: tuple[Layer, ...]
    pooling: Pooling = "log-mean"
    kind: Kind = "binary"
    # Of several classes, the one whose probability is the score. `dataclasses.replace` changes it.
    positive: int = -1
    # An LSTM over visits: from the pool, its change since the last visit and the state, to the
    # input, forget, candidate and output gates.
    recurrent: Layer | None = None

    @property
    def n_filters(self) -> int:
        return len(self.cell_layers[-1].bias)

    @property
    def has_linear_head(self) -> bool:
        """Whether `linear_score` is a weighted sum of what the head reads."""
        return not self.recurrent and len(self.head_layers) == 1 and self.kind != "classes"

    def cell_values(self, cells: NDArray[np.float32]) -> list[LayerValues]:
        """Return each cell layer's values, (units, cells), for (cells, markers)."""
        return _rectified(self.cell_layers, cells.T)

    def head_values(self, pools: NDArray, context: Context = NO_CONTEXT) -> list[LayerValues]:
        """Return each head layer's values, (units, n), for pools (filters, n).

        The last layer has one unit, or one for each of several classes.
        """
        *hidden, output = self._head(self._head_input(pools), context)
        if self.kind == "binary":
            after = expit(output.before)
        elif self.kind == "classes":
            after = softmax(output.before, axis=0)
        else:
            after = output.before
        return [*hidden, LayerValues(output.before, after)]

    def linear_score(self, pools: NDArray, context: Context = NO_CONTEXT) -> NDArray[np.float64]:
        """Return the positive class's log odds, or the continuous outcome, for (filters, n)."""
        return self._linear_score(self._head_input(pools), context)

    def score_shifts(self, pool: NDArray, shifts: NDArray, context: Context) -> NDArray[np.float64]:
        """Return how `linear_score` moves with each shift, (filters, n), of what the head reads."""
        after = self._linear_score(self._head_input(pool) + shifts, context)
        return after - self.linear_score(pool, context)

    def _linear_score(self, inputs: NDArray, context: Context) -> NDArray[np.float64]:
        output = self._head(inputs, context)[-1].before
        if self.kind != "classes":
            return output[0]
        return output[self.positive] - logsumexp(np.delete(output, self.positive, 0), axis=0)

    def _head_input(self, pools: NDArray) -> NDArray[np.float64]:
        """Return pools on the scale that the head reads them on."""
        pools = np.asarray(pools, np.float64)
        return np.log(pools + POOL_FLOOR) if self.pooling == "log-mean" else pools

    def _head(self, inputs: NDArray, context: Context) -> list[LayerValues]:
        if self.recurrent:
            inputs = self._lstm_state(inputs, context)
        if n_covariates := context.covariates.shape[1]:
            covariates = np.broadcast_to(context.covariates.T, (n_covariates, inputs.shape[1]))
            inputs = np.vstack([inputs, covariates])
        return _rectified(self.head_layers, inputs)

    def _lstm_state(self, this_visit: NDArray, context: Context) -> NDArray[np.float64]:
        """Return the state after each subject's last visit. A missed visit changes nothing."""
        assert self.recurrent
        state = memory = np.zeros((len(self.recurrent.bias) // 4, this_visit.shape[1]))
        previous = np.full(this_visit.shape, np.nan)
        for visit, stored in enumerate(context.series[:, 0].transpose(1, 2, 0)):
            inputs = np.where(context.visit == visit, this_visit, self._head_input(stored))
            gates = self.recurrent.of(np.vstack([inputs, np.nan_to_num(inputs - previous), state]))
            input_gate, forget_gate, candidate, output_gate = np.split(gates, 4)
            updated = expit(forget_gate) * memory + expit(input_gate) * np.tanh(candidate)
            missed = np.isnan(inputs[0])
            previous = np.where(missed, previous, inputs)
            memory = np.where(missed, memory, updated)
            state = np.where(missed, state, expit(output_gate) * np.tanh(updated))
        return state


Ensemble = Sequence[Network]


def _rectified(layers: Sequence[Layer], values: NDArray) -> list[LayerValues]:
    by_layer = []
    for layer in layers:
        before = layer.of(values)
        values = np.maximum(before, 0)
        by_layer.append(LayerValues(before, values))
    return by_layer


def cell_stack(ensemble: Ensemble) -> Stack:
    return Stack.of([network.cell_layers for network in ensemble])


def slices(n_cells: int, step: int = CELLS_PER_SLICE) -> Iterator[slice]:
    return (slice(start, start + step) for start in range(0, n_cells, step))


class PartialPool(NamedTuple):
    """Part of a sample on its way to a pool. The parts from a sample's blocks `join`."""

    total: NDArray[np.float64]  # (members, filters): the sum of activations, or the highest
    n_cells: int
    is_max: bool

    def join(self, other: "PartialPool") -> "PartialPool":
        total = np.maximum(self.total, other.total) if self.is_max else self.total + other.total
        return PartialPool(total, self.n_cells + other.n_cells, self.is_max)

    @property
    def pools(self) -> NDArray[np.float64]:
        """The mean or the highest activation, (members, filters); zero without cells."""
        return self.total if self.is_max else self.total / max(self.n_cells, 1)


def pool_cells(ensemble: Ensemble, cells: NDArray[np.float32]) -> PartialPool:
    """Pool (cells, markers) for each member. `pool_cells(...).pools` serves for a whole sample."""
    is_max = ensemble[0].pooling == "max"
    return PartialPool(cell_stack(ensemble).pooled(cells, is_max), len(cells), is_max)


def outputs(
    ensemble: Ensemble, pools: NDArray[np.float64], context: Context = NO_CONTEXT
) -> NDArray[np.float64]:
    """Return the members' mean output, (samples, 1 or classes), for (samples, members, filters)."""
    by_member = [
        network.head_values(pools[:, index].T, context.member(index))[-1].after
        for index, network in enumerate(ensemble)
    ]
    return np.mean(by_member, axis=0).T


def scores(
    ensemble: Ensemble, pools: NDArray[np.float64], context: Context = NO_CONTEXT
) -> NDArray[np.float64]:
    """Return the members' mean score, (samples,), for pools (samples, members, filters)."""
    return outputs(ensemble, pools, context)[:, ensemble[0].positive]
