"""`export`: cells and results as files that other programs open."""

from cytoscale.registry import Verb
from cytoscale.verbs.export.options import Export

VERB = Verb(__name__, Export, only_reads=True)
