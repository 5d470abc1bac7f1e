"""Options of the verb that explains a prediction."""

from pathlib import Path

from cytoscale.schema.base import PATH, Analysis, option


class Explain(Analysis):
    """Find each cell's effect on the prediction (ΔY), and the population responsible."""

    verb = "explain"

    model: Path | None = option(None, "A saved model. Default: the store's own.", PATH)
