import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.metrics import roc_auc_score

import cytoscale
from cytoscale import plots
from cytoscale.data.verdict import beats_chance
from cytoscale.errors import InputError, StoreError
from cytoscale.network.recipe import Recipe, paper_recipe
from cytoscale.store import Store, load_bundle, save_bundle
from cytoscale.verbs.explain import summary as explain
from cytoscale.verbs.predict import summary as predict
from cytoscale.verbs.train import splits
from cytoscale.verbs.train import summary as train
from cytoscale.verbs.train.evaluation import _thresholds
from tests.network.networks import ingest_arrays

MARKERS = ["CD3", "CD4", "CD8"]
PLACES = np.arange(48)
IS_CASE = PLACES // 4 % 2 == 1
STATUS = np.where(IS_CASE, "case", "healthy")
SHARES = np.where(IS_CASE, 0.3, 0.05) + PLACES / 480
NAMES = [f"s{place:02d}" for place in PLACES]
BATCHES = [f"b{place % 4}" for place in PLACES]


def ingest(folder, shares=SHARES, seed=0, sizes=200, order=slice(None), cd8_gains=1, **columns):
    """Ingest samples that differ in their share of CD4+ cells."""
    rng, cells = np.random.default_rng(seed), []
    for share, size, cd8_gain in np.broadcast(shares, sizes, cd8_gains):
        is_bright = rng.random((size, 3)) < [0.5, share, 0.3]
        cells.append(rng.normal(4 * is_bright, 0.4) * [1, 1, cd8_gain])
    named = dict(list(zip(NAMES, cells, strict=False))[order])
    return ingest_arrays(folder, named, MARKERS, **{k: list(v)[order] for k, v in columns.items()})


@pytest.fixture(scope="module", autouse=True)
def _brief_training():
    # Every fit has one batch size, so that few steps have to be compiled.
    brief = {"steps": 80, "batch_size": 4, "bag_size": 200}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splits, "robust_recipe", lambda *_: Recipe(**brief | {"batch_size": 12}))
        patch.setattr(splits, "paper_recipe", lambda *sizes: replace(paper_recipe(*sizes), **brief))
        yield


