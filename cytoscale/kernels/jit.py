"""The one way in which loops are compiled."""

import numba

# Reordering sums and fusing multiplications lets loops vectorise; NaN and infinity keep their
# meaning. `nogil` lets Dask's threads run side by side, and `cache` pays for compilation once.
jit = numba.njit(
    nogil=True, cache=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"}
)
