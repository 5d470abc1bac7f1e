"""From what the user brings (sheets, folders, panels, matrices) to a checked study."""

from cytoscale.inputs.checked_study import CheckedStudy, read_study
from cytoscale.inputs.panel import Panel, harmonise
from cytoscale.inputs.sources import Source, open_source
from cytoscale.inputs.spillover import choose_spillover
from cytoscale.inputs.survey import Survey, survey
from cytoscale.inputs.tables import Table, write_table

__all__ = [
    "CheckedStudy",
    "Panel",
    "Source",
    "Survey",
    "Table",
    "choose_spillover",
    "harmonise",
    "open_source",
    "read_study",
    "survey",
    "write_table",
]
