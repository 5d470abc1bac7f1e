"""Options of `assign`."""

from cytoscale.options.base import PATH, SAVED_FIT, Analysis, File, option


class Assign(Analysis):
    """Label every cell with a cluster of the template; count clusters and take their medians."""

    verb = "assign"

    template: File | None = option(
        None, "A saved template. Default: the store's own.", PATH, SAVED_FIT
    )
