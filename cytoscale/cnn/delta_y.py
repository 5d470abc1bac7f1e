"""ΔY: how far a sample's score moves when copies of one cell replace a share of its cells.

Replacement only moves the mean activation, so no cell is run through the network twice.
Pools are mean activations over the whole sample, (members, filters); `cells` is any part of it.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from cytoscale.cnn.network import Ensemble, activation_sums, slices

REPLACED_SHARE = 0.05


def probability_change(
    after: NDArray[np.float64], before: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the change of probability between two log odds; `before` holds one value."""
    # Next to 1 the two probabilities would round to the same number; their complements do not.
    side = -1.0 if before.item() > 0 else 1.0
    return side * (expit(side * after) - expit(side * before))


def _replacement_effect(
    ensemble: Ensemble,
    cells: NDArray[np.float32],
    pools: NDArray[np.float64],
    kept: NDArray[np.float64],
    share: float,
) -> NDArray[np.float32]:
    """Return the members' mean change when each pool becomes `kept` + `share` × activation."""
    total = np.zeros(len(cells))
    for network, pool, remainder in zip(ensemble, pools, kept, strict=True):
        before = network.log_odds(pool[:, None])
        for rows in slices(len(cells)):
            moved = remainder[:, None] + share * network.activations(cells[rows])
            total[rows] += probability_change(network.log_odds(moved), before)
    return (total / len(ensemble)).astype(np.float32)


def expected_delta_y(
    ensemble: Ensemble,
    cells: NDArray[np.float32],
    pools: NDArray[np.float64],
    share: float = REPLACED_SHARE,
) -> NDArray[np.float32]:
    """Return each cell's ΔY when the cells that it replaces are typical of the sample."""
    return _replacement_effect(ensemble, cells, pools, (1 - share) * pools, share)


def exact_delta_y(
    ensemble: Ensemble,
    cells: NDArray[np.float32],
    pools: NDArray[np.float64],
    replaced: NDArray[np.float32],
    n_cells: int,
) -> NDArray[np.float32]:
    """Return each cell's ΔY when it overwrites the cells `replaced`, of `n_cells` in the sample."""
    kept = pools - activation_sums(ensemble, replaced) / n_cells
    share = len(replaced) / n_cells
    return _replacement_effect(ensemble, cells, pools, kept, share)
