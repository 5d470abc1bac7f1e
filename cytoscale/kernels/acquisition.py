"""Unsteady acquisition: where a sample's event rate or signal leaves its usual level.

Events are taken in the file's order, in bins of equal size, so every bin is as well measured.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

SMALLEST_BIN = 32  # events
FEWEST_BINS = 32  # that a sample can be judged on
MOST_BINS = 16_384
WINDOWS = (1, 3, 9, 27, 81, 243)  # in bins
MEDIAN_PARTS = 31  # a sample's usual level is the median over so many parts of it
RATE_FOLD = 2.0  # the least change of the event rate that is a fault
SHIFT = 0.3  # the least such change of a marker's mean, in sd of its cells
# In arcsinh units. A smaller sd is an empty channel's, and a larger one spans two populations.
SD_BOUNDS = (0.25, 0.8)
LEAST_Z = 5.5  # standard errors, beyond which a change is not chance
LONGEST_WAIT = 8  # times a bin's usual longest; the rest is a pause, which costs no cell
WIDEST_GAP = 0.03  # fraction of the events that may lie between two parts of one fault
MOST_BACKWARD = 0.02  # fraction of steps on which a clock may go back, as when it wraps round
PAUSE = 0.05  # of the acquisition, without an event
REASONS = ("", "clog", "burst", "signal", "drift")
CLOG, BURST, SIGNAL, DRIFT = range(1, 5)


class Bins(NamedTuple):
    events: NDArray  # (bins,)
    elapsed: NDArray  # ticks, without the longest wait
    wait: NDArray  # the longest between two events
    backward: NDArray  # steps on which the clock went back
    tick: NDArray  # the clock's smallest step
    usable: NDArray  # (bins, markers)
    sums: NDArray
    squares: NDArray

    @classmethod
    def of(cls, time: NDArray, cells: NDArray[np.float32], size: int) -> "Bins":
        """`cells` are transformed, and may hold NaN."""
        starts = np.arange(0, len(time), size)
        with np.errstate(invalid="ignore"):
            steps = np.diff(time.astype(float), prepend=time[0])
        forward = np.where(np.isfinite(steps) & (steps > 0), steps, 0)
        wait = np.maximum.reduceat(forward, starts)
        usable = np.abs(cells) < 1e15
        values = np.where(usable, cells, 0).astype(float)
        padding = [(0, -len(time) % size), (0, 0)]

        def by_bin(per_event: NDArray) -> NDArray:
            return np.pad(per_event, padding).reshape(len(starts), size, -1).sum(axis=1)

        return cls(
            events=np.diff(starts, append=len(time)),
            elapsed=np.add.reduceat(forward, starts) - wait,
            wait=wait,
            backward=np.add.reduceat(~(steps >= 0), starts, dtype=int),
            tick=np.minimum.reduceat(np.where(forward > 0, forward, np.inf), starts),
            usable=by_bin(usable),
            sums=by_bin(values),
            squares=by_bin(values * values),
        )

    @property
    def duration(self) -> NDArray[np.float64]:
        return self.elapsed + self.wait

    @property
    def short_wait(self) -> NDArray[np.float64]:
        return self.wait.clip(max=LONGEST_WAIT * np.median(self.wait[self.wait > 0]))

    def levels(self) -> tuple[NDArray, NDArray]:
        """Return each marker's usual mean and its cells' sd, which a minority cannot move."""
        by_bin = self.usable, self.sums, self.squares
        means, variances = _moments(*map(_sums_of_parts, by_bin))
        return np.median(means, axis=0), np.sqrt(np.median(variances, axis=0))

    def why_unjudged(self) -> str:
        if not self.wait.any() or self.backward.sum() > MOST_BACKWARD * self.events.sum():
            return "no usable time channel"
        return "too few events" if len(self.events) < FEWEST_BINS else ""


def with_brightness(cells: NDArray[np.float32], stains: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Append the mean of the stains, in which a fault that dims them all shows soonest."""
    measured = cells[:, stains & np.isfinite(cells).any(axis=0)]
    with np.errstate(all="ignore"):
        return np.column_stack([cells, measured.sum(axis=1) / max(1, measured.shape[1])])


