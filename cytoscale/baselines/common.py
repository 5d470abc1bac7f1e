"""What the baselines share."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

from cytoscale.kernels.transform import Cells
from cytoscale.network.examples import Examples
from cytoscale.network.inference import Kind

CELLS_PER_SAMPLE = 10_000
COMBINED_CELLS = 100_000
NO_PENALTY = 1e-6  # next to none, as the penalty is a divisor


def cells_of(examples: Examples, sample: int, rng: np.random.Generator) -> Cells:
    return examples.read(sample, CELLS_PER_SAMPLE, rng)


def combined_cells(
    examples: Examples, rng: np.random.Generator, change: Callable[[Cells], Cells] = np.asarray
) -> tuple[Cells, NDArray[np.float64]]:
    """Return equally many cells of each sample, and their targets.

    `change` is applied to a sample's cells before they are cut down to that number.
    """
    n_each = max(1, COMBINED_CELLS // len(examples))
    parts = [change(cells_of(examples, sample, rng))[:n_each].copy() for sample in examples.last]
    return np.concatenate(parts), examples.targets.repeat([len(part) for part in parts])


def outputs_of(estimator: Any, kind: Kind, features: NDArray) -> NDArray[np.float64]:
    """Return a scikit-learn estimator's predictions as (examples, outputs)."""
    if kind == "continuous":
        return estimator.predict(features)[:, None]
    probabilities = estimator.predict_proba(features)
    return probabilities[:, 1:] if kind == "binary" else probabilities


def logistic_regression(penalty: float) -> LogisticRegression:
    # scikit-learn 1.10 brings `alpha`, and deprecates its inverse, `C`.
    if "alpha" in LogisticRegression().get_params():
        return LogisticRegression(alpha=penalty)
    return LogisticRegression(C=1 / penalty)


def linear_model(
    kind: Kind, features: NDArray, targets: NDArray[np.float64], penalty: float
) -> Callable[[NDArray], NDArray[np.float64]]:
    """Fit a logistic or linear regression on standardised features, and return its prediction."""
    scaler = StandardScaler().fit(features)
    model = Ridge(penalty) if kind == "continuous" else logistic_regression(penalty)
    # An unpenalised fit to separable classes never converges, and ranks them all the same.
    with _ignoring(ConvergenceWarning):
        model.fit(scaler.transform(features), targets)
    # With the scaling folded into the model, new cells need no copy.
    model.coef_ = model.coef_ / scaler.scale_.astype(model.coef_.dtype)
    model.intercept_ = model.intercept_ - model.coef_ @ scaler.mean_
    return lambda new: outputs_of(model, kind, new)


@contextmanager
def _ignoring(category: type[Warning]) -> Iterator[None]:
    """Add one warnings filter, and then remove that one alone.

    `catch_warnings` puts back a whole list, which goes wrong when fits overlap on threads.
    """
    filters: Any = warnings.filters
    entry = ("ignore", None, category, None, 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        with suppress(ValueError):  # the filters were reset meanwhile
            filters.remove(entry)
