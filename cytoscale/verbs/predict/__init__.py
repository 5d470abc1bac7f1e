"""`predict`: score samples with a trained network."""

from cytoscale.registry import Verb
from cytoscale.verbs.predict.options import Predict

VERB = Verb(__name__, Predict)