SHEET = {
    "status": [*STATUS[:40], *[""] * 7, "standard"],
    "control": PLACES == 47,
    "batch": BATCHES,
    "subject": [*NAMES[:46], NAMES[0], "standard"],
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    cohort = ingest(folder, **SHEET)
    cohort.train("Status", workers=2, out=folder / "model.npz")
    return cohort


def test_controls_and_blank_outcomes_stay_out_of_training(trained):
    model = trained.result("train")

    assert model["label"].to_series().to_dict() == dict(zip(NAMES[:40], IS_CASE, strict=False))
    assert "High scores stand for 'case'" in train.describe(model)


def test_the_model_calls_unseen_samples_and_marks_the_others(trained):
    predictions = trained.predict()

    scores, is_case = predictions["score"][40:], STATUS[40:] == "case"
    threshold = trained.result("train")["threshold"][0].item()
    assert scores[~is_case].max() < scores[is_case].min()
    assert scores[~is_case].median() + 0.1 < threshold < scores[is_case].median() - 0.1
    assert predictions["call"][40:].eq("case").equals(scores > threshold)
    assert np.flatnonzero(predictions["in_training"]).tolist() == [*range(40), 46]
    assert np.flatnonzero(predictions["held_out"].notna()).tolist() == list(range(40))


def test_held_out_scores_come_from_the_network_that_never_saw_the_batch(trained, tmp_path):
    model = trained.result("train")
    (unseen,) = np.flatnonzero(~model["trained"].sel(sample="s01"))
    save_bundle(model.isel(member=[unseen]), tmp_path / "one.npz")

    alone = trained.predict(model=tmp_path / "one.npz", name="one")[:40]

    fold = alone[~alone["in_training"]]
    assert fold["sample"].tolist() == NAMES[1:40:4]
    np.testing.assert_allclose(fold["score"], fold["held_out"], atol=1e-5)
    auroc = model["estimate"].sel(predictor="network", measure="AUROC")
    assert auroc == pytest.approx(roc_auc_score(IS_CASE[:40], model["held_out"]))
    assert auroc > 0.95


def assert_names_nobody(path):
    with np.load(path) as arrays:
        text = " ".join(str(array.tolist()) for array in arrays.values())
    assert not re.search(r"\b(s\d\d|b\d|standard)\b", text)
    assert path.parent.name not in text


def test_the_saved_file_holds_the_networks_and_nothing_of_any_sample(trained):
    model, path = trained.result("train"), trained.path.parent / "model.npz"

    saved = load_bundle(path)

    xr.testing.assert_equal(saved["weights_0"], model["weights_0"])
    by_sample = [name for name, each in saved.variables.items() if 40 in each.shape]
    assert by_sample == ["seen", "seen_subject"]
    assert saved["seen_subject"].to_series().is_monotonic_increasing
    assert saved["seen"].to_numpy().tolist() == sorted(model["checksum"].to_numpy())
    assert_names_nobody(path)


def test_the_store_that_trained_a_saved_model_knows_its_folds(trained):
    path = trained.path.parent / "model.npz"

    pd.testing.assert_frame_equal(trained.predict(model=path, name="saved"), trained.predict())


def test_another_store_knows_the_training_files_and_their_subjects(trained, tmp_path):
    path = trained.path.parent / "model.npz"
    other = ingest(tmp_path, subject=[*range(45), 7, 44, "s03"], status=SHEET["status"])

    table = other.predict(model=path)

    assert np.flatnonzero(table["in_training"]).tolist() == [*range(40), 45, 47]
    assert table["held_out"].isna().all()
    np.testing.assert_allclose(table["score"], trained.predict()["score"])
    explained = other.explain(model=path, repeats=1)
    assert not explained["confirms"].any()
    assert "--keep-samples" in explain.describe(explained)


def test_a_store_that_has_grown_still_knows_the_folds_of_its_saved_model(tmp_path):
    path = tmp_path / "model.npz"
    model = ingest(tmp_path, SHARES[:40], status=STATUS[:40]).train("status", folds=2, out=path)

    table = ingest(tmp_path, status=STATUS).predict(model=path)

    np.testing.assert_array_equal(table["held_out"], [*model["held_out"], *[np.nan] * 8])


def test_only_a_named_test_is_missing_from_the_samples_that_a_saved_model_saw(trained, tmp_path):
    path, brief = tmp_path / "model.npz", {"recipe": "paper", "epochs": 1, "name": "brief"}

    trained.train("status", out=path, **brief)
    assert len(load_bundle(path)["seen"]) == 40

    model = trained.train("status", out=path, test="batch=b0", **brief)
    untested = model["checksum"].drop_sel(sample=NAMES[:40:4])
    assert set(load_bundle(path)["seen"].to_numpy()) == set(untested.to_numpy())


def test_the_record_of_samples_is_saved_on_request(trained, tmp_path):
    trained.train("status", out=tmp_path / "own.npz", keep_samples=True)

    assert load_bundle(tmp_path / "own.npz").identical(trained.result("train"))


def test_a_model_that_needs_the_names_of_batches_is_not_saved_unasked(trained, tmp_path):
    with pytest.raises(InputError, match=r"reads the column batch.*keep_samples=True"):
        trained.train("status", covariates="Batch", out=tmp_path / "model.npz")


@pytest.mark.parametrize("tube", [{"samples": "tube=T"}, {"gate": "lymphocytes"}])
def test_one_tube_is_trained_on_and_the_other_is_left_out_by_name(tmp_path, tube):
    ingest(tmp_path / "first")
    rng = np.random.default_rng(0)
    other = {f"other{i}": rng.normal(4 * (rng.random((200, 1)) < 0.5), 0.4) for i in range(2)}
    ingest_arrays(tmp_path / "second", other, MARKERS[:1])
    sheet = pd.concat(pd.read_csv(tmp_path / each / "samples.csv") for each in ("first", "second"))
    sheet = sheet.assign(status=[*STATUS, "case", "healthy"], tube=["T"] * 48 + ["B"] * 2)
    cohort = cytoscale.ingest(sheet, tmp_path / "s.zarr", panel=tmp_path / "first/panel.csv")
    cohort.gate("lymphocytes: CD8>-9")

    model = cohort.train("status", folds=2, **tube)

    assert list(model.indexes["marker"]) == MARKERS
    assert cohort.predict()["score"].isna().tolist() == [False] * 48 + [True] * 2
    note = "missing or unstained: other0, other1."
    assert predict.describe(Store(cohort.path).load("predict")).endswith(note)
    assert note in explain.describe(cohort.explain(repeats=1))


def test_an_absent_stain_is_neither_trained_on_nor_scored(tmp_path):
    is_blank = PLACES % 4 == 3
    cohort = ingest(tmp_path, cd8_gains=np.where(is_blank, 0.01, 1), status=STATUS, batch=BATCHES)
    cohort.register()
    stained = [name for name, blank in zip(NAMES, is_blank, strict=True) if not blank]

    assert list(cohort.train("status", folds=2).indexes["marker"]) == ["CD3", "CD4"]
    with pytest.raises(InputError, match="CD8 is unstained in s03"):
        cohort.train("status", markers=MARKERS)
    assert list(cohort.train("status", folds=2, samples=stained).indexes["marker"]) == MARKERS
    assert cohort.predict()["score"].isna().tolist() == is_blank.tolist()
    assert "unstained: s03" in explain.describe(cohort.explain(repeats=1))


@pytest.mark.parametrize("option", ["outcome", "covariates", "visits"])
def test_a_stray_word_among_numbers_is_named(option, tmp_path):
    numbers = [*PLACES[:5], "pending", *PLACES[6:]]
    cohort = ingest(tmp_path, sizes=5, status=STATUS, subject=NAMES, number=numbers)

    with pytest.raises(InputError, match="'number' holds numbers, but also 'pending' for s05"):
        cohort.train(**{"outcome": "status", option: "number"})


def test_workers_and_sheet_order_do_not_change_the_model(trained, tmp_path):
    cohort = ingest(tmp_path, order=slice(None, None, -1), **SHEET)

    cohort.train("status", positive="CASE", workers=1)

    xr.testing.assert_identical(cohort.result("train"), trained.result("train"))


def test_a_changed_outcome_makes_the_model_stale(trained):
    ingest(trained.path.parent, **SHEET | {"status": STATUS})
    try:
        with pytest.raises(StoreError, match="column 'status' has changed"):
            trained.predict()
    finally:
        ingest(trained.path.parent, **SHEET)


@pytest.mark.parametrize(
    ("header", "split"), [("subject", None), ("patient_id", None), ("Donor ID", "donor id")]
)
def test_a_subjects_repeated_samples_cannot_pass_for_skill(tmp_path, header, split):
    subjects = PLACES // 3
    shares = np.linspace(0.05, 0.9, 16)[subjects]
    cohort = ingest(tmp_path, shares, ill=subjects % 2, batch=BATCHES, **{header: subjects})

    model = cohort.train("ill", split=split)

    assert model.attrs["split"] == "subject"
    assert model["subject"].to_numpy().tolist() == list(map(str, subjects))
    assert (model["trained"].groupby(model["subject"]).std() == 0).all()
    assert "not predict the outcome clearly" in train.describe(model)
    assert f"Subjects are those of the column {header.lower()!r}" in train.describe(model)


def test_an_outcome_that_follows_cell_count_is_pointed_out(tmp_path):
    model = ingest(tmp_path, status=STATUS, sizes=150 + 100 * IS_CASE).train("status", folds=2)

    assert model["estimate"].sel(predictor="batch and cell count", measure="AUROC") == 1
    assert "Batch and cell count alone predict" in train.describe(model)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"batch": PLACES // 4}, "'batch', which explains 100% of whether a sample is 'case'"),
        ({"Site ID": IS_CASE ^ (PLACES == 0), "batch": BATCHES}, "'site id', which explains 92%"),
        ({"batch": PLACES % 2, "study": PLACES % 2 ^ IS_CASE}, "'batch' and 'study', which"),
        ({"batch": PLACES // 24, "status": PLACES // 24 * 100 + PLACES}, "99% of its value"),
        ({"batch": PLACES < 8, "status": np.where(PLACES < 8, "odd", STATUS)}, "is 'odd'"),
    ],
)
def test_an_outcome_that_batch_or_site_all_but_determines_is_refused(columns, message, tmp_path):
    cohort = ingest(tmp_path, sizes=5, **{"status": STATUS} | columns)

    with pytest.raises(InputError, match=f"confounded with .*{message}.*ignore_batch=True"):
        cohort.train("status")


def test_the_override_trains_across_batches_and_says_so(tmp_path):
    model = ingest(tmp_path, status=STATUS, site=STATUS).train("status", folds=2, ignore_batch=True)

    assert beats_chance(model)
    assert "Batch and cell count alone predict" in train.describe(model)
    assert "With --ignore-batch" in train.describe(model)


def test_a_network_that_has_learnt_the_site_does_not_pass_for_a_prediction(tmp_path):
    at_second_site = PLACES // 24 == 1
    shares = np.where(at_second_site, 0.5, 0.1)
    is_ill = at_second_site ^ np.isin(PLACES % 24, [1, 8, 15])
    cohort = ingest(
        tmp_path, shares, ill=is_ill.astype(int), batch=PLACES // 8, site=at_second_site
    )

    model = cohort.train("ill")

    assert model.attrs["split"] == "batch"
    assert (model["estimate"].sel(measure="AUROC") > 0.7).all()
    assert not beats_chance(model)
    assert model["p_value"].sel(predictor="batch and cell count") > 0.05


def test_the_verdict_is_the_ranking_within_batches(trained):
    model = trained.result("train")

    row = train.tables(model)["within_batches"].set_index("predictor").loc["network"]

    each = [roc_auc_score(IS_CASE[b:40:4], model["held_out"][b::4]) for b in range(4)]
    assert row["estimate"] == pytest.approx(np.mean(each))
    assert 0.5 < row["low"] < 0.9
    assert "predicts the outcome better than chance. Within batches" in train.describe(model)


def test_test_outcomes_change_neither_the_choice_nor_the_weights_nor_the_threshold(tmp_path):
    flipped = np.where(IS_CASE ^ (PLACES % 4 == 3), "case", "healthy")
    cohort = ingest(tmp_path, status=STATUS, flipped=flipped, batch=BATCHES)

    first, second = (
        cohort.train(outcome, test="batch=b3", learning_rate=[1e-6, 0.03], baselines="cytodx")
        for outcome in ("status", "flipped")
    )

    for name in "grid_loss", "weights_0", "threshold", "prediction":
        rivals = {"predictor": ["network", "CytoDx"]}
        xr.testing.assert_equal(first.sel(rivals)[name], second.sel(rivals)[name])
    assert first.attrs["chosen"] == {"learning_rate": 0.03}
    assert list(first["tested"]) == NAMES[3::4]
    assert first["estimate"].sel(predictor=["network", "CytoDx"], measure="AUROC").min() > 0.9
    assert second["estimate"][0, 0] < 0.1
    assert plots.grid_search(first).get_yticklabels()[0].get_text() == "learning_rate 0.03"


def test_the_papers_recipe_is_one_network_chosen_on_a_validation_study(trained, caplog):
    model = trained.train("status", recipe="paper", test="batch=b0", name="paper")

    parts = model["part"][0].to_series().groupby(BATCHES[:40]).unique()
    assert sorted(parts.map(tuple)) == [("test",), ("train",), ("train",), ("validation",)]
    warning = "needs about 200 training samples, and has 20"
    assert warning in train.describe(model)
    assert any(warning in each.message for each in caplog.records if each.levelname == "WARNING")
    assert "needs about" not in train.describe(trained.result("train"))
    assert list(model["held_out"].dropna("sample")["sample"]) == NAMES[:40:4]
    assert [line.get_label() for line in plots.loss_curves(model).lines] == [
        "training",
        "validation",
    ]


def test_several_classes_get_a_probability_each(tmp_path):
    grade = np.array(["low", "mid", "$top$"])[PLACES % 3]
    cohort = ingest(tmp_path, 0.03 + 0.3 * (PLACES % 3), grade=grade)

    model = cohort.train("grade", positive="mid", folds=2, repeats=2, epochs=150)

    table = cohort.predict()
    assert (table["call"] == grade).mean() > 0.9
    np.testing.assert_allclose(table.filter(like="probability_").sum(axis=1), 1)
    np.testing.assert_array_equal(table["score"], table["probability_mid"])
    assert (model["by_repeat"][0] > 0.9).values.tolist() == [True, True]
    assert len(train.tables(model)["test_predictions"]) == 2 * 48 * 3
    plots.split_shares(model).figure.canvas.draw()


def test_a_continuous_outcome_is_predicted_in_its_units_from_cells_and_covariates(tmp_path):
    sex = np.array(["f", "m"])[PLACES % 2]
    titre = 1000 + 400 * SHARES + 100 * (sex == "m")
    cohort = ingest(tmp_path, titre=titre, sex=[*sex[:-1], ""])

    model = cohort.train("titre", covariates="sex", folds=2)

    r2 = model["estimate"].sel(measure="R²").to_series()
    assert r2["network"] > 0.75 > r2["covariates"] > 0.25
    assert np.abs(cohort.predict()["score"] - titre)[:-1].mean() < 25
    assert "R² on 48 samples" in train.describe(model)
    np.testing.assert_allclose(
        plots.held_out_scores(model).collections[0].get_offsets()[:, 0], titre
    )
    with pytest.raises(InputError, match="needs classes"):
        plots.roc(model)


def test_visits_show_a_change_that_no_single_one_does(tmp_path):
    subjects, rises = PLACES // 2, PLACES // 2 % 2
    middle = np.linspace(0.2, 0.7, 24)[subjects]
    shares = middle + 0.12 * (2 * rises - 1) * (2 * (PLACES % 2) - 1)
    when = ["pre", "post"] * 24
    outcome = np.where(PLACES % 2, rises.astype(str), "")
    cohort = ingest(
        tmp_path, shares[:-2], rises=outcome[:-2], subject=subjects[:-2], when=when[:-2]
    )

    with pytest.raises(InputError, match="visit_order"):
        cohort.train("rises", visits="when")
    model = cohort.train("rises", visits="when", visit_order=["pre", "post"], folds=3)

    assert model.sizes["tested"] == 23
    assert model["estimate"][0, 0] > 0.9
    scores = cohort.predict()["score"].to_numpy()
    np.testing.assert_allclose(scores[::2], scores[1::2])
    assert roc_auc_score(rises[:-2], scores) > 0.9
    page = cohort.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert "over the visits in when (" in page
    assert "judged by a rank test, with" in page


def test_a_pretrained_model_lends_its_cell_layers_but_not_to_its_own_samples(trained, tmp_path):
    source = trained.path.parent / "model.npz"

    model = ingest(tmp_path, seed=1, ill=1 - IS_CASE).train(
        "ill", pretrained=source, folds=4, epochs=100
    )

    np.testing.assert_allclose(model["weights_1"], trained.result("train")["weights_1"], atol=1e-6)
    assert model["estimate"][0, 0] > 0.95
    with pytest.raises(InputError, match="has already seen s00"):
        trained.train("status", pretrained=source)
    with pytest.raises(InputError, match="Leave out `width`"):
        trained.train("status", pretrained=source, width=3)


def test_a_model_remembers_the_samples_behind_its_pretrained_one(trained, tmp_path):
    later, source = tmp_path / "later.npz", trained.path.parent / "model.npz"
    ingest(tmp_path, seed=1, ill=1 - IS_CASE).train(
        "ill", pretrained=source, folds=4, epochs=1, out=later
    )

    predictions = trained.predict(model=later, name="later")

    assert np.flatnonzero(predictions["in_training"]).tolist() == [*range(40), 46]
    with pytest.raises(InputError, match="has already seen s00"):
        trained.train("status", pretrained=later)


def test_curves_leave_the_model_alone_and_keep_the_telling_marker(trained):
    model = trained.train("status", curves=["samples", "markers"], name="curves")

    tables = train.tables(model)
    xr.testing.assert_equal(model["weights_0"], trained.result("train")["weights_0"])
    assert tables["sample_curve"]["samples"].tolist() == [4, 8, 12, 16, 20]
    assert tables["marker_curve"]["markers"].tolist() == [3, 2, 1]
    assert json.loads(tables["marker_curve"]["kept"].iloc[-1]) == ["CD4"]
    assert plots.sample_curve(model).lines[0].get_ydata()[-1] > 0.9
    assert plots.marker_curve(model).texts[0].get_text().endswith("1: CD4")


def test_figures_show_the_evaluation(trained):
    model = trained.result("train")
    auroc, auprc = model["estimate"].to_numpy()[0, :2]

    assert f"network ({auroc:.2f})" in plots.roc(model).get_legend_handles_labels()[1]
    assert f"network ({auprc:.2f})" in plots.precision_recall(model).get_legend_handles_labels()[1]
    assert plots.calibration(model).lines[1].get_ydata().mean() == pytest.approx(0.5)
    assert plots.predictor_comparison(model).collections[1].get_offsets()[0, 0] == auroc
    np.testing.assert_array_equal(plots.subject_overlap(model).images[0].get_array(), np.eye(4))
    with pytest.raises(InputError, match=r'curves=\["samples"\]'):
        plots.sample_curve(model)


def test_an_outcome_that_a_consensus_has_flattened_is_refused(tmp_path):
    batches, path = np.repeat(["b0", "b1"], 24), tmp_path / "model.npz"
    cohort = ingest(tmp_path, batch=batches, subject=NAMES, status=STATUS)
    cohort.register()
    cohort.train("status", folds=2, out=path)
    assert_names_nobody(path)
    is_case = (PLACES // 24 == 1) ^ (PLACES % 8 == 0)
    cohort = ingest(
        tmp_path, batch=batches, subject=NAMES, status=np.where(is_case, "case", "healthy")
    )

    with pytest.raises(InputError, match="not balanced over the batches"):
        cohort.train("status")
    for verb in cohort.predict, cohort.explain:
        with pytest.raises(InputError, match="not balanced over the batches"):
            verb(model=path)
    unknown = ingest(tmp_path, batch=batches, subject=NAMES, status=[""] * 48)
    assert unknown.predict(model=path)["score"].notna().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcome": "staus"}, "Did you mean 'status'"),
        ({"covariates": "status"}, "cannot be a covariate"),
        ({"split": "status"}, "cannot be split by status"),
        ({"test": "status=case"}, "cannot be split by subject"),
        ({"test": "s44"}, "No sample of s44 has an outcome"),
        ({"fine_tune": True}, "`pretrained`"),
    ],
)
def test_unusable_options_are_refused_with_the_cure(trained, options, message):
    with pytest.raises(InputError, match=message):
        trained.train(**{"outcome": "status"} | options)


