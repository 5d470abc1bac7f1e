"""Options of `train`."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from cytoscale.options.base import INCIDENTAL, PATH, SAVED_FIT, Analysis, File, option

Depth = Annotated[int, Field(ge=1, le=8)]
Width = Annotated[int, Field(ge=1, le=256)]
# Several values for any of these make a grid search.
SEARCHABLE = ("depth", "width", "pooling", "head_depth", "head_width", "learning_rate")
LISTS = (*SEARCHABLE, "samples", "covariates", "test", "validation", "baselines", "curves")


class Train(Analysis):
    """Train a network that predicts a sample's outcome, and test it on unseen samples."""

    verb = "train"

    outcome: str = option(..., "Sheet column to predict.")
    positive: str | None = option(None, "The outcome value that high scores stand for.")
    recipe: Literal["robust", "paper"] = option(
        "robust", "Network and training: set from the data, or as Hu et al. published them."
    )
    kind: Literal["classes", "continuous"] | None = option(
        None,
        "How to read the outcome. Default: continuous if it holds over five different numbers.",
    )
    samples: list[str] | None = option(
        None, "Samples to use, by id or as COLUMN=VALUE. Default: all that have an outcome."
    )
    markers: list[str] | None = option(
        None, "Markers to use. Default: the modelled markers that all of these samples have."
    )
    covariates: list[str] | None = option(None, "Sheet columns to read beside the cells.")
    visits: str | None = option(
        None, "Sheet column of visits. A recurrent network then reads each subject's in order."
    )
    visit_order: list[str] | None = option(None, "The visits, first to last, unless numbered.")
    pretrained: File | None = option(
        None, "A saved model whose cell layers to take over.", PATH, SAVED_FIT
    )
    fine_tune: bool = option(False, "Let pretrained cell layers go on learning, slowly.")

    split: str | None = option(
        None,
        "Sheet column whose values are never split between training and test. "
        "Default: study or batch if there are enough of them, or else subject.",
    )
    ignore_batch: bool = option(
        False, "Accept an outcome that follows batch or site, and judge the network across them."
    )
    folds: int = option(5, "Folds of the cross-validation.", ge=2, le=100)
    repeats: int = option(1, "Times to split afresh and train again.", ge=1, le=100)
    test: list[str] | None = option(
        None, "Samples to keep for the test alone, by id or as COLUMN=VALUE."
    )
    validation: list[str] | None = option(
        None, "Samples to make choices on, named likewise. One split then replaces the folds."
    )
    baselines: list[Literal["cytodx", "cellcnn", "flowsom"]] | None = option(
        None, "Other methods to run on the same splits: cytodx, cellcnn, flowsom."
    )
    curves: list[Literal["samples", "markers"]] | None = option(
        None, "Also retrain with fewer of these: samples, markers."
    )

    depth: list[Depth] | None = option(
        None, "Cell layers. Several values, here or in the next five options, make a grid search."
    )
    width: list[Width] | None = option(None, "Filters in each cell layer.")
    pooling: list[Literal["log-mean", "mean", "max"]] | None = option(
        None, "Pool over cells: log-mean, mean or max."
    )
    head_depth: list[Annotated[int, Field(ge=0, le=8)]] | None = option(
        None, "Dense layers between the pool and the output."
    )
    head_width: list[Width] | None = option(None, "Units in each dense layer.")
    learning_rate: list[Annotated[float, Field(gt=0, le=1)]] | None = option(None, "Adam's rate.")
    epochs: int | None = option(None, "Passes over the training samples.", ge=1, le=100_000)
    members: int = option(1, "Networks to train on each split.", ge=1, le=100)
    out: File | None = option(None, "Also save the model to this file.", PATH)
    keep_samples: bool = option(
        False,
        "Let the saved model hold each sample's id, subject, batch, outcome and held-out score.",
        INCIDENTAL,
    )

    @field_validator(*LISTS, mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return [given] if isinstance(given, str | int | float) else given
