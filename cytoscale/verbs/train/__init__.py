"""`train`: fit a network that predicts an outcome, and test it."""

from cytoscale.registry import Verb, WorkerMemory
from cytoscale.verbs.train.options import Train

# A fit holds `network.bags.MOST_HELD_VALUES` of the cohort's cells at most.
VERB = Verb(
    __name__,
    Train,
    memory=WorkerMemory(process=950, task=50, task_holds=240),
    needs_tensorflow=True,
)
