"""UMAP's layout of some tens of thousands of cells (McInnes, Healy and Melville 2018)."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cytoscale.kernels.jit import inlined, jit
from cytoscale.kernels.logarithms import log
from cytoscale.kernels.neighbours import packed, search
from cytoscale.kernels.simd import LANES, Lanes, exp, filled, if_above, load, store
from cytoscale.kernels.transform import Cells

# A cell is isolated if the nearest of 256 random cells is far away: the median of 8 such tries.
PILOT_GROUPS = 8
PILOTS = 256 * PILOT_GROUPS
# Of the subsample. The rest is chosen blindly, so that a large population still looks large.
ISOLATED_PART = 1 / 3

# These four are umap-learn's, so that the maps look as its users expect.
EPOCHS = 200
REPELLED = 5  # random cells that a cell is pushed from, each time that an edge pulls it
LONGEST_STEP = np.float32(4)
FIRST_WIDTH = 10  # of the layout before the first epoch

TURN = 2**24  # an edge's phase is a whole number below this, and a weight of 1 adds as much
CURVE_STEPS = 20  # of Gauss and Newton's least squares, which settle in about ten


def isolation(pilots: Cells, cells: Cells) -> NDArray[np.float32]:
    """Return each cell's typical squared distance from its nearest in a group of random cells."""
    origin = pilots.mean(axis=0)
    lists = packed(pilots[None] - origin, PILOT_GROUPS)
    found = search(cells - origin, lists, np.zeros(len(cells), np.int16), PILOT_GROUPS)
    return np.median(found.squares, axis=1).ravel()[: len(cells)]


def rare_rows(isolations: NDArray, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Return `count` rows in random order, preferring the most isolated."""
    ranks = np.empty(len(isolations))
    ranks[np.argsort(-isolations)] = np.arange(1, len(ranks) + 1)
    # Ranks mean the same in any panel. By this power, about a third of the cells that are chosen
    # for their isolation are sure to be, and the chance of the others tails off.
    weights = ranks**-1.5
    # Priority sampling (Duffield, Lund and Thorup 2007).
    turns = rng.random(len(ranks)) / weights
    isolated, others = np.split(np.argsort(turns), [int(ISOLATED_PART * count)])
    blind = rng.choice(others, count - len(isolated), replace=False)
    return rng.permutation(np.r_[isolated, blind])


def layout(
    cells: Cells, distances: NDArray, nearest: NDArray, min_dist: float, rng: np.random.Generator
) -> NDArray[np.float32]:
    """Return (cells, 2), for `LANES` or more cells in random order.

    One thread moves the cells in a fixed order, so a seed gives one map.
    """
    if len(cells) < LANES:
        raise ValueError(f"A layout needs {LANES} cells, and has {len(cells)}.")
    graph = neighbour_graph(distances, nearest).tocoo()
    # Edges pull `LANES` at a time. In random order, those seldom share a cell.
    order = rng.permutation(graph.nnz)
    edges = np.c_[graph.row, graph.col].astype(np.uint32)[order]
    a, b = map(np.float32, curve_parameters(min_dist))
    positions = np.ascontiguousarray(_first_positions(cells, rng).T, np.float32)
    scratch = np.empty((2, 2, LANES), np.float32)
    for epoch, batches in enumerate(_batches_by_epoch(graph.data[order], rng)):
        # As the cells are in random order, a run of them gives each lane a random cell.
        runs = rng.integers(len(cells) - LANES + 1, size=(len(batches), REPELLED), dtype=np.uint32)
        rate = np.float32(1 - epoch / EPOCHS)
        _epoch(positions, edges, batches, runs, a, b, rate, scratch)
    return np.ascontiguousarray(positions.T)


def neighbour_graph(distances: NDArray, nearest: NDArray) -> sparse.csr_array:
    """Return the symmetric weights of the edges."""
    n_cells, n_others = nearest.shape
    weights = _memberships(distances, total=np.log2(n_others + 1))
    starts = np.arange(0, nearest.size + 1, n_others)
    graph = sparse.csr_array((weights.ravel(), nearest.ravel(), starts), shape=(n_cells, n_cells))
    return graph + graph.T - graph * graph.T


def curve_parameters(min_dist: float) -> tuple[float, float]:
    """Return a and b, so that 1 / (1 + a d^2b) is 1 up to `min_dist` and then falls as exp(-d)."""
    distances = np.linspace(0, 3, 300)[1:]  # at 0, every such curve is right
    wanted = np.exp(-np.maximum(distances - min_dist, 0))
    logs = 2 * np.log(distances)
    log_a, b = 0.0, 1.0
    for _ in range(CURVE_STEPS):
        curve = 1 / (1 + np.exp(log_a + b * logs))
        slope = curve * (curve - 1)
        step = np.linalg.lstsq(np.c_[slope, slope * logs], wanted - curve)[0]
        log_a += step[0]
        b += step[1]
    return np.exp(log_a), b


def _memberships(distances: NDArray, total: float) -> NDArray[np.float64]:
    """Return weights that fall from 1 at a cell's nearest neighbour, and that sum to `total`."""
    excess = distances - distances[:, :1]
    scale = excess.mean(axis=1, keepdims=True, dtype=float) + 1e-12
    # A bisection of each cell's bandwidth, on a log scale.
    for step in 8 * 0.5 ** np.arange(16):
        is_low = np.exp(-excess / scale).sum(axis=1, keepdims=True) < total
        scale *= np.exp(np.where(is_low, step, -step))
    return np.exp(-excess / scale)


def _first_positions(cells: Cells, rng: np.random.Generator) -> NDArray[np.float64]:
    """Start from principal components, which keeps like islands near each other."""
    centred = cells - cells.mean(axis=0, dtype=float)
    axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, [-1, -2]]
    # An axis's sign is arbitrary, and would otherwise mirror the map from one seed to the next.
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), [0, 1]])
    scores = centred @ axes
    scores += rng.normal(0, 1e-4, scores.shape)  # parts cells that coincide
    return FIRST_WIDTH * scores / np.ptp(scores, axis=0)


