"""What a predictor learns from. Cells are not held here, but read when they are needed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.transform import Cells
from cytoscale.network.inference import Kind

# So much of a sample is quick to read: a store keeps an eighth apart, and draws vary by chance.
QUICK_SHARE = 1 / 9


@dataclass(frozen=True)
class Examples:
    """Outcomes, each with its sample or with one subject's samples in the order of their visits."""

    # Returns at most so many of a sample's cells, (cells, markers), in random order.
    read: Callable[[int, int, np.random.Generator], Cells]
    n_cells: NDArray[np.int64]  # (samples,)
    n_markers: int
    kind: Kind
    n_outputs: int  # the number of classes if there are more than two, else 1
    samples: NDArray[np.int64]  # (examples, visits), with -1 for a missed visit
    covariates: NDArray[np.float64]  # (examples, covariates)
    targets: NDArray[np.float64]  # (examples,): a class's index, or a continuous outcome

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: NDArray) -> "Examples":
        parts = {name: getattr(self, name)[rows] for name in ("samples", "covariates", "targets")}
        return replace(self, **parts)

    def of_markers(self, columns: tuple[int, ...]) -> "Examples":
        read = partial(_read_markers, self.read, columns)
        return replace(self, read=read, n_markers=len(columns))

    @property
    def present(self) -> NDArray[np.int64]:
        """All the samples of these examples."""
        return self.samples[self.samples >= 0]

    @property
    def last(self) -> NDArray[np.int64]:
        """Each example's sample, or that of its last visit."""
        return last_visits(self.samples)

    @property
    def strata(self) -> NDArray[np.int64]:
        """Each example's class, or its third of a continuous outcome's ranks."""
        if self.kind != "continuous":
            return self.targets.astype(np.int64)
        ranks = self.targets.argsort(kind="stable").argsort()
        return ranks * 3 // len(self)


def last_visits(samples: NDArray[np.int64]) -> NDArray[np.int64]:
    missed_at_end = (samples[:, ::-1] >= 0).argmax(axis=1)
    return samples[np.arange(len(samples)), -1 - missed_at_end]


def _read_markers(
    read: Callable, columns: tuple[int, ...], sample: int, most: int, rng: np.random.Generator
) -> Cells:
    return read(sample, most, rng).take(columns, axis=1)
