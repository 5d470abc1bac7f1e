from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy.stats import kruskal
from statsmodels.formula.api import ols

import cytoscale
from cytoscale.errors import InputError
from cytoscale.kernels.random_streams import stream
from cytoscale.network.inference import Layer, Network
from cytoscale.simulate import PLANTED, PLANTED_RULE
from cytoscale.store import Store, load_bundle, save_bundle
from cytoscale.verbs.explain import summary as explain
from cytoscale.verbs.explain.named_populations import hipc_rules
from cytoscale.verbs.explain.summary import verdict
from tests.network.networks import (
    gate_network,
    ingest_arrays,
    naive_score,
    random_network,
    save_model,
)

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
        assert (found != truth).sum() <= 0.1 * truth.sum() + 1
        assert result["share"].sel(direction="rising", sample=sample) == pytest.approx(found.mean())


@pytest.mark.parametrize("method", ["matched", "silhouette"])
def test_the_tables_cutoffs_reproduce_the_population(cohort, model, simulation, method):
    tables = explain.tables(cohort.explain(model=model, cutoffs=method))

    cutoffs = tables["population_cutoffs"].query("batch == 'batch2' and direction == 'rising'")
    cells = cohort.cube.sel(sample="donor002").compute()
    gated = np.all(
        [(cells.sel(marker=t.marker) > t.cutoff) == t.above for t in cutoffs.itertuples()], axis=0
    )
    assert simulation.sheet.loc["donor002", "batch"] == "batch2"
    np.testing.assert_array_equal(gated, cohort.dataset["population"].sel(sample="donor002") == 1)
    assert gated.sum() == pytest.approx((simulation.labels("donor002") == PLANTED).sum(), abs=3)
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
    assert result["share"].sel(sample="empty").isnull().all()


def test_a_model_that_ignores_cells_has_no_population(cohort, tmp_path):
    blind = Network((Layer(np.zeros((8, 1)), np.zeros(1)),), (Layer(np.ones((1, 1)), np.ones(1)),))

    result = cohort.explain(model=save_model([blind], cohort, tmp_path / "blind.npz"), inside=True)

    assert "no population" in explain.describe(result)
    assert cohort.dataset["population"].max() == 0
    assert explain.tables(result)["population_cutoffs"].empty


N = 48
IDS = [f"s{i:02d}" for i in range(N)]
IS_CASE = np.arange(N) // 2 % 2 == 1
A_NOT_B = gate_network([1, -1, 0], usual_share=0.08)


def small_cohort(folder, **columns):
    """A+ B- cells rise in cases. The second batch is brighter."""
    rng, cells = np.random.default_rng(0), {}
    for index, name in enumerate(IDS):
        bright = rng.random((400, 3)) < [0.15, 0.7, 0.5]
        bright[: 30 * IS_CASE[index], :2] = True, False
        cells[name] = rng.normal(0.3 + 3 * bright, 0.3) * (1 + 0.15 * (index % 2))
    sheet = {"status": np.where(IS_CASE, "case", "healthy"), "batch": np.arange(N) % 2}
    return ingest_arrays(folder, cells, "ABC", **(sheet | columns))


def explained(cohort, ensemble, trained=None, options=None, **attrs):
    """Explain networks that saw the samples in `trained`, (members, samples)."""
    path = save_model(ensemble, cohort, cohort.path.parent / "model.npz", IDS, **attrs)
    model = load_bundle(path)
    model["trained"][:] = np.arange(N) < 24 if trained is None else trained
    save_bundle(model, path)
    result = cohort.explain(model=path, **options or {})
    assert explain.describe(result)
    return result


def test_confirmation_is_an_anova_of_unseen_samples_alone(tmp_path):
    cohort = small_cohort(tmp_path)

    result = explained(cohort, [A_NOT_B]).sel(direction="rising")

    assert result.attrs["rule"] == "A+ B-"
    assert result["confirms"].to_numpy().tolist() == [False] * 24 + [True] * 24
    rows = cohort.samples.assign(share=result["share"].to_series())[24:]
    expected = ols("share ~ status + batch", rows).fit().pvalues["status[T.healthy]"]
    assert result["p"].item() == pytest.approx(expected, rel=1e-6, abs=0)
    assert result["confirmed"]


