"""`embed`, from the store to the exports."""

import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import binned_statistic_2d

import cytoscale
from cytoscale.errors import InputError
from cytoscale.fcs import open_fcs
from cytoscale.store import load_bundle
from tests.fcs.files import PANEL, put

FIRST = ["donor001", "donor002", "donor003"]


def places(cohort, samples=None):
    cells = cohort.cells(samples=samples)
    return np.c_[cells["umap_1"], cells["umap_2"]]


def ingest_some(study, store, samples):
    files = pd.DataFrame({"file": [str(study / f"{sample}.fcs") for sample in samples]})
    return cytoscale.ingest(files, store, panel=study / "panel.csv")


@pytest.fixture(scope="module")
def mapped(study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mapped")
    cohort = ingest_some(study, folder / "s.zarr", FIRST)
    cohort.embed(cells=600, out=folder / "map.npz", workers=1)
    return cohort


@pytest.fixture
def copied(mapped, tmp_path):
    return cytoscale.open(shutil.copytree(mapped.path, tmp_path / "s.zarr"))


def test_the_result_sums_every_cell_by_bin(mapped):
    result = mapped.result("embed")
    x, y = places(mapped).T
    cd4 = mapped.cells()["values"].sel(marker="CD4").to_numpy()
    edges = np.linspace(0, 100, result.sizes["x"] + 1)
    assert_array_equal(result["n_placed"], mapped.samples["n_cells"])
    assert_array_equal(result["count"], np.histogram2d(y, x, edges)[0])
    means = binned_statistic_2d(y, x, cd4, bins=[edges, edges]).statistic
    assert_allclose(result["mean"].sel(marker="CD4"), means, atol=1e-4)


def test_a_seed_gives_one_map_whatever_the_workers(mapped, copied):
    copied.remove("embed")
    copied.embed(cells=600, workers=3)
    assert_array_equal(places(copied), places(mapped))
    copied.embed(cells=600, seed=1)
    assert np.abs(places(copied) - places(mapped)).mean() > 0.5


def test_later_samples_move_no_cell_on_a_saved_map(study, mapped, copied):
    ingest_some(study, copied.path, ["donor004"])
    copied.embed(map=mapped.path.parent / "map.npz")
    assert_array_equal(places(copied, FIRST), places(mapped))
    assert np.isfinite(places(copied, ["donor004"])).all()


def test_a_saved_map_holds_no_sample_and_no_cell(mapped):
    saved = load_bundle(mapped.path.parent / "map.npz")
    assert "donor" not in repr(saved.to_dict())
    cells = mapped.cells()["values"].to_numpy()
    assert not set(map(tuple, saved["centre"].to_numpy())) & set(map(tuple, cells))


def test_cells_outside_the_gate_have_no_place(copied):
    copied.gate(["T: CD3+"])
    copied.embed(cells=200, gate="T", markers=["CD4", "CD8"])
    assert_array_equal(np.isfinite(places(copied)[:, 0]), copied.cells()["gate_T"] == 1)


def test_exports_carry_the_map(mapped, tmp_path):
    anndata = pytest.importorskip("anndata")
    for format in ("csv", "fcs", "h5ad"):
        mapped.export(tmp_path / format, format=format)
    first = places(mapped, FIRST[:1])
    table = pd.read_csv(tmp_path / "csv/donor001.csv")
    assert_allclose(table[["umap_1", "umap_2"]], first, rtol=1e-5)
    fcs = open_fcs(tmp_path / "fcs/donor001.fcs")
    assert [channel.name for channel in fcs.channels[-2:]] == ["umap_1", "umap_2"]
    assert_array_equal(fcs.read(0, len(first))[:, -2:], first)
    for adata in (anndata.read_h5ad(tmp_path / "h5ad/s.h5ad"), mapped.to_anndata()):
        assert_array_equal(adata.obsm["X_umap"], places(mapped))
        assert "umap_1" not in adata.obs


def test_impossible_requests_are_explained(mapped):
    with pytest.raises(InputError, match="two markers or more"):
        mapped.embed(markers=["CD3"])
    with pytest.raises(InputError, match="not fitted again"):
        mapped.embed(map=mapped.path.parent / "map.npz", cells=500)


def test_a_sample_that_lacks_a_marker_of_the_map_has_no_place(tmp_path):
    put(tmp_path / "whole.fcs", (*PANEL, "APC-A=CD8"), events=100)
    put(tmp_path / "short.fcs", events=50)
    cohort = cytoscale.ingest(tmp_path, tmp_path / "s.zarr")
    result = cohort.embed(samples=["whole"])
    assert result["n_placed"].to_series().to_dict() == {"short": 0, "whole": 100}
    assert np.isnan(places(cohort, ["short"])).all()


def test_a_marker_is_averaged_over_the_samples_that_have_it(tmp_path):
    put(tmp_path / "whole.fcs", (*PANEL, "APC-A=CD8"), events=100)
    put(tmp_path / "short.fcs", events=50)
    cohort = cytoscale.ingest(tmp_path, tmp_path / "s.zarr")
    result = cohort.embed()
    x, y = places(cohort, ["whole"]).T
    cd8 = cohort.cells(samples=["whole"])["values"].sel(marker="CD8").to_numpy()
    edges = np.linspace(0, 100, result.sizes["x"] + 1)
    assert result["count"].sum() == 150
    means = binned_statistic_2d(y, x, cd8, bins=[edges, edges]).statistic
    assert_allclose(result["mean"].sel(marker="CD8"), means, atol=1e-4)
