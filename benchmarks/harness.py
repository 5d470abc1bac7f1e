"""What the benchmarks share: their arguments, their data, and timing a whole command."""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cytoscale.simulate import Simulation

logging.getLogger("cytoscale").setLevel(logging.ERROR)

# Runs a command and reports its peak memory. A child of the benchmark itself would start with
# the benchmark's peak, so this small process stands between them.
METER = (
    "import resource, subprocess, sys; "
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class Cost(NamedTuple):
    seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.gigabytes:.2f} GB"


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument(
        "data",
        nargs="?",
        type=Path,
        help="folder with samples.csv and panel.csv; a cohort is simulated if there is none",
    )
    return arguments


@contextmanager
def workspace(data: Path | None, simulation: Simulation) -> Iterator[tuple[Path, Path]]:
    """Yield the data folder and a scratch folder."""
    with tempfile.TemporaryDirectory() as scratch:
        data = data or Path(scratch) / "data"
        if not (data / "samples.csv").exists():
            simulation.write(data)
        yield data, Path(scratch)


def measure(*command: object) -> Cost:
    """Run a command to its end, start-up included."""
    os.sync()
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-S", "-c", METER, *map(str, command)], capture_output=True, text=True
    )
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(done.stderr)
    return Cost(seconds, int(done.stdout) / (1e9 if sys.platform == "darwin" else 1e9 / 1024))


def command(*arguments: object) -> Cost:
    """Run a cytoscale command."""
    return measure(sys.executable, "-m", "cytoscale", *arguments)


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
