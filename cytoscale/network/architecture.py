"""A network in training: its weights as one vector, and folding that into a `Network`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.network.examples import Examples
from cytoscale.network.inference import Kind, Layer, Network, Pooling
from cytoscale.network.recipe import Recipe

NORM_EPSILON = 1e-3  # Keras's default for batch normalisation
MEMORY_UNITS = 16  # of the LSTM over visits


class Weights(NamedTuple):
    """One layer. `gamma` and `beta` are its batch normalisation's, and empty if it has none."""

    kernel: Any  # (outputs, inputs)
    bias: Any  # (outputs, 1), as are the rest
    gamma: Any
    beta: Any


class Units(NamedTuple):
    """The centre and scale by which markers, covariates and targets were standardised."""

    markers: tuple[NDArray, NDArray]
    covariates: tuple[NDArray, NDArray]
    targets: tuple[NDArray, NDArray]


@dataclass(frozen=True)
class Architecture:
    """All that a compiled step depends on. Fits that agree on it share one compilation."""

    cell_widths: tuple[int, ...]  # from the markers on
    head_widths: tuple[int, ...]  # from the head's input to the outputs
    pooling: Pooling
    kind: Kind
    visits: int
    pretrained: bool  # the cell layers are already folded
    frozen: bool
    fresh_bags: bool

    @classmethod
    def of(cls, recipe: Recipe, examples: Examples, pretrained: bool = False) -> "Architecture":
        visits = examples.samples.shape[1]
        pooled = MEMORY_UNITS if visits > 1 else recipe.cell_widths[-1]
        return cls(
            (examples.n_markers, *recipe.cell_widths),
            (pooled + examples.covariates.shape[1], *recipe.head_widths, examples.n_outputs),
            recipe.pooling,
            examples.kind,
            visits,
            pretrained,
            frozen=pretrained and not recipe.fine_tuning,
            fresh_bags=recipe.fresh_bags,
        )

    @property
    def depth(self) -> int:
        return len(self.cell_widths) - 1

    @property
    def layers(self) -> list[tuple[int, int, bool]]:
        """Inputs, outputs and whether normalised: for the cell layers, any LSTM, and the head."""
        layers = [(*widths, not self.pretrained) for widths in pairwise(self.cell_widths)]
        if self.visits > 1:
            # It reads a pool, that pool's change and its own state, and has four gates.
            layers.append((2 * self.cell_widths[-1] + MEMORY_UNITS, 4 * MEMORY_UNITS, False))
        return layers + [(*widths, True) for widths in pairwise(self.head_widths)]

    @property
    def size(self) -> int:
        """The number of weights."""
        return sum(
            outputs * sum(_part_columns(inputs, normalised))
            for inputs, outputs, normalised in self.layers
        )

    def unpack(self, vector: Any, reshape: Callable = np.reshape) -> list[Weights]:
        """Return the vector's parts, as views if it is an array."""
        layers = []
        start = 0
        for inputs, outputs, normalised in self.layers:
            parts = []
            for columns in _part_columns(inputs, normalised):
                parts.append(reshape(vector[start : start + outputs * columns], (outputs, columns)))
                start += outputs * columns
            layers.append(Weights(*parts))
        return layers

    def initial(self, selectivity: float, rng: np.random.Generator) -> NDArray[np.float32]:
        """Return Glorot-uniform kernels, with normalisation that changes nothing."""
        vector = np.zeros(self.size, np.float32)
        layers = self.unpack(vector)
        for kernel, _, gamma, _ in layers:
            limit = np.sqrt(6 / sum(kernel.shape))
            kernel[:] = rng.uniform(-limit, limit, kernel.shape)
            gamma[:] = 1
        layers[self.depth - 1].beta[:] = -selectivity
        return vector

    def adopt(self, vector: NDArray[np.float32], source: Sequence[Layer], units: Units) -> None:
        """Set the cell layers to those of a trained network."""
        centre, scale = units.markers
        first = source[0].after_scaling(-centre / scale, 1 / scale)
        for target, layer in zip(self.unpack(vector), (first, *source[1:]), strict=False):
            target.kernel[:] = layer.weights.T
            target.bias[:, 0] = layer.bias

    def folded(self, vector: NDArray, statistics: Sequence[NDArray], units: Units) -> Network:
        """Return the network, given each normalisation's (mean, variance) in the order of use."""
        layers = []
        moments = iter(statistics)
        for index, (kernel, bias, gamma, beta) in enumerate(self.unpack(vector.astype(float))):
            layer = Layer(kernel.T, bias[:, 0])
            if gamma.size:
                mean, variance = next(moments)
                stretch = gamma[:, 0] / np.sqrt(variance + NORM_EPSILON)
                layer = Layer(kernel.T * stretch, beta[:, 0] + (layer.bias - mean) * stretch)
            elif index == self.depth:  # the LSTM, whose inputs are normalised instead
                mean, variance = next(moments)
                layer = _after_scaling_some(layer, 0, mean, np.sqrt(variance + NORM_EPSILON))
            layers.append(layer)
        head = self.depth + 1 if self.visits > 1 else self.depth
        layers[0] = layers[0].after_scaling(*units.markers)
        first_covariate = self.head_widths[0] - len(units.covariates[0])
        layers[head] = _after_scaling_some(layers[head], first_covariate, *units.covariates)
        centre, scale = units.targets
        layers[-1] = Layer(layers[-1].weights * scale, layers[-1].bias * scale + centre)
        return Network(
            tuple(layers[: self.depth]),
            tuple(layers[head:]),
            self.pooling,
            self.kind,
            recurrent=layers[self.depth] if self.visits > 1 else None,
        )


def _part_columns(inputs: int, normalised: bool) -> tuple[int, int, int, int]:
    """Return how many columns each field of a layer's `Weights` has."""
    return (inputs, 1, 1, 1) if normalised else (inputs, 1, 0, 0)


def _after_scaling_some(layer: Layer, start: int, centre: NDArray, scale: NDArray) -> Layer:
    """Like `Layer.after_scaling`, for only the inputs from `start` that `centre` covers."""
    padding = start, len(layer.weights) - start - len(centre)
    return layer.after_scaling(np.pad(centre, padding), np.pad(scale, padding, constant_values=1))
