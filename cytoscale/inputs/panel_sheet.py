"""The user's panel and alias tables, checked cell by cell."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from cytoscale.errors import InputError, raise_problems
from cytoscale.fcs import Channel
from cytoscale.inputs import channel_names, typed_text
from cytoscale.inputs.channel_roles import ROLES
from cytoscale.inputs.tables import IsReal, Table, formula_errors, read_table, title
from cytoscale.inputs.transforms import LOGICLE_DEFAULTS
from cytoscale.wording import listing, suggestion

PANEL_HEADERS = {
    "channel": ("channels", "channelname", "detector", "fcscolname", "pnn"),
    "marker": ("markers", "markername", "antigen", "target", "pns"),
}
ALIAS_HEADERS = {"alias": ("aliases",), "marker": ("antigen",)}
LOGICLE = ("logicle_t", *LOGICLE_DEFAULTS)
CLASSES = ("type", "state", "none")  # as in CATALYST
NUMBERS = ("cofactor", *LOGICLE)
TRANSFORMS = {
    "arcsinh": "arcsinh",
    "asinh": "arcsinh",
    "arsinh": "arcsinh",
    "logicle": "logicle",
    "none": "none",
    "linear": "none",
    "": "",
}


@dataclass(frozen=True)
class PanelRow:
    """A row of the panel. What it leaves blank is inferred."""

    row: int
    channel: str
    marker: str
    role: str
    transform: str
    numbers: dict[str, float]
    marker_class: str = ""


def _rename_settings(table: pd.DataFrame) -> list[str]:
    """Respell headers such as "Co-factor", and report those that look like slips."""
    settings = {channel_names.folded(name): name for name in ("transform", "role", *NUMBERS)}
    settings |= {"transformation": "transform", "cofactors": "cofactor"}
    settings |= {"class": "class", "markerclass": "class"}
    for header in table.columns:
        name = settings.get(channel_names.folded(header), header)
        if name not in table:
            table[name] = table.pop(header)
    absent = [name for name in ("channel", "marker", "transform", "cofactor") if name not in table]
    problems = []
    for header in table.columns.difference([*PANEL_HEADERS, *settings.values()]):
        of_similar_length = [name for name in absent if abs(len(name) - len(header)) < 3]
        if near := suggestion(header, of_similar_length):
            problems.append(f"The column {header!r} is not known.{near}")
    return problems


def _numbers(table: pd.DataFrame, problems: list[str]) -> dict[int, dict[str, float]]:
    typed = {
        (row, name): cell
        for name in NUMBERS
        for row, cell in table.get(name, {}).items()
        if cell not in ("", "-")
    }
    numbers: dict[int, dict[str, float]] = {row: {} for row in table.index}
    for (row, name), plain in zip(typed, typed_text.plain_numbers([*typed.values()]), strict=True):
        if plain is not None and math.isfinite(float(plain)):
            numbers[row][name] = float(plain)
        else:
            problems.append(f"Row {row}: the {name} {typed_text.not_a_number(typed[row, name])}")
    return numbers


def _faults(panel_row: PanelRow) -> list[str]:
    faults = []
    if not (panel_row.channel or panel_row.marker):
        faults.append("there is no channel or marker. Name one or delete the row.")
    if panel_row.role not in ("", *ROLES):
        faults.append(f"the role {panel_row.role!r} is not one of {listing(ROLES)}.")
    if panel_row.marker_class not in ("", *CLASSES):
        faults.append(f"the class {panel_row.marker_class!r} is not one of {listing(CLASSES)}.")
    if panel_row.transform not in TRANSFORMS:
        near = suggestion(panel_row.transform, TRANSFORMS.values())
        faults.append(
            f"the transform {panel_row.transform!r} is not arcsinh, logicle or none.{near}"
        )
    if panel_row.transform == "arcsinh" and panel_row.numbers.get("cofactor", 1) <= 0:
        faults.append("the cofactor must be above 0.")
    if panel_row.transform == "logicle":
        given = {"logicle_t": 1.0} | LOGICLE_DEFAULTS | panel_row.numbers
        t, w, m, a = (given[name] for name in LOGICLE)
        if not (t > 0 and m > 0 and 0 <= w <= m / 2 and -w <= a <= m - 2 * w):
            faults.append("logicle needs t > 0, m > 0, 0 <= w <= m/2 and -w <= a <= m - 2w.")
    return faults


def naming(channels: Iterable[Channel]) -> IsReal:
    """Return a test of whether a cell names one of these channels, or its antigen."""
    texts = {text for channel in channels for text in (channel.name, channel.label)}
    known = {
        channel_names.folded(name) for text in texts for name in (text, channel_names.antigen(text))
    } - {""}
    # Folding drops the # of a row that was commented out.
    return lambda cell: cell in texts or (cell[0] != "#" and channel_names.folded(cell) in known)


def read_panel(panel: Table, is_real: IsReal) -> tuple[list[PanelRow], list[str]]:
    """Return the panel's rows and their problems, to be reported with those of matching them."""
    table = read_table(panel, "panel", PANEL_HEADERS, is_real)
    if table.empty:
        raise InputError(f"There are no rows in {title(panel, 'panel')}. List the markers in it.")
    problems = _rename_settings(table)
    errors = formula_errors(table, (*PANEL_HEADERS, "role", "class", "transform", *NUMBERS))
    problems += [f"Row {row}: {error}" for row, error in errors]
    table = table.drop({row for row, _ in errors})
    table = table.map(lambda cell: typed_text.unless_missing(typed_text.tidy(cell)))
    panel_rows = []
    for row, numbers in _numbers(table, problems).items():
        channel, marker, role, transform = (
            table.loc[row].get(name, "") for name in ("channel", "marker", "role", "transform")
        )
        transform = TRANSFORMS.get(transform.lower(), transform)
        if numbers and not transform:
            transform = "arcsinh" if "cofactor" in numbers else "logicle"
        marker_class = table.loc[row].get("class", "").lower()
        panel_rows.append(
            PanelRow(row, channel, marker, role.lower(), transform, numbers, marker_class)
        )
        problems += [f"Row {row}: {fault}" for fault in _faults(panel_rows[-1])]
    named = [panel_row for panel_row in panel_rows if panel_row.channel or panel_row.marker]
    return named, problems


def read_aliases(aliases: Table, is_real: IsReal) -> dict[str, str]:
    """Map each folded alias, and each marker that they stand for, to that marker's name."""
    table = read_table(aliases, "alias table", ALIAS_HEADERS, is_real)
    summary = f"Cannot use {title(aliases, 'alias table')}:"
    raise_problems(
        summary,
        [f"It needs a column {name!r}." for name in ("alias", "marker") if name not in table],
    )
    marker_of: dict[str, str] = {}
    problems = [f"Row {row}: {error}" for row, error in formula_errors(table, ("alias", "marker"))]
    for row, alias, marker in table[["alias", "marker"]].map(typed_text.tidy).itertuples():
        if not (channel_names.folded(alias) and channel_names.folded(marker)):
            problems.append(f"Row {row}: fill in both the alias and the marker.")
            continue
        earlier = marker_of.setdefault(channel_names.folded(alias), marker)
        if channel_names.folded(earlier) != channel_names.folded(marker):
            problems.append(f"Row {row}: {alias} already stands for {earlier}. Keep one of them.")
    for marker in sorted(set(marker_of.values())):
        further = marker_of.setdefault(channel_names.folded(marker), marker)
        if channel_names.folded(further) != channel_names.folded(marker):
            problems.append(f"{marker} is a marker and also an alias of {further}. Use one name.")
    raise_problems(summary, problems)
    return marker_of
