"""`register`: batch correction."""

from cytoscale.registry import Verb
from cytoscale.verbs.register.options import Register

VERB = Verb(
    __name__,
    Register,
    unused_settings={"quantile": ("schedule", "steps", "tolerance", "components")},
)
