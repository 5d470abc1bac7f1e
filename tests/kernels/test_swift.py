import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm, skewnorm

from cytoscale.kernels import swift
from cytoscale.kernels.clumps import find_clumps
from cytoscale.kernels.em import Weighted
from cytoscale.kernels.mixture import Mixture, posteriors, prepare
from cytoscale.kernels.modes import resolution_of, strongest_valley
from cytoscale.kernels.transform import Scale, Transform


def arcsinh(cells):
    return Transform([Scale("arcsinh", (5.0,))] * cells.shape[1])


def fit(cells, components=40):
    cells = cells.astype("f4")
    found = swift.fit_cells(cells, components, arcsinh(cells), np.random.default_rng(0))
    return found, posteriors(prepare(found.mixture, found.cluster_of), cells).argmax(axis=1)


def valley(cells, **options):
    cells, rng = cells.astype("f4"), np.random.default_rng(0)
    resolution = resolution_of(cells, arcsinh(cells))
    return strongest_valley(cells, np.ones(len(cells)), resolution, rng, **options)


UNIMODAL = {
    "gaussian": lambda rng, shape: rng.normal(2, 0.5, shape) @ rng.normal(size=(shape[1],) * 2),
    "gamma": lambda rng, shape: rng.gamma(2, 0.5, shape),
    "lognormal": lambda rng, shape: rng.lognormal(0, 0.6, shape),
    "skewed obliquely": lambda rng, shape: (
        skewnorm.rvs(8, size=shape, random_state=rng) @ rng.normal(size=(shape[1],) * 2)
    ),
    "heavy tails": lambda rng, shape: rng.standard_t(4, shape) / 2,
    "zeros and saturation": lambda rng, shape: rng.normal(
        np.linspace(-1, 3.5, shape[1]), 1, shape
    ).clip(0, 4),
    "ion counts": lambda rng, shape: np.arcsinh(
        rng.poisson(np.geomspace(0.1, 50, shape[1]) * rng.lognormal(0, 0.4, shape)) / 5
    ),
    "a constant marker": lambda rng, shape: rng.normal(size=shape) * (np.arange(shape[1]) > 0),
}


@pytest.mark.parametrize("shape", [(3000, 2), (8000, 10)])
@pytest.mark.parametrize("kind", [kind for kind in UNIMODAL if kind != "skewed obliquely"])
def test_one_population_is_one_cluster(kind, shape):
    found, _ = fit(UNIMODAL[kind](np.random.default_rng(5), shape))
    assert not found.cluster_of.any()


@pytest.mark.parametrize(("markers", "length"), [(4, 1), (20, 0.4)])
def test_a_continuum_with_one_mode_stays_divided(markers, length):
    rng = np.random.default_rng(12)
    age = rng.normal(size=(4000, 1))
    cells = rng.normal(0, 0.4, (4000, markers))
    cells[:, 0::2] += length * age
    cells[:, 1::2] += length * 0.3 * age**2
    assert valley(cells) is None
    _, labels = fit(cells)
    assert np.bincount(labels).max() < 0.2 * len(cells)


def test_an_island_that_runs_from_negative_to_positive_stays_divided():
    rng = np.random.default_rng(13)
    cells = rng.normal(0, 0.3, (3300, 3))
    cells[:300, 0] += 4
    cells[:300, 1] = rng.normal(2, 1.2, 300)
    _, labels = fit(cells)
    assert len(np.unique(labels[:300])) > 3
    assert len(np.unique(labels[300:])) == 1


def test_a_component_that_wins_no_cell_makes_no_cluster():
    cells = np.random.default_rng(14).normal(size=(500, 1)).astype("f4") + [[0], [9]] * 250
    sample = Weighted(cells.astype("f4"), np.ones(500, "f4"))
    means = np.array([[0.0], [0], [9]])
    shadowed = Mixture(np.array([0.1, 0.3, 0.6]), means, np.ones((3, 1, 1)))
    found = swift.Fit.of(shadowed, np.arange(3), sample)
    np.testing.assert_allclose(found.mixture.weights, [1 / 3, 2 / 3])
    assert found.cluster_of.tolist() == [1, 0]
    assert found.labels.tolist() == [1, 0] * 250


def clump_means(unusual, rng):
    """Search these cells and 100,000 others, which the mixture fits exactly."""
    cells = np.concatenate([unusual, rng.normal(size=(100_000, 20))]).astype("f4")
    before = norm.logpdf(cells).sum(axis=1)
    rows = np.argsort(before)[:5000]
    worst = Weighted(cells[rows], np.full(5000, 1 / len(cells)))
    return [mean for _, mean, _ in find_clumps(worst, before[rows], np.full(20, 0.35), rng)]


def test_the_tail_of_a_population_has_no_clumps():
    assert not clump_means(np.empty((0, 20)), np.random.default_rng(15))


