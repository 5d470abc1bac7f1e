"""Simulated cohorts with known populations, batch effects and an outcome, written as FCS files."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from cytoscale.fcs import Channel, write_fcs
from cytoscale.kernels.random_streams import stream
from cytoscale.kernels.transform import Cells, Scale, Transform

LINEAGE = ["CD3", "CD8", "CD27", "CD94", "CD4", "CD19", "CD14", "CD56"]
FURTHER = ["CD45RA", "CD16", "HLA-DR", "CD38"]
# Each population's usual proportion, and the markers that it is positive for. The planted one comes
# last, after four that differ from it in one marker each, so that its rule is unique.
POPULATIONS = {
    "naive CD4 T": (0.20, "CD3 CD4 CD27 CD45RA CD38"),
    "memory CD4 T": (0.16, "CD3 CD4"),
    "naive CD8 T": (0.10, "CD3 CD8 CD27 CD45RA"),
    "B": (0.11, "CD19 CD45RA HLA-DR CD38"),
    "NK": (0.07, "CD56 CD94 CD16 CD45RA CD38"),
    "monocytes": (0.18, "CD14 HLA-DR CD38"),
    "CD8+ NK": (0.04, "CD8 CD94 CD56"),
    "γδ T": (0.04, "CD3 CD94 CD56"),
    "CD94+ memory CD8 T": (0.04, "CD3 CD8 CD27 CD94 CD56"),
    "effector CD8 T": (0.05, "CD3 CD8 CD56"),
    "CD94+ effector CD8 T": (0.01, "CD3 CD8 CD94 CD56"),
}
PLANTED = len(POPULATIONS) - 1
PLANTED_RULE = "CD3+ CD8+ CD27- CD94+"
ROWS = 65_536  # cells simulated at a time


@dataclass(frozen=True)
class Simulation:
    """A cohort in which only the proportion of one population depends on `status`."""

    samples: int = 48
    cells: int | Sequence[int] = 5_000  # per sample; a sequence is cycled through
    markers: int = 12  # at least 8
    batches: int = 4
    controls: bool = True  # one more file per batch: an aliquot of one donor
    instrument: Literal["flow", "mass"] = "flow"  # flow has spillover, and mass has exact zeros
    batch_effect: float = 0.35  # sd of a batch's log gain on each marker
    fold: float = 4.0  # rise of the planted population in cases
    seed: int = 0

    @cached_property
    def sheet(self) -> pd.DataFrame:
        rows = []
        for index in range(self.samples):
            donor = f"donor{index + 1:03d}"
            round_, batch = divmod(index, self.batches)
            status = "case" if round_ % 2 else "healthy"
            rows.append((donor, donor, f"batch{batch + 1}", "no", status))
        if self.controls:
            for number in range(1, self.batches + 1):
                rows.append((f"control{number}", "standard", f"batch{number}", "yes", ""))
        sheet = pd.DataFrame(rows, columns=["sample", "subject", "batch", "control", "status"])
        sheet.insert(0, "file", sheet["sample"] + ".fcs")
        return sheet.set_index("sample")

    @cached_property
    def panel(self) -> pd.DataFrame:
        names = (LINEAGE + FURTHER + [f"CD{200 + i}" for i in range(self.markers)])[: self.markers]
        flow = self.instrument == "flow"
        channels = [f"FL{i + 1}-A" if flow else f"Nd{141 + i}Di" for i in range(self.markers)]
        columns = {"channel": channels, "marker": names, "transform": "arcsinh"}
        return pd.DataFrame(columns | {"cofactor": 150 if flow else 5})

    def n_cells(self, sample: str) -> int:
        sizes = np.atleast_1d(self.cells)
        return int(sizes[self.sheet.index.get_loc(sample) % len(sizes)])

    def shares(self, sample: str) -> NDArray[np.float64]:
        """Return the expected proportion of each population in a sample."""
        subject, status = self.sheet.loc[sample, ["subject", "status"]]
        shares = np.array([share for share, _ in POPULATIONS.values()])
        shares *= stream(self.seed, "shares", subject).lognormal(0, 0.3, len(shares))
        if status == "case":
            shares[PLANTED] *= self.fold
        return shares / shares.sum()

    def labels(self, sample: str) -> NDArray[np.int8]:
        """Return each cell's index in `POPULATIONS`."""
        rng = stream(self.seed, "labels", sample)
        labels = rng.choice(len(POPULATIONS), self.n_cells(sample), p=self.shares(sample))
        return labels.astype(np.int8)

    def draw(self, labels: NDArray[np.int8], rng: np.random.Generator) -> Cells:
        """Return cells of these populations in arcsinh units, before any batch effect."""
        noise = rng.standard_normal((len(labels), self.markers), np.float32)
        size = rng.standard_normal((len(labels), 1), np.float32)
        return self._centres[labels] * (1 + 0.05 * size) + 0.4 * noise

    def write(self, folder: Path) -> Path:
        """Write the files, samples.csv and panel.csv, and return the sheet's path."""
        folder.mkdir(parents=True, exist_ok=True)
        channels = [Channel(row.channel, row.marker, 262_144) for row in self.panel.itertuples()]
        keywords = {"$CYT": f"Simulated {self.instrument} cytometer"}
        if self.instrument == "flow":
            terms = [self.markers, *self.panel["channel"], *self._spillover.ravel()]
            keywords["$SPILLOVER"] = ",".join(map(str, terms))
        jobs = [
            (folder / file, self._events(sample), self.n_cells(sample), channels, keywords)
            for sample, file in self.sheet["file"].items()
        ]
        with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(lambda job: write_fcs(*job), jobs))
        self.panel.to_csv(folder / "panel.csv", index=False)
        self.sheet.to_csv(folder / "samples.csv")
        return folder / "samples.csv"

    @cached_property
    def _spillover(self) -> NDArray[np.float64]:
        n = self.markers
        return np.eye(n) + 0.12 * np.eye(n, k=1) + 0.04 * np.eye(n, k=-1)

    @cached_property
    def _centres(self) -> Cells:
        """Return (populations, markers) in arcsinh units."""
        rng = stream(self.seed, "centres")
        positive = np.array(
            [self.panel["marker"].isin(markers.split()) for _, markers in POPULATIONS.values()]
        )
        # Markers past the named ones are random, but alike in the planted population and its four
        # neighbours.
        extra = positive[:, len(LINEAGE + FURTHER) :]
        extra[:] = rng.random(extra.shape) < 0.3
        extra[PLANTED - 4 :] = extra[PLANTED]
        bright = rng.uniform(3.0, 4.2, self.markers) + rng.normal(0, 0.2, positive.shape)
        return np.where(positive, bright, 0.2).astype(np.float32)

    def _events(self, sample: str) -> Iterator[Cells]:
        batch_rng = stream(self.seed, "batch", self.sheet.loc[sample, "batch"])
        # A batch changes each marker's gain, and a little differently in each population.
        by_marker = batch_rng.normal(0, 1, self.markers)
        by_population = batch_rng.normal(0, 0.25, self._centres.shape)
        gains = np.exp(self.batch_effect * (by_marker + by_population)).astype(np.float32)
        transform = Transform([Scale("arcsinh", (self.panel["cofactor"][0],))] * self.markers)
        rng = stream(self.seed, "cells", sample)
        labels = self.labels(sample)
        for start in range(0, len(labels), ROWS):
            rows = labels[start : start + ROWS]
            events = transform.inverse(self.draw(rows, rng))
            events *= gains[rows]
            if self.instrument == "flow":
                events @= self._spillover.astype(np.float32)
            else:
                events = events.clip(0)
            yield events
