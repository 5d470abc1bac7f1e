import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from cytoscale.kernels import mixture as mixtures
from cytoscale.kernels.mixture import Mixture, posteriors, prepare, tiles


def random_mixture(rng, components, markers, width=1.0, distance=0.0):
    """Overlapping components of the given width, half of them `distance` away from the rest."""
    means = rng.normal(0, width, (components, markers)) / np.sqrt(markers)
    means[::2] += distance
    roots = rng.normal(0, 0.3, (components, markers, markers)) / np.sqrt(markers) + np.eye(markers)
    return Mixture(rng.dirichlet(np.full(components, 3)), means, width**2 * roots @ roots.mT)


def draw(rng, mixture, per_component):
    pairs = zip(mixture.means, mixture.covariances, strict=True)
    return np.concatenate([rng.multivariate_normal(*p, per_component) for p in pairs], dtype="f4")


def log_densities(mixture, cells):
    return np.column_stack(
        [
            np.log(weight) + multivariate_normal(mean, covariance).logpdf(cells.astype(float))
            for weight, mean, covariance in zip(*mixture, strict=True)
        ]
    )


@given(st.integers(0, 2**32), st.integers(1, 12), st.integers(1, 30), st.integers(2, 150))
def test_posteriors_and_densities_match_scipy(seed, components, markers, per_component):
    rng = np.random.default_rng(seed)
    mixture = random_mixture(rng, components, markers, distance=3)
    cells = draw(rng, mixture, per_component)
    expected = log_densities(mixture, cells)

    scorer = prepare(mixture)
    density = mixtures.log_densities(scorer, cells)

    np.testing.assert_allclose(posteriors(scorer, cells), softmax(expected, axis=1), atol=1e-4)
    np.testing.assert_allclose(density, logsumexp(expected, axis=1), atol=2e-3)


@pytest.mark.parametrize("markers", [2, 25])
@pytest.mark.parametrize(("width", "distance"), [(0.3, 8), (0.03, 8), (1e-3, 10), (30, 2e5)])
def test_narrow_components_far_from_the_centre_stay_exact(markers, width, distance):
    rng = np.random.default_rng(1)
    mixture = random_mixture(rng, 8, markers, width, distance)
    cells = draw(rng, mixture, 300)
    expected = softmax(log_densities(mixture, cells), axis=1)

    assert (expected.max(axis=1) < 0.9).mean() > 0.2, "the components must compete for cells"
    np.testing.assert_allclose(posteriors(prepare(mixture), cells), expected, atol=1e-4)


@pytest.mark.parametrize("size", [30, 1e4, 1e14])
def test_outliers_get_proper_posteriors(size):
    rng = np.random.default_rng(2)
    mixture = random_mixture(rng, 6, 5)
    cells = rng.normal(0, size, (200, 5)).astype("f4")
    expected = softmax(log_densities(mixture, cells), axis=1)
    np.testing.assert_allclose(posteriors(prepare(mixture), cells), expected, atol=1e-4)


def test_a_cluster_gets_the_sum_of_its_components():
    rng = np.random.default_rng(3)
    mixture = random_mixture(rng, 5, 3)
    cells, cluster_of = draw(rng, mixture, 200), np.array([1, 0, 1, 2, 0])
    expected = softmax(log_densities(mixture, cells), axis=1) @ np.eye(3)[cluster_of]
    np.testing.assert_allclose(posteriors(prepare(mixture, cluster_of), cells), expected, atol=1e-4)


def test_distance_is_to_the_nearest_component():
    mixture = Mixture(np.array([0.99, 0.01]), np.array([[0.0], [10]]), np.array([[[1.0]], [[4]]]))
    (tile,) = tiles(prepare(mixture), np.array([[-2], [4], [16]], "f4"))
    np.testing.assert_allclose(tile.distance, np.array([4, 9, 9])[tile.rows], rtol=1e-4)


@pytest.mark.parametrize("tolerance", [mixtures.EXACT, mixtures.ROUGH])
@pytest.mark.parametrize("markers", [6, 23, 50])
def test_dropping_far_components_keeps_the_bound_whatever_the_other_cells(markers, tolerance):
    rng = np.random.default_rng(4)
    weights, means, covariances = random_mixture(rng, 60, markers)
    mixture = Mixture(weights**4 / sum(weights**4), 5 * means, covariances)
    cells, scorer = draw(rng, mixture, 70), prepare(mixture)
    gaps = cells - mixture.means[:, None]
    nearest = (gaps @ np.linalg.inv(covariances) * gaps).sum(axis=2).min(axis=0)

    def scored(rows):
        found = np.zeros((len(cells), 61), "f4")
        for tile in tiles(scorer, cells[rows], tolerance):
            found[rows[tile.rows]] = np.c_[tile.posteriors.T, tile.distance]
        return found

    found, few = scored(np.arange(len(cells))), rng.permutation(len(cells))[:101]
    expected = softmax(log_densities(mixture, cells), axis=1)
    assert 0.2 < (found == 0).mean() < 0.97, "some components must be dropped, and some compete"
    np.testing.assert_allclose(found[:, :-1], expected, atol=tolerance / 2)
    np.testing.assert_allclose(found[:, -1], nearest, rtol=1e-4)
    np.testing.assert_array_equal(scored(few)[few], found[few])


@given(st.integers(0, 2**32), st.integers(1, 12), st.integers(1, 30), st.integers(2, 150))
def test_the_least_density_lies_between_the_guess_and_the_truth(
    seed, components, markers, per_component
):
    rng = np.random.default_rng(seed)
    mixture = random_mixture(rng, components, markers, distance=3)
    cells = draw(rng, mixture, per_component)
    scores = log_densities(mixture, cells)

    guesses, least = mixtures.least_densities(prepare(mixture), cells)

    assert (least > scores[np.arange(len(cells)), guesses] - 2e-3).all()
    assert (least < scores.max(axis=1) + 2e-3).all()


def test_the_guess_is_right_if_components_share_a_covariance():
    rng = np.random.default_rng(0)
    mixture = random_mixture(rng, 7, 9, distance=1)
    mixture = mixture._replace(covariances=mixture.covariances[[0] * 7])
    cells = draw(rng, mixture, 100)
    guesses, _ = mixtures.least_densities(prepare(mixture), cells)
    np.testing.assert_array_equal(guesses, log_densities(mixture, cells).argmax(axis=1))
