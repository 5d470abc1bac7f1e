"""Cohorts with known batch effects, made from real cells, and how a correction is scored."""

from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

from cytoscale.fcs import Channel, write_fcs
from cytoscale.kernels.streams import stream

CELL_TYPES = 8
FEWEST_CELLS = 100  # of a gate that is scored
LEVELS = (np.arange(200) + 0.5) / 200


class Distortion(NamedTuple):
    """A cohort's size, and the sd of each kind of batch effect on the log scale."""

    batches: int
    cells: int
    gain: float = 0.0  # per marker
    bend: float = 0.0  # per marker: the exponent of a power law
    specific: float = 0.0  # gain per marker and cell type
    abundance: float = 0.0  # per cell type


DISTORTIONS = {
    "large": Distortion(2, 50_000, gain=0.7, specific=0.05),
    "non-linear": Distortion(4, 10_000, gain=0.3, bend=0.2),
    "specific": Distortion(3, 5_000, gain=0.15, specific=0.3),
    "mixed": Distortion(6, 3_000, gain=0.5, bend=0.15, specific=0.2, abundance=0.3),
    "small": Distortion(10, 1_000, gain=0.5, bend=0.15, specific=0.15),
}


def cell_types(pool: np.ndarray) -> np.ndarray:
    return KMeans(CELL_TYPES, n_init=1, random_state=0).fit_predict(pool)


def distort(
    pool: np.ndarray, types: np.ndarray, effect: Distortion, seed: int = 0
) -> tuple[pd.DataFrame, dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return a sheet, cells and gates: a control and two donors, each measured in every batch.

    Cells are in arcsinh units, as the pool's are.
    """
    rows, cells, gates, n_markers = [], {}, {}, pool.shape[1]
    for batch in range(effect.batches):
        rng = stream(seed, "batch", str(batch))
        gains = rng.normal(0, effect.gain, n_markers)
        gains = gains + rng.normal(0, effect.specific, (CELL_TYPES, n_markers))
        powers = rng.lognormal(0, effect.bend, n_markers)
        recovery = rng.lognormal(0, effect.abundance, CELL_TYPES)
        for subject in ("standard", "donor1", "donor2"):
            own = stream(seed, "subject", subject)
            chances = (recovery * own.lognormal(0, 0.4, CELL_TYPES))[types]
            chosen = rng.choice(len(pool), effect.cells, p=chances / chances.sum())
            gain = (gains + own.normal(0, 0.12, gains.shape))[types[chosen]]
            counts = np.sinh(pool[chosen])
            counts = np.sign(counts) * np.abs(counts) ** powers
            counts *= np.exp(gain + rng.normal(0, 0.1, counts.shape))
            file = f"{subject}_{batch + 1}.fcs"
            cells[file], gates[file] = np.arcsinh(counts).astype("f4"), types[chosen] + 1
            rows.append((file, subject, f"batch{batch + 1}", subject == "standard"))
    return pd.DataFrame(rows, columns=["file", "subject", "batch", "control"]), cells, gates


def write_cohort(folder: Path, sheet: pd.DataFrame, cells: dict, gates: dict) -> Path:
    """Write files, samples.csv, panel.csv and gates/, with cofactor 5."""
    (folder / "gates").mkdir(parents=True, exist_ok=True)
    names = [f"M{index + 1}" for index in range(next(iter(cells.values())).shape[1])]
    for file, values in cells.items():
        channels = [Channel(name, name, 262_144) for name in names]
        write_fcs(folder / file, [5 * np.sinh(values)], len(values), channels, {})
        np.save(folder / "gates" / f"{Path(file).stem}.npy", gates[file])
    panel = pd.DataFrame({"channel": names, "marker": names, "transform": "arcsinh", "cofactor": 5})
    panel.to_csv(folder / "panel.csv", index=False)
    marked = sheet.assign(control=np.where(sheet["control"], "yes", "no"))
    marked.to_csv(folder / "samples.csv", index=False)
    return folder


def residual(sheet: pd.DataFrame, before: dict, after: dict, gates: dict) -> float:
    """Return the distance between batches for one subject, after over before, without controls.

    Distance is Wasserstein-1 per gate and marker, in units of the marker's spread.
    """
    pairs = [
        (a.Index, b.Index)
        for a, b in combinations(sheet[~sheet["control"]].itertuples(), 2)
        if a.subject == b.subject and a.batch != b.batch
    ]

    def distance(cells: dict) -> float:
        unit = np.mean([values.std(axis=0) for values in cells.values()], axis=0)
        curves = {
            (sample, gate): np.quantile(cells[sample][labels == gate], LEVELS, axis=0) / unit
            for sample, labels in gates.items()
            for gate, count in enumerate(np.bincount(labels))
            if gate and count >= FEWEST_CELLS
        }
        return np.mean(
            [
                np.abs(curves[a, gate] - curves[b, gate]).mean()
                for a, b in pairs
                for sample, gate in curves
                if sample == a and (b, gate) in curves
            ]
        )

    return float(distance(after) / distance(before))
