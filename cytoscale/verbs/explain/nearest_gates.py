"""Which of the store's gates hold the cells that drive the outcome."""

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cytoscale.data.gates import Mask
from cytoscale.verbs.explain.inputs import ExplainInputs


def gate_sums(gates: NDArray[np.bool_], delta_y: NDArray, populations: NDArray) -> NDArray:
    """Return, for each gate and then all cells: cells, ΔY, and cells of each population."""
    terms = np.vstack([np.ones(len(delta_y)), delta_y, populations])
    return np.array([*(terms[:, inside].sum(axis=1) for inside in gates), terms.sum(axis=1)])


def by_gate(setting: ExplainInputs, masks: list[Mask], sums: NDArray) -> xr.Dataset:
    """`sums` has `gate_sums` by sample. Each gate is judged in the samples that it is drawn for."""
    if not masks:
        return xr.Dataset()
    samples = setting.samples
    counted = np.array([samples["eligible"] & ~samples.index.isin(m.lacking) for m in masks])
    own, overall = np.einsum("gs,sgk->gk", counted, sums[:, :-1]), counted @ sums[:, -1]
    with np.errstate(invalid="ignore"):
        return xr.Dataset(
            {
                "gate_cells": ("gate", own[:, 0].astype(np.int64)),
                "gate_delta_y": ("gate", own[:, 1] / own[:, 0]),
                # The share of the population that lies in the gate, and the other way round.
                "gate_holds": (("gate", "direction"), own[:, 2:] / overall[:, 2:]),
                "gate_share": (("gate", "direction"), own[:, 2:] / own[:, :1]),
            },
            coords={"gate": [mask.path for mask in masks]},
        )


def in_words(result: xr.Dataset) -> list[str]:
    """Name the gate that matches each population best."""
    lines = []
    for direction in result["direction"].to_numpy() if "gate" in result.dims else []:
        own = result.sel(direction=direction)
        holds, share = (own[name].to_series().fillna(0) for name in ("gate_holds", "gate_share"))
        if holds.any():
            best = (holds * share / (holds + share)).idxmax()
            lines.append(
                f"The gate nearest the {direction} population is {best}: it holds "
                f"{holds[best]:.0%} of those cells, and they are {share[best]:.0%} of it."
            )
    return lines