def test_a_diffuse_clump_is_found_among_tight_ones_that_fit_worse():
    rng = np.random.default_rng(15)
    repeats = rng.normal(0, 2.2, (60, 20)).repeat(15, axis=0) + rng.normal(0, 0.1, (900, 20))
    diffuse = rng.normal(size=(20, 20))
    diffuse[:, :3] = rng.normal(4.5, 0.3, (20, 3))
    means = clump_means(np.concatenate([diffuse, repeats]), rng)
    assert sum((mean[:3] > 4).all() for mean in means) == 1


@pytest.mark.parametrize("components", [1, 40])
@pytest.mark.parametrize("markers", [2, 20])
def test_separate_populations_get_a_cluster_each_from_any_start(markers, components):
    rng = np.random.default_rng(6)
    truth = np.repeat([0, 1, 2, 3], [6000, 2500, 800, 120])
    cells = rng.normal(0, 0.35, (len(truth), markers))
    cells[:, :2] += np.array([[0, 0], [3, 0], [0, 3], [3, 3]])[truth]
    _, labels = fit(cells, components)
    assert (labels == truth).mean() > 0.999
    assert labels.max() == 3


def test_touching_gaussians_are_two_clusters():
    rng = np.random.default_rng(7)
    truth = np.repeat([0, 1], [6000, 4000])
    _, labels = fit(rng.normal(0, 0.4, (10_000, 5)) + np.outer(truth, [1.9, 0, 0, 0, 0]))
    assert labels.max() == 1
    assert (labels == truth).mean() > 0.98


@given(st.integers(0, 2**32), st.sampled_from(list(UNIMODAL)))
def test_the_mode_test_raises_no_false_alarm(seed, kind):
    assert valley(UNIMODAL[kind](np.random.default_rng(seed), (2000, 4))) is None


def test_the_mode_test_finds_a_valley_that_no_marker_shows():
    rng = np.random.default_rng(8)
    side = rng.random(2000) < 0.3
    along, across = rng.normal(0, 3, 2000), rng.normal(0, 0.2, 2000) + 1.4 * side
    beyond = valley(np.column_stack([along + across, along - across]))
    assert max((beyond == side).mean(), (beyond != side).mean()) > 0.99


def test_zeros_are_a_mode_only_if_a_valley_parts_them_from_the_rest():
    rng = np.random.default_rng(9)
    zero = rng.random(3000) < 0.5
    assert valley(np.where(zero, 0, rng.exponential(1, 3000))[:, None]) is None
    beyond = valley(np.where(zero, 0, rng.normal(3, 0.5, 3000))[:, None])
    assert max((beyond == zero).mean(), (beyond != zero).mean()) > 0.99


def test_a_plateau_on_a_slope_is_a_shoulder():
    rng = np.random.default_rng(10)
    cells = np.concatenate([rng.normal(0, 0.3, 3000), rng.uniform(0, 3, 2000)])[:, None]
    assert valley(cells) is None
    assert valley(cells, shoulders=True) is not None


def test_a_weighted_sample_is_unbiased_and_keeps_every_rare_cell():
    rng = np.random.default_rng(11)
    cells = rng.normal(size=(400_000, 2)).astype("f4")
    cells[:50] += 12
    mixture = Mixture(np.ones(1), np.zeros((1, 2)), np.eye(2)[None])
    even = Weighted(cells[50::20], np.ones(len(cells[50::20]), "f4"))

    kept, weights = swift.Sampler.of(mixture, even, len(cells), 20_000).thin(cells, 1, rng)

    assert 15_000 < len(kept) < 25_000
    assert (kept[:, 0] > 7).sum() == weights[kept[:, 0] > 7].sum() == 50
    assert weights.sum() == pytest.approx(len(cells), rel=0.03)
    assert np.average(kept[:, 0] ** 2, weights=weights) == pytest.approx(1.018, abs=0.03)


def test_a_weighted_sample_favours_small_components_and_still_adds_up():
    rng = np.random.default_rng(0)
    weights = np.array([0.9, 0.09, 0.01])
    mixture = Mixture(weights, 3 * np.eye(3, 6), np.array([np.eye(6)] * 3))
    labels = rng.choice(3, 400_000, p=weights)
    cells = (mixture.means[labels] + rng.normal(size=(len(labels), 6))).astype("f4")
    even = Weighted(cells[:20_000], np.ones(20_000, "f4"))

    kept = swift.Sampler.of(mixture, even, len(cells), size=10_000).thin(cells, 1, rng)

    assert np.count_nonzero(kept.cells[:, 2] > 2) > 1200
    for marker in range(3):
        represented = kept.weights[kept.cells[:, marker] > 2].sum()
        assert represented == pytest.approx(np.count_nonzero(cells[:, marker] > 2), rel=0.08)
