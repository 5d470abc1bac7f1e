"""Small studies whose cells are known without their batch effects."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import cytoscale
from cytoscale.fcs import Channel, write_fcs
from cytoscale.kernels.random_streams import stream

MARKERS = ["CD3", "CD4", "CD19", "CD57"]
CENTRES = np.array([[4, 4, 1, 1], [4, 1, 1, 1], [1, 1, 4, 1], [4, 1, 1, 4.5]])  # the last is rare
OFFSETS = dict(zip("ABCDE", stream(0, "offsets").normal(0, 0.35, (5, 4)), strict=True))
QUICK = {"method": "gmm", "components": 3, "cells": 1000, "passes": 0}
SWIFTREG = {"method": "swiftreg", "components": 6}


def cells_of(name, subject, status="", size=1500):
    """Return a sample's cells without their batch effect, and their populations."""
    rng = stream(0, name)
    shares = stream(0, subject).dirichlet([12, 10, 8])
    labels = rng.choice(3, size, p=shares)
    labels[: size // 100 * (status == "case")] = 3
    return CENTRES[labels] + rng.normal(0, 0.35, (size, 4)), labels


def design(controls, per_batch=4):
    """Return a sheet. `controls` gives each batch's control materials, one letter each."""
    rows = [
        (f"{batch}{i}", f"{batch}{i}", batch, "no", ["healthy", "case"][i % 2])
        for batch in controls
        for i in range(per_batch)
    ]
    rows += [(b + kind, kind, b, "yes", "") for b, kinds in controls.items() for kind in kinds]
    return pd.DataFrame(rows, columns=["sample", "subject", "batch", "control", "status"])


def ingest(folder, sheet, store="s", edit=lambda row, cells: cells, markers=None, **options):
    """Write and ingest a sheet's samples. `markers` names a row's channels; None drops one."""
    files, seen = [folder / f"{name}.fcs" for name in sheet["sample"]], {}
    for row, file in zip(sheet.itertuples(), files, strict=True):
        cells = edit(row, cells_of(row.sample, row.subject, row.status)[0] + OFFSETS[row.batch])
        names = markers(row) if markers else MARKERS
        channels = [Channel(name, name, 262_144) for name in names if name]
        seen |= dict.fromkeys(filter(None, names))
        if not file.exists():
            events = 5 * np.sinh(cells[:, list(map(bool, names))], dtype="f4")
            write_fcs(file, [events], len(cells), channels, {})
    panel = folder / "panel.csv"
    panel.write_text(
        "channel,marker,transform,cofactor\n" + "".join(f"{m},{m},arcsinh,5\n" for m in seen)
    )
    sheet = sheet.assign(file=list(map(str, files)))
    return cytoscale.ingest(sheet, folder / store, panel=panel, **options)


def errors(cohort, population=None, markers=MARKERS):
    """Return each study sample's mean departure from its true values, per marker."""
    cube, found = cohort.cube.sel(marker=markers).compute(), {}
    for row in cohort.samples.query("~control").itertuples():
        truth, labels = cells_of(row.Index, row.subject, row.status)
        chosen = labels >= 0 if population is None else labels == population
        if chosen.any():
            found[row.Index] = (cube.sel(sample=row.Index).to_numpy() - truth)[chosen].mean(axis=0)
    return pd.DataFrame(found).T


def assert_aligned(*cohorts, within=0.08):
    found = pd.concat(map(errors, cohorts))
    assert_allclose(found - found.mean(), 0, atol=within)
