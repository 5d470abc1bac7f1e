from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.special import expit

from cytoscale.cnn.network import scores, tally
from cytoscale.cnn.recipe import GAIN_MARGIN, Batches, Recipe, draw_batches, training_set

# Markers on very different scales, and one that is constant.
UNITS, ORIGINS = np.array([1, 800, 0]), np.array([0, 2000, 5])
BRIEF = Recipe(steps=70, cell_widths=(8, 6), head_widths=(5,), bag_size=200)


def samples(seed, sizes, level_sd=0.0, case_shift=0.0):
    """Return pools, in which cases have more double-positive cells, and their outcomes."""
    rng = np.random.default_rng(seed)
    outcomes = np.arange(len(sizes)) % 2
    pools = []
    for size, outcome in zip(sizes, outcomes, strict=True):
        chances = [0.3, 0.2, 0.2, 0.3] if outcome else [0.02, 0.48, 0.48, 0.02]
        bright = np.array([[0, 0, 0], [0, 1, 0], [1, 0, 0], [1, 1, 0]])[
            rng.choice(4, size, p=chances)
        ]
        level = 4 + rng.normal(0, level_sd, 3) + case_shift * outcome
        pools.append((rng.normal(level * bright, 0.3) * UNITS + ORIGINS).astype(np.float32))
    return pools, outcomes


def joined(*arguments, **options):
    return training_set(*samples(*arguments, **options), np.random.default_rng(0))


def test_gain_strength_is_the_variation_within_classes_in_each_markers_own_units():
    data = joined(0, [600] * 200, level_sd=0.4, case_shift=1.5)

    np.testing.assert_allclose(data.gain_sd * data.scale, GAIN_MARGIN * 0.4 * UNITS, rtol=0.2)


def test_pools_are_shuffled_within_their_own_sample():
    pools = [np.arange(50, dtype=np.float32)[:, None], np.arange(50, 85, dtype=np.float32)[:, None]]

    cells = training_set(pools, np.array([0, 1]), np.random.default_rng(0)).cells[:, 0]

    assert sorted(cells[:50]) == list(range(50)) != list(cells[:50])
    assert sorted(cells[50:]) == list(range(50, 85))


def test_a_bag_holds_its_own_samples_cells_and_wraps_round_a_small_pool():
    from cytoscale.cnn.training import augmented_bags

    sizes = [35, 500, 70]
    rows = np.arange(sum(sizes), dtype=np.float32)[:, None]
    rng = np.random.default_rng(0)
    data = training_set(np.split(rows, [35, 535]), np.array([0, 1, 0]), rng)
    batch = Batches(*(choices[0] for choices in draw_batches(data, 30, 1, rng)))

    bags = augmented_bags(data.cells, batch._replace(gains=0 * batch.gains), data.scale, 100)

    assert sorted(batch.sizes) == sorted(sizes)
    for bag, start, size in zip(bags.numpy()[0], batch.starts, batch.sizes, strict=True):
        assert start <= bag.min() <= bag.max() < start + size
        assert len(set(bag)) == min(size, 100)


@pytest.fixture(scope="module")
def data():
    return joined(0, [35, 35, 400, 900] * 3)


@pytest.fixture(scope="module")
def model(data):
    from cytoscale.cnn.training import fit

    return fit(data, BRIEF, np.random.default_rng(0))


def numpy_scores(model, pools):
    ensemble = [model.folded()]
    return scores(ensemble, np.stack([tally(ensemble, p).pools for p in pools]))


def test_numpy_inference_agrees_with_keras(model):
    pools, _ = samples(1, [3000] * 10)

    in_keras = expit(model(np.stack(pools).transpose(2, 0, 1)).numpy())

    np.testing.assert_allclose(numpy_scores(model, pools), in_keras, atol=1e-5, rtol=0)


def test_a_few_uneven_samples_teach_what_no_single_marker_shows(model):
    pools, outcomes = samples(2, [500] * 20)

    np.testing.assert_array_equal(numpy_scores(model, pools) > 0.5, outcomes)


def test_training_in_threads_repeats_bit_for_bit(data, model):
    from cytoscale.cnn.training import fit

    with ThreadPoolExecutor(2) as pool:
        same, other = pool.map(lambda seed: fit(data, BRIEF, np.random.default_rng(seed)), [0, 1])

    np.testing.assert_equal(same.get_weights(), model.get_weights())
    assert not np.array_equal(other.get_weights()[0], model.get_weights()[0])
