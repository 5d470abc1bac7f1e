"""Linear models of (units, measurements), with NaN for missing values."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from cytoscale.stats.findings import Findings

FEWEST_DEGREES = 2
TOLERANCE = 1e-8


def regress(values: NDArray, tested: NDArray, nuisance: NDArray, blocks: NDArray) -> Findings:
    """Test each column of `tested`, given the other columns and an intercept for each block.

    A t test takes the larger of the classical and the HC2 standard error. Each is too small in
    some designs: the first when spreads differ, the second when a small group looks tight.
    """
    shape = (tested.shape[1], values.shape[1])
    effect, p, n = np.full(shape, np.nan), np.full(shape, np.nan), np.zeros(shape, np.int64)
    known, terms, alike = ~np.isnan(values), np.hstack([tested, nuisance]), defaultdict(list)
    for column, rows in enumerate(known.T):
        alike[rows.tobytes()].append(column)
    for columns in alike.values():
        if (rows := known[:, columns[0]]).any():
            n[:, columns] = rows.sum()
            effect[:, columns], p[:, columns] = _fit(
                values[np.ix_(rows, columns)], terms[rows], blocks[rows], shape[0]
            )
    return Findings(effect, np.sign(effect), p, n)


def within(columns: NDArray, blocks: NDArray) -> NDArray[np.float64]:
    """Subtract each block's mean, which stands in for one indicator column per block."""
    _, first, index, sizes = np.unique(blocks, True, True, True)
    # Measured from a member of its block, what is constant there becomes exactly zero.
    shifted = columns - columns[first][index]
    totals = np.zeros((len(sizes), columns.shape[1]))
    np.add.at(totals, index, shifted)
    return shifted - (totals / sizes[:, None])[index]


def estimable(terms: NDArray, blocks: NDArray) -> NDArray[np.bool_]:
    """Return which columns' effects can be told apart from the others' and the blocks'."""
    scaled, _ = _scaled(terms, blocks)
    return np.diag(np.linalg.pinv(scaled, TOLERANCE) @ scaled) > 1 - TOLERANCE


def _scaled(terms: NDArray, blocks: NDArray) -> tuple[NDArray, NDArray]:
    centred, sizes = within(terms, blocks), np.ptp(terms, axis=0)
    sizes[sizes == 0] = 1
    return np.where(np.abs(centred) > TOLERANCE * sizes, centred / sizes, 0), sizes


def _fit(values: NDArray, terms: NDArray, blocks: NDArray, n_tested: int) -> tuple[NDArray, ...]:
    # Imported here, because they take longer to load than rank tests take to run.
    from scipy.special import stdtr
    from statsmodels.regression.linear_model import OLS

    effect, p = np.full((2, n_tested, values.shape[1]), np.nan)
    (scaled, sizes), centred = _scaled(terms, blocks), within(values, blocks)
    # The model is fitted on independent combinations of the terms, since some may be redundant.
    basis, strengths, axes = np.linalg.svd(scaled, full_matrices=False)
    rank = int((strengths > TOLERANCE).sum())
    basis, axes = basis[:, :rank], axes[:rank, :n_tested]
    _, index, block_sizes = np.unique(blocks, return_inverse=True, return_counts=True)
    degrees = len(values) - len(block_sizes) - rank
    if rank == 0 or degrees < FEWEST_DEGREES:
        return effect, p

    fitted = OLS(centred, basis, hasconst=False).fit().params.reshape(rank, -1)
    squares = (centred - basis @ fitted) ** 2
    to_terms = axes.T / strengths[:rank] / sizes[:n_tested, None]
    effect, influence = to_terms @ fitted, (to_terms @ basis.T) ** 2
    freedom = 1 - (basis**2).sum(axis=1) - 1 / block_sizes[index]
    classical = np.outer(influence.sum(axis=1), squares.sum(axis=0) / degrees)
    variance = np.maximum(classical, influence / freedom.clip(TOLERANCE) @ squares)

    # A unit that the model fits whatever its value, such as a group of one, has no known error.
    unchecked = influence @ (freedom < TOLERANCE) > TOLERANCE * influence.sum(axis=1)
    sound = ((axes**2).sum(axis=0) > 1 - TOLERANCE) & ~unchecked
    testable = sound[:, None] & (squares.sum(axis=0) > TOLERANCE**2 * (centred**2).sum(axis=0))
    p[testable] = 2 * stdtr(degrees, -np.abs(effect[testable]) / np.sqrt(variance[testable]))
    return effect, p
