"""The list of verbs. The command line, study files, exports and the report all follow it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import NamedTuple

from cytoscale.errors import InputError
from cytoscale.options.base import Computing, Options
from cytoscale.options.commands import Demo, Info, Run, Scan
from cytoscale.wording import listing, suggestion

# In the order in which a study runs them. Each package declares its `VERB`.
PACKAGES = [
    "cytoscale.verbs.beads",
    "cytoscale.verbs.debarcode",
    "cytoscale.verbs.spillover",
    "cytoscale.verbs.ingest",
    "cytoscale.verbs.remove",
    "cytoscale.verbs.gate.quality",
    "cytoscale.verbs.gate.clean",
    "cytoscale.verbs.gate",
    "cytoscale.verbs.register",
    "cytoscale.verbs.variable",
    "cytoscale.verbs.annotate",
    "cytoscale.verbs.template",
    "cytoscale.verbs.assign",
    "cytoscale.verbs.embed",
    "cytoscale.verbs.compare",
    "cytoscale.verbs.train",
    "cytoscale.verbs.predict",
    "cytoscale.verbs.explain",
    "cytoscale.verbs.export",
    "cytoscale.verbs.report",
]


class CellVariable(NamedTuple):
    """A result with a value for every cell. The store, `cells` and the exports all follow this.

    A cell without a value holds NaN if the type is a float, and otherwise -1.
    """

    name: str
    dtype: str
    meaning: str
    axis_end: float = 1  # where an FCS viewer's axis should end
    names: str = ""  # the result's variable that names the values 1, 2 and so on
    is_text: bool = False  # users know the values by those names alone


class WorkerMemory(NamedTuple):
    """Megabytes. benchmarks/worker_memory.py measures what each verb needs."""

    process: float = 300  # libraries, and what tasks share
    task: float = 20
    task_per_channel: float = 2
    task_holds: float = 0  # of the cohort's cells, if it has that many


@dataclass(frozen=True)
class Verb:
    """What the rest of the program knows of a verb, without loading its libraries.

    Its package has a module `run` with `run(store, options, executor)`, and a module `summary`
    with `describe(result)`. If `summary` has `tables(result)`, they are exported. If there is a
    module `report` with `section(study, result, settings)`, that is in the report.
    """

    package: str
    options: type[Computing] | None  # None if it is not a command
    per_cell: tuple[CellVariable, ...] = ()
    memory: WorkerMemory = field(default_factory=WorkerMemory)
    needs_tensorflow: bool = False
    makes_files: bool = False  # from files, before any store: it has `run(options, executor)`
    only_reads: bool = False  # it must work on a read-only store
    extends_its_result: bool = False  # it adds to its earlier result, unless given --replace
    run_by: str = ""  # how a user renews its result, if not by a command of its own
    unused_settings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by method
    bulky: tuple[str, ...] = ()  # variables that stay in the store until they are used

    @property
    def name(self) -> str:
        return self.package.rpartition(".")[2]

    def has(self, module: str) -> bool:
        return find_spec(f"{self.package}.{module}") is not None

    def load(self, module: str) -> ModuleType:
        return import_module(f"{self.package}.{module}")


def verbs() -> dict[str, Verb]:
    """Return every verb by name, in running order."""
    declared = (import_module(package).VERB for package in PACKAGES)
    return {verb.name: verb for verb in declared}


def find_verb(name: str) -> Verb:
    known = verbs()
    if name not in known:
        raise InputError(
            f"There is no verb {name!r}.{suggestion(name, known)} Name one of {listing(known, 30)}."
        )
    return known[name]


def stage_options() -> dict[str, type[Computing]]:
    """Return the options of each verb that is a command and a table of a study file."""
    return {name: verb.options for name, verb in verbs().items() if verb.options}


def commands() -> list[type[Options]]:
    """Return the options of every command, in the order of --help."""
    return [Demo, Run, Scan, *stage_options().values(), Info]


def cell_variables() -> dict[str, CellVariable]:
    return {variable.name: variable for verb in verbs().values() for variable in verb.per_cell}
