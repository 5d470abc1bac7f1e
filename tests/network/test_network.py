from dataclasses import replace
from decimal import Decimal, localcontext

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cytoscale.network.delta_y import exact_delta_y, expected_delta_y, probability_change
from cytoscale.network.inference import Context, Layer, outputs, pool_cells, scores
from tests.network.networks import naive_score, random_network

seeds = st.integers(0, 2**32 - 1)


def drawn(seed, n_cells, **widths):
    rng = np.random.default_rng(seed)
    ensemble = [random_network(rng, 3, **widths) for _ in range(2)]
    return ensemble, rng.normal(1, 2, (n_cells, 3)).astype(np.float32)


@given(seeds, st.integers(1, 25_000), st.floats(0, 1), st.integers(1, 3), st.integers(0, 2))
def test_scores_from_block_sums_match_a_naive_pass(seed, n_cells, where, depth, head_depth):
    ensemble, cells = drawn(seed, n_cells, cell_widths=[5] * depth, head_widths=[4] * head_depth)
    blocks = np.split(cells, [int(where * n_cells)])

    pools = pool_cells(ensemble, blocks[0]).join(pool_cells(ensemble, blocks[1])).pools

    assert scores(ensemble, pools[None]) == pytest.approx(naive_score(ensemble, cells), abs=1e-5)


@given(seeds, st.integers(2, 40), st.floats(0, 1), st.integers(0, 1))
def test_exact_delta_y_matches_brute_force_replacement(seed, n_cells, share, head_depth):
    ensemble, cells = drawn(seed, n_cells, head_widths=[4] * head_depth)
    n_replaced = max(1, int(share * n_cells))
    brute_force = [
        naive_score(ensemble, np.vstack([[cell] * n_replaced, cells[n_replaced:]]))
        for cell in cells
    ] - naive_score(ensemble, cells)

    pools, kept = pool_cells(ensemble, cells).pools, pool_cells(ensemble, cells[n_replaced:]).pools
    found = exact_delta_y(ensemble, cells, pools, kept, n_replaced / n_cells)

    np.testing.assert_allclose(found, brute_force, atol=1e-5)


@pytest.mark.parametrize("head_widths", [(), (4,)])
def test_expected_delta_y_is_the_effect_of_a_twentieth_of_copies(head_widths):
    ensemble, cells = drawn(1, 19 * 300, head_widths=head_widths)
    rows = [0, 5119, 5120, len(cells) - 1]
    diluted = [naive_score(ensemble, np.vstack([cells, [cells[row]] * 300])) for row in rows]

    found = expected_delta_y(ensemble, cells, pool_cells(ensemble, cells).pools)

    assert np.abs(found[rows]).max() > 1e-4
    np.testing.assert_allclose(found[rows], diluted - naive_score(ensemble, cells), atol=1e-7)


@pytest.mark.parametrize("sign", [1, -1])
def test_changes_survive_a_saturated_probability(sign):
    change = probability_change(sign * np.array([50.0]), np.array([[sign]], "f4"))

    np.testing.assert_allclose(change, sign * (np.exp(-50) - np.exp(-51)), rtol=1e-9)


@given(st.floats(-40, 40), st.floats(-2000, 2000, width=32))
def test_changes_of_probability_keep_their_relative_precision(before, shift):
    with localcontext(prec=120):
        after, start = (1 / (1 + (-Decimal(before) - Decimal(by)).exp()) for by in (shift, 0))
        wanted = float(after - start)

    change = probability_change(np.array([before]), np.array([[shift]], "f4"))

    np.testing.assert_allclose(change, wanted, rtol=1e-8)


@pytest.mark.parametrize("pooling", ["mean", "max"])
@pytest.mark.parametrize("kind", ["classes", "continuous"])
def test_delta_y_of_a_visit_matches_scoring_the_changed_sample(pooling, kind):
    rng = np.random.default_rng(0)
    (plain, _), cells = drawn(2, 4 * 30)
    output = Layer(rng.normal(size=(3 + 1, 3 if kind == "classes" else 1)), np.zeros(1))
    lstm = Layer(rng.normal(0, 0.3, (2 * plain.n_filters + 3, 12)), rng.normal(size=12))
    ensemble = [replace(plain, head_layers=(output,), pooling=pooling, kind=kind, recurrent=lstm)]
    before, host, after, strangers = np.split(cells, 4)

    def context_and_score(own):
        pools = np.stack([pool_cells(ensemble, sample).pools for sample in (before, own, after)])
        context = Context.of(pools, np.full((3, 1), 0.7), np.array([[0, -1, 1, 2]] * 3))
        return context, scores(ensemble, pools, context)

    context, unchanged = context_and_score(host)
    changed = [context_and_score(np.vstack([[cell] * 6, host[6:]]))[1][1] for cell in strangers]
    whole, kept = pool_cells(ensemble, host).pools, pool_cells(ensemble, host[6:]).pools
    found = exact_delta_y(ensemble, strangers, whole, kept, 6 / 30, context.take(1))

    assert np.ptp(unchanged) < 1e-12
    assert np.ptp(found) > 1e-3
    np.testing.assert_allclose(found, changed - unchanged[1], atol=1e-6)


def test_the_highest_activation_is_found_across_blocks():
    ensemble, cells = drawn(3, 5000)
    ensemble = [replace(network, pooling="max") for network in ensemble]

    pools = pool_cells(ensemble, cells[:2500]).join(pool_cells(ensemble, cells[2500:])).pools

    expected = [network.cell_values(cells)[-1].after.max(axis=1) for network in ensemble]
    np.testing.assert_allclose(pools, expected, rtol=1e-5)
    assert outputs(ensemble, pools[None]).shape == (1, 1)
