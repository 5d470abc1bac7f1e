"""Each option, defined once. The command line, study files, the API and the docs derive from it."""

from cytoscale.schema.base import INCIDENTAL, PATH, Analysis, Computing, Options
from cytoscale.schema.cells import AddLabels, Cells, MapCells, ToAnnData
from cytoscale.schema.cluster import Cluster
from cytoscale.schema.comparison import Compare
from cytoscale.schema.explanation import Explain
from cytoscale.schema.gating import Gate
from cytoscale.schema.intake import Info, Ingest, Remove, Scan, StudyInputs
from cytoscale.schema.output import Export
from cytoscale.schema.populations import Assign, Template
from cytoscale.schema.prediction import Predict, Train
from cytoscale.schema.registration import Register
from cytoscale.schema.reporting import Report
from cytoscale.schema.variables import CellVariable
from cytoscale.schema.workflows import Demo, Run

# In the order in which a study runs them.
STAGES: tuple[type[Computing], ...] = (
    Ingest,
    Remove,
    Gate,
    Register,
    Template,
    Assign,
    Compare,
    Train,
    Predict,
    Explain,
    Export,
    Report,
)
COMMANDS: tuple[type[Options], ...] = (Demo, Run, Scan, *STAGES, Info)
PYTHON_ONLY: tuple[type[Options], ...] = (Cells, ToAnnData, MapCells, AddLabels)


def cell_variables() -> dict[str, CellVariable]:
    """Return the per-cell results of all verbs, by name."""
    return {variable.name: variable for model in STAGES for variable in model.per_cell}


__all__ = [
    "COMMANDS",
    "INCIDENTAL",
    "PATH",
    "PYTHON_ONLY",
    "STAGES",
    "AddLabels",
    "Analysis",
    "Assign",
    "CellVariable",
    "Cells",
    "Cluster",
    "Compare",
    "Computing",
    "Demo",
    "Explain",
    "Export",
    "Gate",
    "Info",
    "Ingest",
    "MapCells",
    "Options",
    "Predict",
    "Register",
    "Remove",
    "Report",
    "Run",
    "Scan",
    "StudyInputs",
    "Template",
    "ToAnnData",
    "Train",
    "cell_variables",
]
