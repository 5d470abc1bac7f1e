"""The heavy kernels on one core: their share of the machine's limits, and beside their rivals."""

import os
import time
import timeit
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
from harness import heading, ingest, row, table
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from cytoscale import Cohort
from cytoscale.data.registration.corrections import Registration
from cytoscale.data.values import transform_of
from cytoscale.kernels import em, mixture, shifts
from cytoscale.kernels.summaries import label_cells
from cytoscale.network.delta_y import expected_delta_y
from cytoscale.network.examples import Examples
from cytoscale.network.fitting import fit
from cytoscale.network.inference import Layer, Network, pool_cells, scores
from cytoscale.network.recipe import Recipe, paper_recipe, steps_of
from speed import peers
from speed.cohorts import Shape
from speed.study import Bench

COMPONENTS, MEMBERS, SAMPLES, EPOCHS = 200, 5, 120, 20


def least_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    return min(timeit.repeat(work, timer=time.process_time, number=1, repeat=repeats))


@contextmanager
def fitted(bench: Bench) -> Iterator[tuple[Cohort, np.ndarray, mixture.Mixture]]:
    """Yield a cohort, one block of its cells, and a mixture fitted to it."""
    with bench.study(Shape(8, 65_536, batches=2)) as study, threadpool_limits(1):
        cohort = ingest(study.files, study.output)
        template = cohort.template(method="gmm", components=COMPONENTS, passes=0)
        arrays = (template[name].to_numpy() for name in ("weight", "mean", "covariance"))
        yield cohort, cohort.cube[0].to_numpy(), mixture.Mixture(*arrays)


def shares(bench: Bench) -> None:
    with fitted(bench) as (cohort, cells, gaussians):
        matrix, large = np.ones((1500, 1500), np.float32), np.ones((2, 50_000_000), np.float32)
        peak = 2 * len(matrix) ** 3 / least_seconds(lambda: matrix @ matrix)
        bandwidth = large.nbytes / least_seconds(lambda: np.copyto(*large))
        heading(f"Kernels, for {cells.shape[1]} markers on one core")
        print(f"SGEMM reaches {peak / 1e9:.0f} GFLOP/s, and copying {bandwidth / 1e9:.0f} GB/s.\n")
        table("Kernel", "ns per cell", "Work per cell", "Share of the limit")
        for name, work, flops, n_bytes in _kernels(cohort, cells, gaussians):
            seconds = least_seconds(work) / len(cells)
            amount = f"{flops:,.0f} FLOP" if flops else f"{n_bytes:,} bytes"
            share = (flops / peak + n_bytes / bandwidth) / seconds
            row(name, f"{seconds * 1e9:,.0f}", amount, f"{share:.0%}")
    print("\nMixtures are credited with every distance in full, so pruning can pass 100%.")


def _kernels(cohort: Cohort, cells: np.ndarray, gaussians: mixture.Mixture) -> Iterator[tuple]:
    """Yield each one's name, its work, and the FLOP or the bytes that a cell needs."""
    n_markers, scorer = cells.shape[1], mixture.prepare(gaussians)
    triangle, n_components = (n_markers + 1) * (n_markers + 2), len(gaussians.weights)
    scoring = triangle * n_components
    name = f"Mixture scoring, {n_components} components"
    yield name, lambda: mixture.log_densities(scorer, cells), scoring, 0
    yield "With labels", partial(label_cells, scorer, cells), scoring, 0
    members = (mixture.posteriors(scorer, cells) > mixture.LEAST_SHARE).sum() / len(cells)
    name = f"With the M step's sums, {members:.1f} components a cell"
    yield name, partial(em.moments, scorer, cells), scoring + members * triangle, 0

    correction = Registration.unpacked(cohort.register()).panels[0].corrections["batch1"]
    flops = sum(triangle * len(step.mixture.weights) for step in correction.steps[1:])
    moves = [shifts.Move.of(step) for step in correction.steps]
    yield "Registration's apply", partial(shifts.apply, moves, cells, correction.floors), flops, 0

    rng, widths = np.random.default_rng(0), [n_markers, *Recipe.cell_widths, 1]
    sizes = list(pairwise(widths))
    layers = [Layer(rng.normal(0, 0.2, size), np.zeros(size[1])) for size in sizes]
    ensemble = [Network(tuple(layers[:-1]), tuple(layers[-1:]))] * MEMBERS
    flops, pools = MEMBERS * 2 * sum(map(np.prod, sizes)), pool_cells(ensemble, cells).pools
    yield f"Inference, {MEMBERS} networks", partial(pool_cells, ensemble, cells), flops, 0
    yield "ΔY", partial(expected_delta_y, ensemble, cells, pools), flops, 0

    transform = transform_of(cohort.panel)
    yield "arcsinh", partial(transform.forward, cells), 0, 2 * cells[0].nbytes
    yield "Its inverse", partial(transform.inverse, cells), 0, 2 * cells[0].nbytes


