"""ΔY: how far a sample's score moves when copies of one cell replace a share of its cells.

The sample that takes the copies is the host. Replacement only moves its pool, the pooled activation
of each filter, so no cell is run through the network twice. `pools` is the host's, (members,
filters), and `context` its single row; `cells` need not come from it. With max pooling a sample's
own cells cannot raise its pool, so they need another host.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from cytoscale.kernels.jit import inlined, jit
from cytoscale.kernels.logarithms import log1p
from cytoscale.network.inference import (
    NO_CONTEXT,
    POOL_FLOOR,
    Context,
    Ensemble,
    Network,
    cell_stack,
    slices,
)

REPLACED_SHARE = 0.05
LARGEST_SHIFT = 700.0  # of log odds; exp(-700) is about the least that a float64 holds
HALVINGS = 10  # bring any such shift within reach of a short series


def probability_change(before: NDArray[np.float64], shifts: NDArray[np.float32]) -> NDArray:
    """Return the members' mean change of probability, (cells,), when their log odds shift.

    `before` is (members,), and `shifts` is (members, cells).
    """
    total = np.zeros(shifts.shape[1])
    for log_odds, own_shifts in zip(before, shifts, strict=True):
        _add_changes(expit(log_odds), expit(-log_odds), own_shifts, total)
    return total / len(before)


@jit
def _add_changes(probability: float, complement: float, shifts: NDArray, total: NDArray) -> None:
    # Next to 1 two probabilities would round to the same number. This form subtracts neither.
    for cell in range(len(shifts)):
        shift = np.float64(shifts[cell])
        left, lost = _decay(abs(shift))
        if shift > 0:
            divisor = probability + complement * left
        else:
            divisor = -(complement + probability * left)
        total[cell] += probability * complement * lost / divisor


@inlined
def _decay(x: float) -> tuple[float, float]:
    """Return exp(-x) and 1 - exp(-x), each to its own precision. Unlike `exp`, this vectorises."""
    y = min(x, LARGEST_SHIFT) / 2**HALVINGS
    tail = 1 - y / 5 * (1 - y / 6 * (1 - y / 7 * (1 - y / 8)))
    lost = y * (1 - y / 2 * (1 - y / 3 * (1 - y / 4 * tail)))
    left = 1 - lost
    for _ in range(HALVINGS):
        lost += lost * left
        left *= left
    return left, lost


def exact_delta_y(
    ensemble: Ensemble,
    cells: NDArray[np.float32],
    pools: NDArray[np.float64],
    kept: NDArray[np.float64],
    share: float = REPLACED_SHARE,
    context: Context = NO_CONTEXT,
) -> NDArray[np.float32]:
    """Return each cell's ΔY, averaged over members, when it overwrites particular cells.

    Those make up `share` of the host, and `kept` holds the pools of all its other cells.
    """
    if ensemble[0].has_linear_head and ensemble[0].pooling == "log-mean":
        shifts = _linear_shifts(ensemble, cells, pools, kept, share)
    else:
        shifts = _score_shifts(ensemble, cells, pools, kept, share, context)
    if ensemble[0].kind == "continuous":
        return shifts.mean(axis=0)
    before = [
        network.linear_score(pools[member][:, None], context.member(member))
        for member, network in enumerate(ensemble)
    ]
    return probability_change(np.concatenate(before), shifts).astype(np.float32)


def _linear_shifts(
    ensemble: Ensemble, cells: NDArray[np.float32], pools: NDArray, kept: NDArray, share: float
) -> NDArray[np.float32]:
    """Like `_score_shifts`, in one compiled pass, for a head that weighs the pools' logarithms."""
    weights = [network.head_layers[0].weights[: network.n_filters, 0] for network in ensemble]
    scale, offset = _relative_change(pools, kept, share)
    return cell_stack(ensemble).log_sums(cells, scale, 1 + offset, np.array(weights))


def _score_shifts(
    ensemble: Ensemble,
    cells: NDArray[np.float32],
    pools: NDArray,
    kept: NDArray,
    share: float,
    context: Context,
) -> NDArray[np.float32]:
    """Return how far each cell's replacement moves each `linear_score`, (members, cells)."""
    stack = cell_stack(ensemble)
    shifts = np.empty((len(ensemble), len(cells)), np.float32)
    for rows in slices(len(cells)):
        for member, response in enumerate(stack.responses(cells[rows])):
            network = ensemble[member]
            pool = pools[member][:, None]
            moved = _shift_of_head_input(network, response, pool, kept[member][:, None], share)
            shifts[member, rows] = network.score_shifts(pool, moved, context.member(member))
    return shifts


def _relative_change(pool: NDArray, rest: NDArray, share: float) -> tuple[NDArray, NDArray]:
    """Return the floored pool's relative change, as a scale of the response and an offset."""
    floored = pool + POOL_FLOOR
    return share / floored, ((1 - share) * rest - pool) / floored


def _shift_of_head_input(
    network: Network, response: NDArray[np.float32], pool: NDArray, rest: NDArray, share: float
) -> NDArray:
    """Return how far each cell's replacement moves what the head reads, (filters, cells)."""
    if network.pooling == "max":
        return np.maximum(rest, response) - pool
    if network.pooling == "mean":
        return (1 - share) * rest + share * response - pool
    # Taken of the relative change, the logarithms lose nothing in float32.
    scale, offset = _relative_change(pool, rest, share)
    response *= scale.astype(np.float32)
    response += offset.astype(np.float32)
    return log1p(response)


def expected_delta_y(
    ensemble: Ensemble,
    cells: NDArray[np.float32],
    pools: NDArray[np.float64],
    share: float = REPLACED_SHARE,
    context: Context = NO_CONTEXT,
) -> NDArray[np.float32]:
    """Return each cell's ΔY when the cells that it replaces are typical of the host."""
    return exact_delta_y(ensemble, cells, pools, pools, share, context)
