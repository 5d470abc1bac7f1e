"""Archive what a release writes: `python -m tests.archive.write FOLDER`, once for each format.

FOLDER is scratch space, whose path the store records. The archive appears beside this file.
"""

import shutil
import sys
from pathlib import Path

import numpy as np

import cytoscale
from cytoscale.simulate import Simulation
from cytoscale.store.bundles import FORMAT_VERSION

STUDY = """\
store = "study.zarr"

[ingest]
input = "fcs/samples.csv"
panel = "fcs/panel.csv"

[gate]
gates = ["quality", "T cells: CD3>2", "T cells/helper: CD4>2 CD8<2"]

[register]
out = "registration.npz"

[[template]]
components = 8
out = "template.npz"

[[template]]
name = "before"
values = "raw"
components = 4
gate = "T cells"
out = "raw_template.npz"

[[assign]]

[[assign]]
name = "before"

[compare]
by = "status"

[train]
outcome = "status"
positive = "case"
folds = 3
out = "model.npz"

[predict]

[explain]
cells = 200
"""


def ingest(folder, sheet, store):
    return cytoscale.ingest(folder / "fcs" / sheet, folder / store, panel=folder / "fcs/panel.csv")


def replays(folder):
    """Apply each saved file to a new store, and return the values that it gives."""
    values = {}
    for name in ("swiftreg", "registration"):
        cohort = ingest(folder, "samples.csv", f"{name}.zarr")
        cohort.register(target=folder / f"{name}.npz")
        values[name] = cohort.cube
    cohort.assign(template=folder / "template.npz")
    values["cluster"] = cohort.dataset["cluster"]
    values["score"] = cohort.predict(model=folder / "model.npz")["score"]
    cohort.explain(model=folder / "model.npz", cells=200)
    values["delta_y"] = cohort.dataset["delta_y"]
    later = ingest(folder, "later.csv", "later.zarr")
    later.register(target=folder / "registration.npz")
    values["later_batch"] = later.cube
    later.gate("T cells: CD3>2", values="raw")
    later.assign(template=folder / "raw_template.npz")
    values["later_cluster"] = later.dataset["cluster"]
    values = {name: np.asarray(array) for name, array in values.items()}
    for store in ("swiftreg", "registration", "later"):
        shutil.rmtree(folder / f"{store}.zarr")
    return values


def write(folder):
    simulation = Simulation(samples=24, cells=[260, 300], markers=8, batches=3, fold=20)
    simulation.write(folder / "fcs")
    is_later = simulation.sheet["batch"] == "batch3"
    simulation.sheet[~is_later].to_csv(folder / "fcs/samples.csv")
    simulation.sheet[is_later].to_csv(folder / "fcs/later.csv")
    (folder / "study.toml").write_text(STUDY)
    cohort = cytoscale.run(folder / "study.toml")
    (folder / "report.html").unlink()

    other = ingest(folder, "samples.csv", "other.zarr")
    other.register(method="swiftreg", components=6, out=folder / "swiftreg.npz")
    shutil.rmtree(other.path)

    stored = {name: array.to_numpy() for name, array in cohort.dataset.items()}
    np.savez(folder / "stored.npz", cube=cohort.cube.to_numpy(), **stored)
    np.savez(folder / "replayed.npz", **replays(folder))
    shutil.make_archive(Path(__file__).with_name(f"format{FORMAT_VERSION}"), "xztar", folder)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
