"""A trained network as plain matrices, and inference with it.

Standardisation and batch normalisation are already folded into the layers, so a network reads
cells as they are. The activation sums of a sample's blocks add up; the head reads their mean.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

# Added to the mean activation before its logarithm: rarer responses than this hardly count.
POOL_FLOOR = 1e-3
# Few enough for a layer's input and output to stay in cache.
CELLS_PER_SLICE = 2048


class Layer(NamedTuple):
    """The map x @ weights + bias, with `weights` (inputs, outputs) and `bias` (outputs,)."""

    weights: NDArray[np.float64]
    bias: NDArray[np.float64]

    def after_scaling(self, centre: NDArray[np.floating], scale: NDArray[np.floating]) -> "Layer":
        """Return the layer that does to x what this one does to (x - centre) / scale."""
        weights = self.weights / scale[:, None]
        return Layer(weights, self.bias - centre @ weights)


@dataclass(frozen=True)
class Network:
    """Layers shared by all cells, a mean over cells, its logarithm, and the head's layers.

    A ReLU follows every layer but the head's last.
    """

    cell_layers: tuple[Layer, ...]
    head_layers: tuple[Layer, ...]

    @property
    def n_filters(self) -> int:
        return len(self.cell_layers[-1].bias)

    def activations(self, cells: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the last cell layer's response, (filters, cells), to (cells, markers)."""
        response = cells.T
        for weights, bias in self.cell_layers:
            response = weights.T.astype(np.float32) @ response
            response += bias.astype(np.float32)[:, None]
            np.maximum(response, 0, out=response)
        return response

    def activation_sums(self, cells: NDArray[np.float32]) -> NDArray[np.float64]:
        """Return each filter's total response, which adds across a sample's blocks."""
        total = np.zeros(self.n_filters)
        for rows in slices(len(cells)):
            total += self.activations(cells[rows]).sum(axis=1)
        return total

    def log_odds(self, pools: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the positive class's log odds, (n,), for mean activations (filters, n)."""
        *hidden, output = self.head_layers
        response = np.log(pools + POOL_FLOOR)
        for weights, bias in hidden:
            response = np.maximum(weights.T @ response + bias[:, None], 0)
        return (output.weights.T @ response)[0] + output.bias[0]


Ensemble = Sequence[Network]


def slices(n_cells: int) -> Iterator[slice]:
    return (slice(start, start + CELLS_PER_SLICE) for start in range(0, n_cells, CELLS_PER_SLICE))


def activation_sums(ensemble: Ensemble, cells: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return the total response to (cells, markers) as (members, filters); blocks add up."""
    return np.stack([network.activation_sums(cells) for network in ensemble])


def scores(ensemble: Ensemble, pools: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the members' mean probability, (samples,), for (samples, members, filters) pools."""
    log_odds = [network.log_odds(pools[:, i].T) for i, network in enumerate(ensemble)]
    return expit(log_odds).mean(axis=0)
