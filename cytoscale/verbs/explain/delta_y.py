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
from cytoscale.network.rules import populations
from cytoscale.network.tree import Rule
from cytoscale.store import Block, CellArray, Draft
from cytoscale.verbs.explain import DELTA_Y, FALLING_POPULATION, POPULATION
from cytoscale.verbs.explain.confirmation import RuleFit
from cytoscale.verbs.explain.in_types import CellTypes
from cytoscale.verbs.explain.inputs import ExplainInputs
from cytoscale.verbs.explain.nearest_gates import gate_sums
from cytoscale.verbs.explain.options import Explain
from cytoscale.verbs.explain.subsample import Subsample


class _Replacement(NamedTuple):
    """The sample that a cell's copies go into, in the order of `exact_delta_y`'s arguments."""

    pools: NDArray[np.float64]
    kept_pools: NDArray[np.float64]  # of the cells that the copies leave
    share: float  # that the copies replace
    context: Context


class _Sample(NamedTuple):
    replacement: _Replacement
    rules: list[list[Rule]]  # by split and direction; empty where a split has no use for them


class _Job(NamedTuple):
    """All that a worker needs to explain any block."""

    values: Values
    ensemble: Ensemble
    samples: dict[str, _Sample]
    delta_y: CellArray
    populations: list[CellArray]  # by direction
    gates: list[Mask]
    types: CellTypes | None


def explain_cells(
    inputs: ExplainInputs,
    subsample: Subsample,
    fits: list[RuleFit],
    gates: list[Mask],
    types: CellTypes | None,
    draft: Draft,
    options: Explain,
) -> xr.Dataset:
    """Write the arrays. Return each sample's `usable` cells, and those `in_population` by rule.

    `exclusive` counts those that meet a rule, but not the ensemble's rule of the other direction.
    """
    batch_rules = {}
    for batch in subsample.corrections:
        for index, fit in enumerate(fits):
            batch_rules[batch, index] = [subsample.in_batch(rule, batch) for rule in fit.rules]
    replacements = _replacements(inputs, fits[0], options.delta_y)
    samples = {}
    for row, (sample, batch) in enumerate(inputs.samples["batch"].items()):
        rules: list[list[Rule]] = []
        for index, fit in enumerate(fits):
            # The ensemble's rules are wanted everywhere, and a member's only where they are tested.
            is_wanted = index == 0 or fit.split.test[row]
            rules.append(batch_rules[batch, index] if is_wanted else [(), ()])
        samples[sample] = _Sample(replacements[row], rules)

    arrays = [draft.cell_variable(POPULATION), draft.cell_variable(FALLING_POPULATION)]
    delta_y = draft.cell_variable(DELTA_Y)
    job = _Job(inputs.values, inputs.ensemble, samples, delta_y, arrays, gates, types)
    work = partial(_explain_block, job)
    counts = inputs.executor.per_sample("Explaining", work, inputs.store.blocks(samples))
    rows = [counts[sample] for sample in samples]
    usable, in_population, exclusive, in_gates, in_types = zip(*rows, strict=True)
    return xr.Dataset(
        {
            "usable": ("sample", np.array(usable)),
            "in_population": (("sample", "trial", "direction"), np.array(in_population)),
            "exclusive": (("sample", "trial", "direction"), np.array(exclusive)),
            "in_gates": (("sample", "gate_or_all", "sum"), np.array(in_gates)),
            "in_types": (("sample", "type_or_none", "sum"), np.array(in_types)),
        }
    )


def _explain_block(job: _Job, block: Block) -> tuple[int, NDArray, NDArray, NDArray, NDArray]:
    cells, usable = job.values.read(block)
    sample = job.samples[block.sample]
    delta_y = exact_delta_y(job.ensemble, cells, *sample.replacement)
    job.delta_y.write(block, delta_y, usable)

    all_rules = [rule for rules in sample.rules for rule in rules]
    shape = len(sample.rules), len(job.populations), len(cells)
    members = populations(all_rules, cells).reshape(shape)
    ensemble_members = members[0]
    for array, is_member in zip(job.populations, ensemble_members, strict=True):
        array.write(block, is_member.astype(np.int8), usable)
    in_population = _counts(members)
    exclusive = _counts(members & ~ensemble_members[::-1])
    terms = np.vstack([np.ones(len(cells)), delta_y, ensemble_members])
    in_gates = gate_sums(read_masks(job.gates, block).compress(usable, axis=1), terms)
    in_types = job.types.sums(block, usable, terms) if job.types else np.zeros((0, len(terms)))
    return len(cells), in_population, exclusive, in_gates, in_types


def _counts(members: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Count along the last axis. Given an axis, NumPy counts many times slower."""
    return np.array([[np.count_nonzero(row) for row in split] for split in members])


def _replacements(inputs: ExplainInputs, ensemble_fit: RuleFit, form: str) -> list[_Replacement]:
    """Return for each sample the host of its cells' copies, and what they leave of it."""
    if form == "sampled":
        return _sampled_replacements(inputs)
    if inputs.ensemble[0].pooling == "max":
        # A sample's own cells cannot raise its maximum, so their ΔY there would all be zero.
        host = ensemble_fit.host
        in_host = _Replacement(host.pools, host.pools, REPLACED_SHARE, host.context)
        return [in_host] * len(inputs.samples)
    return [
        _Replacement(pools, pools, REPLACED_SHARE, inputs.context.take(row))
        for row, pools in enumerate(inputs.pools)
    ]


def _sampled_replacements(inputs: ExplainInputs) -> list[_Replacement]:
    work = partial(_pool_kept_cells, inputs.values, inputs.ensemble, inputs.seed)
    blocks = inputs.store.blocks(inputs.samples.index)
    by_sample = inputs.executor.per_sample("Replacing cells", work, blocks, _join)
    replacements = []
    for row, sample in enumerate(inputs.samples.index):
        kept, n_cells = by_sample[sample]
        share = 1 - kept.n_cells / n_cells
        context = inputs.context.take(row)
        replacements.append(_Replacement(inputs.pools[row], kept.pools, share, context))
    return replacements


def _pool_kept_cells(
    values: Values, ensemble: Ensemble, seed: int, block: Block
) -> tuple[PartialPool, int]:
    cells = values.read(block)[0]
    order = stream(seed, "replaced", block.sample, block.start).permutation(len(cells))
    return pool_cells(ensemble, cells[order >= REPLACED_SHARE * len(cells)]), len(cells)


def _join(
    first: tuple[PartialPool, int], second: tuple[PartialPool, int]
) -> tuple[PartialPool, int]:
    return first[0].join(second[0]), first[1] + second[1]
