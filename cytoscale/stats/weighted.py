"""Weighted least squares of many measurements at once, each with weights of its own.

Arrays are (rows, measurements). A weight of zero stands for a missing value.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cytoscale.stats.linear import TOLERANCE, within

# Relative to the total weight. It settles terms that missing values have made redundant.
RIDGE = 1e-10


class Terms:
    """What a model allows for: columns (rows, terms), and an intercept for each stratum, if any.

    Strata cost no more than one column, however many there are.
    """

    def __init__(self, columns: NDArray, strata: NDArray[np.integer] | None) -> None:
        n_rows = len(columns)
        if strata is None:
            self.members = sparse.csr_array((n_rows, 0))
            varying = columns
        else:
            self.members = membership(strata)
            varying = within(columns, strata)
        sizes = np.abs(varying).max(axis=0)
        matters = sizes > TOLERANCE * np.abs(columns).max(axis=0)
        # Indicators stay sparse. Numbers such as dates are centred, which keeps their digits.
        is_sparse = (columns == 0).any(axis=0)
        self.columns = np.where(is_sparse, columns, varying)[:, matters] / sizes[matters]
        own = sparse.csr_array(self.columns)
        self.products = _row_products(own, own)
        self.by_stratum = _row_products(self.members, own)


class Projection:
    """The fit of `Terms` under given weights."""

    def __init__(self, terms: Terms, weights: NDArray) -> None:
        self.terms = terms
        self.weights = weights
        n_terms = terms.columns.shape[1]
        totals = terms.members.T @ weights
        self.per_total = 1 / np.where(totals > 0, totals, np.inf)
        n_strata, n_measurements = totals.shape
        sums = (terms.by_stratum.T @ weights).T.reshape(n_measurements, n_strata, n_terms)
        self.means = sums * self.per_total.T[..., None]
        gram = (terms.products.T @ weights).T.reshape(n_measurements, n_terms, n_terms)
        gram = gram - sums.mT @ self.means
        ridge = RIDGE * weights.sum(axis=0).clip(TOLERANCE)
        self.inverse = np.linalg.inv(gram + ridge[:, None, None] * np.eye(n_terms))

    def residuals(self, values: NDArray) -> NDArray[np.float64]:
        columns = self.terms.columns
        centred = self._centred(values)
        if not columns.size:
            return centred
        slopes = self.inverse @ ((self.weights * centred).T @ columns)[..., None]
        return centred - self._centred(columns @ slopes[..., 0].T)

    def leverage(self) -> NDArray[np.float64]:
        """The share of each row's own value in its fitted value."""
        terms = self.terms
        n_measurements = len(self.inverse)
        solved = self.means @ self.inverse
        distances = terms.members @ (self.per_total + (solved * self.means).sum(axis=2).T)
        if terms.columns.size:
            distances += terms.products @ self.inverse.reshape(n_measurements, -1).T
            distances -= terms.by_stratum @ (2 * solved.reshape(n_measurements, -1).T)
        return self.weights * distances

    def _centred(self, values: NDArray) -> NDArray[np.float64]:
        members = self.terms.members
        return values - members @ (self.per_total * (members.T @ (self.weights * values)))


def membership(labels: NDArray) -> sparse.csr_array:
    """Return (rows, distinct labels), with a one for each row's label."""
    index = np.unique(labels, return_inverse=True)[1]
    return sparse.csr_array((np.ones(len(index)), (np.arange(len(index)), index)))


def _row_products(first: sparse.csr_array, second: sparse.csr_array) -> sparse.csr_array:
    """Return each row's outer product, flattened."""
    left, right = np.indices((first.shape[1], second.shape[1])).reshape(2, -1)
    return first[:, left] * second[:, right]