def test_the_confirming_outcomes_have_no_say_in_the_rule(tmp_path):
    turned = np.where(IS_CASE ^ (np.arange(N) >= 24), "case", "healthy")

    first = explained(small_cohort(tmp_path / "a"), [A_NOT_B])
    second = explained(small_cohort(tmp_path / "b", status=turned), [A_NOT_B])

    xr.testing.assert_equal(first["cutoff"], second["cutoff"])
    assert second["p"][0] < 0.001
    assert not second["confirmed"][0]
    assert "wrong way" in verdict(second.sel(direction="rising"))
    assert "wrong way" not in verdict(first.sel(direction="rising"))


@pytest.mark.parametrize("header", ["study", "site"])
def test_a_difference_between_studies_that_share_batch_names_confirms_nothing(tmp_path, header):
    result = explained(small_cohort(tmp_path, **{header: np.where(IS_CASE, "x", "y")}), [A_NOT_B])

    assert result["batch"].to_numpy().tolist() == ["x 0", "x 1", "y 0", "y 1"]
    assert result["p"].isnull().all()


def test_copies_of_a_file_count_as_one_subject(tmp_path):
    small_cohort(tmp_path)
    for name in IDS[40:]:
        (tmp_path / f"{name}.fcs").write_bytes((tmp_path / "s24.fcs").read_bytes())
    cohort = cytoscale.ingest(
        tmp_path / "samples.csv", tmp_path / "copies.zarr", panel=tmp_path / "panel.csv"
    )

    assert explained(cohort, [A_NOT_B])["trial_subjects"][0] == 16


def test_both_populations_are_exported_and_no_column_takes_their_names(tmp_path):
    cohort = small_cohort(tmp_path, falling_population=np.arange(N))
    explained(cohort, [A_NOT_B, gate_network([0, 1, 1])])

    cohort.export(tmp_path / "out", format="fcs", samples=["s02"])

    assert "sheet_falling_population" in cohort.samples
    names = ["delta_y", "population", "falling_population"]
    stored = cohort.dataset[names].sel(sample="s02").to_dataarray().T
    (file,) = (tmp_path / "out").rglob("*.fcs")
    events = cytoscale.ingest(file.parent, tmp_path / "back.zarr").dataset["intensity"][0]
    np.testing.assert_array_equal(events.sel(marker=names), stored)


def test_a_new_factor_makes_the_view_inside_stale(tmp_path):
    explained(small_cohort(tmp_path), [A_NOT_B], options={"inside": True})

    cohort = small_cohort(tmp_path, age=np.arange(N))

    assert "'age'" in Store(cohort.path).why_stale("explain")


@pytest.mark.parametrize("header", ["subject", "patient_id"])
def test_a_sample_of_a_training_subject_confirms_nothing(tmp_path, header):
    cohort = small_cohort(tmp_path, **{header: [f"d{i % 24}" for i in range(N)]})

    result = explained(cohort, [A_NOT_B])

    assert result["p"].isnull().all()
    assert "every sample with an outcome trained" in explain.describe(result)
    assert result["importance"].isnull().all()
    assert "mean change of score" in explain.describe(result)


def test_in_a_store_that_the_model_never_saw_half_choose_and_half_confirm(tmp_path):
    result = explained(small_cohort(tmp_path), [A_NOT_B], trained=False)

    assert result["confirms"].sum() == N // 2


