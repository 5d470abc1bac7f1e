"""Options of the verbs that take a study in."""

from typing import Any

from cytoscale.schema.base import PATH, Computing, File, Options, option

# Tables are `Any`, because Python callers may pass a DataFrame and pandas would slow --help.
INPUT = "A sample sheet, a folder of FCS files, or one FCS or .h5ad file."


class Scan(Options):
    """Survey a study from its files' headers, and draft samples.csv, panel.csv and study.toml."""

    verb = "scan"
    positional = ("input",)

    input: Any = option(..., INPUT, PATH)
    out: File | None = option(
        None, "Folder for the drafts, which never replace a file. Default: beside the input.", PATH
    )


class Ingest(Computing):
    """Read FCS files into a store."""

    verb = "ingest"
    positional = ("input", "store")

    input: Any = option(..., INPUT, PATH)
    panel: Any = option(
        None, "Table of the channels to model and their transforms. Default: inferred.", PATH
    )
    aliases: Any = option(None, "Table of other names that markers go by.", PATH)
    compensation: Any = option(
        "file", "Spillover matrix to apply: file (each file's own), none, or a table.", PATH
    )
    data_set: int = option(1, "Data set to read from files that hold several.", ge=1)
    replace: bool = option(
        False,
        "Drop stored samples that this input does not list. "
        "Default: keep other inputs' samples, and those whose files have left a folder.",
    )


class StudyInputs(Computing):
    """All the [ingest] tables of a study file, read as one input."""

    verb = "ingest"

    inputs: list[Ingest]
    replace: bool  # drops the samples of other inputs


class Remove(Computing):
    """Delete a result from a store. Results that rest on it become stale."""

    verb = "remove"
    positional = ("store", "result")

    result: str = option(
        ..., "A result as info lists it, such as assign.try; or set-aside, for those samples."
    )


class Info(Computing):
    """Describe a store: its samples, panel and results."""

    verb = "info"

    verify: bool = option(False, "Also read every chunk and file, and fail if any is damaged.")