def bin_size(n_events: int, largest: int) -> int:
    """Return a power of two, so that no bin straddles two blocks."""
    return min(largest, max(SMALLEST_BIN, 1 << (n_events // MOST_BINS).bit_length()))


def flag_bins(bins: Bins, sd_bounds: NDArray) -> NDArray[np.int8]:
    """Return each bin's index in `REASONS`. `sd_bounds` is (2, markers).

    Short windows go first, and longer ones pass over what they flagged, so that a strong fault
    does not take its neighbours with it.
    """
    flags = np.zeros(len(bins.events), np.int8)
    usual, sds = bins.levels()
    waits = bins.short_wait
    tick = bins.tick.min()
    flowing = bins.elapsed + waits
    pace = np.median(_sums_of_parts(flowing) / _sums_of_parts(bins.events))  # ticks per event
    for width in WINDOWS:
        kept = flags == 0
        if 8 * width > len(flags) or not kept.any():
            break
        by_bin = bins.events, flowing, bins.usable, bins.sums, bins.squares
        events, duration, usable, sums, squares = (_windows(each[kept], width) for each in by_bin)
        longest = sliding_window_view(np.pad(waits[kept], width // 2), width).max(axis=1)
        expected = events * pace
        jitter = _local_sd(np.log((duration + tick) / events), width)
        fold = np.maximum(RATE_FOLD * np.exp(3 / np.sqrt(events)), np.exp(LEAST_Z * jitter))
        slow = duration - longest > fold * np.maximum(expected, tick)
        fast = (duration + tick) * fold < expected
        means, variances = _moments(usable, sums, squares)
        # A window's own variance counts too: a few very bright cells are not a shift.
        error = np.sqrt(np.maximum(variances, sds**2) / usable.clip(1))
        error = np.maximum(error, _local_sd(means, width))
        allowed = np.maximum(SHIFT * sds.clip(*sd_bounds), LEAST_Z * error)
        shifted = ((np.abs(means - usual) > allowed) & (usable > 1)).any(axis=1)
        flags[kept] = np.select([slow, fast, shifted], [CLOG, BURST, SIGNAL])
    _grow_shifts(flags, bins, usual, sds)
    _grow_rates(flags, bins.events * pace, flowing, tick)
    return _tidied(flags)


def runs(flags: NDArray) -> NDArray[np.intp]:
    """Return (runs, 2): the start and stop of each stretch of flagged bins."""
    return np.flatnonzero(np.diff(flags > 0, prepend=False, append=False)).reshape(-1, 2)


def _grow_shifts(flags: NDArray[np.int8], bins: Bins, usual: NDArray, sds: NDArray) -> None:
    shifts = (bins.sums - bins.usable * usual) / bins.events[:, None] / sds.clip(1e-30)
    shifts[:, sds == 0] = 0
    for start, stop in runs(flags == SIGNAL):
        fault_shift = shifts[start:stop].mean(axis=0)
        _grow(flags, start, stop, shifts @ fault_shift - fault_shift @ fault_shift / 2)


def _grow_rates(flags: NDArray[np.int8], expected: NDArray, ticks: NDArray, tick: float) -> None:
    for start, stop in [*runs(flags == CLOG), *runs(flags == BURST)]:
        # A few dozen events in quick succession are a clump, and no burst.
        if stop - start < 3 and flags[start] == BURST:
            flags[start:stop] = 0
        elif usual := expected[start:stop].sum():
            rate = usual / (ticks[start:stop].sum() + tick)
            _grow(flags, start, stop, expected * np.log(rate) - ticks * (rate - 1))


def _grow(flags: NDArray[np.int8], start: int, stop: int, evidence: NDArray) -> None:
    """Extend a fault to its likeliest ends, which the window that found it has blurred.

    `evidence` is each bin's log likelihood ratio, of the fault's level against the usual one.
    """
    for side in (slice(start, None, -1), slice(stop - 1, None)):
        gains = np.append(0, evidence[side][1 : WINDOWS[-1]]).cumsum()
        reached = flags[side][: gains.argmax() + 1]
        reached[reached == 0] = flags[start]


def _tidied(flags: NDArray[np.int8]) -> NDArray[np.int8]:
    """Close short gaps within a fault, and give each stretch one reason."""
    for (first, stop), (start, last) in pairwise(runs(flags)):
        if start - stop <= max(2, min(stop - first, last - start, WIDEST_GAP * len(flags))):
            flags[stop:start] = SIGNAL
    for start, stop in runs(flags):
        votes = np.bincount(flags[start:stop], minlength=DRIFT)
        at_an_end = (start == 0 or stop == len(flags)) and stop - start > len(flags) / 20
        by_rate = votes[CLOG] + votes[BURST] > (stop - start) / 4
        if by_rate:
            flags[start:stop] = BURST if votes[BURST] > votes[CLOG] else CLOG
        else:
            flags[start:stop] = DRIFT if at_an_end else SIGNAL
    return flags


def trace(bins: Bins, flags: NDArray, sd_bounds: NDArray, points: int) -> NDArray[np.float32]:
    """Return, at equal steps of time: events per tick, fraction flagged, and markers' shifts."""
    usual, sds = bins.levels()
    clock = np.append(0, bins.duration.cumsum())
    totals = np.column_stack([bins.events, bins.events * (flags > 0), bins.usable, bins.sums])
    running = np.vstack([np.zeros(totals.shape[1]), totals.cumsum(axis=0)])
    edges = np.linspace(0, clock[-1], points + 1)
    parts = np.diff([np.interp(edges, clock, column) for column in running.T]).T
    usable, sums = np.split(parts[:, 2:], 2, axis=1)
    with np.errstate(all="ignore"):
        shifts = (sums / usable - usual) / sds.clip(sd_bounds[0])
        rows = [parts[:, 0] / edges[1], parts[:, 1] / parts[:, 0], shifts]
    return np.column_stack(rows).astype(np.float32)


def outlying(means: NDArray, sds: NDArray, batches: NDArray) -> NDArray[np.float64]:
    """Return (samples, markers): a mean's distance from its batch's, in cells' sd, if far; or 0."""
    centres = np.tile(np.median(means, axis=0), (len(means), 1))
    codes, sizes = np.unique(batches, return_inverse=True, return_counts=True)[1:]
    for code in np.flatnonzero(sizes > 2):
        centres[codes == code] = np.median(means[codes == code], axis=0)
    offsets = means - centres
    # The upper quartile, because the middle sample of each batch is at no distance at all. For a
    # normal distribution it is 1.15 sd.
    spread = np.quantile(np.abs(offsets), 0.75, axis=0) / 1.15
    far = (np.abs(offsets) > LEAST_Z * spread) & (np.abs(offsets) > 0.75 * sds)
    return np.where(far, offsets / sds.clip(1e-30), 0)


def _moments(usable: NDArray, sums: NDArray, squares: NDArray) -> tuple[NDArray, NDArray]:
    means = sums / usable.clip(1)
    return means, (squares / usable.clip(1) - means**2).clip(0)


def _local_sd(values: NDArray, lag: int) -> NDArray:
    """Return the sd of what changes from one window to the next, which a steady drift does not.

    Real fluidics pulse, so this is often well above the error of independent events.
    """
    if len(values) <= 2 * lag:
        return np.zeros(values.shape[1:])
    bends = values[2 * lag :] - 2 * values[lag:-lag] + values[: -2 * lag]
    # A normal value's median size is 0.6745 sd, and a second difference has six times the variance.
    return np.median(np.abs(bends), axis=0) / (0.6745 * np.sqrt(6))


def _sums_of_parts(values: NDArray) -> NDArray:
    starts = np.unique(np.linspace(0, len(values), MEDIAN_PARTS, endpoint=False).astype(int))
    return np.add.reduceat(values, starts, axis=0)


def _windows(values: NDArray, width: int) -> NDArray:
    """Return the sums over a window centred on each bin, cut short at the ends."""
    running = np.concatenate([np.zeros_like(values[:1]), values.cumsum(axis=0)])
    places = np.arange(len(values))
    stops = (places + width // 2 + 1).clip(max=len(values))
    return running[stops] - running[(places - width // 2).clip(0)]
