"""`scan`: a study in words, and drafts of its tables and its file."""

from __future__ import annotations

import logging
import shlex
from pathlib import Path
from typing import Unpack

import pandas as pd

from cytoscale.drafted_steps import describe_steps, draft_tables
from cytoscale.errors import MAX_PROBLEMS_SHOWN, raise_problems
from cytoscale.inputs.builtin_types import suited_species
from cytoscale.inputs.samples import is_sheet
from cytoscale.inputs.survey import Survey, is_free, survey
from cytoscale.kernels.cutoffs import FEWEST_CELLS
from cytoscale.locations import AnyPath, Location, location, write_whole
from cytoscale.options import keywords
from cytoscale.options.commands import Scan
from cytoscale.signatures import with_options
from cytoscale.wording import counted, joined, listing

log = logging.getLogger(__name__)

MAX_PANELS_SHOWN = 10
STUDY = """\
# Drafted by `cytoscale scan`. `cytoscale run` on this file runs each stage that has a table, skips
# what is done, and writes report.html. To add a stage, remove the # before its lines.
store = "study.zarr"

# Every stage uses only the cells in this gate. Delete the line to use all events.
within = "clean"

{steps}[ingest]
{input}{no_panel}panel = "panel.csv"

# Find the live single cells, without debris, doublets, beads, dead cells and clogs. The list also
# takes a FlowJo workspace, or rules such as "T: CD3+". To set a cut, add cuts = ["dead=2500"].
# If the files do not label the stain for dead cells, write viability as its role in panel.csv.
[gate]
gates = ["clean"]
parent = "clean"

# Remove batch effects. This is skipped until the sheet's `batch` column names two batches.
[register]

# Name each cell's type. A panel that suits no built-in table needs a line such as types = "human"
# or types = "my_types.csv".
{no_types}[annotate]

# Find clusters, and count them in each sample. This needs markers that all samples have.
{no_markers}[template]
{no_markers}[assign]

# Place every cell on a UMAP.
{no_markers}[embed]

# Test the clusters between the groups in a column that you add to the sheet.
# [compare]
# by = "status"

# Predict that column, and name the cells behind the prediction.
# [train]
# outcome = "status"
# positive = "case"
# [predict]
# [explain]

# Write FCS files with the results as further channels, or with format = "tables", CSV tables.
# [export]
# dir = "../results"
"""


@with_options(Scan)
def scan(input: AnyPath | pd.DataFrame, **options: Unpack[keywords.Scan]) -> Survey:
    """Survey a study from its files' headers, and draft samples.csv, panel.csv and study.toml.

    Returns
    -------
    Survey
        Its files attribute is a table with a row for each sample.

    Examples
    --------
    >>> len(cytoscale.scan("fcs/donor001.fcs", out="drafts").files)
    1
    """
    request = Scan.parse({"input": input, **options})
    study_survey = survey(input)
    if study_survey.files.empty:
        raise_problems("There is nothing to scan:", study_survey.problems)
    log.info("scan: %s", describe(study_survey))
    folder = request.out or _folder_of(input)
    drafts = [path.name for path in study_survey.write_drafts(folder)]
    study = folder / "study.toml"
    if is_free(study):
        write_whole(study, [_draft_study(study_survey, input, folder).encode()])
        drafts.append(study.name)
    if drafts:
        log.info("Drafted %s in %s.", joined(drafts), folder)
    for name in ("samples.csv", "panel.csv", "study.toml"):
        if name not in drafts and (folder / name).exists():
            log.info("Left %s as it is. --out names another folder for drafts.", folder / name)
    if study.name in drafts:
        log.info("Check them, then run: cytoscale run %s", shlex.quote(str(study)))
    return study_survey


