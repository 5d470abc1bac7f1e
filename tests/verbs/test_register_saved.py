"""A saved registration is made to be shared."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal
from scipy.spatial import KDTree

from cytoscale.store import load_bundle
from tests import archive
from tests.archive import write
from tests.verbs.batches import QUICK, SWIFTREG, assert_aligned, design


def secret_study():
    sheet = design({"A": "x", "B": "x"}, 6)
    sheet = sheet.assign(sample="specimen" + sheet["sample"], subject="person" + sheet["subject"])
    return sheet.assign(age=np.arange(len(sheet)) * 7 % 13 + 40.125)


@pytest.mark.parametrize("method", [{}, SWIFTREG])
def test_the_file_holds_no_cell_name_outcome_or_path(make, tmp_path, method):
    cohort, file = make(secret_study()), tmp_path / "saved.npz"
    cohort.register(**method, out=file)
    saved = load_bundle(file)

    words = json.dumps(saved.attrs)
    for secret in ("specimen", "person", "healthy", "case", "status", ".125", '"A"', tmp_path.name):
        assert secret not in words
    assert list(saved.variables) == ["registration"]
    numbers = np.nan_to_num(saved["registration"].to_numpy(), neginf=0)
    runs = KDTree(np.unique(sliding_window_view(numbers, 4), axis=0))
    for values in ("raw", "registered"):
        cells = cohort.transformed(values).to_numpy().reshape(-1, 4)
        assert runs.query(cells)[0].min() > 1e-4


def test_a_template_carries_the_same_summaries(make, tmp_path):
    cohort = make(secret_study())
    cohort.register(out=tmp_path / "saved.npz")
    cohort.template(**QUICK, out=tmp_path / "template.npz")
    alone, within = (load_bundle(tmp_path / name) for name in ("saved.npz", "template.npz"))
    assert_array_equal(within["registration"], alone["registration"])
    assert within.attrs["registration"] == alone.attrs["registration"]


def test_a_later_batch_finds_its_control_by_the_alias(make, tmp_path):
    cohort, file = make(design({"A": "x", "B": "x"})), tmp_path / "saved.npz"
    cohort.register(out=file)
    later = make(design({"C": "x", "D": "y"}), "later")
    assert later.register(target=file)["anchor"].values.tolist() == ["control x", "consensus"]
    assert_aligned(cohort, later)


@pytest.mark.parametrize("name", ["registration", "swiftreg"])
def test_a_file_of_the_first_release_is_saved_again_without_its_cells(tmp_path, name):
    shutil.unpack_archive(
        Path(archive.__file__).with_name("format1.tar.xz"), tmp_path, filter="data"
    )
    old, new = tmp_path / f"{name}.npz", tmp_path / "new.npz"
    first, second = (write.ingest(tmp_path, "samples.csv", store) for store in ("first", "second"))
    first.register(target=old, out=new)
    second.register(target=new)
    assert_array_equal(second.dataset["registered"], first.dataset["registered"])
    was, now = (load_bundle(file).attrs["registration"] for file in (old, new))
    for secret in ("batch1", "case"):
        assert secret in json.dumps(was)
        assert secret not in json.dumps(now)
    for target in now["panels"][0]["targets"].values():
        assert set(target) == {"sizes", "means", "covariances", "curves"}
    later = write.ingest(tmp_path, "later.csv", "later").register(target=new)
    assert later["distance_after"].mean() < later["distance_before"].mean()
