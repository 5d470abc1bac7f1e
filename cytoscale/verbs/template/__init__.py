"""`template`: find the cohort's clusters."""

from cytoscale.registry import Verb
from cytoscale.verbs.template.options import Template

VERB = Verb(__name__, Template, unused_settings={"swift": ("passes",)})
