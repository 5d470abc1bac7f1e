"""`ingest`: a study's files into the store."""

from cytoscale.registry import Verb
from cytoscale.verbs.ingest.options import Ingest

VERB = Verb(__name__, Ingest, extends_its_result=True)
