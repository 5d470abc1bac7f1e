"""Completion records: what was made, from what, and how."""

import platform
from functools import cache
from importlib.metadata import distributions
from typing import Any, NamedTuple

from cytoscale.registry import verbs

INGEST = "ingest"
# The input that stands for the events, their order and the panel's transforms.
CELLS = "cells"
EVENTS = "events"  # the same, without the transforms
ROLES = "roles"  # what the panel says that each channel measures
VARIABLE = "variable"  # the user's own per-cell variables have the ids variable.NAME
COLUMN_PREFIX = "column:"
# Settings that are hashes, and so mean nothing to a reader.
HASHED = ("study", "fitted", "definitions", "labels", "call")
LIBRARIES = (
    *("numpy", "scipy", "numba", "scikit-learn", "tensorflow", "tensorflow-cpu"),
    *("flowutils", "flowkit", "pandas", "dask", "zarr"),
)


class Record(NamedTuple):
    """Proof that a result is complete."""

    key: str  # hash of `settings` and `inputs`; empty once the result's arrays are removed
    settings: dict[str, Any]
    inputs: dict[str, str]  # each input's fingerprint at the time
    arrays: list[str]  # the cube's arrays that belong to the result
    version: str  # of cytoscale
    libraries: dict[str, str]  # the versions of what does its arithmetic
    files: dict[str, str]  # the hash of each of its files but chunks of cells
    content: str = ""  # the hash of what its bundle holds, however that is compressed

    @property
    def shown_settings(self) -> dict[str, Any]:
        """The settings that were given or defaulted, without those that are only hashes."""
        return {
            name: value
            for name, value in self.settings.items()
            if value is not None and name not in HASHED
        }

    @property
    def versions(self) -> dict[str, str]:
        return {"cytoscale": self.version, **self.libraries}


@cache
def library_versions() -> dict[str, str]:
    installed = {name: found.version for name in LIBRARIES for found in distributions(name=name)}
    return {"python": platform.python_version(), **installed}


def result_id(verb: str, name: str | None = None) -> str:
    """Return the id of a verb's result, which is also how other results name it as an input."""
    return f"{verb}.{name}" if name else verb


def command(result: str) -> str:
    """Return the command that makes a result, for messages."""
    verb, _, name = result.partition(".")
    known = verbs().get(verb)
    if known and known.run_by:
        return known.run_by.format(name=name)
    return f"`cytoscale {verb} --name {name}`" if name else f"`cytoscale {verb}`"


def column_input(column: str) -> str:
    """Return the input that stands for one column of the sheet, or for its absence."""
    return COLUMN_PREFIX + column
