"""Options of the verbs that take a study in."""

from typing import Any

from cytoscale.schema.base import PATH, Computing, Options, option


class Ingest(Computing):
    """Read FCS files into a store."""

    verb = "ingest"
    positional = ("input", "store")

    # `Any`, because Python callers may pass a DataFrame, and importing pandas would slow --help.
    input: Any = option(..., "A sample sheet, a folder of FCS files, or one file.", PATH)
    panel: Any = option(
        None, "Table of the channels to model and their transforms. Default: inferred.", PATH
    )
    aliases: Any = option(None, "Table of other names that markers go by.", PATH)
    compensation: Any = option(
        "file", "Spillover matrix to apply: file (each file's own), none, or a table.", PATH
    )
    data_set: int = option(1, "Data set to read from files that hold several.", ge=1)
    replace: bool = option(
        False, "Drop samples that other inputs added to the store. Default: keep them."
    )


class Info(Options):
    """Describe a store: its samples, panel and results."""

    verb = "info"