def beside_rivals(bench: Bench) -> None:
    with fitted(bench) as (_, cells, gaussians):
        heading(f"Kernels beside their rivals, for {cells.shape[1]} markers on one core")
        table("Work", "cytoscale", "Rival", "Its time", "Ratio")
        for name, ours, rival, theirs in (*_mixtures(cells, gaussians), *_networks(cells)):
            row(name, f"{ours:.3g} s", rival, f"{theirs:.3g} s", f"{theirs / ours:,.1f}×")


def _mixtures(cells: np.ndarray, gaussians: mixture.Mixture) -> Iterator[tuple]:
    weights, means, covariances = (array.astype("f4") for array in gaussians)
    peer = GaussianMixture(len(weights), reg_covar=0.01, tol=0, max_iter=1, warm_start=True)
    peer.weights_, peer.means_, peer.converged_, peer.lower_bound_ = weights, means, True, 0
    peer.precisions_cholesky_ = np.linalg.inv(np.linalg.cholesky(covariances)).mT.copy()
    size, rival = f"{len(cells):,} cells, {len(weights)} components", "scikit-learn in float32"
    ours = least_seconds(partial(mixture.posteriors, mixture.prepare(gaussians), cells))
    scoring = least_seconds(partial(peer.predict_proba, cells), 2)
    yield f"Posteriors of {size}", ours, rival, scoring

    e_step, prior = partial(em.moments, cells=cells), em.Prior(np.full(cells.shape[1], 0.01))
    ours = least_seconds(partial(em.iterate, gaussians, e_step, prior, 1))
    with warnings.catch_warnings(action="ignore"):
        # Every fit ends with one more E step.
        yield (
            "One EM iteration of those",
            ours,
            rival,
            least_seconds(partial(peer.fit, cells), 2) - scoring,
        )


def _networks(pool: np.ndarray) -> Iterator[tuple]:
    os.environ |= {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1"}
    rng, n_markers = np.random.default_rng(0), pool.shape[1]
    cells, labels = (
        pool[rng.integers(len(pool), size=(SAMPLES, peers.BAG))],
        np.arange(SAMPLES) % 2.0,
    )
    examples = Examples(
        read=lambda sample, most, rng: cells[sample],
        n_cells=np.full(SAMPLES, peers.BAG),
        n_markers=n_markers,
        kind="binary",
        n_outputs=1,
        samples=np.arange(SAMPLES)[:, None],
        covariates=np.zeros((SAMPLES, 0)),
        targets=labels,
    )

    def trained(epochs: int) -> Network:
        recipe = replace(paper_recipe(SAMPLES, peers.BAG), steps=steps_of(epochs, SAMPLES, 60))
        return fit(examples, recipe, rng).network

    ensemble, model, images = [trained(1)], peers.plain_model(*cells.shape[1:]), cells[..., None]
    quietly, rival = {"batch_size": 60, "verbose": 0}, "Keras `Conv2D`"
    # The difference leaves out the one-off drawing of the cells.
    one, more = (least_seconds(partial(trained, n), 2) for n in (1, 1 + EPOCHS))
    theirs = least_seconds(partial(model.fit, images, labels, **quietly), 3)
    name = f"One epoch of the paper's model, {SAMPLES} samples × {peers.BAG:,} cells"
    yield name, (more - one) / EPOCHS, rival, theirs

    ours = least_seconds(
        lambda: scores(ensemble, np.stack([pool_cells(ensemble, x).pools for x in cells]))
    )
    yield "Scoring those", ours, rival, least_seconds(partial(model.predict, images, **quietly), 3)

    pools = pool_cells(ensemble, cells[0]).pools
    ours = least_seconds(partial(expected_delta_y, ensemble, cells[0], pools))
    theirs = least_seconds(lambda: model.predict(peers.replaced(images), **quietly), 2)
    rival = f"Rerunning Keras for each cell, timed on {peers.RERUN_CELLS}"
    yield "ΔY of one sample", ours, rival, theirs * peers.BAG / peers.RERUN_CELLS
