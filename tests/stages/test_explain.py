import numpy as np
import pytest
import xarray as xr

import cytoscale
from cytoscale.cnn.network import Layer, Network
from cytoscale.simulate import PLANTED, PLANTED_RULE
from cytoscale.stages import explain
from tests.cnn.networks import gate_network, ingest_arrays, naive_score, save_model

PLANTED_GATE = [gate_network([1, 1, -1, 1, 0, 0, 0, 0])]


@pytest.fixture
def model(cohort, tmp_path):
    return save_model(PLANTED_GATE, cohort, tmp_path / "model.npz")


def test_the_population_is_the_one_that_the_model_responds_to(cohort, model, simulation):
    result = cohort.explain(model=model)

    assert (
        {"CD3+", "CD27-", "CD94+"} <= set(result.attrs["rule"].split()) <= set(PLANTED_RULE.split())
    )
    assert result.attrs["rule"] in explain.describe(result)
    population = cohort.dataset["population"].compute()
    assert population.dtype == np.int8
    for sample in simulation.sheet.index:
        truth = simulation.labels(sample) == PLANTED
        found = population.sel(sample=sample).to_numpy()[: len(truth)]
        assert (found != truth).sum() <= 2
        assert result["share"].sel(sample=sample) == pytest.approx(found.mean())


def test_the_tables_cutoffs_reproduce_the_population(cohort, model, simulation):
    tables = explain.tables(cohort.explain(model=model))

    cutoffs = tables["population_cutoffs"].query("batch == 'batch2'")
    cells = cohort.cube.sel(sample="donor002").compute()
    gated = np.all(
        [(cells.sel(marker=t.marker) > t.cutoff) == t.above for t in cutoffs.itertuples()], axis=0
    )
    assert simulation.sheet.loc["donor002", "batch"] == "batch2"
    np.testing.assert_array_equal(gated, cohort.dataset["population"].sel(sample="donor002") == 1)
    tree = tables["delta_y_tree"]
    of_children = tree.query("parent >= 0").groupby("parent")["share"].sum()
    np.testing.assert_allclose(of_children, tree.query("not is_leaf")["share"])


def test_workers_and_sheet_order_change_nothing(cohort, model, simulation, study, tmp_path):
    sheet = simulation.sheet[::-1].reset_index()
    sheet["file"] = [str(study / file) for file in sheet["file"]]
    other = cytoscale.ingest(sheet, tmp_path / "other.zarr", panel=study / "panel.csv")

    first, second = cohort.explain(model=model, workers=1), other.explain(model=model, workers=3)

    xr.testing.assert_identical(first.sortby("sample"), second.sortby("sample"))
    np.testing.assert_array_equal(*(c.dataset["delta_y"].sortby("sample") for c in (cohort, other)))


def test_delta_y_lines_up_with_rows_across_blocks_and_gaps(tmp_path):
    ensemble = [gate_network([1, -1])]
    cells = np.random.default_rng(0).normal([0, 2], 1.2, (19 * 3600 + 1, 2))
    cells[5], cells[[4, 6, 66_000]] = np.nan, [[4, 0], [0, 4], [2.2, 1]]
    samples = {"long": cells, "empty": cells[:0]}
    cohort = ingest_arrays(tmp_path, samples, ["CD3", "CD4"])

    result = cohort.explain(model=save_model(ensemble, cohort, tmp_path / "model.npz"))

    stored = cohort.dataset.sel(sample="long")
    delta_y, usable = stored["delta_y"].to_numpy(), np.delete(cells, 5, axis=0)
    for row in (4, 6, 66_000):
        diluted = naive_score(ensemble, np.vstack([usable, [cells[row]] * 3600]))
        assert delta_y[row] == pytest.approx(diluted - naive_score(ensemble, usable), abs=1e-5)
    assert np.flatnonzero(np.isnan(delta_y)).tolist() == [5]
    assert stored["population"][4:7].to_numpy().tolist() == [1, -1, 0]
    assert np.isnan(result["share"].sel(sample="empty"))


def test_a_model_that_ignores_cells_has_no_population(cohort, tmp_path):
    blind = Network((Layer(np.zeros((8, 1)), np.zeros(1)),), (Layer(np.ones((1, 1)), np.ones(1)),))

    result = cohort.explain(model=save_model([blind], cohort, tmp_path / "blind.npz"))

    assert "no population" in explain.describe(result)
    assert cohort.dataset["population"].max() == 0
    assert explain.tables(result)["population_cutoffs"].empty
