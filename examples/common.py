"""What the examples share: their arguments and their cohort."""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import cytoscale
from cytoscale.simulate import Simulation


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument(
        "data", nargs="?", type=Path, help="folder with samples.csv and panel.csv; else simulated"
    )
    arguments.add_argument("--out", type=Path, default=Path(), help="folder for results")
    arguments.add_argument("--components", type=int, default=100, help="of each template")
    return arguments


def data_folder(given: argparse.Namespace, simulation: Simulation) -> Path:
    """Return the user's folder, or else simulate one among the results."""
    return given.data or simulation.write(given.out / "simulated").parent


@contextmanager
def ingested(data: Path | None, simulation: Simulation) -> Iterator[cytoscale.Cohort]:
    """Yield the cohort in a store that is removed afterwards."""
    with tempfile.TemporaryDirectory() as scratch:
        data = data or simulation.write(Path(scratch) / "data").parent
        yield cytoscale.ingest(data / "samples.csv", Path(scratch) / "s", panel=data / "panel.csv")


def cells_of(cohort: cytoscale.Cohort, sample: str) -> np.ndarray:
    """Return up to 50,000 of a sample's cells: the modelled markers, transformed."""
    cells = cohort.cells(samples=[sample], values="raw")["values"]
    return cells[:50_000].compute().dropna("cell").to_numpy()


def save(figure, folder: Path, name: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / f"{name}.png", dpi=120)
    print(f"Wrote {folder / name}.png")
