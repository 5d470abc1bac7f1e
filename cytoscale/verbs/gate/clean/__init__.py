"""The clean-up to live single cells: a result that the `clean` gate and the report share."""

from cytoscale.registry import CellVariable, Verb

REASON = CellVariable(
    "clean_reason",
    "int8",
    "1 if `clean` keeps the event, or else why it does not",
    names="reason",
    is_text=True,
)

VERB = Verb(
    __name__, None, per_cell=(REASON,), run_by="`cytoscale gate`", bulky=("level", "drawn_events")
)
