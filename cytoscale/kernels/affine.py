"""Linear maps that give each population the same mean and covariance in every anchor."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels import em
from cytoscale.kernels.mixture import Mixture, prepare
from cytoscale.kernels.shifts import Each, Step
from cytoscale.kernels.transform import Cells

ITERATIONS = 6
OWN_MEAN = 100  # with this many cells, an anchor's component goes halfway to its own mean
HALF_TRUST = 30  # a component of this many cells gets half of its shift
REACH = 3.0  # standard deviations from a component's mean, beyond which its shift is constant


def fit(
    anchors: Sequence[Cells], shared: Mixture, ridge: NDArray, weights: NDArray, each: Each
) -> list[Step]:
    """Return each anchor's step.

    Each anchor gets a copy of the mixture whose means follow its own cells, so that a population
    is recognised even where its batch has displaced it.
    """
    mixtures = [shared] * len(anchors)
    for remaining in reversed(range(ITERATIONS)):
        found = each(partial(_measure, ridge), list(zip(mixtures, anchors, strict=True)))
        sizes, means, covariances = map(np.array, zip(*found, strict=True))
        if remaining:
            mixtures = _follow(sizes, means, covariances)

    votes = votes_of(sizes, weights)
    trust = trust_of(sizes, weights)
    units = np.sqrt(ridge)
    covariances = covariances / np.outer(units, units)
    roots = _power(covariances, 0.5)
    goal = _power(np.einsum("ak,akij->kij", votes, roots), 2)
    gaps = (np.einsum("ak,akm->km", votes, means) - means) / units
    # Of all linear maps between two Gaussians, this one moves cells least.
    inverse_roots = np.linalg.inv(roots)
    slopes = inverse_roots @ _power(roots @ goal @ roots, 0.5) @ inverse_roots - np.eye(len(units))

    noise = _sampling_variance(sizes, votes)
    of_mean, of_shape = _above_noise(gaps, covariances, goal, noise)
    gaps *= (trust * of_mean)[..., None] * units
    slopes *= (trust * of_shape)[..., None, None] * units / units[:, None]
    reach = REACH * units * np.sqrt(np.diagonal(covariances, 0, 2, 3))
    knots = np.stack([means - reach, means + reach], axis=-1)
    tilt = np.einsum("aki,akij->akj", reach, slopes)
    shifts = np.stack([gaps - tilt, gaps + tilt], axis=-1)
    return [Step(m, knots[a], shifts[a], slopes[a], fades=True) for a, m in enumerate(mixtures)]


def votes_of(sizes: NDArray, weights: NDArray) -> NDArray[np.float64]:
    """Return each anchor's weight in each component's target, given (anchors, components) cells."""
    votes = weights[:, None] * (sizes / sizes.sum(axis=1, keepdims=True) + 1e-12)
    return votes / votes.sum(axis=0)


def support_of(sizes: NDArray, weights: NDArray) -> NDArray[np.float64]:
    """Return the cells behind each shift: the anchor's or the target's, whichever are fewer."""
    return np.minimum(sizes, sizes[weights > 0].sum(axis=0))


def trust_of(sizes: NDArray, weights: NDArray) -> NDArray[np.float64]:
    """Return how much of each shift to take. A component that either side lacks stays put."""
    support = support_of(sizes, weights)
    return support / (support + HALF_TRUST)


def _sampling_variance(sizes: NDArray, votes: NDArray) -> NDArray[np.float64]:
    """Return the variance of a target's mean minus an anchor's, for cells of variance 1."""
    variances = 1 / (sizes + 1e-3)
    return (votes**2 * variances).sum(axis=0) + (1 - 2 * votes) * variances + 1e-12


def _measure(ridge: NDArray, job: tuple[Mixture, Cells]) -> tuple[NDArray, NDArray, NDArray]:
    mixture, cells = job
    scorer = prepare(mixture)
    sums = em.moments(scorer, cells).sums
    sums[:, 0, 0] += 1e-6
    return sums[:, 0, 0], *em.maximise(scorer, sums, em.Prior(ridge, fewest=0))[1:]


def _follow(sizes: NDArray, means: NDArray, covariances: NDArray) -> list[Mixture]:
    shares = sizes / sizes.sum(axis=1, keepdims=True)
    votes = shares / shares.sum(axis=0)
    centres = np.einsum("ak,akm->km", votes, means)
    own = centres + (sizes / (sizes + OWN_MEAN))[..., None] * (means - centres)
    pooled = np.einsum("ak,akij->kij", votes, covariances)
    # A component that an anchor is short of reaches further there, or each batch would keep its
    # own. The reach is bounded, so it cannot cross a gap when the population is truly absent.
    common = shares.mean(axis=0)
    weights = common / (shares / common + 0.05)
    return [Mixture(*pair, pooled) for pair in zip(weights, own, strict=True)]


def _above_noise(
    gaps: NDArray, covariances: NDArray, goal: NDArray, noise: NDArray
) -> tuple[NDArray, NDArray]:
    """Return how much to keep of the gaps in mean and in covariance: 0 if chance explains them.

    All are in units of the ridge, which is part of the covariances but has no sampling noise.
    """
    precision = np.linalg.inv(goal)
    sampled = np.eye(goal.shape[1]) - precision
    freedom = np.einsum("kii->k", sampled)
    misfit = precision @ (covariances - goal)
    seen = np.einsum("aki,kij,akj->ak", gaps, precision, gaps), (misfit * misfit.mT).sum((2, 3))
    by_chance = freedom, freedom**2 + (sampled * sampled.mT).sum((1, 2))
    of_mean, of_shape = (
        (1 - (noise * chance / (size + 1e-12)) ** 3).clip(0, 1)
        for size, chance in zip(seen, by_chance, strict=True)
    )
    return of_mean, of_shape


def _power(matrices: NDArray, exponent: float) -> NDArray[np.float64]:
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * values.clip(1e-6)[..., None, :] ** exponent) @ vectors.mT
