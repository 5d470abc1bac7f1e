from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from cytoscale.network import bags
from cytoscale.network.adam import Adam
from cytoscale.network.architecture import Architecture, Units
from cytoscale.network.augmentation import fill_bag
from cytoscale.network.fitting import fit, marker_losses, mean_loss, outputs_of
from cytoscale.network.inference import cell_stack, pool_cells, scores
from cytoscale.network.recipe import Recipe, paper_recipe
from tests.network.networks import examples_of

# Markers on very different scales, and one that is constant.
UNITS, ORIGINS = np.array([1, 800, 0]), np.array([0, 2000, 5])
BRIEF = Recipe(steps=300, cell_widths=(8, 6), bag_size=200)


def plain_batches(examples, recipe):
    """Return bags without changes of gain."""
    zeros = np.zeros(examples.n_markers, np.float32)
    scales = bags.Scales(zeros, zeros + 1, zeros)
    return bags.batches(examples, recipe, scales, np.random.default_rng(0))


def samples(seed, sizes, level_sd=0.0, case_shift=0.0):
    """Return samples, in which cases have more double-positive cells, and their outcomes."""
    rng = np.random.default_rng(seed)
    outcomes = np.arange(len(sizes)) % 2
    corners, cells = np.array([[0, 0, 0], [0, 1, 0], [1, 0, 0], [1, 1, 0]]), []
    for size, outcome in zip(sizes, outcomes, strict=True):
        chances = [0.3, 0.2, 0.2, 0.3] if outcome else [0.02, 0.48, 0.48, 0.02]
        level = 4 + rng.normal(0, level_sd, 3) + case_shift * outcome
        values = rng.normal(level * corners[rng.choice(4, size, p=chances)], 0.3)
        cells.append((values * UNITS + ORIGINS).astype(np.float32))
    return cells, outcomes


def numbered(sizes):
    """Return samples of one marker, whose value is 1000 × the sample's place + the cell's."""
    cells = [1000 * i + np.arange(n, dtype=np.float32)[:, None] for i, n in enumerate(sizes)]
    return examples_of(cells, np.arange(len(sizes)) % 2)


def test_gain_strength_is_the_variation_within_classes_in_each_markers_own_units():
    examples = examples_of(*samples(0, [600] * 200, level_sd=0.4, case_shift=1.5))

    _, scale, gain_sd = bags.measure(examples, BRIEF, np.random.default_rng(0))

    np.testing.assert_allclose(gain_sd * scale, BRIEF.gain_margin * 0.4 * UNITS, rtol=0.2)


