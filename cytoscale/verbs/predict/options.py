"""Options of `predict`."""

from cytoscale.options.base import PATH, SAVED_FIT, Analysis, File, option


class Predict(Analysis):
    """Score every sample with a model, from all of its cells."""

    verb = "predict"

    model: File | None = option(None, "A saved model. Default: the store's own.", PATH, SAVED_FIT)
    out: File | None = option(None, "Also write the scores to this CSV file.", PATH)
