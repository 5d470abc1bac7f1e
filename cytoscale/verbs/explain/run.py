"""`explain`: each cell's effect on its sample's score, and the populations responsible."""

import xarray as xr

from cytoscale.data.cutoffs import CUTOFF_INPUTS
from cytoscale.data.gates import gates_to_test
from cytoscale.data.saved_models import check_outcome_balance, load_model
from cytoscale.execution import Executor
from cytoscale.store import Draft, Store, column_input, result_id
from cytoscale.verbs.explain import (
    confirmation,
    delta_y,
    importance,
    model_internals,
    nearest_gates,
)
from cytoscale.verbs.explain.inputs import aimed, sheet_inputs, survey
from cytoscale.verbs.explain.named_populations import named_populations, user_rules
from cytoscale.verbs.explain.options import Explain
from cytoscale.verbs.explain.populations import findings_dataset
from cytoscale.verbs.explain.subsample import draw

# Raised when the same model and cells would give another result.
METHOD = 3


def run(store: Store, options: Explain, executor: Executor) -> xr.Dataset:
    fitted, values, settings, inputs = load_model(store, options.model, options)
    model, inputs = aimed(fitted, options), [*inputs, *sheet_inputs(store, fitted)]
    inputs += check_outcome_balance(store, model, values)
    masks = gates_to_test(store, values.gate, options.name)
    inputs += [name for mask in masks for name in mask.inputs]
    if looks_inside := options.inside or options.populations or options.factors:
        given = user_rules(options.populations, values.markers)
        inputs += CUTOFF_INPUTS
        factors = model_internals.choose_factors(store, model, options.factors)
        inputs += map(
            column_input, [*factors, *(() if options.factors else model_internals.USUAL_FACTORS)]
        )

    def compute(draft: Draft) -> xr.Dataset:
        resumable = executor.resuming(draft)
        if looks_inside:
            # First, so that a sign without a cutoff is refused before the long passes.
            named = named_populations(store, values, resumable, given)
        setting = survey(store, model, values, resumable, options.seed)
        plan, shuffled = confirmation.plan(setting), importance.choose_samples(setting)
        drawn = draw(setting, shuffled, options)
        found = confirmation.search(setting, drawn, plan)
        counts = delta_y.explain_cells(setting, drawn, found, masks, draft, options)
        parts = [
            findings_dataset(setting, drawn, found, counts, options),
            confirmation.confirm(setting, drawn, plan, found, counts),
            importance.measure(setting, drawn.bags, options.repeats),
            nearest_gates.by_gate(setting, masks, counts["in_gates"].to_numpy()),
        ]
        if looks_inside:
            parts.append(model_internals.look(setting, drawn, found[0], named, factors))
        result = xr.merge(parts, compat="identical", join="exact", combine_attrs="no_conflicts")
        blanks = {"count": 0, "batch_of": "", "confirms": False}
        return result.reindex(sample=store.sheet.index, fill_value=blanks)

    settings = settings | {"method": METHOD}
    return store.produce(result_id("explain", options.name), settings, inputs, compute)