def test_bags_are_fresh_and_hold_their_own_samples_cells():
    sizes, seen = [35, 500, 70], set()
    feed = plain_batches(numbered(sizes), replace(BRIEF, bag_size=100))

    for rows, cells in islice(feed, 60):
        assert sorted(rows) == [0, 1, 2]
        for row, bag in zip(rows, cells[0], strict=True):
            assert (bag // 1000 == row).all()
            assert len(set(bag)) == min(sizes[row], 100)
        seen |= set(cells.ravel())
    assert len(seen) == sum(sizes)


@pytest.mark.parametrize("start", [0, 30, 99])
def test_gain_follows_its_formula_round_the_end_of_the_cells(start):
    cells = np.random.default_rng(0).normal(0, [[3], [4000]], (2, 100)).astype("f4")
    gains, scale = np.array([[0.7, -1], [1, 800]], "f4")
    found = np.zeros((2, 3, 77), "f4")

    fill_bag(found, 1, cells, start, gains, scale)

    run = np.roll(cells, -start, axis=1)[:, :77] / scale[:, None]
    wanted = run + gains[:, None] * np.tanh(run)
    np.testing.assert_allclose(found[:, 1] / scale[:, None], wanted, atol=2e-4)
    assert not found[:, [0, 2]].any()


def test_each_bag_has_gains_of_its_own_with_the_measured_spread():
    examples = examples_of([np.full((50, 2), 100, "f4")] * 30, np.arange(30) % 2)
    scales = bags.Scales(*np.array([[0, 0], [2, 4], [0.5, 0.1]], "f4"))
    feed = bags.batches(examples, Recipe(1, bag_size=20), scales, np.random.default_rng(0))

    bright = np.hstack([cells[:, :, 0].copy() for _, cells in islice(feed, 20)])

    np.testing.assert_allclose(bright.std(axis=1), [1, 0.4], rtol=0.1)


def test_the_papers_bag_is_drawn_once_with_replacement():
    recipe = replace(paper_recipe(2, 0), bag_size=100)
    feed = plain_batches(numbered([100, 100]), recipe)

    first, second = (np.sort(np.ravel(cells)) for _, cells in islice(feed, 2))

    np.testing.assert_array_equal(first, second)
    assert 100 < len(set(first)) < 150


def test_a_large_cohort_takes_turns_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(bags, "MOST_HELD_VALUES", 2000)
    whole, reads, seen = numbered([500] * 200), [], set()
    watched = replace(whole, read=lambda *given: reads.append(given[1]) or whole.read(*given))
    feed = plain_batches(watched, Recipe(1, bag_size=20, batch_size=10))

    for rows, cells in islice(feed, 4 * bags.STEPS_PER_TURN):
        np.testing.assert_array_equal(cells[0, :, 0] // 1000, rows)
        seen |= set(rows)

    assert len(seen) == 200
    assert sum(reads) == 4 * 2000


@pytest.mark.parametrize(("room", "reads_of_each"), [(20_000, 1), (19_999, 4)])
def test_many_small_samples_are_seldom_read_again(monkeypatch, room, reads_of_each):
    monkeypatch.setattr(bags, "MOST_HELD_VALUES", room)
    whole, reads = numbered([10] * 2000), []
    watched = replace(whole, read=lambda *given: reads.append(given[0]) or whole.read(*given))
    recipe = Recipe(steps=20 * 2000 // 20, bag_size=10, batch_size=20)

    for _ in islice(plain_batches(watched, recipe), recipe.steps):
        pass

    assert len(reads) / 2000 == pytest.approx(reads_of_each, rel=0.15)


def one_step(shape, vector, cells, examples, centre=0.0, scale=1.0, covariates=None, targets=None):
    from cytoscale.network.training import Batch, step

    n_markers = cells.shape[2]
    laid_out = bags.aligned((n_markers, *cells.shape[:2]))
    laid_out[:] = cells.transpose(2, 0, 1)
    batch = Batch(
        *(np.full(n_markers, each, np.float32) for each in (centre, scale)),
        examples.samples >= 0,
        np.float32(examples.covariates if covariates is None else covariates),
        np.float32(examples.targets if targets is None else targets),
        np.zeros(2, np.float32),
    )
    return step(shape, vector, laid_out if shape.fresh_bags else list(cells.swapaxes(1, 2)), batch)


def test_the_papers_model_learns_step_for_step_like_its_keras_version():
    rng = np.random.default_rng(0)
    cells, targets = rng.normal(1, 1, (8, 50, 27)).astype("f4"), np.arange(8) % 2
    examples = examples_of(cells, targets)
    shape = Architecture.of(paper_recipe(8, 50), examples)
    ours = Adam(shape.initial(0, rng))
    found = [one_step(shape, ours.weights, cells, examples)]
    import keras
    from keras import layers

    linear = [layers.Conv2D(3, (1, 27)), layers.Conv2D(3, 1), layers.Dense(3), layers.Dense(1)]
    stack = [[one, layers.BatchNormalization(), layers.ReLU()] for one in linear]
    stack[1].append(layers.GlobalAveragePooling2D())
    model = keras.Sequential([keras.Input((50, 27, 1)), *[x for part in stack for x in part][:-1]])
    for layer, weights in zip(linear, shape.unpack(ours.weights), strict=True):
        layer.kernel.assign(weights.kernel.T.reshape(layer.kernel.shape))
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.01), loss, jit_compile=False)
    expected = []
    for _ in range(6):
        model.reset_metrics()
        expected.append(model.train_on_batch(cells[..., None], targets.astype("f4")))
        ours.step(found[-1].gradient, 0.01)
        found.append(one_step(shape, ours.weights, cells, examples))

    assert shape.size == sum(np.prod(w.shape) for w in model.trainable_weights) == 132
    assert expected[-1] < expected[0] - 0.05
    np.testing.assert_allclose([each.loss for each in found[:-1]], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "pooling", "visits"), [("classes", "max", 1), ("continuous", "log-mean", 3)]
)
def test_the_folded_network_computes_what_was_trained(kind, pooling, visits):
    rng = np.random.default_rng(1)
    cells = rng.normal(rng.normal(3, 1, (6 * visits, 1, 4)), 2, (6 * visits, 40, 4)).astype("f4")
    table = np.arange(6 * visits).reshape(6, visits)
    table[[0, 1], [0, -1]] = -1 if visits > 1 else [0, 1]
    examples = replace(
        examples_of(cells, np.arange(6) % 3, kind),
        samples=table,
        covariates=rng.normal(50, 9, (6, 2)),
    )
    shape = Architecture.of(replace(BRIEF, head_widths=(5,), pooling=pooling), examples)
    vector = rng.normal(0.2, 0.5, shape.size).astype("f4")
    centre, scale = (1.0, 2.0) if kind == "continuous" else (0.0, 1.0)
    units = [
        (np.full(n, c), np.full(n, s)) for n, c, s in [(4, 3, 2), (2, 50, 9), (1, centre, scale)]
    ]
    scaled = (examples.covariates - 50) / 9, (examples.targets - centre) / scale

    loss, _, statistics = one_step(shape, vector, cells, examples, 3, 2, *scaled)
    network = shape.folded(vector, statistics, Units(*units))

    pools = {sample: pool_cells([network], cells[sample]).pools for sample in examples.present}
    found = mean_loss(kind, examples.targets, outputs_of(network, examples, pools))
    assert found == pytest.approx(loss * scale**2, rel=1e-3)


