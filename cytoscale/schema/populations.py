"""Options of the verbs that find and count populations."""

from pathlib import Path
from typing import Literal

from cytoscale.schema.base import PATH, Analysis, option


class Template(Analysis):
    """Fit a mixture of Gaussians that describes the cohort's populations."""

    verb = "template"

    method: Literal["gmm"] = option("gmm", "How to fit: gmm is plain EM.")
    components: int = option(100, "Number of Gaussians.", ge=1, le=2000)
    markers: list[str] | None = option(
        None, "Markers to use. Default: the modelled markers that every sample has."
    )
    cells: int = option(
        100_000, "Cells drawn, equally from each sample, to start the fit.", ge=100, le=20_000_000
    )
    passes: int = option(2, "EM iterations over every cell that finish the fit.", ge=0, le=1000)
    out: Path | None = option(None, "Also save the template to this file.", PATH)


class Assign(Analysis):
    """Label every cell with a cluster of the template; count clusters and take their medians."""

    verb = "assign"

    template: Path | None = option(None, "A saved template. Default: the store's own.", PATH)
