"""Running each verb on one cohort: as a command, through the API, and with a peer."""

import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import Cost, Failed, command, measure, seconds_of

from cytoscale.registry import commands
from speed import cohorts, peers
from speed.cohorts import Shape

VERBS = (
    *("scan", "ingest", "clean", "gate", "register", "annotate", "template", "assign", "embed"),
    *("compare", "train", "predict", "explain", "export", "report", "info"),
)
COMMAND_OF = {"clean": "gate"}
EXPORTED_CELLS = 10_000_000  # of a larger cohort, to spare the disk
# Prints the seconds that the call takes in a new session, with the stage's own imports.
API = """
import json, sys, time, cytoscale, cytoscale.cohort
verb, options = sys.argv[1], json.loads(sys.argv[2])
start = time.perf_counter()
owner = cytoscale if verb in ("scan", "ingest") else cytoscale.open(options.pop("store"))
getattr(owner, verb)(**options)
print(time.perf_counter() - start)
"""


class Bench(NamedTuple):
    """What the suite was told."""

    types: list  # of real cells to draw from; empty to simulate
    peers: Path | None
    peer_seconds: float
    scale: float
    thorough: bool

    @contextmanager
    def study(self, shape: Shape) -> Iterator["Study"]:
        with tempfile.TemporaryDirectory() as folder:
            study = Study(self, shape.scaled(self.scale), Path(folder))
            cohorts.write(study.shape, self.types, study.files)
            yield study


@dataclass(frozen=True)
class Study:
    bench: Bench
    shape: Shape
    folder: Path

    @property
    def files(self) -> Path:
        return self.folder / "files"

    @property
    def output(self) -> Path:
        return self.folder / "output"

    def options(self, verb: str) -> dict:
        """Return the least that a verb needs. All else stays at its default."""
        sheet, store = self.files / "samples.csv", {"store": self.output / "store"}
        some = [f"donor{n + 1:03d}" for n in range(self.exported_files)]
        exported = {"samples": some} if self.shape.total > EXPORTED_CELLS else {}
        own = {
            "ingest": {"input": sheet, "panel": self.files / "panel.csv"},
            "clean": {"gates": ["clean"]},
            "gate": {"gates": ["T cells: CD3+", "T cells/CD8: CD8+ CD4-"]},
            "compare": {"by": "status"},
            "train": {"outcome": "status", "positive": "case"},
            "export": {"dir": self.output / "export", **exported},
            "report": {"out": self.output / "report.html"},
        }
        scan = {"input": self.files, "out": self.output / "drafts"}
        return scan if verb == "scan" else store | own.get(verb, {})

    @property
    def exported_files(self) -> int:
        return min(self.shape.files, max(1, self.shape.files * EXPORTED_CELLS // self.shape.total))

    def command(self, verb: str, **more: object) -> Cost:
        options = self.options(verb) | more
        verb = COMMAND_OF.get(verb, verb)
        model = next(model for model in commands() if model.verb == verb)
        words = [word for name in model.positional for word in _listed(options.pop(name))]
        for name, value in options.items():
            words += [f"--{name}", *_listed(value)]
        return command(verb, *words)

    def drafted(self) -> Cost:
        """Run the study that `scan` drafts, from nothing to its report."""
        self.start_again()
        command("scan", self.files / "samples.csv", "--out", self.output)
        return command("run", self.output / "study.toml")

    def api(self, verb: str, **more: object) -> Cost:
        options = json.dumps(self.options(verb) | more, default=str)
        cost = measure(sys.executable, "-c", API, COMMAND_OF.get(verb, verb), options)
        return cost._replace(seconds=float(cost.printed.split()[-1]))

    def peer(self, task: str) -> Cost | str:
        """Return a peer's cost, or why there is none."""
        python = sys.executable if task in peers.NEED_KERAS else self.bench.peers
        if task not in peers.NAMES and task != "chain":
            return ""
        if not python:
            return "needs --peers"
        limit = self.bench.peer_seconds * (10 if task == "chain" else 1)
        try:
            return measure(python, peers.__file__, task, self.files, self.output, limit=limit)
        except Failed as failure:
            return str(failure).strip().splitlines()[-1][:80]

    def reading(self) -> float:
        """Return the seconds that NumPy takes to read the files and take arcsinh."""

        def read_all() -> None:
            with np.errstate(all="ignore"):
                for file in self.files.glob("*.fcs"):
                    np.arcsinh(np.fromfile(file, np.float32, offset=_data_start(file)))

        return seconds_of(read_all)

    def start_again(self) -> None:
        shutil.rmtree(self.output, ignore_errors=True)

    def delete_files(self) -> None:
        for file in self.files.glob("*.fcs"):
            file.unlink()


def _data_start(file: Path) -> int:
    with file.open("rb") as stream:
        return int(re.search(rb"\$BEGINDATA.(\d+)", stream.read(100_000))[1])


def _listed(value: object) -> list:
    return value if isinstance(value, list) else [value]
