"""Options of `template`."""

from typing import Literal

from cytoscale.options.base import PATH, Analysis, File, option


class Template(Analysis):
    """Fit a mixture of Gaussians that describes the cohort's populations."""

    verb = "template"

    method: Literal["swift", "gmm"] = option(
        "swift",
        "How to fit: swift seeks out rare populations, then splits and merges; gmm is plain EM.",
    )
    components: int = option(100, "Number of Gaussians; swift only starts from it.", ge=1, le=2000)
    markers: list[str] | None = option(
        None,
        "Markers to use. Default: the panel's type markers, or else the modelled ones, that every "
        "chosen sample has.",
    )
    samples: list[str] | None = option(
        None, "Samples to fit on, by id or as COLUMN=VALUE. Default: all."
    )
    cells: int = option(100_000, "Cells that EM works on at a time.", ge=100, le=2_000_000)
    passes: int = option(2, "EM iterations over every cell that finish a gmm fit.", ge=0, le=1000)
    out: File | None = option(None, "Also save the template to this file.", PATH)
