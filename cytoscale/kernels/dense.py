"""Several networks' rectified layers over many cells. BLAS is slow on so thin a product.

Cells go through all the layers a tile at a time, so that what lies between stays in the cache.
A response is the output of a network's last layer.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.jit import inlined, jit
from cytoscale.kernels.logarithms import log
from cytoscale.kernels.simd import BAND, LANES, filled, load, product, store

TILE = 128  # cells; more would push a layer out of the fastest cache

Floats = NDArray[np.float32]


class Replacements(NamedTuple):
    """Versions of one marker's values, to read in place of those that the cells have."""

    marker: int
    values: Floats  # (versions, cells)

    @classmethod
    def unchanged(cls, cells: Floats) -> "Replacements":
        return cls(0, cells[None, :, 0])


class Stack(NamedTuple):
    """Networks of one shape. Layers are padded with zeros to the size of the largest."""

    weights: Floats  # (networks, layers, units, inputs)
    biases: Floats  # (networks, layers, units)
    widths: NDArray[np.int64]  # the number of markers, and then of each layer's units

    @classmethod
    def of(cls, networks: Sequence[Sequence[tuple[NDArray, NDArray]]]) -> "Stack":
        """Each layer is given as its weights, (inputs, units), and its bias."""
        n_markers = len(networks[0][0][0])
        widths = np.array([n_markers, *(len(bias) for _, bias in networks[0])])
        n_units = widths[1:].max() + -widths[1:].max() % BAND
        biases = np.zeros((len(networks), len(widths) - 1, n_units), np.float32)
        weights = np.zeros((*biases.shape, max(n_markers, n_units)), np.float32)
        for network, layers in enumerate(networks):
            for layer, (matrix, bias) in enumerate(layers):
                weights[network, layer, : len(bias), : len(matrix)] = matrix.T
                biases[network, layer, : len(bias)] = bias
        return cls(weights, biases, widths)

    def responses(self, cells: Floats) -> Floats:
        """Return (networks, filters, cells) for (cells, markers)."""
        found = np.empty((*self._shape, _whole_tiles(len(cells))), np.float32)
        _responses(*self, *self._workspace(cells), found)
        return found[:, :, : len(cells)]

    def pooled(self, cells: Floats, is_max: bool) -> NDArray[np.float64]:
        """Return the sum or the highest of the responses, (networks, filters)."""
        return self.pooled_versions(cells, is_max, Replacements.unchanged(cells))[0]

    def pooled_versions(
        self, cells: Floats, is_max: bool, replacements: Replacements
    ) -> NDArray[np.float64]:
        """Like `pooled`, once for each version: (versions, networks, filters)."""
        marker, values = replacements
        if values.shape[1] != len(cells) or not 0 <= marker < cells.shape[1]:
            raise ValueError(f"{values.shape} values of marker {marker} do not fit {cells.shape}.")
        by_lane = np.zeros((len(values), *self._shape, LANES))
        _pooled(*self, *self._workspace(cells), marker, _plain(values), is_max, by_lane)
        return by_lane.max(axis=3) if is_max else by_lane.sum(axis=3)

    def log_sums(self, cells: Floats, scale: NDArray, offset: NDArray, factor: NDArray) -> Floats:
        """Return the sum over filters of factor × log(scale × response + offset).

        Those three are (networks, filters), and the result is (networks, cells).
        """
        terms = np.stack([scale, offset, factor], axis=2)
        found = np.empty((len(terms), _whole_tiles(len(cells))), np.float32)
        _log_sums(*self, *self._workspace(cells), _plain(terms), found)
        return found[:, : len(cells)]

    @property
    def _shape(self) -> tuple[int, int]:
        return len(self.weights), int(self.widths[-1])

    def _workspace(self, cells: Floats) -> tuple[Floats, Floats]:
        """Return the cells as the loops read them, and a tile for them and for each layer."""
        if cells.shape[1] != self.widths[0]:
            raise ValueError(f"Cells of shape {cells.shape} do not fit {self.widths[0]} markers.")
        tiles = np.zeros((len(self.widths), self.weights.shape[3], TILE), np.float32)
        return _plain(cells), tiles


def _plain(values: NDArray) -> Floats:
    """Return values in the one layout that the loops are compiled for."""
    return np.require(values, np.float32, ["C", "W"])


