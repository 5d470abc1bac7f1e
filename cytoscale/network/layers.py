"""What goes on inside the networks: each layer's level, and each filter's response."""

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.transform import Cells
from cytoscale.network.inference import Context, Ensemble, Network, slices


def layer_names(network: Network) -> list[str]:
    return [
        "input",
        *(f"cell {index + 1}" for index in range(len(network.cell_layers))),
        *(f"dense {index + 1}" for index in range(len(network.head_layers) - 1)),
        "output",
    ]


def cell_sums(
    ensemble: Ensemble, cells: Cells, membership: NDArray[np.bool_]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return two sums over cells, given (populations, cells) membership.

    The first, (2, layers), is the mean over units and members, before and after the ReLU, of the
    input and each cell layer. The second is (members, all cell layers' filters, populations).
    """
    layers = ensemble[0].cell_layers
    levels = np.zeros((2, 1 + len(layers)))
    levels[:, 0] = cells.sum(dtype=np.float64) / cells.shape[1]
    responses = np.zeros((len(ensemble), sum(len(bias) for _, bias in layers), len(membership)))
    for rows in slices(len(cells)):
        chosen = membership[:, rows].T.astype(np.float32)
        for network, member_responses in zip(ensemble, responses, strict=True):
            values = network.cell_values(cells[rows])
            totals = [[side.sum() / len(side) for side in layer] for layer in values]
            levels[:, 1:] += np.transpose(totals) / len(ensemble)
            member_responses += np.vstack([layer.after @ chosen for layer in values])
    return levels, responses


def head_levels(ensemble: Ensemble, pools: NDArray, context: Context) -> NDArray[np.float64]:
    """Return (samples, 2, head layers): the mean over units and members, before and after."""
    by_member = []
    for member, network in enumerate(ensemble):
        *hidden, output = network.head_values(pools[:, member].T, context.member(member))
        levels = [np.mean(layer, axis=1) for layer in hidden]
        # The mean of several classes' probabilities is a constant.
        levels.append(np.array(output)[:, network.positive])
        by_member.append(levels)
    return np.mean(by_member, axis=0).T
