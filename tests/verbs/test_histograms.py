import numpy as np
from numpy.testing import assert_allclose

import cytoscale
from cytoscale.data import histograms
from cytoscale.simulate import Simulation
from cytoscale.store import CellArray
from tests.fcs.files import put


def test_histograms_are_numpys_before_and_after_registration(cohort):
    cohort.register()
    found = cohort.histograms().sel(sample="donor002", marker="CD4")
    centres = found["centre"].to_numpy()
    half = (centres[1] - centres[0]) / 2
    for kind in ("raw", "registered"):
        cells = cohort.transformed(kind).sel(sample="donor002", marker="CD4").to_numpy()
        counts = np.histogram(cells, np.r_[centres - half, centres[-1] + half])[0]
        assert counts.sum() > 0.99 * np.isfinite(cells).sum()
        assert_allclose(found.sel(values=kind), counts / counts.sum(), atol=1e-3)


def test_a_marker_that_a_sample_lacks_is_missing_only_there(tmp_path):
    put(tmp_path / "a.fcs", ["FITC-A=CD3", "PE-A=CD4"])
    put(tmp_path / "b.fcs", ["FITC-A=CD3"])
    found = cytoscale.ingest(tmp_path, tmp_path / "s").histograms().sel(values="raw")
    assert_allclose(found.sum("bin", skipna=False), [[1, 1], [1, np.nan]])


def test_the_cells_read_are_bounded(tmp_path, monkeypatch):
    sheet = Simulation(6, 140_000, markers=8, batches=2, controls=False).write(tmp_path)
    cohort, read, blocks = cytoscale.ingest(sheet, tmp_path / "s"), CellArray.read, set()
    monkeypatch.setattr(histograms, "MOST_SAMPLES", 4)
    monkeypatch.setattr(histograms, "MOST_CELLS", 10_000)
    monkeypatch.setattr(CellArray, "read", lambda self, b: blocks.add(b) or read(self, b))
    found = cohort.histograms()
    # All but a sample's short last block have an excerpt with enough cells.
    assert {block.start for block in blocks} == {131_072}
    assert found["batch"].to_numpy().tolist() == ["batch1", "batch1", "batch2", "batch2"]