def _whole_tiles(n_cells: int) -> int:
    return n_cells + -n_cells % TILE


@inlined
def _fill(tile: NDArray, cells: NDArray, start: int) -> int:
    """Lay cells from `start` on in the tile's columns, and return how many there were."""
    n_cells = min(TILE, len(cells) - start)
    for marker in range(np.uint64(cells.shape[1])):
        for column in range(np.uint64(n_cells)):
            tile[marker, column] = cells[np.uint64(start) + column, marker]
    return n_cells


@inlined
def _forward(weights: NDArray, biases: NDArray, widths: NDArray, tiles: NDArray) -> None:
    """Take the first tile through one network, whose response then lies in the last."""
    for layer in range(len(weights)):
        inputs = tiles[layer]
        outputs = tiles[layer + 1]
        matrix = weights[layer]
        bias = biases[layer]
        for row in range(0, widths[layer + 1], BAND):
            for column in range(0, TILE, LANES):
                a, b, c, d = product(matrix, row, inputs, column, widths[layer])
                store(outputs, (row, column), max(0, a + bias[np.uint64(row)]))
                store(outputs, (row + 1, column), max(0, b + bias[np.uint64(row + 1)]))
                store(outputs, (row + 2, column), max(0, c + bias[np.uint64(row + 2)]))
                store(outputs, (row + 3, column), max(0, d + bias[np.uint64(row + 3)]))


@jit
def _responses(
    weights: NDArray,
    biases: NDArray,
    widths: NDArray,
    cells: NDArray,
    tiles: NDArray,
    found: NDArray,
) -> None:
    response = tiles[-1]
    for start in range(0, len(cells), TILE):
        _fill(tiles[0], cells, start)
        for network in range(len(weights)):
            _forward(weights[network], biases[network], widths, tiles)
            for row in range(widths[-1]):
                for column in range(0, TILE, LANES):
                    store(found, (network, row, start + column), load(response, (row, column)))


@jit
def _pooled(
    weights: NDArray,
    biases: NDArray,
    widths: NDArray,
    cells: NDArray,
    tiles: NDArray,
    marker: int,
    values: NDArray,
    is_max: bool,
    by_lane: NDArray,
) -> None:
    for start in range(0, len(cells), TILE):
        n_cells = _fill(tiles[0], cells, start)
        for version in range(len(values)):
            for column in range(np.uint64(n_cells)):
                tiles[0, np.uint64(marker), column] = values[version, np.uint64(start) + column]
            for network in range(len(weights)):
                _forward(weights[network], biases[network], widths, tiles)
                _gather(tiles[-1], n_cells, is_max, by_lane[version, network])


@inlined
def _gather(response: NDArray, n_cells: int, is_max: bool, by_lane: NDArray) -> None:
    """Take a tile's responses into the pools, (filters, lanes). The tile is overwritten."""
    if n_cells < TILE:
        # No response is below zero, so that zeros change neither kind of pool.
        for row in range(len(by_lane)):
            for column in range(n_cells, TILE):
                response[row, column] = 0
    for row in range(np.uint64(len(by_lane))):
        pool = filled(0)
        for column in range(0, TILE, LANES):
            part = load(response, (row, column))
            pool = max(pool, part) if is_max else pool + part
        store(response, (row, 0), pool)
    for row in range(np.uint64(len(by_lane))):
        for lane in range(np.uint64(LANES)):
            total = by_lane[row, lane]
            value = response[row, lane]
            by_lane[row, lane] = max(total, value) if is_max else total + value


@jit
def _log_sums(
    weights: NDArray,
    biases: NDArray,
    widths: NDArray,
    cells: NDArray,
    tiles: NDArray,
    terms: NDArray,
    found: NDArray,
) -> None:
    response = tiles[-1]
    for start in range(0, len(cells), TILE):
        _fill(tiles[0], cells, start)
        for network in range(len(weights)):
            _forward(weights[network], biases[network], widths, tiles)
            for column in range(0, TILE, LANES):
                total = filled(0)
                for row in range(np.uint64(widths[-1])):
                    scale = terms[network, row, 0]
                    offset = terms[network, row, 1]
                    factor = terms[network, row, 2]
                    total += factor * log(scale * load(response, (row, column)) + offset)
                store(found, (network, start + column), total)
