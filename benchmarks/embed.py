"""`embed` against umap-learn: how well a map keeps gates apart, and how fast cells are placed."""

import argparse
import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import command, heading, ingest, measure, row, table
from sklearn.metrics import f1_score
from sklearn.neighbors import KNeighborsClassifier

from cytoscale.execution import Executor
from cytoscale.kernels.placement import Placer
from cytoscale.simulate import Simulation
from cytoscale.verbs.embed.fitting import CANDIDATES, keep_rare, landmarks_of
from cytoscale.verbs.embed.options import Embed

CELLS = 30_000  # fitted, and as many others placed
SEEDS = range(6)
ONE_THREAD = Executor(workers=1)


class Gated:
    """A folder with samples.csv, panel.csv, lineage.txt, gate_names.csv and gates/SAMPLE.npy."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self.name = folder.name
        self.cohort = ingest(folder, scratch / f"{folder.name}.zarr")
        self.markers = (folder / "lineage.txt").read_text().split()
        self.cells = self.cohort.cells(markers=self.markers)["values"].to_numpy()
        samples = self.cohort.samples.index
        self.gates = np.concatenate([np.load(folder / f"gates/{name}.npy") for name in samples])
        self.names = (
            pd.read_csv(folder / "gate_names.csv", index_col=0).iloc[:, 0].drop(0, errors="ignore")
        )
        order = np.random.default_rng(0).permutation(len(self.cells))
        count = min(CELLS, len(order) // 2)
        self.fitted, self.placed = order[:count], order[count : 2 * count]

    def f1(self, of_fitted: np.ndarray, of_placed: np.ndarray) -> float:
        """Read each placed cell's gate from its 15 nearest fitted cells on the map."""
        known, wanted = self.gates[self.fitted], self.gates[self.placed]
        reader = KNeighborsClassifier(15).fit(of_fitted[known > 0], known[known > 0])
        return f1_score(wanted[wanted > 0], reader.predict(of_placed[wanted > 0]), average="macro")


def against_umap_learn(sets: list[Gated], peers: str, cache: Path) -> None:
    heading("Macro F1 of the gates as read from the map, and CPU time on one thread")
    files = {each: cache / f"{each.name}.npz" for each in sets}
    for each, file in files.items():
        np.savez(file, fitted=each.cells[each.fitted], placed=each.cells[each.placed])
    if new := [file for file in files.values() if not file.with_suffix(".umap.npz").exists()]:
        os.environ["NUMBA_NUM_THREADS"] = "1"
        print(measure(peers, Path(__file__).with_name("peer_umap.py"), *new).printed)
    table("Data", "Method", "F1", "Fit, s", "Place, µs a cell")
    for each, file in files.items():
        peer = np.load(file.with_suffix(".umap.npz"))
        fit, place = peer["seconds"]
        score = each.f1(peer["fitted"], peer["placed"])
        row(
            each.name,
            "umap-learn",
            f"{score:.3f}",
            f"{fit:.1f}",
            f"{1e6 * place / len(each.placed):.1f}",
        )
        scores, fit, place = np.transpose([_on_the_same_cells(each, seed) for seed in SEEDS])
        row(
            each.name,
            "The same cells",
            _spread(scores),
            f"{min(fit):.1f}",
            f"{np.median(place):.2f}",
        )
        row(each.name, "`embed`", _spread([_as_a_verb(each, seed) for seed in SEEDS]), "", "")


def _on_the_same_cells(data: Gated, seed: int) -> tuple[float, float, float]:
    start = time.process_time()
    centres, positions = landmarks_of(data.cells[data.fitted], Embed(seed=seed), ONE_THREAD)
    placer = Placer.of(centres, positions)
    fit = time.process_time() - start
    cells = data.cells[data.placed]
    placer.place(cells[:1])
    start = time.process_time()
    placed = placer.place(cells)
    place = 1e6 * (time.process_time() - start) / len(cells)
    return data.f1(positions, placed.T), fit, place


def _as_a_verb(data: Gated, seed: int) -> float:
    data.cohort.embed(markers=data.markers, seed=seed)
    cells = data.cohort.cells()
    places = np.c_[cells["umap_1"], cells["umap_2"]]
    return data.f1(places[data.fitted], places[data.placed])


def _spread(scores) -> str:
    return f"{np.mean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f})"


def rare(sets: list[Gated]) -> None:
    heading("Cells that the subsample keeps of a gate that is thinned to 30 among 600,000")
    table("Data", "Gate", "Kept", "By a plain subsample")
    rng = np.random.default_rng(0)
    for each in sets:
        for gate, name in each.names.items():
            few = rng.choice(each.cells[each.gates == gate], 30, replace=False)
            others = rng.choice(each.cells[each.gates != gate], CANDIDATES - len(few))
            chosen = keep_rare(np.vstack([few, others]), CELLS, rng, ONE_THREAD)
            kept = (chosen[:, None] == few).all(axis=2).sum()
            row(each.name, name, kept, len(few) * CELLS / CANDIDATES)


def speed(scratch: Path, samples: int) -> None:
    heading("The command, on 30 simulated markers")
    table("Run", "Cells", "Seconds", "CPU seconds", "GB")
    os.environ["NUMBA_CACHE_DIR"] = str(scratch / "numba")  # empty, as after installing
    saved = scratch / "map.npz"
    runs = [("First after installing", 1, ["--out", saved]), ("Later", 1, [])]
    for name, n_samples, options in [*runs, ("On a saved map", samples, ["--map", saved])]:
        folder = scratch / "simulated"
        Simulation(samples=n_samples, cells=100_000, markers=30, controls=False).write(folder)
        store = ingest(folder, folder / "study.zarr").path
        cost = command("embed", store, *options)
        figures = [f"{cost.seconds:.1f}", f"{cost.cpu:.1f}", f"{cost.gigabytes:.2f}"]
        row(name, f"{100_000 * n_samples:,}", *figures)
        shutil.rmtree(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["peer", "rare", "speed"])
    parser.add_argument("gated", nargs="*", type=Path, help=Gated.__doc__)
    parser.add_argument("--peers", help="a Python that has umap-learn")
    parser.add_argument("--cache", type=Path, help="folder that keeps umap-learn's results")
    parser.add_argument("--samples", type=int, default=100, help="of 100,000 cells, for speed")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sets = [Gated(each, Path(folder)) for each in given.gated]
        if given.part == "peer":
            against_umap_learn(sets, given.peers, given.cache or Path(folder))
        elif given.part == "rare":
            rare(sets)
        else:
            speed(Path(folder), given.samples)


if __name__ == "__main__":
    main()