@pytest.fixture(scope="module")
def examples():
    return examples_of(*samples(0, [35, 35, 400, 900] * 3))


@pytest.fixture(scope="module")
def network(examples):
    return fit(examples, BRIEF, np.random.default_rng(0)).network


def test_a_few_uneven_samples_teach_what_no_single_marker_shows(network):
    cells, outcomes = samples(2, [500] * 20)

    found = scores([network], np.stack([pool_cells([network], each).pools for each in cells]))

    np.testing.assert_array_equal(found > 0.5, outcomes)


def test_shuffling_a_marker_costs_only_if_it_matters(network):
    *needed, constant = marker_losses(network, BRIEF, examples_of(*samples(2, [500] * 20)))

    assert min(needed) > constant + 0.2


def test_the_weights_kept_are_the_best_on_validation_data(examples):
    cells, outcomes = samples(3, [200] * 8)
    contrary = examples_of(cells, 1 - outcomes)

    found = fit(examples, replace(BRIEF, anneal=False), np.random.default_rng(0), contrary)

    pools = {i: pool_cells([found.network], each).pools for i, each in enumerate(cells)}
    loss = mean_loss("binary", contrary.targets, outputs_of(found.network, contrary, pools))
    assert loss == pytest.approx(found.validation_losses.min(), rel=1e-4)
    assert loss < found.validation_losses[-1] - 0.1


def test_pretrained_cell_layers_change_only_if_fine_tuned(network):
    cells, outcomes = samples(4, [200] * 12)
    opposite, rng = examples_of(cells, 1 - outcomes), np.random.default_rng(0)

    frozen, tuned = (
        fit(opposite, replace(BRIEF, fine_tuning=share), rng, pretrained=network).network
        for share in (0, 0.1)
    )

    before = cell_stack([network]).responses(cells[0])
    np.testing.assert_allclose(cell_stack([frozen]).responses(cells[0]), before, atol=1e-3)
    assert np.abs(cell_stack([tuned]).responses(cells[0]) - before).max() > 0.02
    found = scores([frozen], np.stack([pool_cells([frozen], each).pools for each in cells]))
    np.testing.assert_array_equal(found < 0.5, outcomes)


@pytest.mark.parametrize(("room", "draws"), [(10**8, 1), (10**4, 2)])
def test_samples_that_memory_cuts_short_are_drawn_again_halfway(monkeypatch, room, draws):
    monkeypatch.setattr(bags, "MOST_HELD_VALUES", room)
    examples, asked = examples_of(*samples(0, [2000] * 8)), []

    def read(sample, most, rng):
        asked.append(sample)
        return examples.read(sample, most, rng)

    recipe = replace(BRIEF, steps=41, bag_size=20)
    feed = plain_batches(replace(examples, read=read), recipe)
    for _ in range(recipe.steps):
        next(feed)
    assert np.bincount(asked).tolist() == [draws] * 8