def test_each_fold_tries_its_own_networks_rule(tmp_path):
    trained = np.arange(N) // 16 != np.arange(3)[:, None]
    ensemble = [A_NOT_B, A_NOT_B, gate_network([0, -1, 1], usual_share=0.2)]

    result = explained(small_cohort(tmp_path), ensemble, trained).sel(direction="rising")

    assert result["trial_rule"].to_numpy().tolist() == ["A+ B-", "A+ B-", "A+ B-", "C+ B-"]
    assert result["trial_subjects"].to_numpy().tolist() == [0, 16, 16, 16]
    # The third network found other cells, and counts as p = 1.
    expected = 2 * np.e * np.prod(result["trial_p"].to_numpy()[1:3] / 2) ** (1 / 3)
    assert result["p"].item() == pytest.approx(expected, rel=1e-9, abs=0)
    assert result["stability"][1, 2] > 0.99 > 0.6 > abs(result["stability"][1, 3])


def test_a_population_that_falls_is_found_and_confirmed(tmp_path):
    cohort = small_cohort(tmp_path, status=np.where(IS_CASE, "healthy", "case"))
    head = Layer(*(-part for part in A_NOT_B.head_layers[0]))

    result = explained(cohort, [replace(A_NOT_B, head_layers=(head,))])

    assert result.attrs["falling_rule"] == "A+ B-"
    assert result["confirmed"].sel(direction="falling")
    marked = (cohort.dataset["falling_population"] == 1).sum("cell")
    np.testing.assert_array_equal(marked, result["count"].sel(direction="falling"))


def three_types(folder, in_healthy, in_cases):
    """Cells are A+, B+ or C+, in these proportions."""
    rng, cells = np.random.default_rng(0), {}
    for name, is_case in zip(IDS, IS_CASE, strict=True):
        shares = np.array(in_cases if is_case else in_healthy)
        types = rng.choice(3, 1000, p=shares / shares.sum())
        cells[name] = rng.normal(0.3 + 3 * np.eye(3)[types], 0.3)
    return ingest_arrays(folder, cells, "ABC", status=np.where(IS_CASE, "case", "healthy"))


@pytest.mark.parametrize(
    ("in_healthy", "in_cases", "confirmed"),
    [
        ([1, 4, 4], [4, 4, 4], [True, False]),
        ([4, 4, 4], [4, 1, 4], [False, True]),
        ([1, 4, 4], [4, 1, 4], [True, True]),
        ([1, 8, 0], [4, 8, 0], [True, False]),
    ],
)
def test_a_population_that_only_makes_room_for_the_other_is_no_second_finding(
    in_healthy, in_cases, confirmed, tmp_path
):
    cohort = three_types(tmp_path, in_healthy, in_cases)
    a_and_b = Layer(np.eye(3)[:, :2], np.full(2, -1.9))
    network = Network((a_and_b,), head([[2], [-2]], [0]))

    result = explained(cohort, [network])

    assert (result["p"] < 1e-4).all()
    assert result["confirmed"].to_numpy().tolist() == confirmed
    assert ("No second finding" in explain.describe(result)) == (not all(confirmed))


def test_only_markers_that_the_network_reads_are_important(tmp_path):
    result = explained(small_cohort(tmp_path), [A_NOT_B])

    assert result["importance"].sel(marker="A").mean() > 0.2
    assert result["score_change"].sel(marker="B").min() > 0
    assert not result[["importance", "score_change"]].sel(marker="C").to_dataarray().any()


def test_sampled_delta_y_is_the_effect_of_overwriting_cells(tmp_path):
    cohort = small_cohort(tmp_path)

    explained(cohort, [A_NOT_B], options={"delta_y": "sampled"})

    cells = cohort.cube.sel(sample="s00").to_numpy()
    replaced = stream(0, "replaced", "s00", 0).permutation(400)[:, None] < 20
    expected = [naive_score([A_NOT_B], np.where(replaced, cell, cells)) for cell in cells]
    stored = cohort.dataset["delta_y"].sel(sample="s00")
    np.testing.assert_allclose(stored + naive_score([A_NOT_B], cells), expected, atol=1e-5)


def head(weights, bias):
    return (Layer(np.array(weights, float), np.array(bias, float)),)


