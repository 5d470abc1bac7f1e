"""`register`: batch correction."""

from cytoscale.registry import Verb
from cytoscale.verbs.register.options import Register

VERB = Verb(
    __name__,
    Register,
    bulky=("registration", "level_before", "level_after"),
    unused_settings={"quantile": ("schedule", "steps", "tolerance", "components")},
)
