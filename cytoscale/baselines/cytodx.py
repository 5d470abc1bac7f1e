"""CytoDx (Hu et al. 2019): a regression on single cells, then one on its mean per sample."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from cytoscale.baselines.common import NO_PENALTY, cells_of, combined_cells, linear_model
from cytoscale.kernels.transform import Cells
from cytoscale.network.examples import Examples
from cytoscale.stats.performance import main_measure


def predict(
    train: Examples, is_validation: NDArray[np.bool_], wanted: Examples, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Use the values themselves, or their ranks and products, whichever validates better."""
    inner = train.take(~is_validation)
    validation = train.take(is_validation)
    by_values, by_ranks = (
        main_measure(train.kind, validation.targets, _two_stages(inner, validation, ranked, rng))
        for ranked in (False, True)
    )
    return _two_stages(train, wanted, ranked=not by_values > by_ranks, rng=rng)


def ranks(cells: Cells) -> Cells:
    """Return each value's rank within its sample, from -1/2 to 1/2."""
    return ((rankdata(cells, axis=0) - 1) / max(1, len(cells) - 1) - 0.5).astype(np.float32)


def with_products(cells: Cells) -> Cells:
    """Return the markers, followed by the product of each pair."""
    markers = np.ascontiguousarray(cells.T)
    products = (markers[first] * markers[first + 1 :] for first in range(len(markers)))
    return np.vstack([markers, *products]).T


def _two_stages(
    train: Examples, wanted: Examples, ranked: bool, rng: np.random.Generator
) -> NDArray[np.float64]:
    change: Callable[[Cells], Cells] = ranks if ranked else np.asarray
    expand: Callable[[Cells], Cells] = with_products if ranked else np.asarray
    cells, targets = combined_cells(train, rng, change)
    cell_model = linear_model(train.kind, expand(cells), targets, NO_PENALTY)

    def means(examples: Examples) -> NDArray[np.float64]:
        samples = (expand(change(cells_of(examples, sample, rng))) for sample in examples.last)
        return np.array([cell_model(sample).mean(axis=0) for sample in samples], float)

    sample_model = linear_model(train.kind, means(train), train.targets, NO_PENALTY)
    return sample_model(means(wanted))