def _batches_by_epoch(weights: NDArray, rng: np.random.Generator) -> Iterator[NDArray[np.uint32]]:
    """Yield each epoch's edges as (batches, LANES). An edge of weight w is in every 1/w-th."""
    steps = np.rint(weights * TURN).astype(np.uint32)
    phases = rng.integers(TURN, size=len(weights), dtype=np.uint32)
    due = np.empty(len(weights), np.uint32)
    waiting = due[:0]  # too few for a batch
    for _ in range(EPOCHS):
        n_due = _take_due(steps, phases, due)
        edges = np.concatenate([waiting, due[:n_due]])
        batched, waiting = np.split(edges, [len(edges) - len(edges) % LANES])
        yield batched.reshape(-1, LANES)


@jit
def _take_due(steps: NDArray, phases: NDArray, due: NDArray) -> int:
    """Advance each edge's phase, fill `due` with those that complete a turn, and count them."""
    count = np.uint64(0)
    for edge in range(len(steps)):
        phase = phases[edge] + steps[edge]
        phases[edge] = phase % np.uint64(TURN)
        # Writing every edge is several times as quick as a branch that cannot be foreseen.
        due[count] = edge
        count += np.uint64(phase >= TURN)
    return int(count)


@jit
def _epoch(
    positions: NDArray,
    edges: NDArray,
    batches: NDArray,
    runs: NDArray,
    a: float,
    b: float,
    rate: float,
    scratch: NDArray,
) -> None:
    """Pull each edge's head and tail together, and push its head from random cells.

    `positions` is (2, cells), and `scratch` is (head or tail, x or y, LANES).
    """
    log_a = log(filled(a))
    for batch in range(len(batches)):
        for lane in range(LANES):
            for end in range(2):
                cell = edges[batches[batch, lane], end]
                scratch[end, 0, lane] = positions[0, cell]
                scratch[end, 1, lane] = positions[1, cell]
        x = load(scratch, (0, 0, 0))
        y = load(scratch, (0, 1, 0))

        dx = x - load(scratch, (1, 0, 0))
        dy = y - load(scratch, (1, 1, 0))
        squared = dx * dx + dy * dy + 1e-12
        pull = (b + b) * _logistic(log_a + b * log(squared)) / squared
        pull_x = _clipped(pull * dx)
        pull_y = _clipped(pull * dy)

        # All of the forces act on one place, so the processor works on them side by side.
        push_x = push_y = filled(0)
        for turn in range(REPELLED):
            dx = x - load(positions, (0, runs[batch, turn]))
            dy = y - load(positions, (1, runs[batch, turn]))
            squared = dx * dx + dy * dy + 1e-12
            push = (b + b) * _logistic(0 - log_a - b * log(squared)) / (0.001 + squared)
            push_x += _clipped(push * dx)
            push_y += _clipped(push * dy)

        store(scratch, (0, 0, 0), rate * (push_x - pull_x))
        store(scratch, (0, 1, 0), rate * (push_y - pull_y))
        store(scratch, (1, 0, 0), rate * pull_x)
        store(scratch, (1, 1, 0), rate * pull_y)
        for lane in range(LANES):
            for end in range(2):
                cell = edges[batches[batch, lane], end]
                positions[0, cell] += scratch[end, 0, lane]
                positions[1, cell] += scratch[end, 1, lane]


@inlined
def _logistic(x: Lanes) -> Lanes:
    """Return 1 / (1 + exp(-x))."""
    small = exp(max(min(x, 0 - x), -24))
    return if_above(x, 0, 1, small) / (1 + small)


@inlined
def _clipped(step: Lanes) -> Lanes:
    return min(max(step, -LONGEST_STEP), LONGEST_STEP)
