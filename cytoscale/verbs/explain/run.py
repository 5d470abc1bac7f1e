"""`explain`: each cell's effect on its sample's score, and the populations responsible."""

import xarray as xr

from cytoscale.data.cutoffs import CUTOFF_INPUTS
from cytoscale.data.gates import gates_to_test
from cytoscale.data.saved_models import check_outcome_balance, load_model
from cytoscale.execution import Executor
from cytoscale.store import Draft, Store, column_input, result_id
from cytoscale.verbs.explain import confirmation, importance, model_internals, nearest_gates
from cytoscale.verbs.explain.delta_y import explain_cells
from cytoscale.verbs.explain.in_types import CellTypes
from cytoscale.verbs.explain.inputs import gather_inputs, sheet_inputs, with_class_and_visit
from cytoscale.verbs.explain.named_populations import named_populations, user_rules
from cytoscale.verbs.explain.options import Explain
from cytoscale.verbs.explain.populations import findings_dataset
from cytoscale.verbs.explain.subsample import take_subsample

# Raised when the same model and cells would give another result.
METHOD = 4


def run(store: Store, options: Explain, executor: Executor) -> xr.Dataset:
    model, values, settings, dependencies = load_model(store, options.model, options)
    model = with_class_and_visit(model, options)
    dependencies = [*dependencies, *sheet_inputs(store, model)]
    dependencies += check_outcome_balance(store, model, values)
    gates = gates_to_test(store, values.gate, options.name)
    for gate in gates:
        dependencies += gate.inputs
    types = CellTypes.of(store, options.name)
    if types:
        dependencies.append(types.array.result)
    wants_internals = bool(options.inside or options.populations or options.factors)
    if wants_internals:
        rules = user_rules(options.populations, values.markers)
        factors = model_internals.choose_factors(store, model, options.factors)
        dependencies += CUTOFF_INPUTS
        dependencies += map(column_input, factors)
        if not options.factors:
            # Even those that the sheet lacks, so that adding one makes the result stale.
            dependencies += map(column_input, model_internals.USUAL_FACTORS)

    def compute(draft: Draft) -> xr.Dataset:
        resumable = executor.resuming(draft)
        if wants_internals:
            # First, so that a sign without a cutoff is refused before the long passes.
            populations = named_populations(store, values, resumable, rules)
        inputs = gather_inputs(store, model, values, resumable, options.seed)
        plan = confirmation.plan_splits(inputs)
        subsample = take_subsample(inputs, importance.choose_samples(inputs), options)
        fits = confirmation.fit_rules(inputs, subsample, plan)
        counts = explain_cells(inputs, subsample, fits, gates, types, draft, options)
        parts = [
            findings_dataset(inputs, subsample, fits, counts, options),
            confirmation.confirm(inputs, subsample, plan, fits, counts),
            importance.measure(inputs, subsample.bags, options.repeats),
            nearest_gates.by_gate(inputs, gates, counts["in_gates"].to_numpy()),
        ]
        if types:
            is_eligible = inputs.samples["eligible"].to_numpy()
            parts.append(types.describe(counts["in_types"].to_numpy()[is_eligible].sum(axis=0)))
        if wants_internals:
            parts.append(model_internals.measure(inputs, subsample, fits[0], populations, factors))
        result = xr.merge(parts, compat="identical", join="exact", combine_attrs="no_conflicts")
        blanks = {"count": 0, "batch_of": "", "confirms": False}
        return result.reindex(sample=store.sheet.index, fill_value=blanks)

    settings = settings | {"method": METHOD}
    return store.produce(result_id("explain", options.name), settings, dependencies, compute)
