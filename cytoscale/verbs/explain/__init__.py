"""`explain`: the cells and populations behind a prediction."""

from cytoscale.registry import CellVariable, Verb, WorkerMemory
from cytoscale.verbs.explain.options import Explain

DELTA_Y = CellVariable("delta_y", "float32", "The cell's effect on its sample's score")
POPULATION = CellVariable(
    "population", "int8", "1 inside the population that raises the score, else 0", axis_end=2
)
FALLING_POPULATION = CellVariable(
    "falling_population", "int8", "1 inside the population that lowers it, else 0", axis_end=2
)

VERB = Verb(
    __name__,
    Explain,
    per_cell=(DELTA_Y, POPULATION, FALLING_POPULATION),
    memory=WorkerMemory(task_per_channel=6),
)
