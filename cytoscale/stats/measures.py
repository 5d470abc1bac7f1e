"""Counts and medians on the scale on which they are tested."""

import numpy as np
from numpy.typing import NDArray


def log_shares(counts: NDArray, totals: NDArray) -> NDArray[np.float64]:
    """Return log2 of each population's share of its sample, given (samples, populations).

    The floor, half a cell of a typical sample, is the same for all. Half a cell of each sample's
    own would rank absent populations by the sample's size.
    """
    return np.log2(counts / totals[:, None] + 0.5 / np.median(totals))


def trusted_medians(medians: NDArray, counts: NDArray, fewest: int) -> NDArray[np.float64]:
    """Return (samples, populations, markers), with NaN for the medians of too few cells."""
    return np.where(counts[..., None] >= fewest, medians, np.nan).astype(np.float64)
