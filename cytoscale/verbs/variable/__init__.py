"""`map_cells` and `add_labels`: the user's own per-cell variables. Only Python has these verbs."""

from cytoscale.registry import Verb

VERB = Verb(__name__, None, run_by="`map_cells` or `add_labels` for {name!r}")
