"""The two ways of fitting a template's mixture to chosen samples, through Dask."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from cytoscale.data.subsampling import equal_counts, subsample_block, subsample_cells
from cytoscale.data.values import Values
from cytoscale.errors import InputError
from cytoscale.execution import Executor, add
from cytoscale.kernels import em, swift
from cytoscale.kernels.em import Weighted
from cytoscale.kernels.mixture import Mixture, Scorer
from cytoscale.kernels.random_streams import stream
from cytoscale.store import Block, Store

PART_CELLS = 12_500  # at most, in one task of an E step
GMM_ITERATIONS = 100
GMM_RIDGE = 1e-2  # of each marker's variance
PILOT_CELLS = 500_000  # that swift samples from first, before it samples from all


@dataclass(frozen=True)
class MixtureFitter:
    store: Store
    values: Values
    samples: list[str]
    executor: Executor
    components: int
    cells: int  # that EM works on at a time
    seed: int

    def gmm(self, passes: int) -> swift.Fit:
        """Plain EM on equally many cells of each sample, and then over every cell."""
        n_components = self.components
        seed = self.seed
        sample = self._balanced_sample(self.cells, fewest=2 * n_components)
        prior = em.Prior(GMM_RIDGE * em.spread(sample.cells) ** 2)
        mixture = em.initial(sample.cells, n_components, prior.ridge, stream(seed, "template"))
        mixture = em.iterate(mixture, self._e_step(sample), prior, GMM_ITERATIONS)

        def over_every_cell(scorer: Scorer) -> em.Moments:
            work = partial(_block_moments, self.values, scorer)
            return self.executor.total("Fitting", work, self.store.blocks(self.samples))

        mixture = em.iterate(mixture, over_every_cell, prior, passes)
        return swift.Fit.of(mixture, np.arange(len(mixture.weights)), sample, self._map)

    def swift_style(self) -> swift.Fit:
        size = self.cells
        seed = self.seed
        n_cells = self.values.n_cells(self.store)[self.samples]
        # No sample counts for more than the median one does.
        weights = (n_cells[n_cells > 0].median() / n_cells).clip(upper=1).to_dict()

        def resample(mixture: Mixture, sample: Weighted, is_last: bool) -> Weighted:
            fraction = 1 if is_last else min(1, PILOT_CELLS / n_cells.sum())
            n_seen = int(fraction * n_cells.sum())
            sampler = swift.Sampler.of(mixture, sample, n_seen, size, self._map)
            work = partial(_thin_block, self.values, sampler, weights, fraction, seed, is_last)
            parts = self.executor.total("Sampling", work, self.store.blocks(self.samples))
            return Weighted(*map(np.concatenate, zip(*parts, strict=True)))

        start = self._balanced_sample(size // 2, fewest=swift.FEWEST_CELLS)
        rng = stream(seed, "template")
        transform = self.values.transform
        return swift.fit(start, self.components, transform, resample, self._e_step, rng, self._map)

    def _map(self, work: Callable, items: Sequence) -> list:
        """On this machine's threads: to send these steps' cells takes longer than the steps."""
        return Executor(self.executor.workers).map("", work, items)

    def _balanced_sample(self, size: int, fewest: int) -> Weighted:
        counts = equal_counts(self.values.n_cells(self.store)[self.samples], size)
        by_sample = subsample_cells(self.store, self.values, self.executor, counts, self.seed)
        n_cells = sum(map(len, by_sample.values()))
        if n_cells < fewest:
            raise InputError(
                f"The fit needs {fewest} usable cells and has {n_cells}. "
                "Choose more --samples or --cells, or fewer --components."
            )
        return Weighted(np.concatenate(list(by_sample.values())), np.ones(n_cells, np.float32))

    def _e_step(self, sample: Weighted) -> Callable[[Scorer], em.Moments]:
        n_parts = 2 * (len(sample.cells) // (2 * PART_CELLS) + 1)
        pieces = zip(*(np.array_split(array, n_parts) for array in sample), strict=True)
        parts = self.executor.keep([Weighted(*piece) for piece in pieces])
        executor = self.executor.without_checkpoints()
        return lambda scorer: reduce(add, executor.map("", partial(_moments, scorer), parts))


def _moments(scorer: Scorer, part: Weighted) -> em.Moments:
    return em.moments(scorer, *part)


def _block_moments(values: Values, scorer: Scorer, block: Block) -> em.Moments:
    return em.moments(scorer, values.read(block)[0])


def _thin_block(
    values: Values,
    sampler: swift.Sampler,
    weights: dict[str, float],
    fraction: float,
    seed: int,
    is_last: bool,
    block: Block,
) -> list[Weighted]:
    rng = stream(seed, "thin", int(is_last), block.sample, block.start)
    cells = subsample_block(values, fraction, int(rng.integers(2**32)), block)
    return [sampler.thin(cells, weights[block.sample], rng)]
