"""`template`: fit a mixture to the cohort, and name its clusters."""

import numpy as np
import xarray as xr

from cytoscale.data.cutoffs import CUTOFF_INPUTS, sample_cutoffs
from cytoscale.data.gates import Mask, choose_gate, find_mask
from cytoscale.data.marker_classes import has_classes, type_markers
from cytoscale.data.metadata.selection import choose_samples, choosing_columns
from cytoscale.data.mixtures import MixtureFitter
from cytoscale.data.phenotypes import describe_clusters
from cytoscale.data.saved_fits import save_fit
from cytoscale.data.values import choose_values
from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.store import Draft, Store, result_id
from cytoscale.verbs.template.options import Template

# Raised when the same clusters would get other names or cutoffs.
NAMING = 2


def run(store: Store, options: Template, executor: Executor) -> xr.Dataset:
    samples = sorted(choose_samples(store, options.samples))
    is_by_class = has_classes(store) and not options.markers
    markers = _type_markers(store, options, samples) if is_by_class else options.markers
    values = choose_values(store, options.values, markers, samples)
    values = values.within(_gate(store, options, samples))

    def compute(draft: Draft) -> xr.Dataset:
        resumable = executor.resuming(draft)
        fitter = MixtureFitter(
            store, values, samples, resumable, options.components, options.cells, options.seed
        )
        fit = fitter.swift_style() if options.method == "swift" else fitter.gmm(options.passes)
        proportions = np.bincount(fit.cluster_of, fit.mixture.weights)
        by_sample = sample_cutoffs(store, values, resumable, values.markers, required=False)
        # A cluster spans the batches, so its medians are set against the median sample's cutoffs.
        cutoffs = by_sample.loc[samples].median().to_numpy()
        return xr.Dataset(
            {
                "weight": ("component", fit.mixture.weights),
                "mean": (("component", "marker"), fit.mixture.means),
                "covariance": (("component", "marker", "other"), fit.mixture.covariances),
                "cluster_of": ("component", fit.cluster_of + 1),
                "share": ("cluster", proportions),
                **describe_clusters(*fit.examples(), proportions, values.markers, cutoffs),
            },
            coords={"marker": values.markers, "cluster": np.arange(1, len(proportions) + 1)},
            attrs={"verb": "template", "method": options.method, "values": values.provenance()},
        )

    settings = options.settings() | {"values": values.kind, "markers": markers, "naming": NAMING}
    inputs = [*values.inputs, *CUTOFF_INPUTS, *choosing_columns(store, options.samples)]
    result = store.produce(result_id("template", options.name), settings, inputs, compute)
    save_fit(store, result, options.out)
    return result


def _gate(store: Store, options: Template, samples: list[str]) -> Mask | None:
    """Return the gate to fit in. Only the chosen samples need have it."""
    if options.gate is None:
        return None
    lacking = find_mask(store, options.gate, options.name).lacking
    is_needed = not set(lacking).isdisjoint(samples)
    return choose_gate(store, options.gate, options.name, in_every_sample=is_needed)


def _type_markers(store: Store, options: Template, samples: list[str]) -> list[str]:
    """Return the type markers that all of the samples have."""
    common = choose_values(store, options.values, None, samples).markers
    markers = [marker for marker in type_markers(store) if marker in common]
    if not markers:
        raise InputError(
            "No marker of class type is measured in all of these samples. Name some with "
            "--markers, or set their class in the panel and ingest again."
        )
    return markers
