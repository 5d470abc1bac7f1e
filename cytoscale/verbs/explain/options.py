"""Options of the verb that explains a prediction."""

from typing import Literal

from cytoscale.options.base import PATH, SAVED_FIT, Analysis, File, option


class Explain(Analysis):
    """Find each cell's effect on the prediction (ΔY), and the populations responsible."""

    verb = "explain"

    model: File | None = option(None, "A saved model. Default: the store's own.", PATH, SAVED_FIT)
    positive: str | None = option(
        None, "Of more than two classes, the one to explain. Default: the model's."
    )
    visit: str | None = option(None, "Of a model's visits, the one to explain. Default: the last.")
    delta_y: Literal["expected", "sampled"] = option(
        "expected", "Let a cell's copies replace average cells, or a random draw of them."
    )
    cutoffs: Literal["matched", "silhouette"] = option(
        "matched",
        "Let a rule's thresholds follow each batch's gain, or seek them afresh as MetaCyto does.",
    )
    depth: int | None = option(None, "Depth of the tree. Default: at the elbow.", ge=1, le=10)
    repeats: int = option(5, "Shuffles of each marker, for its importance.", ge=1, le=1000)
    inside: bool = option(
        False, "Also look inside the model's layers, and at the populations' composition."
    )
    populations: list[str] | None = option(
        None,
        'Populations to look at, such as "NK: CD3- CD56+". Implies --inside. '
        "Default: the HIPC ones that the markers allow.",
    )
    factors: list[str] | None = option(
        None,
        "Sheet columns to share each layer's variance among, before batch and outcome. Implies "
        "--inside. Default: age, sex, race and the model's covariates.",
    )
    tsne: bool = option(False, "Also map the cells kept for figures by t-SNE.")
    cells: int = option(30_000, "Cells to keep for figures.", ge=100, le=500_000)
