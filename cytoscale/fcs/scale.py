"""From stored values to the linear scale, by $PnE and $PnG."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from cytoscale.fcs.channels import StoredChannel

# Integers of up to 16 bits are looked up in a table, which is quicker than a power for each.
_MAX_TABLE_ENTRIES = 2**16


def scale_into(out: NDArray[np.float32], stored: NDArray, columns: Sequence[StoredChannel]) -> None:
    """Fill `out` from `stored`, both (events, columns); integers must be masked already."""
    # NaN and infinity pass through, and a double beyond float32 becomes infinite.
    with np.errstate(all="ignore"):
        out[:] = stored
        for index, column in enumerate(columns):
            if not column.is_scaled:
                continue
            if column.kind == "I" and column.mask < _MAX_TABLE_ENTRIES:
                out[:, index] = _table(column).take(stored[:, index].astype(np.intp))
            else:
                out[:, index] = _linear(stored[:, index].astype(np.float64), column)


def _linear(stored: NDArray[np.float64], column: StoredChannel) -> NDArray[np.float64]:
    if column.decades:
        return column.log_zero * 10 ** (column.decades * stored / column.stored_range)
    return stored / column.gain


@lru_cache(maxsize=64)
def _table(column: StoredChannel) -> NDArray[np.float32]:
    return _linear(np.arange(column.mask + 1, dtype=np.float64), column).astype(np.float32)
