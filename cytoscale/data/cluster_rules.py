"""Cluster gating: a rule on the template's medians picks whole clusters."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.rules import RELATIONS, parse_rule, split_label
from cytoscale.errors import InputError


class ClusterGate(NamedTuple):
    label: str
    rule: str
    members: NDArray[np.bool_]  # (clusters,)


def gate_clusters(text: str, clusters: xr.Dataset) -> ClusterGate:
    """Apply "RULE" or "LABEL: RULE" to the result of `assign`."""
    label, rule = split_label(text)
    members = np.ones(clusters.sizes["cluster"], bool)
    for marker, relation, bound in parse_rule(rule, clusters["marker"].to_numpy().tolist()):
        medians = clusters["template_median"].sel(marker=marker).to_numpy()
        if np.isnan(medians).all():
            raise InputError(
                f"The clusters were not made on {marker}, so the rule {rule!r} cannot pick among "
                "them. Gate the cells instead, with `cytoscale gate`."
            )
        if bound is None:
            bound = float(clusters["cutoff"].sel(marker=marker))
        if np.isnan(bound):
            raise InputError(
                f"{marker} has no separate positive and negative cells, so the gate {rule!r} "
                f"has no cutoff for it. The clusters' medians run from {medians.min():.3g} to "
                f"{medians.max():.3g}. Drop it, or give a value, as in "
                f"{marker}>{np.median(medians):.3g}."
            )
        members &= RELATIONS[relation](medians, bound)
        if not members.any():
            raise InputError(
                f"No cluster meets the gate {rule!r}: none is left after {marker} at {bound:.3g}. "
                "Loosen the rule. `cytoscale export --format tables` lists the clusters' medians."
            )
    return ClusterGate(label, rule, members)
