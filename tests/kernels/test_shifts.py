import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from cytoscale.kernels.shifts import Move, Step, apply
from tests.kernels.test_mixture import draw, log_densities, random_mixture

NO_FLOOR = np.full(3, -np.inf, np.float32)


def random_step(rng, components):
    knots = np.cumsum(rng.uniform(0.4, 1, (components, 3, 5)), axis=2) - 2
    return Step(random_mixture(rng, components, 3), knots, rng.normal(0, 0.3, knots.shape))


@given(st.integers(0, 2**32), st.integers(1, 5))
def test_a_step_blends_piecewise_linear_shifts_by_posterior(seed, components):
    rng = np.random.default_rng(seed)
    step = random_step(rng, components)
    cells = 2 * draw(rng, step.mixture, 150)
    weights = softmax(log_densities(step.mixture, cells), axis=1)
    expected = cells.astype(float)
    for k, marker in np.ndindex(components, 3):
        shift = np.interp(cells[:, marker], step.knots[k, marker], step.shifts[k, marker])
        expected[:, marker] += weights[:, k] * shift

    np.testing.assert_allclose(apply([Move.of(step)], cells, NO_FLOOR), expected, atol=0.02)


@given(st.integers(0, 2**32), st.integers(1, 5))
def test_a_step_with_slopes_is_linear_within_its_knots(seed, components):
    rng = np.random.default_rng(seed)
    step = random_step(rng, components)._replace(slopes=rng.normal(0, 0.1, (components, 3, 3)))
    cells = 2 * draw(rng, step.mixture, 150)
    weights = softmax(log_densities(step.mixture, cells), axis=1)
    expected = cells.astype(float)
    for k, (lows, highs) in enumerate(step.knots[:, :, [0, -1]].mT):
        shifts = step.shifts[k, :, 0] + (cells.clip(lows, highs) - lows) @ step.slopes[k]
        expected += weights[:, [k]] * shifts

    np.testing.assert_allclose(apply([Move.of(step)], cells, NO_FLOOR), expected, atol=0.02)


def test_zeros_stay_and_floors_hold():
    step = random_step(np.random.default_rng(0), 1)
    step = step._replace(shifts=np.broadcast_to(np.array([[1], [-1], [-1]]), step.knots.shape))
    cells = np.array([[0, 0, 0], [0.5, 0.5, 0.5], [0.01, 0.5, 0.5]], np.float32)
    moved = apply([Move.of(step)], cells, np.array([0, 0, -np.inf], np.float32))
    np.testing.assert_allclose(moved, [[0, 0, 0], [1.5, 0, -0.5], [0.06, 0, -0.5]], rtol=1e-6)
