"""Options of `export`."""

from typing import Literal

from cytoscale.options.base import PATH, Analysis, File, option


class Export(Analysis):
    """Write cells and results to files that other programs open."""

    verb = "export"
    positional = ("store", "dir")

    dir: File = option(..., "Folder to write to.", PATH)
    format: Literal["fcs", "h5ad", "csv", "tables"] = option(
        "fcs", "One FCS or CSV file per sample, one AnnData file, or one table per result."
    )
    samples: list[str] | None = option(
        None, "Samples to write, by id or as COLUMN=VALUE. Default: all."
    )
