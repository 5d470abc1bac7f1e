import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cytoscale.kernels import dense
from cytoscale.kernels.simd import padded


@given(st.integers(1, 50), st.integers(1, 20), st.integers(0, 70), st.integers(0, 99))
def test_a_layer_matches_the_plain_product(n_inputs, n_units, n_cells, seed):
    rng = np.random.default_rng(seed)
    weights, bias = rng.normal(size=(n_inputs, n_units)), rng.normal(size=n_units)
    cells = rng.normal(size=(n_cells, n_inputs))
    found = dense.rectified(dense.packed(weights, bias), padded(cells.T))
    wanted = np.maximum(cells @ weights + bias, 0).T
    np.testing.assert_allclose(found[:n_units, :n_cells], wanted, atol=2e-5)
    assert not found[n_units:].any()
