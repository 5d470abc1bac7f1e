"""`remove`: delete a result."""

from cytoscale.registry import Verb
from cytoscale.verbs.remove.options import Remove

VERB = Verb(__name__, Remove)
