"""The hashes by which a store knows a sample's events."""

import numpy as np
import xxhash
from numpy.typing import NDArray


def events_hash(events: NDArray[np.float32]) -> str:
    """Hash a block in its file's channel order. A sample's `checksum` is of all its blocks'."""
    return xxhash.xxh3_128_hexdigest(events.data)
