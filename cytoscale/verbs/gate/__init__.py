"""`gate`: which cells lie in each gate, from gate files, rules or acquisition quality."""

from cytoscale.registry import Verb
from cytoscale.verbs.gate.options import Gate

VERB = Verb(__name__, Gate, extends_its_result=True)
