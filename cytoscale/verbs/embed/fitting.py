"""Fitting a map: from a cohort's samples to its landmarks."""

from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.cell_map import SIDE
from cytoscale.data.subsampling import equal_counts, subsample_cells
from cytoscale.data.values import Values
from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.kernels.neighbours import nearest_others
from cytoscale.kernels.placement import FEWEST_LANDMARKS
from cytoscale.kernels.random_streams import stream
from cytoscale.kernels.transform import Cells
from cytoscale.kernels.umap import PILOTS, isolation, layout, rare_rows
from cytoscale.store import Store
from cytoscale.verbs.embed.options import Embed

CANDIDATES = 600_000  # cells to choose from: a population of 1 in 10,000 has 60 of them
AVERAGED = 5  # neighbours that a landmark's values are averaged with
MARGIN = 0.02  # of the map's side
PARTS = 8  # tasks that share a search


def fit_map(
    store: Store, values: Values, samples: list[str], options: Embed, executor: Executor
) -> xr.Dataset:
    """Return each `landmark`'s `centre` among the markers, and its `position` on the map."""
    if len(values.markers) < 2:
        raise InputError(f"A map needs two markers or more, and has only {values.markers[0]}.")
    counts = equal_counts(values.n_cells(store)[samples], CANDIDATES)
    by_sample = subsample_cells(store, values, executor.without_checkpoints(), counts, options.seed)
    n_cells = sum(map(len, by_sample.values()))
    if n_cells < FEWEST_LANDMARKS:
        raise InputError(
            f"A map needs {FEWEST_LANDMARKS} usable cells and has {n_cells}. "
            "Choose more --samples, or a wider --gate."
        )
    rng = stream(options.seed, "embed", "subsample")
    cells = keep_rare(np.concatenate(list(by_sample.values())), options.cells, rng, executor)
    centres, positions = landmarks_of(cells, options, executor)
    return xr.Dataset(
        {
            "centre": (("landmark", "map_marker"), centres),
            "position": (("landmark", "axis"), positions),
        },
        attrs={
            "verb": "embed",
            "values": values.provenance(),
            "neighbours": options.neighbours,
            "min_dist": options.min_dist,
        },
    )


def keep_rare(cells: Cells, count: int, rng: np.random.Generator, executor: Executor) -> Cells:
    """Return up to `count` cells in random order, preferring those that few others are like."""
    if len(cells) <= count:
        return rng.permutation(cells)
    pilots = rng.choice(cells, min(PILOTS, len(cells)), replace=False)
    parts = [cells[part] for part in _parts(len(cells))]
    work = partial(isolation, pilots)
    isolations = executor.without_checkpoints().map("Finding rare cells", work, parts)
    return cells[rare_rows(np.concatenate(isolations), count, rng)]


def landmarks_of(
    cells: Cells, options: Embed, executor: Executor
) -> tuple[Cells, NDArray[np.float32]]:
    """Return the centres and positions of cells that are in random order."""
    n_others = options.neighbours - 1  # UMAP counts a cell among its own neighbours
    search = partial(nearest_others, cells, max(n_others, AVERAGED))
    found = executor.without_checkpoints().map("Finding neighbours", search, _parts(len(cells)))
    distances, nearest = map(np.concatenate, zip(*found, strict=True))
    work = partial(
        _lay_out, cells, distances[:, :n_others], nearest[:, :n_others], options.min_dist
    )
    (positions,) = executor.map("Laying out", work, [options.seed])
    # Without its noise, a landmark draws cells of its own kind. Nor is it any donor's cell.
    centres = (cells + cells[nearest[:, :AVERAGED]].sum(axis=1)) / (1 + AVERAGED)
    return centres, _in_square(positions)


def _parts(n_cells: int) -> list[slice]:
    size = -(-n_cells // PARTS)
    return [slice(start, start + size) for start in range(0, n_cells, size)]


def _lay_out(
    cells: Cells, distances: NDArray, nearest: NDArray, min_dist: float, seed: int
) -> NDArray[np.float32]:
    return layout(cells, distances, nearest, min_dist, stream(seed, "embed", "layout"))


def _in_square(positions: NDArray[np.float32]) -> NDArray[np.float32]:
    """Scale the map to one square for all studies. FCS viewers hide values below zero."""
    middle = (positions.min(axis=0) + positions.max(axis=0)) / 2
    scale = SIDE * (1 - 2 * MARGIN) / np.ptp(positions, axis=0).max()
    return (positions - middle) * scale + SIDE / 2
