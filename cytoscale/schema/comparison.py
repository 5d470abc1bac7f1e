"""Options of the tests between groups."""

from cytoscale.schema.base import Analysis, option


class Compare(Analysis):
    """Test each population's abundance and marker medians between groups of subjects."""

    verb = "compare"

    by: str = option(..., "Sheet column that holds the groups, or a number.")
    adjust: list[str] | None = option(None, "Sheet columns to adjust for.")
    paired: str | None = option(None, "Sheet column that pairs the samples.")
