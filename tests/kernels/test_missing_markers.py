"""Registering anchors that differ in their markers."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cytoscale.kernels import quantile
from cytoscale.kernels.missing_markers import fit_in_stages, widen
from cytoscale.kernels.shifts import replay
from tests.kernels.test_registration import NO_FLOOR, each, sample


def new_fit():
    return partial(quantile.fit, rng=np.random.default_rng(0), each=each)


def shifted(offsets):
    return [sample(seed, size=3000)[0] + np.float32(by) for seed, by in enumerate(offsets)]


@pytest.mark.parametrize("places", [[0], [4], [1, 1, 3]])
def test_a_widened_step_neither_heeds_nor_moves_further_markers(places):
    anchors = shifted([0, 0.5])
    anchors[0][:, 1] += 0.2 * anchors[0][:, 0]  # spillover, so that the linear step has slopes
    steps = new_fit()(anchors, np.ones(2), NO_FLOOR)[0]
    covered = np.insert(np.ones(4, bool), places, False)
    cells = np.random.default_rng(1).normal(3, 3, (3000, len(covered))).astype(np.float32)
    cells[:, covered] = anchors[0]

    floors = np.full(len(covered), -np.inf, np.float32)
    moved = replay(floors, ([widen(step, covered) for step in steps], cells))

    assert_array_equal(moved[:, ~covered], cells[:, ~covered])
    assert_allclose(moved[:, covered], replay(NO_FLOOR, (steps, anchors[0])), atol=2e-3)


def test_a_marker_that_one_of_two_anchors_lacks_has_no_effect_on_the_others():
    anchors = shifted([0, 0.5])
    shared = [np.ascontiguousarray(cells[:, 1:]) for cells in anchors]
    expected = new_fit()(shared, np.ones(2), NO_FLOOR[1:])
    anchors[0][:, 0] = np.nan

    steps = fit_in_stages(new_fit(), anchors, np.ones(2), NO_FLOOR, each)

    lacking = replay(NO_FLOOR[1:], (steps[0], shared[0]))
    complete = replay(NO_FLOOR, (steps[1], anchors[1]))
    assert_array_equal(lacking, replay(NO_FLOOR[1:], (expected[0], shared[0])))
    assert_allclose(complete[:, 1:], replay(NO_FLOOR[1:], (expected[1], shared[1])), atol=2e-3)
    assert_array_equal(complete[:, 0], anchors[1][:, 0])


def test_every_marker_is_matched_where_no_anchor_has_them_all():
    offsets = [0, 0.6, -0.4]
    anchors = shifted(offsets)
    for marker, cells in enumerate(anchors):
        cells[:, marker] = np.nan

    steps = fit_in_stages(new_fit(), anchors, np.ones(3), NO_FLOOR, each)

    left = np.full((3, 4), np.nan)
    for index, cells in enumerate(anchors):
        has_marker = np.arange(4) != index
        measured = cells.compress(has_marker, axis=1)
        moved = replay(NO_FLOOR[1:], (steps[index], measured))
        left[index, has_marker] = offsets[index] + (moved - measured).mean(axis=0)
    assert np.nanmax(np.abs(left - np.nanmean(left, axis=0))) < 0.05
