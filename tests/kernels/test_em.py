from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.mixture import GaussianMixture

from cytoscale.kernels import em
from cytoscale.kernels.mixture import prepare
from tests.kernels.test_mixture import draw, random_mixture


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_iterations_match_scikit_learn():
    rng = np.random.default_rng(0)
    cells = draw(rng, random_mixture(rng, 4, 6, distance=2), 1000)
    start = random_mixture(rng, 4, 6, distance=2)
    peer = GaussianMixture(
        4,
        max_iter=5,
        tol=0,
        reg_covar=0.01,
        weights_init=start.weights,
        means_init=start.means,
        precisions_init=np.linalg.inv(start.covariances),
    ).fit(cells.astype(float))

    fitted = em.iterate(
        start, partial(em.moments, cells=cells), em.Prior(np.full(6, 0.01)), 5, tolerance=0
    )

    for ours, theirs in zip(fitted, [peer.weights_, peer.means_, peer.covariances_], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=3e-4)


@given(st.integers(0, 1200))
def test_moments_do_not_depend_on_blocks(cut):
    rng = np.random.default_rng(1)
    mixture = random_mixture(rng, 3, 4)
    cells, scorer = draw(rng, mixture, 400), prepare(mixture)
    head, tail, whole = (em.moments(scorer, part) for part in (cells[:cut], cells[cut:], cells))
    np.testing.assert_allclose(head.sums + tail.sums, whole.sums, atol=2e-3)
    assert head.log_likelihood + tail.log_likelihood == pytest.approx(whole.log_likelihood)


def fit(cells, components):
    ridge = 1e-3 * em.spread(cells) ** 2
    start = em.initial(cells, components, ridge, np.random.default_rng(0))
    return em.iterate(start, partial(em.moments, cells=cells), em.Prior(ridge), 50)


def test_separate_populations_are_recovered_whatever_the_markers_scales():
    rng = np.random.default_rng(2)
    centres, scales = np.array([[0, 0], [0, 8], [8, 0]]), np.array([1e-2, 1e4])
    cells = (centres.repeat([3000, 1500, 500], axis=0) + rng.normal(size=(5000, 2))) * scales
    fitted = fit(cells.astype("f4"), 3)
    order = np.argsort(-fitted.weights)
    np.testing.assert_allclose(fitted.weights[order], [0.6, 0.3, 0.1], atol=0.01)
    np.testing.assert_allclose(fitted.means[order] / scales, centres, atol=0.15)


def test_constant_markers_repeated_cells_and_outliers_leave_a_usable_mixture():
    cells = np.random.default_rng(3).integers(0, 2, (3000, 3)).astype("f4")
    cells[:, 1], cells[7] = 5, 1e7
    fitted = fit(cells, 20)
    assert (np.linalg.eigvalsh(fitted.covariances) > 0).all()
    assert fitted.weights.sum() == pytest.approx(1)
