import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from cytoscale.data import models
from cytoscale.errors import InputError, StoreError
from cytoscale.store import Store, load_bundle, save_bundle
from cytoscale.store.layout import bundle_of
from cytoscale.verbs.predict import summary as predict
from tests.network.networks import ingest_arrays, naive_score, random_network, save_model

MARKERS = ["CD3", "CD4", "CD8"]
ENSEMBLE = [random_network(np.random.default_rng(seed), 3) for seed in range(2)]


@pytest.fixture(scope="module")
def cells():
    rng = np.random.default_rng(0)
    sizes = {"long": 70_000, "tiny": 1, "broken": 300, "empty": 0}
    cells = {name: rng.normal(rng.normal(size=3), 1, (size, 3)) for name, size in sizes.items()}
    cells["long"][66_000:] += 5
    cells["broken"][::3, 1] = np.nan
    return cells


@pytest.fixture
def uneven(cells, tmp_path):
    return ingest_arrays(tmp_path / "uneven", cells, MARKERS)


@pytest.fixture
def model(uneven, tmp_path):
    return save_model(ENSEMBLE, uneven, tmp_path / "model.npz", trained_on=["broken"])


def test_scores_come_from_every_usable_cell(uneven, model, cells, tmp_path):
    uneven.predict(model=model, out=tmp_path / "new" / "predictions.csv")

    table = pd.read_csv(tmp_path / "new" / "predictions.csv")
    assert list(table) == ["sample", "score", "in_training", "n_cells", "held_out", "call"]
    found = table.set_index("sample")["score"]
    for name in ("long", "tiny", "broken"):
        usable = cells[name][~np.isnan(cells[name]).any(axis=1)]
        assert found[name] == pytest.approx(naive_score(ENSEMBLE, usable), abs=1e-5)
    assert np.isnan(found["empty"])
    assert "no score: empty" in predict.describe(Store(uneven.path).load("predict"))


@pytest.fixture
def pooled_blocks(monkeypatch):
    """The blocks that have been pooled so far."""
    blocks = []
    pool_cells = models.pool_cells
    monkeypatch.setattr(models, "pool_cells", lambda *given: blocks.append(1) or pool_cells(*given))
    return blocks


def test_explain_gives_the_same_from_the_pools_of_predict(uneven, model, pooled_blocks):
    alone = uneven.explain(model=model)
    uneven.remove("explain")
    uneven.predict(model=model, name="scores")
    pooled_blocks.clear()

    helped = uneven.explain(model=model)

    assert not pooled_blocks
    xr.testing.assert_identical(helped, alone)
    uneven.remove("predict.scores")
    assert not Store(uneven.path).why_stale("explain")


@pytest.mark.parametrize("change", ["model", "cells", "gate", "redrawn gate", "release", "damage"])
def test_explain_takes_no_other_pools(uneven, model, cells, change, pooled_blocks, monkeypatch):
    uneven.gate("T: CD3>-9")
    with monkeypatch.context() as patch:
        if change == "release":
            patch.setattr("cytoscale.verbs.predict.run.pools_key", lambda *_: None)
        uneven.predict(model=model, gate="T")
    if change == "model":
        model = save_model(ENSEMBLE[::-1], uneven, model)
    elif change == "cells":
        ingest_arrays(uneven.path.parent, cells | {"tiny": np.ones((2, 3))}, MARKERS)
        uneven.gate("T: CD3>-9")
    elif change == "redrawn gate":
        uneven.gate("T: CD3>-1", replace=True)
    elif change == "damage":
        (uneven.path / bundle_of("predict")).write_bytes(b"lost")
    pooled_blocks.clear()

    uneven.explain(model=model, gate=None if change == "gate" else "T")

    assert pooled_blocks


def test_training_samples_are_known_by_their_cells_not_their_names(model, cells, tmp_path):
    renamed = {"renamed": cells["broken"], "broken": cells["tiny"]}

    table = ingest_arrays(tmp_path / "other", renamed, MARKERS).predict(model=model)

    assert table.set_index("sample")["in_training"].to_dict() == {"renamed": True, "broken": False}


def test_markers_are_matched_by_name(model, cells, tmp_path):
    other = ingest_arrays(tmp_path / "other", {"tiny": cells["tiny"][:, ::-1]}, MARKERS[::-1])

    score = other.predict(model=model)["score"].item()

    assert score == pytest.approx(naive_score(ENSEMBLE, cells["tiny"]), abs=1e-5)


def test_a_store_that_lacks_a_marker_is_refused(model, cells, tmp_path):
    other = ingest_arrays(tmp_path / "other", {"tiny": cells["tiny"][:, :2]}, MARKERS[:2])

    with pytest.raises(InputError, match="no marker 'CD8'"):
        other.predict(model=model)


def test_a_model_of_registered_values_is_not_given_raw_ones(uneven, model):
    dataset = load_bundle(model)
    dataset.attrs["values"]["kind"] = "registered"
    save_bundle(dataset, model)

    with pytest.raises(InputError, match="fitted on registered values"):
        uneven.predict(model=model, values="raw")


def test_predicting_before_training_names_the_cure(uneven):
    with pytest.raises(StoreError, match=r"Run `cohort\.train\(\)` first"):
        uneven.predict()


def test_a_saved_model_is_used_without_tensorflow(uneven, model):
    script = (
        "import sys, cytoscale; cohort = cytoscale.open(sys.argv[1]);"
        "cohort.predict(model=sys.argv[2]); cohort.explain(model=sys.argv[2]);"
        "sys.exit('tensorflow' in sys.modules)"
    )

    assert subprocess.run([sys.executable, "-c", script, uneven.path, model]).returncode == 0