def _draft_study(
    study_survey: Survey, input: str | Location | pd.DataFrame, folder: Location
) -> str:
    """Return a study file that runs what needs no decision, and shows how to add the rest."""
    sheet = folder / "samples.csv"
    if not isinstance(input, pd.DataFrame) and is_sheet(location(input)):
        sheet = location(input)  # a second list of the samples would go unedited
    common_markers = set(study_survey.panels[0]).intersection(*study_survey.panels)
    steps, input_line = draft_tables(study_survey.steps, sheet, folder)
    return STUDY.format(
        steps=steps,
        input=input_line,
        no_panel="# " if study_survey.draft_panel.empty else "",
        no_types="" if _suits_a_table(study_survey) else "# ",
        no_markers="" if common_markers else "# ",
    )


def _suits_a_table(study_survey: Survey) -> bool:
    """Tell whether `annotate` can choose a built-in table, and name some panel's cells with it."""
    species = suited_species(sorted(set().union(*study_survey.panels)))
    n_events = study_survey.files.groupby("panel")["events"].sum()
    return len(species) == 1 and any(
        n_events[number] >= FEWEST_CELLS and species[0] in suited_species(markers)
        for number, markers in enumerate(study_survey.panels, 1)
    )


def describe(study_survey: Survey) -> str:
    files = study_survey.files
    events = study_survey.files["events"]
    lines = [
        f"{counted(len(files), 'sample')}, {counted(events.sum(), 'event')} "
        f"({events.min():,} to {events.max():,} a sample)."
    ]
    columns = {
        "Instruments": files["instrument"],
        "Dates": files["date"],
        "Batches": study_survey.draft_samples["batch"],
    }
    for title, column in columns.items():
        if any(column):
            lines.append(f"{title}: {_with_counts(column.replace('', 'not stated'))}.")
    lines += _suggested_batches(study_survey)
    lines += describe_steps(study_survey.steps)
    lines += _panels(study_survey)
    if study_survey.viability:
        lines.append(study_survey.viability)
    lines += [f"Note: {note}" for note in study_survey.notes[:MAX_PROBLEMS_SHOWN]]
    if len(study_survey.notes) > MAX_PROBLEMS_SHOWN:
        lines.append(f"{len(study_survey.notes) - MAX_PROBLEMS_SHOWN:,} more notes are not shown.")
    if not study_survey.problems:
        return "\n".join([*lines, "No problems."])
    lines.append(f"{counted(len(study_survey.problems), 'problem')} would stop an ingest:")
    lines += [f"  {problem}" for problem in study_survey.problems[:MAX_PROBLEMS_SHOWN]]
    return "\n".join(lines)


def _with_counts(column: pd.Series) -> str:
    return listing(f"{name} ({n:,})" for name, n in column.value_counts(sort=False).items())


def _suggested_batches(study_survey: Survey) -> list[str]:
    suggested = study_survey.suggested_batches
    lines = [f"Possible batches by {clue}: {_with_counts(suggested[clue])}." for clue in suggested]
    if lines:
        lines.append(
            "None is applied. If samples were stained and acquired in such batches, fill in the "
            "sheet's batch column."
        )
    return lines


def _panels(study_survey: Survey) -> list[str]:
    """Spell out the commonest panel, and the others as their differences from it."""
    lines = []
    usual = study_survey.panels[0]
    for number, markers in enumerate(study_survey.panels[:MAX_PANELS_SHOWN], 1):
        samples = study_survey.files["sample"][study_survey.files["panel"] == number]
        changes = {
            "adds": [marker for marker in markers if marker not in usual],
            "lacks": [marker for marker in usual if marker not in markers],
        }
        text = "; ".join(f"{how} {listing(names, 20)}" for how, names in changes.items() if names)
        lines.append(
            f"Panel {number}, {counted(len(samples), 'sample')} ({listing(samples, 3)}): "
            f"{text or listing(markers, 100) or 'no markers'}."
        )
    if len(study_survey.panels) > MAX_PANELS_SHOWN:
        lines.append(f"There are {len(study_survey.panels):,} panels in all.")
    return lines


def _folder_of(input: str | Location | pd.DataFrame) -> Location:
    path = Path.cwd() if isinstance(input, pd.DataFrame) else location(input)
    return path if path.is_dir() else path.parent
