"""`scan`: a study in words, from its headers alone, and drafts of its tables."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd

from cytoscale import schema
from cytoscale.errors import MAX_PROBLEMS_SHOWN, listing, raise_problems
from cytoscale.schema.signatures import with_options
from cytoscale.sheets import Survey, survey

log = logging.getLogger(__name__)

MAX_PANELS_SHOWN = 10


@with_options(schema.Scan)
def scan(input: str | Path | pd.DataFrame, **options: Any) -> Survey:
    request = schema.Scan.parse({"input": input, **options})
    found = survey(input)
    if found.files.empty:
        raise_problems("There is nothing to scan:", found.problems)
    log.info("scan: %s", describe(found))
    folder = request.out or _folder_of(input)
    drafts = {path.name for path in found.write_drafts(folder)}
    if drafts:
        log.info("Drafted %s in %s.", " and ".join(sorted(drafts, reverse=True)), folder)
    for name in ("samples.csv", "panel.csv"):
        if name not in drafts and (folder / name).exists():
            log.info("Left %s as it is. --out names another folder for drafts.", folder / name)
    return found


def describe(found: Survey) -> str:
    files, events = found.files, found.files["events"]
    lines = [
        f"{_count(len(files), 'sample')}, {_count(events.sum(), 'event')} "
        f"({events.min():,} to {events.max():,} a sample)."
    ]
    columns = {
        "Instruments": files["instrument"],
        "Dates": files["date"],
        "Batches": found.draft_samples["batch"],
    }
    for title, column in columns.items():
        if any(column):
            counts = column.replace("", "not stated").value_counts(sort=False)
            lines.append(f"{title}: {listing(f'{name} ({n:,})' for name, n in counts.items())}.")
    lines += _panels(found)
    lines += [f"Note: {note}" for note in found.notes[:MAX_PROBLEMS_SHOWN]]
    if len(found.notes) > MAX_PROBLEMS_SHOWN:
        lines.append(f"{len(found.notes) - MAX_PROBLEMS_SHOWN:,} more notes are not shown.")
    if not found.problems:
        return "\n".join([*lines, "No problems."])
    lines.append(f"{_count(len(found.problems), 'problem')} would stop an ingest:")
    return "\n".join(lines + [f"  {problem}" for problem in found.problems[:MAX_PROBLEMS_SHOWN]])


def _panels(found: Survey) -> list[str]:
    """Spell out the commonest panel, and the others as their differences from it."""
    lines, usual = [], found.panels[0]
    for number, markers in enumerate(found.panels[:MAX_PANELS_SHOWN], 1):
        samples = found.files["sample"][found.files["panel"] == number]
        changes = {
            "adds": [marker for marker in markers if marker not in usual],
            "lacks": [marker for marker in usual if marker not in markers],
        }
        text = "; ".join(f"{how} {listing(names, 20)}" for how, names in changes.items() if names)
        lines.append(
            f"Panel {number}, {_count(len(samples), 'sample')} ({listing(samples, 3)}): "
            f"{text or listing(markers, 100) or 'no markers'}."
        )
    if len(found.panels) > MAX_PANELS_SHOWN:
        lines.append(f"There are {len(found.panels):,} panels in all.")
    return lines


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _folder_of(input: str | Path | pd.DataFrame) -> Path:
    path = Path.cwd() if isinstance(input, pd.DataFrame) else Path(input).expanduser()
    return path if path.is_dir() else path.parent
