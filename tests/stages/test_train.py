import numpy as np
import pandas as pd
import pytest
import xarray as xr

import cytoscale
from cytoscale.cnn.recipe import Recipe
from cytoscale.errors import InputError, StoreError
from cytoscale.stages import train
from cytoscale.stages.outcomes import binary_outcome
from cytoscale.store import load_bundle
from tests.cnn.networks import ingest_arrays

UNSEEN = [f"donor{number:03d}" for number in range(19, 25)]


def ingest_sheet(sheet, study, store):
    sheet = sheet.assign(file=[str(study / file) for file in sheet["file"]]).reset_index()
    return cytoscale.ingest(sheet, store, panel=study / "panel.csv")


@pytest.fixture(scope="module", autouse=True)
def _brief_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(train, "robust_recipe", lambda _: Recipe(steps=200, bag_size=800))
        yield


@pytest.fixture(scope="module")
def sheet(simulation):
    sheet = simulation.sheet.copy()
    sheet.loc[UNSEEN, "status"] = ""
    sheet.loc[sheet["control"] == "yes", "status"] = "standard"
    return sheet


@pytest.fixture(scope="module")
def trained(sheet, study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    cohort = ingest_sheet(sheet, study, folder / "study.zarr")
    cohort.train("Status", workers=2, out=folder / "model.npz")
    return cohort


def test_controls_and_blank_outcomes_stay_out_of_training(trained, sheet):
    model = trained.result("train")

    expected = sheet["status"][sheet["status"].isin(["case", "healthy"])] == "case"
    assert model["label"].to_series().to_dict() == expected.to_dict()
    assert "High scores stand for 'case'" in train.describe(model)


def test_the_model_ranks_unseen_samples_and_marks_the_others(trained, simulation):
    predictions = trained.predict().set_index("sample")

    unseen = predictions.loc[UNSEEN, "score"].groupby(simulation.sheet["status"])
    assert unseen.min()["case"] > unseen.max()["healthy"]
    assert list(predictions.index[predictions["in_training"]]) == list(simulation.sheet.index[:18])


def test_the_saved_file_is_the_stores_model(trained):
    xr.testing.assert_identical(
        load_bundle(trained.path.parent / "model.npz"), trained.result("train")
    )


def test_workers_and_sheet_order_do_not_change_the_model(trained, sheet, study, tmp_path):
    cohort = ingest_sheet(sheet[::-1], study, tmp_path / "reversed.zarr")

    cohort.train("status", positive="CASE", workers=1)

    xr.testing.assert_identical(cohort.result("train"), trained.result("train"))


def test_a_changed_outcome_makes_the_model_stale(trained, sheet, study):
    ingest_sheet(sheet.replace({"status": {"": "case"}}), study, trained.path)
    try:
        with pytest.raises(StoreError, match="column 'status' has changed"):
            trained.predict()
    finally:
        ingest_sheet(sheet, study, trained.path)


def test_an_unknown_column_gets_a_suggestion(cohort):
    with pytest.raises(InputError, match="Did you mean 'status'"):
        cohort.train("staus")


def test_samples_without_usable_cells_do_not_count(tmp_path):
    cells = {f"s{i}": np.random.default_rng(i).normal(size=(40, 2)) for i in range(6)}
    cells["s0"][:20, 0] = cells["s0"][20:, 1] = np.nan
    cohort = ingest_arrays(tmp_path, cells, ["CD3", "CD4"], ill=[1, 0] * 3)

    with pytest.raises(InputError, match="has 2 of '1'"):
        cohort.train("ill")


def column(*values):
    return pd.Series(values * 3, name="group")


@pytest.mark.parametrize(
    ("positive", "negative"), [("Yes", "No"), ("1", "0"), ("TRUE", "FALSE"), ("case", "healthy")]
)
def test_the_positive_class_of_a_plain_pair_is_inferred(positive, negative):
    outcome = binary_outcome(column(negative, "", positive), None)

    assert (outcome.positive, outcome.negative) == (positive, negative)
    assert outcome.labels.tolist() == [0, 1] * 3


def test_a_stated_positive_class_overrules_the_usual_one():
    assert binary_outcome(column("yes", "no"), "no").labels.tolist() == [0, 1] * 3


@pytest.mark.parametrize(
    ("values", "positive", "message"),
    [
        (column("old", "young"), None, "Say with --positive"),
        (column("1", "2"), None, "Say with --positive"),
        (column("old", "young"), "yuong", "Did you mean 'young'"),
        (column("a", "b", "c"), "a", r"has 3 \(a, b, c\)"),
        (column("a", ""), "a", r"has 1 \(a\)"),
        (column(""), None, "has none"),
        (column("yes", "no")[:5], None, "at least 3 samples of each class.* 2 of 'no'"),
    ],
)
def test_unusable_outcomes_are_refused_with_the_cure(values, positive, message):
    with pytest.raises(InputError, match=message):
        binary_outcome(values, positive)
