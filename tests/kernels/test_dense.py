from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cytoscale.kernels.dense import Replacements, Stack

widths = st.lists(st.integers(1, 30), min_size=2, max_size=4)
sizes = st.integers(0, 300)
seeds = st.integers(0, 99)


def drawn(widths, n_cells, seed):
    rng = np.random.default_rng(seed)
    networks = [
        [(rng.normal(0, n**-0.5, (n, m)), rng.normal(size=m)) for n, m in pairwise(widths)]
        for _ in range(3)
    ]
    return networks, rng.normal(size=(n_cells, widths[0])).astype(np.float32)


def plain_responses(networks, cells):
    found = []
    for layers in networks:
        values = cells
        for weights, bias in layers:
            values = np.maximum(values @ weights + bias, 0)
        found.append(values.T)
    return np.array(found)


@given(widths, sizes, seeds)
def test_responses_match_the_plain_products(widths, n_cells, seed):
    networks, cells = drawn(widths, n_cells, seed)

    found = Stack.of(networks).responses(cells)

    np.testing.assert_allclose(found, plain_responses(networks, cells), atol=2e-5)


@given(widths, sizes, seeds, st.booleans())
def test_each_version_is_pooled_as_if_the_cells_had_its_values(widths, n_cells, seed, is_max):
    networks, cells = drawn(widths, n_cells, seed)
    marker = seed % widths[0]
    versions = np.stack([cells[::-1, marker], cells[:, marker]])
    stack = Stack.of(networks)

    found = stack.pooled_versions(cells, is_max, Replacements(marker, versions))

    np.testing.assert_array_equal(found[1], stack.pooled(cells, is_max))
    for pools, values in zip(found, versions, strict=True):
        cells[:, marker] = values
        responses = plain_responses(networks, cells)
        wanted = responses.max(axis=2, initial=0) if is_max else responses.sum(axis=2)
        np.testing.assert_allclose(pools, wanted, rtol=1e-5, atol=1e-4)


@given(widths, sizes, seeds)
def test_sums_of_logarithms_match_numpys(widths, n_cells, seed):
    networks, cells = drawn(widths, n_cells, seed)
    scale, offset, factor = np.random.default_rng(seed).uniform(0.5, 3, (3, 3, widths[-1]))

    found = Stack.of(networks).log_sums(cells, scale, offset, factor - 2)

    logs = np.log(scale[..., None] * plain_responses(networks, cells) + offset[..., None])
    np.testing.assert_allclose(found, np.einsum("nf,nfc->nc", factor - 2, logs), atol=1e-4)


def test_arrays_of_the_wrong_shape_never_reach_the_loops():
    networks, cells = drawn([3, 4], 10, 0)
    stack = Stack.of(networks)

    with pytest.raises(ValueError, match="do not fit"):
        stack.responses(cells[:, :2])
    with pytest.raises(ValueError, match="do not fit"):
        stack.pooled_versions(cells, False, Replacements(0, cells[None, :9, 0]))
