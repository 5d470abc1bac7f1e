"""What a first ingest puts in the cube."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from flowutils import transforms
from numpy.testing import assert_allclose, assert_array_equal

import cytoscale
from cytoscale.cli import main
from cytoscale.errors import InputError
from cytoscale.fcs import open_fcs
from cytoscale.store import BLOCK_CELLS
from tests.fcs.files import PANEL, SPILL, compensated, put, sheet, stored


def test_drifting_panels_line_up(tmp_path):
    a = put(tmp_path / "a.fcs", ["Time", "Pr141Di=141Pr_CD3", "Nd142Di=CD4", "Nd143Di=CCR7"])
    b = put(tmp_path / "b.fcs", ["Nd143Di=CD197", "Sm149Di=cd4", "Er170Di=CD8", "Pr141Di=CD3"])
    aliases = pd.DataFrame({"alias": ["CD197"], "marker": ["CCR7"]})
    cohort = cytoscale.ingest(tmp_path, tmp_path / "s", aliases=aliases)
    cube = xr.open_zarr(cohort.path)["intensity"].sel(marker=["CD3", "CD4", "CCR7", "CD8", "Time"])
    missing = np.full(20, np.nan)
    assert_array_equal(cube.sel(sample="a"), np.c_[a[:, 1:], missing, a[:, 0]])
    assert_array_equal(cube.sel(sample="b"), np.c_[b[:, [3, 1, 0, 2]], missing])


@pytest.mark.parametrize("n_events", [1, BLOCK_CELLS, BLOCK_CELLS + 7])
def test_compensation_is_matched_by_name_in_every_block(tmp_path, n_events):
    events = put(tmp_path / "a.fcs", ["PE-A=CD4", "FSC-A", "FITC-A=CD3"], SPILL, n_events)
    cohort = cytoscale.ingest(tmp_path, tmp_path / "s")
    assert_allclose(stored(cohort, "a"), compensated(events[:, [1, 2, 0]]), rtol=1e-7)


def test_a_mixed_cohort_is_compensated_once(tmp_path):
    raw, done, other = (put(tmp_path / f"{n}.fcs", keywords=SPILL) for n in ("r", "d", "o"))
    sheet(tmp_path, "PE-A,FITC-A\n1,0.5\n0,1\n", "m.csv")
    listed = sheet(tmp_path, "file,compensation\nr.fcs,\nd.fcs,none\no.fcs,m.csv\n")
    cohort = cytoscale.ingest(listed, tmp_path / "s")
    assert_allclose(stored(cohort, "r"), compensated(raw), rtol=1e-7)
    assert_array_equal(stored(cohort, "d"), done)
    assert_allclose(stored(cohort, "o"), compensated(other, np.array([[1, 0], [0.5, 1]])), 1e-7)


def test_the_panel_sets_each_transform(tmp_path):
    events = put(tmp_path / "a.fcs").astype(float)
    panel = pd.DataFrame({"marker": ["CD3", "CD4"], "transform": ["logicle", "arcsinh"]})
    panel = panel.assign(cofactor=[None, 30]).set_index("marker")
    cube = cytoscale.ingest(tmp_path, tmp_path / "s", panel=panel).cube.sel(sample="a")
    unit = transforms.logicle(events[:, 1], None, t=262144, m=4.5, w=0.5, a=0)
    assert_allclose(cube.sel(marker="CD3"), (unit * 4.5 - 0.5) * np.log(10), atol=1e-5)
    assert_allclose(cube.sel(marker="CD4"), np.arcsinh(events[:, 2] / 30), atol=1e-5)


def test_broken_events_and_empty_files_keep_their_places(tmp_path):
    events = put(tmp_path / "a.fcs", events=[[1, np.nan, 3], [4, 5, np.inf], [7, 8, 9]])
    put(tmp_path / "empty.fcs", events=0)
    cohort = cytoscale.ingest(tmp_path, tmp_path / "s")
    assert_array_equal(stored(cohort, "a"), events)
    assert cohort.samples["n_cells"].to_dict() == {"a": 3, "empty": 0}
    assert np.isnan(cohort.dataset["intensity"].sel(sample="empty")).all()
    assert "2 events hold NaN or infinity" in cohort.info()
    assert cohort.result("ingest")["highest"].sel(sample="a").values.tolist() == [7, 8, 9]
    with pytest.raises(InputError, match="None of the files holds an event"):
        cytoscale.ingest(tmp_path / "empty.fcs", tmp_path / "t")


def test_awkward_sheet_columns_become_coordinates(tmp_path):
    put(tmp_path / "a.fcs")
    names = {
        "Age at Onset": "age at onset",
        "CD4/CD8": "cd4_cd8",
        "../up": "sheet_.._up",
        "Marker": "sheet_marker",
        "intensity": "sheet_intensity",
        "zarr.json": "sheet_zarr.json",
        "Größe": "größe",
        "dims": "dims",
    }
    listed = sheet(tmp_path, f"file,id,{','.join(names)}\na.fcs,007,1,2,3,4,5,6,7,8\n")
    cohort = cytoscale.ingest(listed, tmp_path / "s")
    for dataset in (cohort.dataset, xr.open_zarr(cohort.path)):
        assert [dataset[name].values[0] for name in names.values()] == [*range(1, 9)]
        assert dataset["id"].values.tolist() == ["007"]
    assert {path.name for path in tmp_path.iterdir()} == {"a.fcs", "samples.csv", "s"}
    with pytest.raises(InputError, match="named like a_b"):
        cytoscale.ingest(sheet(tmp_path, "file,a/b,a:b\na.fcs,1,2\n"), tmp_path / "t")


def test_a_matrix_that_would_matter_must_be_well_formed(tmp_path):
    events = put(tmp_path / "a.fcs", PANEL, {"SPILL": "2,FITC-A,APC-A,1,0.2,0,1"})
    with pytest.raises(InputError, match=r"a\.fcs: SPILL names 'APC-A'"):
        cytoscale.ingest(tmp_path, tmp_path / "s")
    cohort = cytoscale.ingest(tmp_path, tmp_path / "s", compensation="none")
    assert_array_equal(stored(cohort, "a"), events)


def test_every_intact_real_file_goes_in_and_out_with_default_options(real_data, tmp_path):
    names = list(json.loads((real_data / "fcs/expected.json").read_text()))
    names.remove("AriaFile1.fcs")  # truncated
    for number, path in enumerate(real_data / "fcs" / name for name in names):
        store, out = str(tmp_path / f"s{number}"), tmp_path / f"out{number}"
        assert main(["ingest", str(path), store]) == main(["export", store, str(out)]) == 0, path
        source, written = open_fcs(path), open_fcs(out / path.name)
        expected = source.read(0, source.n_events).astype(float)
        assert [c.name for c in written.channels] == [c.name for c in source.channels]
        if spillover := source.spillover():
            columns = [[c.name for c in source.channels].index(n) for n in spillover.channels]
            expected[:, columns] = np.linalg.solve(spillover.matrix.T, expected[:, columns].T).T
        assert_allclose(written.read(0, written.n_events), expected, 1e-6, 1e-6, err_msg=path.name)


def test_python_callers_see_an_inferred_panel(tmp_path, caplog):
    put(tmp_path / "a.fcs")
    cytoscale.ingest(tmp_path / "a.fcs", tmp_path / "s")
    assert "Modelled (arcsinh, cofactor 150): CD3, CD4." in caplog.text
