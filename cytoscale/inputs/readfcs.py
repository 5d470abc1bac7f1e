"""What readfcs and pytometry keep, in an AnnData file, of the FCS file that it came from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cytoscale.fcs import Spillover
from cytoscale.fcs.channels import StoredChannel, amplification_of
from cytoscale.fcs.exported_keywords import APPLIED_SPILLOVER
from cytoscale.fcs.keywords import real_number
from cytoscale.fcs.spillover import format_spillover

# Those that still apply once channels or cells have been dropped. readfcs strips their $.
_STANDARD_KEYWORDS = ("CYT", "CYTSN", "SYS", "DATE", "BTIM", "ETIM", "TIMESTEP")


def _var_column(var: pd.DataFrame, keyword: str) -> list[str]:
    """Return the column that readfcs calls PnR, and its older versions $PnR, or blanks."""
    found = [name for name in var.columns if str(name).lstrip("$").lower() == keyword.lower()]
    return [str(value) for value in var[found[0]]] if found else [""] * len(var)


def stored_columns(var: pd.DataFrame, head: NDArray[np.float32]) -> list[StoredChannel]:
    """Return each variable's range and amplification. Without a PnR, `head` gives the range."""
    observed = np.ceil(head.max(axis=0, where=np.isfinite(head), initial=1)).tolist()
    are_steps = (head == head.round()).all(axis=0)
    ranges = _var_column(var, "PnR")
    amplifications = _var_column(var, "PnE")
    columns = []
    for place, highest in enumerate(observed):
        stated = real_number(ranges[place]) or 0
        column = StoredChannel("F", 32, stated if stated > 0 else highest)
        # readfcs leaves a log-amplified channel in the converter's steps.
        decades, log_zero = amplification_of(amplifications[place]) or (0, 1)
        if decades and are_steps[place] and highest <= stated:
            column = column._replace(decades=decades, log_zero=log_zero)
        columns.append(column)
    return columns


def amplification_keywords(stored: Sequence[StoredChannel]) -> dict[str, str]:
    """Say which channels were log-amplified, since those are the signals that get modelled."""
    keywords = {
        f"$P{number}E": f"{column.decades:g},{column.log_zero:g}"
        for number, column in enumerate(stored, 1)
        if column.decades
    }
    return {"$DATATYPE": "I", **keywords} if keywords else {}


def fcs_keywords(
    meta: Mapping[str, Any], names: Sequence[str], variables: Sequence[str], compensated: bool
) -> dict[str, str]:
    """Return the keywords in uns["meta"]. `names` are the channel names of `variables`."""
    meta = {key.lstrip("$").upper(): value for key, value in meta.items()}
    keywords = {f"${key}": str(meta[key]) for key in _STANDARD_KEYWORDS if key in meta}
    if "CREATOR" in meta:
        keywords["CREATOR"] = str(meta["CREATOR"])
    if spillover := _spillover(meta.get("SPILL"), names, variables):
        keywords[APPLIED_SPILLOVER if compensated else "$SPILLOVER"] = format_spillover(spillover)
    return keywords


def _spillover(table: Any, names: Sequence[str], variables: Sequence[str]) -> Spillover | None:
    """Return the matrix by channel name, unless a dye that spills has been dropped from X."""
    if not isinstance(table, pd.DataFrame) or table.shape[0] != table.shape[1]:
        return None
    # readfcs labels the matrix by variable or by channel, with _ for a slash.
    spellings = [*zip(names, names, strict=True), *zip(variables, names, strict=True)]
    channel_of = {spelling.replace("/", "_"): name for spelling, name in spellings}
    channels = [channel_of.get(str(label).replace("/", "_"), "") for label in table.columns]
    present = np.array([bool(channel) for channel in channels], bool)
    matrix = table.apply(pd.to_numeric, errors="coerce").to_numpy(np.float64)
    if not present.any() or matrix[np.ix_(~present, present)].any():
        return None
    return Spillover(tuple(filter(None, channels)), matrix[np.ix_(present, present)])
