"""`report`: a store's current results as one HTML file."""

from cytoscale.registry import Verb
from cytoscale.verbs.report.options import Report

VERB = Verb(__name__, Report, only_reads=True)
