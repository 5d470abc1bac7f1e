"""A new verb needs one folder, and one line in the registry."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cytoscale
from cytoscale import registry
from cytoscale.cli import main
from cytoscale.fcs import open_fcs
from tests.fcs.files import put


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """Register the verb in tests/brightness, and return a.fcs's values at a power of 2."""
    packages = list(registry.PACKAGES)
    packages.insert(packages.index("cytoscale.verbs.export"), "tests.brightness")
    monkeypatch.setattr(registry, "PACKAGES", packages)
    monkeypatch.chdir(tmp_path)
    events = put(Path("fcs/a.fcs"), events=300)
    return np.arcsinh(events[:, 1:] / 150).mean(axis=1) ** 2


def test_the_new_verb_is_a_command(expected, capsys):
    assert main(["ingest", "fcs", "s.zarr"]) == 0
    for _ in range(2):
        assert main(["brightness", "s.zarr", "--power", "2"]) == 0
    assert "brightness (already done): The mean is" in capsys.readouterr().out
    cohort = cytoscale.open("s.zarr")
    assert_allclose(cohort.cells()["brightness"], expected, rtol=1e-5)
    assert_allclose(cohort.result("brightness")["mean"], [expected.mean()], rtol=1e-5)


def test_the_new_verb_is_in_a_study_its_exports_and_its_report(expected):
    anndata = pytest.importorskip("anndata")
    study = 'store = "s.zarr"\n[ingest]\ninput = "fcs"\n[brightness]\npower = 2\n'
    for format in ("fcs", "csv", "h5ad", "tables"):
        study += f'[[export]]\ndir = "out/{format}"\nformat = "{format}"\n'
    Path("study.toml").write_text(study)
    cytoscale.run("study.toml")

    fcs = open_fcs("out/fcs/a.fcs")
    assert fcs.channels[-1].name == "brightness"
    assert_allclose(fcs.read(0, 300)[:, -1], expected, rtol=1e-5)
    assert_allclose(pd.read_csv("out/csv/a.csv")["brightness"], expected, rtol=1e-5)
    assert_allclose(anndata.read_h5ad("out/h5ad/s.h5ad").obs["brightness"], expected, rtol=1e-5)
    assert_allclose(pd.read_csv("out/tables/brightness.csv")["mean"], [expected.mean()], rtol=1e-5)
    assert f"The mean is {expected.mean():.3g}" in Path("report.html").read_text(encoding="utf-8")


def test_the_docs_list_every_per_cell_result_as_it_is_declared():
    page = (Path(__file__).parents[1] / "docs/store.md").read_text(encoding="utf-8")
    for name, dtype, meaning, *_ in registry.cell_variables().values():
        fill = "NaN" if dtype.startswith("float") else "-1"
        assert f"| `{name}` | sample, cell | {dtype}, {fill} | {meaning} |" in page


def test_every_folder_of_verbs_is_registered():
    folders = Path(cytoscale.__file__).parent.glob("verbs/*/__init__.py")
    assert {file.parent.name for file in folders} <= registry.verbs().keys()
