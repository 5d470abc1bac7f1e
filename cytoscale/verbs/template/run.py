"""`template`: fit a mixture to the cohort, and name its clusters."""

from functools import partial

import numpy as np
import xarray as xr

from cytoscale.data.cutoffs import CUTOFF_INPUTS, sample_cutoffs
from cytoscale.data.marker_classes import has_classes
from cytoscale.data.metadata.selection import choose_samples, choosing_columns
from cytoscale.data.mixtures import MixtureFitter
from cytoscale.data.phenotypes import describe_clusters
from cytoscale.data.saved_fits import save_fit, values_to_fit
from cytoscale.execution import Executor
from cytoscale.store import Draft, Store, result_id
from cytoscale.verbs.template.options import Template

# Raised when the same clusters would get other names or cutoffs.
NAMING = 2
FITTING = 3  # raised when the same cells would give other clusters


def run(store: Store, options: Template, executor: Executor) -> xr.Dataset:
    samples = sorted(choose_samples(store, options.samples))
    values = values_to_fit(store, options, options.markers, samples)
    markers = options.markers or (values.markers if has_classes(store) else None)

    def compute(draft: Draft) -> xr.Dataset:
        resumable = executor.resuming(draft)
        fitter = MixtureFitter(
            store, values, samples, resumable, options.components, options.cells, options.seed
        )
        seek_cutoffs = partial(
            sample_cutoffs, store, values, markers=values.markers, required=False
        )
        with executor.meanwhile(seek_cutoffs) as by_sample:
            fit = fitter.swift_style() if options.method == "swift" else fitter.gmm(options.passes)
        proportions = np.bincount(fit.cluster_of, fit.mixture.weights)
        # A cluster spans the batches, so its medians are set against the median sample's cutoffs.
        cutoffs = by_sample.result().loc[samples].median().to_numpy()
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
    settings |= {"fitting": FITTING}
    inputs = [*values.inputs, *CUTOFF_INPUTS, *choosing_columns(store, options.samples)]
    result = store.produce(result_id("template", options.name), settings, inputs, compute)
    save_fit(store, result, options.out)
    return result
