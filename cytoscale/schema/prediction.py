"""Options of the verbs that predict an outcome."""

from pathlib import Path
from typing import Literal

from cytoscale.schema.base import PATH, Analysis, option


class Train(Analysis):
    """Train a network that predicts a sample's outcome from its cells."""

    verb = "train"

    outcome: str = option(..., "Sheet column to predict.")
    positive: str | None = option(None, "The outcome value that high scores stand for.")
    recipe: Literal["robust"] = option("robust", "Network and training to use.")
    markers: list[str] | None = option(
        None, "Markers to use. Default: the modelled markers that every sample has."
    )
    out: Path | None = option(None, "Also save the model to this file.", PATH)


class Predict(Analysis):
    """Score every sample with a model, from all of its cells."""

    verb = "predict"

    model: Path | None = option(None, "A saved model. Default: the store's own.", PATH)
    out: Path | None = option(None, "Also write the scores to this CSV file.", PATH)
