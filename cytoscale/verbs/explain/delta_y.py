"""The pass over every cell: its ΔY, and whether it lies in each population."""

from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.gates import Mask, read_masks
from cytoscale.data.values import Values
from cytoscale.kernels.random_streams import stream
from cytoscale.network.delta_y import REPLACED_SHARE, exact_delta_y
from cytoscale.network.inference import Context, Ensemble, PartialPool, pool_cells
from cytoscale.network.rules import population
from cytoscale.network.tree import Rule
from cytoscale.store import Block, CellArray, Draft
from cytoscale.verbs.explain import DELTA_Y, FALLING_POPULATION, POPULATION
from cytoscale.verbs.explain.confirmation import Found
from cytoscale.verbs.explain.inputs import ExplainInputs
from cytoscale.verbs.explain.nearest_gates import gate_sums
from cytoscale.verbs.explain.options import Explain
from cytoscale.verbs.explain.subsample import Subsample


class _Sample(NamedTuple):
    replacement: tuple[NDArray, NDArray, float, Context]  # as `exact_delta_y` takes it
    rules: list[list[Rule]]  # by trial and direction; empty where a trial has no use for them


class _Job(NamedTuple):
    """All that a worker needs to explain any block."""

    values: Values
    ensemble: Ensemble
    samples: dict[str, _Sample]
    delta_y: CellArray
    populations: list[CellArray]  # by direction
    gates: list[Mask]


def explain_cells(
    setting: ExplainInputs,
    drawn: Subsample,
    found: list[Found],
    gates: list[Mask],
    draft: Draft,
    options: Explain,
) -> xr.Dataset:
    """Write the arrays. Return each sample's `usable` cells, and those `inside` each rule.

    `apart` counts those inside a rule, but outside the ensemble's rule of the other direction.
    """
    moved = {
        batch: [[drawn.in_batch(rule, batch) for rule in each.rules] for each in found]
        for batch in drawn.corrections
    }
    samples, replacements = {}, _replacements(setting, found[0], options.delta_y)
    for row, (name, batch) in enumerate(setting.samples["batch"].items()):
        # The ensemble's rules are wanted everywhere, and a member's only where they are tried.
        wanted = [True, *(each.trial.confirming[row] for each in found[1:])]
        rules: list = [
            own if want else [(), ()] for own, want in zip(moved[batch], wanted, strict=True)
        ]
        samples[name] = _Sample(replacements[row], rules)
    arrays = [draft.cell_variable(POPULATION), draft.cell_variable(FALLING_POPULATION)]
    job = _Job(
        setting.values,
        setting.ensemble,
        samples,
        draft.cell_variable(DELTA_Y),
        arrays,
        gates,
    )
    counts = setting.executor.per_sample(
        "Explaining", partial(_explain_block, job), setting.store.blocks(samples)
    )
    usable, inside, apart, in_gates = zip(*(counts[name] for name in samples), strict=True)
    return xr.Dataset(
        {
            "usable": ("sample", np.array(usable)),
            "inside": (("sample", "trial", "direction"), np.array(inside)),
            "apart": (("sample", "trial", "direction"), np.array(apart)),
            "in_gates": (("sample", "gate_or_all", "sum"), np.array(in_gates)),
        }
    )


def _explain_block(job: _Job, block: Block) -> tuple[int, NDArray, NDArray, NDArray]:
    (cells, valid), sample = job.values.read(block), job.samples[block.sample]
    job.delta_y.write(
        block, delta_y := exact_delta_y(job.ensemble, cells, *sample.replacement), valid
    )
    chosen = np.array([[population(rule, cells) for rule in rules] for rules in sample.rules])
    for array, members in zip(job.populations, chosen[0], strict=True):
        array.write(block, members.astype(np.int8), valid)
    inside = np.count_nonzero(chosen, axis=2)
    apart = np.count_nonzero(chosen & ~chosen[0, ::-1], axis=2)
    in_gates = gate_sums(read_masks(job.gates, block)[:, valid], delta_y, chosen[0])
    return len(cells), inside, apart, in_gates


def _replacements(setting: ExplainInputs, whole: Found, form: str) -> list[tuple]:
    """Return for each sample the host of its cells' copies, and what they leave of it."""
    kept = [(pools, REPLACED_SHARE) for pools in setting.pools]
    if form == "sampled":
        work = partial(_tally_kept, setting.values, setting.ensemble, setting.seed)
        parts = setting.executor.per_sample(
            "Replacing cells", work, setting.store.blocks(setting.samples.index), _join
        )
        kept = [
            (part.pools, 1 - part.n_cells / n)
            for part, n in (parts[name] for name in setting.samples.index)
        ]
    elif setting.ensemble[0].pooling == "max":
        # A sample's own cells cannot raise its maximum, so their ΔY there would all be zero.
        host = whole.host
        return [(host.pools, host.pools, REPLACED_SHARE, host.context)] * len(kept)
    return [(setting.pools[row], *each, setting.context.take(row)) for row, each in enumerate(kept)]


def _tally_kept(
    values: Values, ensemble: Ensemble, seed: int, block: Block
) -> tuple[PartialPool, int]:
    cells = values.read(block)[0]
    order = stream(seed, "replaced", block.sample, block.start).permutation(len(cells))
    return pool_cells(ensemble, cells[order >= REPLACED_SHARE * len(cells)]), len(cells)


def _join(
    first: tuple[PartialPool, int], second: tuple[PartialPool, int]
) -> tuple[PartialPool, int]:
    return first[0].join(second[0]), first[1] + second[1]
