"""The spillover matrix, to and from the value of a keyword."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cytoscale.errors import listing
from cytoscale.fcs.keywords import whole_number
from cytoscale.fcs.source import Refusal

SPELLINGS = ("$SPILLOVER", "SPILL", "$SPILL", "SPILLOVER")
_CURE = "Give the matrix as a CSV file, or turn compensation off for this file."


@dataclass(frozen=True)
class Spillover:
    """`matrix[i, j]` is the share of channel i's fluorochrome that reaches channel j."""

    channels: tuple[str, ...]
    matrix: NDArray[np.float64]


def find_spillover(keywords: Mapping[str, str], names: Sequence[str]) -> Spillover | None:
    """Return the first well-formed matrix, in terms of the channels' `names`."""
    refusals = []
    for key in SPELLINGS:
        # Some instruments write a count of 0 for no matrix.
        if keywords.get(key, "").strip(" ,0"):
            try:
                return _parse(key, keywords, names)
            except Refusal as refusal:
                refusals.append(refusal)
    if refusals:
        raise refusals[0]
    return None


def format_spillover(spillover: Spillover) -> str:
    numbers = map(repr, spillover.matrix.ravel().tolist())
    return ",".join([str(len(spillover.channels)), *spillover.channels, *numbers])


def _parse(key: str, keywords: Mapping[str, str], names: Sequence[str]) -> Spillover:
    stated_count, _, rest = keywords[key].rstrip(" ,").partition(",")
    count = whole_number(stated_count)
    if not count or count > len(names):
        cause = f"{key} starts with {stated_count!r:.40}, not with a count from 1 to {len(names)}"
        raise Refusal(cause, _CURE)
    if (found := rest.count(",") + bool(rest)) != count + count**2:
        cause = f"{key} needs {count} names and {count**2:,} numbers, but has {found:,} entries"
        raise Refusal(cause, _CURE)
    entries = rest.split(",")
    channels = tuple(_match(key, entry.strip(), keywords, names) for entry in entries[:count])
    if len(set(channels)) < count:
        raise Refusal(f"{key} names a channel twice: {listing(channels)}", _CURE)
    try:
        matrix = np.array(entries[count:], np.float64).reshape(count, count)
    except ValueError as error:
        raise Refusal(f"{key} has an entry that is no number ({error!s:.80})", _CURE) from None
    if not np.isfinite(matrix).all():
        raise Refusal(f"{key} has an entry that is NaN or infinite", _CURE)
    return Spillover(channels, matrix)


def _match(key: str, entry: str, keywords: Mapping[str, str], names: Sequence[str]) -> str:
    if entry in names:
        return entry
    matches = [
        name
        for number, name in enumerate(names, 1)
        if keywords.get(f"$P{number}N", name).casefold() == entry.casefold()
    ]
    if len(matches) > 1:
        raise Refusal(f"{key} names {entry!r:.40}, which could be {listing(matches)}", _CURE)
    if matches:
        return matches[0]
    # Some instruments list channel numbers in place of names.
    if (position := whole_number(entry)) and position <= len(names):
        return names[position - 1]
    raise Refusal(f"{key} names {entry!r:.40}, but the channels are {listing(names)}", _CURE)
