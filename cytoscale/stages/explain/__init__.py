"""`explain`: each cell's effect on its sample's score, and the populations responsible."""

import xarray as xr

from cytoscale.execution import Executor
from cytoscale.schema import Explain
from cytoscale.stages.explain import cells, gates, importance, inside, trials
from cytoscale.stages.explain.drawn import draw
from cytoscale.stages.explain.findings import findings_dataset
from cytoscale.stages.explain.named import named_rules
from cytoscale.stages.explain.setting import aimed, sheet_inputs, survey
from cytoscale.stages.explain.summary import describe, tables
from cytoscale.stages.membership import gates_to_test
from cytoscale.stages.saved_model import check_outcome_balance, load_model
from cytoscale.store import Draft, Store, column_input, result_id

__all__ = ["describe", "run", "tables"]

# Raised when the same model and cells would give another result.
METHOD = 2


def run(store: Store, options: Explain, executor: Executor) -> xr.Dataset:
    fitted, values, settings, inputs = load_model(store, options.model, options)
    model, inputs = aimed(fitted, options), [*inputs, *sheet_inputs(store, fitted)]
    inputs += check_outcome_balance(store, model, values)
    masks = gates_to_test(store, values.gate, options.name)
    inputs += [name for mask in masks for name in mask.inputs]
    if looks_inside := options.inside or options.populations or options.factors:
        named = named_rules(options.populations, values.markers)
        factors = inside.choose_factors(store, model, options.factors)
        inputs += map(column_input, [*factors, *(() if options.factors else inside.USUAL_FACTORS)])

    def compute(draft: Draft) -> xr.Dataset:
        setting = survey(store, model, values, executor, options.seed)
        plan, shuffled = trials.plan(setting), importance.choose_samples(setting)
        drawn = draw(setting, shuffled, options)
        found = trials.search(setting, drawn, plan)
        counts = cells.explain_cells(setting, drawn, found, masks, draft, options)
        parts = [
            findings_dataset(setting, drawn, found, counts, options),
            trials.confirm(setting, drawn, plan, found, counts),
            importance.measure(setting, drawn.bags, options.repeats),
            gates.by_gate(setting, masks, counts["in_gates"].to_numpy()),
        ]
        if looks_inside:
            parts.append(inside.look(setting, drawn, found[0], named, factors))
        result = xr.merge(parts, compat="identical", join="exact", combine_attrs="no_conflicts")
        blanks = {"count": 0, "batch_of": "", "confirms": False}
        return result.reindex(sample=store.sheet.index, fill_value=blanks)

    settings = settings | {"method": METHOD}
    return store.produce(result_id("explain", options.name), settings, inputs, compute)