def test_a_continuous_outcome_is_confirmed_by_its_slope(tmp_path):
    cohort = small_cohort(tmp_path, status=10.0 * IS_CASE + np.arange(N) % 3)
    network = replace(A_NOT_B, kind="continuous", head_layers=head([[8]], [25]))

    result = explained(cohort, [network], classes=[], positive="high", negative="low")

    assert result.attrs["rule"] == "A+ B-"
    assert result["confirmed"][0]
    assert result.attrs["importance_measure"] == "R²"


@pytest.mark.parametrize("column", ["status", "age", "dose"])
def test_a_stray_word_in_an_outcome_a_factor_or_a_covariate_is_named(tmp_path, column):
    columns = {name: np.arange(N) for name in ("status", "age", "dose")}
    cohort = small_cohort(tmp_path, **columns | {column: ["pending", *range(1, N)]})
    network = replace(A_NOT_B, kind="continuous", head_layers=head([[8], [0]], [25]))
    about = {"classes": [], "covariates": [{"column": "dose", "levels": [], "usual": [10]}]}

    with pytest.raises(InputError, match=f"'{column}' .* 'pending' for s00"):
        explained(cohort, [network], options={"inside": True}, **about)


def test_any_of_several_classes_can_be_explained(tmp_path):
    cohort = small_cohort(tmp_path, status=np.where(IS_CASE, "x", np.tile(["y", "z", "z"], N // 3)))
    network = replace(A_NOT_B, kind="classes", head_layers=head([[3, 0, 0]], [9, 0, 0]))
    about = {"classes": ["x", "y", "z"], "positive": "z"}

    usual = explained(cohort, [network], **about)
    other = explained(cohort, [network], options={"positive": "x", "inside": True}, **about)

    assert usual.attrs["falling_rule"] == other.attrs["rule"] == "A+ B-"
    assert other["confirmed"][0]
    with pytest.raises(InputError, match="Give 'x', 'y', 'z'"):
        explained(cohort, [network], options={"positive": "w"}, **about)


def test_with_max_pooling_cells_are_judged_in_a_host_that_lacks_them(tmp_path):
    rng = np.random.default_rng(0)
    bright = rng.random((N, 200, 2)) < np.column_stack([0.05 * IS_CASE, [0.5] * N])[:, None]
    cells = dict(zip(IDS, rng.normal(0.3 + 3 * bright, 0.2), strict=True))
    cohort = ingest_arrays(tmp_path, cells, "AB")
    network = replace(gate_network([1, 0]), pooling="max", head_layers=head([[6]], [-3]))

    result = explained(cohort, [network])

    assert result.attrs["rule"] == "A+"
    assert "no sample has a known status" in explain.describe(result)
    np.testing.assert_array_equal(cohort.dataset["delta_y"] > 0.5, bright[:, :, 0])


def test_a_model_with_visits_and_covariates_is_explained_visit_by_visit(tmp_path):
    columns = {"subject": np.arange(N) // 2, "day": np.arange(N) % 2, "age": np.arange(N) // 2}
    cohort = small_cohort(tmp_path, **columns)
    # One unit with open gates, whose memory adds up the visits.
    lstm = Layer(np.array([[0, 0, 0.3, 0], [0] * 4, [0] * 4]), np.array([9, 9, 0.8, 9]))
    network = replace(A_NOT_B, recurrent=lstm, head_layers=head([[5], [0.01]], [0]))
    about = {
        "visits": {"column": "day", "order": ["0", "1"]},
        "covariates": [{"column": "age", "levels": [], "usual": [10]}],
    }

    for options, own in [({"inside": True}, 1), ({"visit": "0"}, 0)]:
        result = explained(cohort, [network], options=options, **about)

        assert result.attrs["rule"] == "A+ B-"
        assert np.flatnonzero(result["confirms"]).tolist() == list(range(24 + own, N, 2))
    with pytest.raises(InputError, match='`visit="7"` does not fit'):
        explained(cohort, [network], options={"visit": "7"}, **about)

    columns["status"] = np.where(np.arange(N) % 2, "", np.where(IS_CASE, "case", "healthy"))
    cohort = small_cohort(tmp_path, **columns)
    outcome = explained(cohort, [network], **about)["outcome"]
    assert outcome[1::2].to_numpy().tolist() == IS_CASE[1::2].tolist()

    cohort.predict(model=tmp_path / "model.npz")
    small_cohort(tmp_path, **columns, control=np.arange(N) == 0)
    assert "'control'" in Store(cohort.path).why_stale("predict")


def test_layers_and_activations_match_a_naive_forward_pass(tmp_path):
    cohort = small_cohort(tmp_path, age=np.arange(N) % 7)
    network = random_network(np.random.default_rng(0), 3)

    result = explained(cohort, [network], options={"populations": ["high: A>2", "low: A<=2"]})

    cells = cohort.cube.to_numpy()
    weights, bias = network.cell_layers[0]
    first = (cells @ weights + bias).clip(0)
    levels = result["layer_level"].to_pandas()
    np.testing.assert_allclose(levels["input"], cells.mean((1, 2)), rtol=1e-5)
    np.testing.assert_allclose(levels["cell 1"], first.mean((1, 2)), rtol=1e-5)
    np.testing.assert_allclose(levels["output"], [naive_score([network], c) for c in cells], 1e-5)
    p = kruskal(levels["input"][::2], levels["input"][1::2]).pvalue
    assert result["heterogeneity_p"][0] == pytest.approx(5 * p, rel=1e-6, abs=0)
    assert result["factor"].to_numpy().tolist() == ["age", "batch", "status", "residual"]
    explained_share = ols("y ~ age", cohort.samples.astype({"age": int}).assign(y=levels["input"]))
    assert result["variance_share"][0, 0] == pytest.approx(explained_share.fit().rsquared, 1e-4)
    means = np.column_stack([first[(cells[..., 0] > 2) == side].mean(0) for side in (True, False)])
    np.testing.assert_allclose(result["activation"][0, :6], means / means.max(1)[:, None], 1e-3)


def test_composition_sets_the_population_against_its_parent(tmp_path):
    options = {"populations": ["A+", "C+", "A+ B+"], "tsne": True, "cells": 100}

    result = explained(small_cohort(tmp_path), [A_NOT_B], options=options).sel(direction="rising")

    assert result["parent"] == "A+"
    np.testing.assert_allclose(result["composition"], [1, 0.5, 0], atol=0.05)
    np.testing.assert_allclose(result["parent_composition"], [1, 0.5, 0.55], atol=0.05)
    assert (result["named_q"] < 1e-6).to_numpy().tolist() == [True, False, False]
    assert (result["within_p"] < 1e-4).to_numpy().tolist() == [True, True, False]
    assert result["tsne"].shape == (100, 2)


def test_the_hipc_populations_are_those_that_the_markers_allow():
    full = "CD3 CD4 CD8 CD14 CD16 CD19 CD20 CD24 CD25 CD27 CD33 CD38 CD45RA CD56 CD127 CCR7 TCRγδ"

    assert len(hipc_rules(full.split())) == 24
    assert list(hipc_rules(["CD3e", "CD8a", "CD16"])) == ["T", "CD8 T"]


@pytest.mark.parametrize("n_cells", [1, 3000])
def test_one_sample_with_one_usable_cell_of_one_marker(tmp_path, monkeypatch, n_cells):
    monkeypatch.setattr("cytoscale.verbs.explain.subsample.SUBSAMPLE_CELLS", 10)
    cells = np.full((n_cells, 1), np.nan)
    cells[0] = 3
    cohort = ingest_arrays(tmp_path, {"only": cells}, "A")
    model = save_model([gate_network([1])] * 2, cohort, tmp_path / "model.npz")

    result = cohort.explain(model=model, inside=True, delta_y="sampled", cutoffs="silhouette")

    assert "no population" in explain.describe(result)
    assert cohort.dataset["delta_y"][0, 0] == 0
    assert len(explain.tables(result)["marker_importance"]) == 5
