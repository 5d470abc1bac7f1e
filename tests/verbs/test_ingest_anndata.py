"""AnnData in, and out and in again."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import cytoscale
from cytoscale.errors import InputError
from cytoscale.fcs import open_fcs
from cytoscale.store import BLOCK_CELLS
from tests.fcs.files import PANEL, SPILL, put, sheet, stored

anndata = pytest.importorskip("anndata")
MARKERS = ["CD3", "CD4"]


def write(path, obs, storage=np.asarray):
    obs = pd.DataFrame(obs).rename(index=str)
    events = np.random.default_rng(0).uniform(0, 9000, (len(obs), 2)).astype(np.float32)
    anndata.settings.allow_write_nullable_strings = True
    anndata.AnnData(storage(events), obs, pd.DataFrame(index=MARKERS)).write_h5ad(path)
    return events


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_interleaved_samples_come_in_apart(tmp_path, storage):
    donor = np.random.default_rng(1).choice(2, BLOCK_CELLS * 3 // 2, p=[0.2, 0.8])
    obs = {
        "Sample_ID": np.array(["007", "b"])[donor],
        "Status": np.array(["case", "healthy"])[donor],
        "age": np.array([31.5, np.nan])[donor],
        "leiden": np.arange(len(donor)) % 5,
    }
    events = write(tmp_path / "all.h5ad", obs, storage)
    cohort = cytoscale.ingest(tmp_path / "all.h5ad", tmp_path / "s")
    samples = cohort.samples.sort_index()
    assert set(samples) == {"file", "status", "age", "control", "n_cells"}
    assert samples["status"].to_dict() == {"007": "case", "b": "healthy"}
    assert_array_equal(samples["age"], [31.5, np.nan])
    for code, name in enumerate(samples.index):
        assert_array_equal(stored(cohort, name, MARKERS), events[donor == code])


def test_a_sheet_picks_samples_and_overrides_obs(tmp_path):
    events = write(tmp_path / "all.h5ad", {"sample": [*"abcb"], "arm": [*"xyzy"]})
    listed = sheet(tmp_path, "file,sample,arm\nall.h5ad,b,\nall.h5ad,c,new\n")
    cohort = cytoscale.ingest(listed, tmp_path / "s")
    assert cohort.samples["arm"].to_dict() == {"b": "y", "c": "new"}
    assert_array_equal(stored(cohort, "b", MARKERS), events[[1, 3]])
    with pytest.raises(InputError, match=r"Row 2: .*has no sample 'd'.*one of a, b, c"):
        cytoscale.ingest(sheet(tmp_path, "file,sample\nall.h5ad,d\n"), tmp_path / "t")


def test_drafts_list_each_sample(tmp_path):
    write(tmp_path / "all.h5ad", {"sample": [*"abb"]})
    cytoscale.scan(tmp_path)
    cohort = cytoscale.ingest(tmp_path / "samples.csv", tmp_path / "s")
    assert cohort.samples["n_cells"].to_dict() == {"a": 1, "b": 2}


def test_unclear_samples_are_never_silent(tmp_path, caplog):
    write(tmp_path / "one.h5ad", {"donor": [*"aab"]})
    cohort = cytoscale.ingest(tmp_path / "one.h5ad", tmp_path / "s")
    assert cohort.samples["n_cells"].to_dict() == {"one": 3}
    assert "one sample, whatever its donor" in caplog.text
    write(tmp_path / "blank.h5ad", {"sample": pd.Categorical(["a", None, "a"])})
    with pytest.raises(InputError, match="1 cells with a blank sample"):
        cytoscale.ingest(tmp_path / "blank.h5ad", tmp_path / "t")


def test_an_export_comes_back_the_same(tmp_path):
    put(tmp_path / "z.fcs", keywords=SPILL, events=BLOCK_CELLS + 1)
    put(tmp_path / "a.fcs", ["APC-A=CD197", *PANEL[::-1]], SPILL)
    put(tmp_path / "m.fcs", keywords=SPILL)
    matrix = sheet(tmp_path, "FITC-A,PE-A\n1,0.5\n0,1\n", "m.csv")
    rows = ["z.fcs,007,yes,1,=x,1.5,", "a.fcs,8,no,0,,,m.csv", "m.fcs,8,no,1,é,2,none"]
    listed = sheet(
        tmp_path, "\n".join(["file,subject,control,event,cell,_index,compensation", *rows])
    )
    panel = pd.DataFrame({"marker": [*MARKERS, "CCR7"], "transform": ["none", "logicle", ""]})
    aliases = pd.DataFrame({"alias": ["CD197"], "marker": ["CCR7"]})
    first = cytoscale.ingest(listed, tmp_path / "s", panel=panel, aliases=aliases)
    (path,) = first.export(tmp_path / "out", format="h5ad")["path"]

    second = cytoscale.ingest(path, tmp_path / "t")
    expected = first.samples.drop(columns=["file", "compensation"])
    pd.testing.assert_frame_equal(second.samples.drop(columns="file"), expected)
    pd.testing.assert_frame_equal(second.panel, first.panel)
    xr.testing.assert_equal(second.cube.variable, first.cube.variable)

    # A subset may lack a marker altogether, and scan's draft must not transform CD3 again.
    (subset,) = first.export(tmp_path / "subset", format="h5ad", samples=["m"])["path"]
    cytoscale.scan(subset)
    for given in (None, tmp_path / "subset/panel.csv"):
        cube = cytoscale.ingest(subset, tmp_path / "v", panel=given).cube
        assert_array_equal(cube[0], first.cube.sel(sample="m", marker=cube["marker"])[:20])

    # The mark of compensation survives, in the store and in FCS files written from it.
    third = cytoscale.ingest(path, tmp_path / "u", compensation=matrix)
    assert_array_equal(stored(third, "z"), stored(first, "z"))
    second.export(tmp_path / "fcs")
    assert open_fcs(tmp_path / "fcs/z.fcs").spillover() is None
    assert [c.name for c in open_fcs(tmp_path / "fcs/z.fcs").channels] == [
        "FSC-A",
        "FITC-A",
        "PE-A",
    ]


def test_anndata_reads_an_export_with_its_results(cohort, tmp_path):
    cohort.register()
    cohort.template(method="gmm", components=3)
    cohort.assign()
    names = list(cohort.samples.index[[1, 4]])
    (path,) = cohort.export(tmp_path, format="h5ad", samples=names)["path"]
    data = anndata.read_h5ad(path)
    assert data.obs_names.is_unique
    modelled = list(cohort.panel.index[cohort.panel["modelled"]])
    assert list(data.var_names) == modelled
    assert list(data.obs["sample"].unique()) == names
    own = data[data.obs["sample"] == names[1]]
    cells = {"sample": names[1], "cell": own.obs["cell"].to_numpy()}
    assert len(own) == cohort.samples["n_cells"][names[1]]
    assert set(own.obs["batch"]) == {cohort.samples["batch"][names[1]]}
    stored = cohort.dataset.sel(cells)
    assert_allclose(own.X, cohort.cube.sel(cells).sel(marker=modelled), atol=1e-6)
    assert_array_equal(own.layers["raw"], stored["intensity"].sel(marker=modelled))
    assert_array_equal(own.layers["registered"], stored["registered"].sel(marker=modelled))
    assert_array_equal(own.obs["cluster_number"], stored["cluster"])
    cluster_names = cohort.result("assign")["name"]
    assert list(own.obs["cluster"]) == list(cluster_names.sel(cluster=stored["cluster"].to_numpy()))

    own.copy().write_h5ad(tmp_path / "cut.h5ad")
    again = cytoscale.ingest(tmp_path / "cut.h5ad", tmp_path / "t")
    assert_array_equal(again.dataset["intensity"][0], stored["registered"])


def test_x_holds_the_markers_and_awkward_channels_come_back_from_obs(tmp_path):
    events = put(tmp_path / "a.fcs", ["Time", "FITC-A=CD3", "V1-A=Live/Dead", "PE-A=CD4", "Batch"])
    listed = pd.DataFrame({"file": [tmp_path / "a.fcs"], "batch": "one"})
    first = cytoscale.ingest(listed, tmp_path / "s", panel=pd.DataFrame({"marker": MARKERS}))
    first.gate(rules={"T": "CD3>1", "T/helper": "CD4>1"})
    (path,) = first.export(tmp_path / "out", format="h5ad")["path"]

    data = anndata.read_h5ad(path)
    assert list(data.var_names) == MARKERS
    assert_allclose(data.X, np.arcsinh(events[:, [1, 3]] / 150), atol=1e-6)
    assert_array_equal(data.obs[["Time", "Live_Dead", "Batch_2"]], events[:, [0, 2, 4]])
    assert "gate_T_helper" in data.obs
    data.write_h5ad(tmp_path / "saved.h5ad")
    second = cytoscale.ingest(tmp_path / "saved.h5ad", tmp_path / "t")
    pd.testing.assert_frame_equal(second.panel, first.panel)
    assert_array_equal(second.dataset["intensity"][0, : len(events)], events)
