import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cytoscale.kernels.counting import sorted_histogram


@given(
    st.lists(st.integers(-20, 20), min_size=1),
    st.integers(1, 50),
    st.sampled_from([None, (-1.0, 2.0)]),
    st.sampled_from(["f4", "f8"]),
)
def test_a_sorted_histogram_is_numpys(quarters, n_bins, ends, dtype):
    values = np.sort(np.array(quarters, dtype) / 4)
    found, wanted = sorted_histogram(values, n_bins, ends), np.histogram(values, n_bins, ends)
    np.testing.assert_array_equal(found[0], wanted[0])
    np.testing.assert_array_equal(found[1], wanted[1])
