"""One small study through every stage and into every format: where a new library shows first."""

import anndata
import flowio
import numpy as np
import pandas as pd

import cytoscale
from cytoscale.simulate import Simulation

STUDY = """
store = "study.zarr"
[ingest]
input = "fcs/samples.csv"
panel = "fcs/panel.csv"
[gate]
gates = ["CD3+"]
[register]
[template]
components = 8
cells = 5000
out = "template.npz"
[assign]
[compare]
by = "status"
[train]
outcome = "status"
folds = 2
epochs = 3
out = "model.npz"
[predict]
[explain]
"""
FORMATS = ("fcs", "h5ad", "csv", "tables")


def test_every_stage_runs_and_every_export_holds_the_same_cells(tmp_path, caplog):
    Simulation(samples=16, cells=1000, markers=8, batches=2).write(tmp_path / "fcs")
    exports = [f"[[export]]\ndir = 'out/{name}'\nformat = '{name}'\n" for name in FORMATS]
    (tmp_path / "study.toml").write_text(STUDY + "".join(exports))
    cohort = cytoscale.run(tmp_path / "study.toml")
    out, sizes = tmp_path / "out", cohort.samples["n_cells"]

    cells = anndata.read_h5ad(out / "h5ad/study.h5ad")
    assert cells.obs["sample"].value_counts().to_dict() == sizes.to_dict()
    expected = cohort.transformed("registered").sel(sample="donor001", marker="CD3").to_numpy()
    found = cells[cells.obs["sample"] == "donor001", "CD3"].X
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-5)

    events = flowio.FlowData(str(out / "fcs/donor001.fcs"))
    intensity = events.as_array()[:, events.pns_labels.index("CD3")]
    column = pd.read_csv(out / "csv/donor001.csv")["CD3"]
    assert (intensity[np.argsort(expected)][[0, -1]] == [intensity.min(), intensity.max()]).all()
    assert column.corr(pd.Series(intensity), method="spearman") > 0.9999
    assert len(pd.read_csv(out / "tables/cluster_sizes.csv"))
    assert "<img" in (tmp_path / "report.html").read_text(encoding="utf-8")

    with caplog.at_level("INFO", "cytoscale"):
        caplog.clear()
        cytoscale.run(tmp_path / "study.toml")
    skipped = {line.split()[0] for line in caplog.messages if "(already done)" in line}
    assert skipped >= {"ingest", "gate", "register", "template", "assign", "train", "explain"}
