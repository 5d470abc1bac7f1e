"""Which spillover matrix a file gets, so that it is compensated exactly once."""

import functools
from collections import defaultdict

import numpy as np

from cytoscale.errors import InputError
from cytoscale.fcs import Spillover
from cytoscale.fcs.exported_keywords import APPLIED_SPILLOVER, TRANSFORMED
from cytoscale.inputs import channel_names
from cytoscale.inputs.sheet import locate
from cytoscale.inputs.sources import Source
from cytoscale.inputs.spillover_table import read_matrix
from cytoscale.locations import Location
from cytoscale.wording import listing, suggestion

# Beyond this, undoing the spillover leaves nothing of float32's seven digits.
MAX_CONDITION = 1e7


def names_a_table(choice: str) -> bool:
    """Tell whether a choice of compensation is the path of a matrix."""
    return choice.lower() not in ("", "file", "none")


def already_compensated(source: Source) -> bool:
    """Tell whether the file says so. An identity matrix does not: instruments write it unasked.

    Transformed values count, since compensation comes first and cannot be done afterwards.
    """
    is_marked = APPLIED_SPILLOVER in source.keywords or TRANSFORMED in source.keywords
    return is_marked or any(
        channel_names.is_compensated(channel.name) for channel in source.channels
    )


@functools.lru_cache(maxsize=64)
def _cached_matrix(path: Location, _version: tuple[int, int]) -> Spillover:
    spillover = read_matrix(path)
    _check_invertible(spillover, f"The spillover matrix {path}")
    return spillover


def _table_matrix(choice: str, folder: Location) -> Spillover:
    path = locate(choice, folder)
    try:
        status = path.stat()
    except OSError as error:
        known = ["file", "none", *(other.name for other in folder.glob("*.*"))]
        raise InputError(
            f"Compensation must be 'file', 'none' or a matrix table, and there is no {path}."
            + suggestion(choice, known)
        ) from error
    return _cached_matrix(path, (status.st_mtime_ns, status.st_size))


def _check_invertible(spillover: Spillover, subject: str) -> None:
    matrix = spillover.matrix
    if not np.isfinite(matrix).all() or np.linalg.cond(matrix) > MAX_CONDITION:
        raise InputError(
            f"{subject} is singular, so it cannot be undone. Look for an empty or repeated row, "
            "or give another matrix in the sheet's compensation column."
        )


def _for_channels(spillover: Spillover, source: Source, subject: str) -> Spillover | None:
    """Return the matrix under the source's own channel names; None if it changes nothing."""
    spills = ~np.isclose(spillover.matrix, np.eye(len(spillover.channels)), rtol=0, atol=1e-9)
    if not spills.any():
        return None
    known = [channel.name for channel in source.channels]
    found = {name: name for name in spillover.channels if name in known}
    if len(found) < len(spillover.channels):
        by_key = defaultdict(list)
        for name in known:
            by_key[channel_names.channel_key(name)].append(name)
        for name in spillover.channels:
            fits = by_key[channel_names.channel_key(name)]
            if len(fits) == 1:
                found.setdefault(name, fits[0])
    # A detector that neither gives nor takes spillover may be left out of the file.
    involved = (spills | spills.T).sum(axis=0) > 0
    absent = [
        name
        for place, name in enumerate(spillover.channels)
        if involved[place] and name not in found
    ]
    if absent:
        near = suggestion(absent[0], set(known) - set(found.values()))
        raise InputError(
            f"{subject} names {listing(absent)}, which {source.path} lacks."
            + (near or " Use the file's detector names, or set its compensation to none.")
        )
    kept = [place for place, name in enumerate(spillover.channels) if name in found]
    channels = tuple(found[spillover.channels[place]] for place in kept)
    return Spillover(channels, spillover.matrix[np.ix_(kept, kept)])


def choose_spillover(source: Source, choice: str, folder: Location) -> Spillover | None:
    """Return the matrix to undo, or None if there is none or the file is already compensated.

    `choice` is "file", "none" or the path of a matrix table, taken from `folder` if relative.
    """
    if choice.lower() == "none":
        return None
    if choice.lower() != "file":
        given = _table_matrix(choice, folder)
        subject = f"The spillover matrix {choice}"
        return None if already_compensated(source) else _for_channels(given, source, subject)
    if already_compensated(source):
        return None
    in_file = source.spillover()
    if in_file is None:
        return None
    _check_invertible(in_file, f"The spillover matrix in {source.path}")
    return _for_channels(in_file, source, "The file's own spillover matrix")