def test_copies_of_a_file_are_refused(tmp_path):
    cells = {f"s{i}": np.random.default_rng(i % 7).normal(size=(40, 2)) for i in range(8)}

    with pytest.raises(InputError, match=r"the same events(.|\n)*s0, s7"):
        ingest_arrays(tmp_path, cells, ["CD3", "CD4"], ill=[1, 0] * 4).train("ill")


def test_samples_without_usable_cells_do_not_count(tmp_path):
    cells = {f"s{i}": np.random.default_rng(i).normal(size=(40, 2)) for i in range(6)}
    cells["s0"][:20, 0] = cells["s0"][20:, 1] = np.nan
    cohort = ingest_arrays(tmp_path, cells, ["CD3", "CD4"], ill=[1, 0] * 3)

    with pytest.raises(InputError, match="has 2 of '1'"):
        cohort.train("ill")


def test_a_network_that_learnt_nothing_does_not_put_the_threshold_out_of_reach():
    is_case, tested = np.tile([True, False], 8), np.repeat(np.eye(4, dtype=bool), 4, axis=1)
    scores = np.array([np.where(is_case, 0.9, 0.1)] * 3 + [np.full(16, 0.8)])
    scores[3, is_case] -= 0.01
    _, threshold = _thresholds(is_case, scores[:, :, None], np.zeros_like(tested), tested)
    assert threshold == pytest.approx((3 * 0.5 + 0.795) / 4)
    assert np.array_equal(scores.mean(axis=0) > threshold, is_case)
