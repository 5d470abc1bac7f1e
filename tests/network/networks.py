"""Networks made without training, and a naive forward pass to compare with."""

from pathlib import Path

import numpy as np
import pandas as pd

import cytoscale
from cytoscale.data.models import networks_dataset
from cytoscale.data.values import choose_values
from cytoscale.fcs import Channel, write_fcs
from cytoscale.network.examples import Examples
from cytoscale.network.inference import Layer, Network
from cytoscale.store import Store, save_bundle

GAP = -12345.678


def random_network(rng, n_markers, cell_widths=(6, 5), head_widths=(4,)):
    widths = [n_markers, *cell_widths, *head_widths, 1]
    layers = tuple(
        Layer(
            rng.normal(0, widths[i] ** -0.5, widths[i : i + 2]), rng.normal(0.3, 0.3, widths[i + 1])
        )
        for i in range(len(widths) - 1)
    )
    return Network(layers[: len(cell_widths)], layers[len(cell_widths) :])


def gate_network(signs, cutoff=1.9, usual_share=0.02):
    """Return a network whose score rises with the share of the cells that match `signs`.

    `signs` holds 1 for a marker that must be bright, -1 for dim and 0 for either.
    """
    used = np.flatnonzero(signs)
    signs = np.asarray(signs, float)
    shortfall = Layer(-np.diag(signs)[:, used], signs[used] * cutoff + 0.5)
    match = Layer(np.full((len(used), 1), -1.0), np.ones(1))
    head = Layer(np.full((1, 1), 3.0), np.full(1, -3 * np.log(usual_share)))
    return Network((shortfall, match), (head,))


def naive_score(ensemble, cells):
    probabilities = []
    for network in ensemble:
        values = cells.astype(float)
        for weights, bias in network.cell_layers:
            values = (values @ weights + bias).clip(0)
        values = np.log(values.mean(axis=0) + 0.001)
        for weights, bias in network.head_layers[:-1]:
            values = (values @ weights + bias).clip(0)
        weights, bias = network.head_layers[-1]
        probabilities.append(1 / (1 + np.exp(-(values @ weights + bias).item())))
    return np.mean(probabilities)


def examples_of(cells, targets, kind="binary"):
    """Return examples of samples that are held in memory."""
    return Examples(
        read=lambda sample, most, rng: rng.permutation(cells[sample])[:most],
        n_cells=np.array([len(sample) for sample in cells]),
        n_markers=cells[0].shape[1],
        kind=kind,
        n_outputs=len(set(targets)) if kind == "classes" else 1,
        samples=np.arange(len(targets))[:, None],
        covariates=np.zeros((len(targets), 0)),
        targets=np.asarray(targets, float),
    )


def save_model(ensemble, cohort, path, trained_on=(), **attrs):
    """Save networks as a model of the cohort's raw values."""
    store = Store(cohort.path)
    values = choose_values(store, "raw")
    checksums = store.contents["checksum"].to_series()[list(trained_on)].to_numpy(str)
    subjects = store.sheet.get("subject", pd.Series("", store.sheet.index))[list(trained_on)]
    model = networks_dataset(ensemble).assign(
        checksum=("sample", checksums),
        subject=("sample", subjects.to_numpy(str)),
        trained=(("member", "sample"), np.ones((len(ensemble), len(checksums)), bool)),
        threshold=("predictor", [0.5]),
        held_out=("sample", np.full(len(checksums), np.nan)),
    )
    model.attrs |= {"verb": "train", "outcome": "status", "values": values.provenance()}
    model.attrs |= {"positive": "case", "negative": "healthy", "classes": ["healthy", "case"]}
    model.attrs |= {"covariates": [], "visits": None} | attrs
    save_bundle(model, path)
    return path


def ingest_arrays(folder, cells_of, markers, **columns):
    """Ingest untransformed (cells, markers) arrays, keyed by sample id."""
    folder.mkdir(exist_ok=True)
    channels = [Channel(f"FL{i}-A", marker, 262_144) for i, marker in enumerate(markers)]
    files = [str(folder / f"{sample}.fcs") for sample in cells_of]
    for file, cells in zip(files, cells_of.values(), strict=True):
        write_fcs(
            Path(file), [np.nan_to_num(cells, nan=GAP).astype("f4")], len(cells), channels, {}
        )
        # The writer will not store NaN, as some instruments do.
        gap, nan = np.array([[GAP], [np.nan]], "<f4")
        Path(file).write_bytes(Path(file).read_bytes().replace(gap.tobytes(), nan.tobytes()))
    pd.DataFrame({"file": files, **columns}).to_csv(folder / "samples.csv", index=False)
    panel = {"channel": [f"FL{i}-A" for i in range(len(markers))], "marker": list(markers)}
    pd.DataFrame(panel | {"transform": "none"}).to_csv(folder / "panel.csv", index=False)
    return cytoscale.ingest(folder / "samples.csv", folder / "s.zarr", panel=folder / "panel.csv")
