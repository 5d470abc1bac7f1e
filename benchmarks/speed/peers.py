"""What users would run instead, from FCS files: peers.py TASK FILES OUTPUT.

This needs the packages of peers.txt, or Keras, and not cytoscale. It prints the seconds of each
step as JSON, with the task's own work last.
"""

import json
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

NAMES = {
    "scan": "FlowIO, headers only",
    "ingest": "FlowIO and arcsinh, a process per core, writing nothing",
    "gate": "FlowIO, then fixed cutoffs in NumPy",
    "register": "CytoNormPy, 10 clusters",
    "template": "FlowSOM's map, fitted on 500,000 cells at most",
    "assign": "FlowSOM, mapping to 100 nodes",
    "embed": "umap-learn, fitted on 30,000 cells, placing no others",
    "compare": "SciPy's rank test on 100 random clusters' sizes and medians",
    "train": "Keras Conv2D, 10 epochs on 10,000 cells a file, no evaluation",
    "predict": "Keras Conv2D, 10,000 cells a file",
    "explain": "Keras Conv2D, rerun for only 120 cells",
    "export": "FlowIO, reading and writing",
    "report": "Matplotlib, 30 scatter plots",
    "info": "pandas, reading the sheet",
}
NEED_KERAS = ("train", "predict", "explain")
COFACTOR, BAG, RERUN_CELLS = 5, 10_000, 120
SOM_CELLS = 500_000  # FlowSOM is usually fitted on a subsample, and then maps every cell
MAPPED_CELLS = 30_000
steps: dict[str, float] = {}


@contextmanager
def step(name: str):
    start = time.perf_counter()
    yield
    steps[name] = time.perf_counter() - start


def read(path: Path) -> np.ndarray:
    import flowio

    data = flowio.FlowData(str(path))
    return np.arcsinh(np.asarray(data.events, "f4").reshape(-1, data.channel_count) / COFACTOR)


def count(path: Path) -> int:
    return len(read(path))


def read_all(sheet: pd.DataFrame) -> tuple[np.ndarray, list[int]]:
    with step("FlowIO"):
        parts = [read(path) for path in sheet["file"]]
        return np.concatenate(parts), list(map(len, parts))


def scan(sheet: pd.DataFrame) -> None:
    import flowio

    with step("FlowIO"):
        [flowio.FlowData(str(path), only_text=True) for path in sheet["file"]]


def ingest(sheet: pd.DataFrame) -> None:
    with step("FlowIO"), ProcessPoolExecutor(mp_context=get_context("fork")) as pool:
        list(pool.map(count, sheet["file"]))


def gate(sheet: pd.DataFrame) -> None:
    with step("gating"):
        for cells in map(read, sheet["file"]):
            np.count_nonzero((cells[:, 0] > 2) & (cells[:, 1] > 2) & (cells[:, 4] < 2))


def register(sheet: pd.DataFrame) -> tuple[np.ndarray, list[int]]:
    sys.path.append(str(Path(__file__).parents[1]))
    from registration_peers import annotated, cytonorm

    cells, sizes = read_all(sheet)
    with step("CytoNormPy"):
        columns = sheet["sample"], sizes, sheet["batch"], sheet["control"] == "yes"
        return np.asarray(cytonorm(annotated(cells, *map(np.array, columns)), 10)), sizes


def fitted_map(cells: np.ndarray, most: int):
    from flowsom.models import SOMEstimator

    with step("FlowSOM"):
        return SOMEstimator(seed=0).fit(cells[:: -(-len(cells) // most)].astype(float))


def template(sheet: pd.DataFrame) -> None:
    fitted_map(read_all(sheet)[0], SOM_CELLS)


def assign(sheet: pd.DataFrame) -> None:
    from flowsom.models import map_data_to_codes

    cells = read_all(sheet)[0]
    codes = fitted_map(cells, 1000).codes
    with step("mapping"):
        map_data_to_codes(cells.astype(float), codes)


def embed(sheet: pd.DataFrame) -> None:
    import umap

    cells = read_all(sheet)[0]
    with step("umap-learn"):
        umap.UMAP().fit(cells[:: -(-len(cells) // MAPPED_CELLS)])


def chain(sheet: pd.DataFrame) -> None:
    cells, sizes = register(sheet)
    som = fitted_map(cells, SOM_CELLS)
    with step("mapping"):
        labels = som.predict(cells.astype(float)).astype(int)
    with step("counting"):
        [np.bincount(own, minlength=100) for own in np.split(labels, np.cumsum(sizes)[:-1])]


def compare(sheet: pd.DataFrame) -> None:
    from scipy.stats import mannwhitneyu

    table = np.random.default_rng(0).random(
        (len(sheet), 100 * (1 + read(sheet["file"][0]).shape[1]))
    )
    with step("tests"):
        mannwhitneyu(table[::2], table[1::2])


def plain_model(n_cells: int, n_markers: int):
    """Return the network of Hu et al. as they wrote it."""
    import keras
    from keras import layers

    def normalised(layer, activation="relu"):
        return [layer, layers.BatchNormalization(), layers.Activation(activation)]

    model = keras.Sequential(
        [
            keras.Input((n_cells, n_markers, 1)),
            *normalised(layers.Conv2D(3, (1, n_markers))),
            *normalised(layers.Conv2D(3, 1)),
            layers.GlobalAveragePooling2D(),
            *normalised(layers.Dense(3)),
            *normalised(layers.Dense(1), "sigmoid"),
        ]
    )
    model.compile(keras.optimizers.Adam(1e-4), "binary_crossentropy")
    return model


def replaced(images: np.ndarray) -> np.ndarray:
    """Return the first sample many times, each with one cell in place of a twentieth."""
    changed = images[:1].repeat(RERUN_CELLS, axis=0)
    changed[:, : images.shape[1] // 20] = images[0, :RERUN_CELLS, None]
    return changed


def keras_task(task: str, sheet: pd.DataFrame) -> None:
    images = np.stack([np.resize(x := read(path), (BAG, x.shape[1], 1)) for path in sheet["file"]])
    model, labels = plain_model(*images.shape[1:3]), (sheet["status"] == "case").to_numpy(float)
    with step("Keras"):
        if task == "train":
            model.fit(images, labels, batch_size=60, epochs=10, verbose=0)
        else:
            model.predict(images if task == "predict" else replaced(images), 60, verbose=0)


def export(sheet: pd.DataFrame) -> None:
    import flowio

    with step("FlowIO"):
        for path in sheet["file"]:
            flowio.FlowData(str(path)).write_fcs("peer.fcs")


def report(sheet: pd.DataFrame) -> None:
    from matplotlib.figure import Figure

    cells = read(sheet["file"][0])[:BAG]
    with step("figures"):
        for _ in range(30):
            Figure().subplots().scatter(*cells.T[:2], s=1).figure.savefig("peer.png")


def info(sheet: pd.DataFrame) -> None:
    with step("describing"):
        sheet.describe()


if __name__ == "__main__":
    task, files, output = sys.argv[1], Path(sys.argv[2]).resolve(), sys.argv[3]
    os.chdir(output)
    sheet = pd.read_csv(files / "samples.csv")
    sheet["file"] = [files / name for name in sheet["file"]]
    keras_task(task, sheet) if task in NEED_KERAS else globals()[task](sheet)
    print(json.dumps(steps))
