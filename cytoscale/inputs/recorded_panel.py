"""The panel that an export carries in a keyword, so that it is read back as it was analysed."""

import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

import pandas as pd
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from cytoscale.errors import InputError
from cytoscale.fcs.exported_keywords import PANEL
from cytoscale.inputs.panel_sheet import NUMBERS, PanelRow


class Recorded(BaseModel):
    """One channel's row of the panel."""

    marker: Annotated[str, Field(min_length=1)]
    role: str
    modelled: bool
    transform: Literal["arcsinh", "logicle", "none"]
    numbers: dict[str, Annotated[float, Field(allow_inf_nan=False)]] = {}
    marker_class: str = ""

    @property
    def was_left_out(self) -> bool:
        """Whether this is a marker that the panel did not list."""
        return self.role == "marker" and not self.modelled and not self.marker_class

    def panel_row(self, channel: str) -> PanelRow:
        """Return the row that a user would write. The scale is left to be settled by the cohort."""
        role = typed_role(self.role, self.modelled)
        return PanelRow(0, channel, self.marker, role, "", {}, self.marker_class)


_BY_CHANNEL = TypeAdapter(dict[str, Recorded])


def typed_role(role: str, modelled: bool) -> str:
    """Return the `role` cell that gives this outcome: a typed role decides what is modelled."""
    return role if modelled == (role == "marker") else ""


def panel_keyword(channels: Sequence[str], rows: pd.DataFrame) -> dict[str, str]:
    """Return the keyword for a file, given each channel's row of a panel indexed by marker."""
    recorded = {
        channel: Recorded(
            **row,
            marker=marker,
            marker_class=row.get("class", ""),
            numbers={name: row[name] for name in NUMBERS if pd.notna(row.get(name))},
        ).model_dump(exclude_defaults=True)
        for channel, marker, row in zip(channels, rows.index, rows.to_dict("records"), strict=True)
    }
    return {PANEL: json.dumps(recorded, separators=(",", ":"))}


def with_result_channels(keywords: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    """Add channels that hold results to the keyword, or they could be read back as markers."""
    rows = [Recorded(marker=name, role="other", modelled=False, transform="none") for name in names]
    recorded = json.loads(keywords[PANEL])
    recorded |= {row.marker: row.model_dump(exclude_defaults=True) for row in rows}
    return {**keywords, PANEL: json.dumps(recorded, separators=(",", ":"))}


def recorded_panel(keywords: Mapping[str, str], sample: str) -> dict[str, Recorded]:
    """Return the rows by channel name; there are none unless the file is an export."""
    try:
        return _BY_CHANNEL.validate_json(keywords.get(PANEL, "{}"))
    except ValidationError:
        raise InputError(
            f"The keyword {PANEL} of {sample} has been damaged since the file was exported. "
            "Export it again, or delete that keyword."
        ) from None
