"""Subjects made of a real cohort's cells, for the benchmarks of `compare`.

The cohort is clustered once. A subject is then a mix of the clusters, and a gain on each marker,
for which the markers must be on an arcsinh scale:

- pool: all are the whole cohort, so that samples differ by counting alone;
- mixed: each has lognormal shares of the cohort's clusters;
- donors: each is a real donor, picked at random, with that donor's own cells and extremes.
"""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import cytoscale
from cytoscale.kernels.medians import Medians, rows_by_label, sort_populations, summarise

KINDS = ("pool", "mixed", "donors")
FEWEST_DONOR_CELLS = 1_000
# Standard deviations on the log scale, of (a cluster's share, a marker's gain).
SUBJECT_SD = {"pool": (0, 0), "mixed": (0.4, 0.08), "donors": (0.2, 0.04)}
VISIT_SD = {"pool": (0, 0), "mixed": (0.15, 0.04), "donors": (0.15, 0.04)}
BATCH_SD = (0.3, 0.15)


class Cells(NamedTuple):
    values: NDArray[np.float32]  # (cells, markers), transformed
    labels: NDArray[np.integer]  # from 0
    donors: NDArray[np.integer]

    @classmethod
    def of(cls, folder: Path, clusters: int) -> "Cells":
        with tempfile.TemporaryDirectory() as scratch:
            store = Path(scratch, "store")
            cohort = cytoscale.ingest(folder / "samples.csv", store, panel=folder / "panel.csv")
            cohort.template(method="gmm", components=clusters, cells=20_000, passes=0)
            markers = cohort.assign()["marker"]
            labels = cohort.dataset["cluster"].to_numpy()
            values = cohort.cube.sel(marker=markers).to_numpy()
        kept = labels > 0
        return cls(values[kept], np.unique(labels[kept], return_inverse=True)[1], kept.nonzero()[0])

    @property
    def n_clusters(self) -> int:
        return int(self.labels.max()) + 1


class Subject(NamedTuple):
    rows: NDArray[np.intp]  # the cells that it is drawn from, sorted by cluster
    counts: NDArray[np.int64]  # of each cluster among them
    shares: NDArray[np.float64]
    gains: NDArray[np.float64]

    def varied(self, sds: tuple[float, float], rng: np.random.Generator) -> "Subject":
        shares = self.shares * rng.lognormal(0, sds[0], len(self.shares))
        gains = self.gains * rng.lognormal(0, sds[1], len(self.gains))
        return self._replace(shares=shares / shares.sum(), gains=gains)

    def draw(self, cells: Cells, size: int, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
        """Return the values and labels of one sample."""
        labels = np.arange(len(self.shares)).repeat(rng.multinomial(size, self.shares))
        starts = self.counts.cumsum() - self.counts
        values = cells.values[self.rows[starts[labels] + rng.integers(self.counts[labels])]]
        if (self.gains != 1).any():
            values = np.arcsinh(np.sinh(values) * self.gains.astype(np.float32))
        return values, labels

    def measure(self, cells: Cells, size: int, rng: np.random.Generator) -> Medians:
        values, labels = self.draw(cells, size, rng)
        return summarise(sort_populations(values, rows_by_label(labels, len(self.shares))))


def founders(cells: Cells, kind: str) -> list[Subject]:
    """Return those whom subjects of this kind are varied from."""
    sources = cells.donors if kind == "donors" else np.zeros_like(cells.donors)
    found = []
    for source in np.flatnonzero(np.bincount(sources) >= FEWEST_DONOR_CELLS):
        rows = np.flatnonzero(sources == source)
        rows = rows[np.argsort(cells.labels[rows], kind="stable")]
        counts = np.bincount(cells.labels[rows], minlength=cells.n_clusters)
        found.append(Subject(rows, counts, counts / len(rows), np.ones(cells.values.shape[1])))
    return found


def subjects(among: list[Subject], kind: str, n: int, rng: np.random.Generator) -> list[Subject]:
    return [among[rng.integers(len(among))].varied(SUBJECT_SD[kind], rng) for _ in range(n)]
