"""The spillover matrix, to and from the value of a keyword."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cytoscale.errors import InputError
from cytoscale.fcs.channels import Channel
from cytoscale.fcs.keywords import whole_number
from cytoscale.fcs.source import Refusal
from cytoscale.wording import listing

SPELLINGS = ("$SPILLOVER", "SPILL", "$SPILL", "SPILLOVER")
_CURE = "Give the matrix as a CSV file, or turn compensation off for this file."


@dataclass(frozen=True)
class Spillover:
    """`matrix[i, j]` is the share of channel i's fluorochrome that reaches channel j."""

    channels: tuple[str, ...]
    matrix: NDArray[np.float64]


def spillover_in(
    path: str, keywords: Mapping[str, str], channels: Sequence[Channel]
) -> Spillover | None:
    """Like `find_spillover`, but a malformed matrix is an `InputError` that names the file."""
    try:
        return find_spillover(keywords, [channel.name for channel in channels])
    except Refusal as refusal:
        raise InputError(f"{path}: {refusal}") from None


def find_spillover(keywords: Mapping[str, str], names: Sequence[str]) -> Spillover | None:
    """Return the first well-formed matrix, in terms of the channels' `names`."""
    refusals = []
    for key in SPELLINGS:
        if _states_numbers(keywords.get(key, "")):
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


def _states_numbers(value: str) -> bool:
    """For no matrix, some instruments write a count of 0, and others a count and its names."""
    count, _, rest = value.rstrip(" ,").partition(",")
    only_names = bool(rest) and whole_number(count) == rest.count(",") + 1
    return bool(value.strip(" ,0")) and not only_names


def _parse(key: str, keywords: Mapping[str, str], names: Sequence[str]) -> Spillover | None:
    stated_count, _, rest = keywords[key].rstrip(" ,").partition(",")
    count = whole_number(stated_count)
    if not count or count > len(names):
        cause = f"{key} starts with {stated_count!r:.40}, not with a count from 1 to {len(names)}"
        raise Refusal(cause, _CURE)
    found = rest.count(",") + 1 if rest else 0
    if found != count + count**2:
        cause = f"{key} needs {count} names and {count**2:,} numbers, but has {found:,} entries"
        raise Refusal(cause, _CURE)
    entries = rest.split(",")
    try:
        matrix = np.array(entries[count:], np.float64).reshape(count, count)
    except ValueError as error:
        raise Refusal(f"{key} has an entry that is no number ({error!s:.80})", _CURE) from None
    if not np.isfinite(matrix).all():
        raise Refusal(f"{key} has an entry that is NaN or infinite", _CURE)
    labels = [entry.strip() for entry in entries[:count]]
    if (matrix == np.eye(count)).all():
        return _identity(key, labels, keywords, names)
    channels = tuple(_match(key, label, keywords, names) for label in labels)
    if len(set(channels)) < count:
        raise Refusal(f"{key} names a channel twice: {listing(channels)}", _CURE)
    return Spillover(channels, matrix)


def _identity(
    key: str, labels: Sequence[str], keywords: Mapping[str, str], names: Sequence[str]
) -> Spillover | None:
    """The identity changes nothing, so a name in it that fits no channel is simply left out."""
    found = {}
    for label in labels:
        with suppress(Refusal):
            found[_match(key, label, keywords, names)] = label
    return Spillover(tuple(found), np.eye(len(found))) if found else None


def _as_in_r(name: str) -> str:
    """R may respell FITC-A as FITC.A in a channel's name and leave the matrix as it was."""
    return re.sub(r"\W", ".", name.casefold())


def _match(key: str, entry: str, keywords: Mapping[str, str], names: Sequence[str]) -> str:
    if entry in names:
        return entry
    matches = [
        name
        for number, name in enumerate(names, 1)
        if _as_in_r(keywords.get(f"$P{number}N", name)) == _as_in_r(entry)
    ]
    if len(matches) > 1:
        raise Refusal(f"{key} names {entry!r:.40}, which could be {listing(matches)}", _CURE)
    if matches:
        return matches[0]
    # Some instruments list channel numbers in place of names.
    if (position := whole_number(entry)) and position <= len(names):
        return names[position - 1]
    raise Refusal(f"{key} names {entry!r:.40}, but the channels are {listing(names)}", _CURE)
