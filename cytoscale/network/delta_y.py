"""ΔY: how far a sample's score moves when copies of one cell replace a share of its cells.

The sample that takes the copies is the host. Replacement only moves its pool, the pooled activation
of each filter, so no cell is run through the network twice. `pools` is the host's, (members,
filters), and `context` its single row; `cells` need not come from it. With max pooling a sample's
own cells cannot raise its pool, so they need another host.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from cytoscale.kernels.logarithms import log1p
from cytoscale.network.inference import (
    NO_CONTEXT,
    POOL_FLOOR,
    Context,
    Ensemble,
    Network,
    activations,
    slices,
)

REPLACED_SHARE = 0.05


def probability_change(
    after: NDArray[np.float64], before: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the change of probability between two log odds; `before` holds one value."""
    # Next to 1 the two probabilities would round to the same number; their complements do not.
    side = -1.0 if before.item() > 0 else 1.0
    return side * (expit(side * after) - expit(side * before))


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
    contexts = [context.member(member) for member in range(len(ensemble))]
    scores_before = [
        network.linear_score(pools[member][:, None], contexts[member])
        for member, network in enumerate(ensemble)
    ]
    total = np.zeros(len(cells))
    for rows in slices(len(cells)):
        for member, response in enumerate(activations(ensemble, cells[rows])):
            network = ensemble[member]
            pool = pools[member][:, None]
            shift = _shift_of_head_input(network, response, pool, kept[member][:, None], share)
            before = scores_before[member]
            after = network.shifted_score(pool, before, shift, contexts[member])
            if network.kind == "continuous":
                total[rows] += after - before
            else:
                total[rows] += probability_change(after, before)
    return (total / len(ensemble)).astype(np.float32)


def _shift_of_head_input(
    network: Network, response: NDArray[np.float32], pool: NDArray, rest: NDArray, share: float
) -> NDArray:
    """Return how far each cell's replacement moves what the head reads, (filters, cells)."""
    if network.pooling == "max":
        return np.maximum(rest, response) - pool
    if network.pooling == "mean":
        return (1 - share) * rest + share * response - pool
    # Taken of the relative change, the logarithms lose nothing in float32.
    response *= (share / (pool + POOL_FLOOR)).astype(np.float32)
    response += (((1 - share) * rest - pool) / (pool + POOL_FLOOR)).astype(np.float32)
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
