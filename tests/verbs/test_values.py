import numpy as np
import pandas as pd
import pytest

import cytoscale
from cytoscale.data.values import choose_values, lacking, samples_with, values_like
from cytoscale.errors import InputError
from cytoscale.fcs import Channel, write_fcs
from cytoscale.store import Store

TUBES = {"t": ["CD3", "CD4", "CD8"], "b": ["CD3", "CD19", "IgD"]}


@pytest.fixture
def store(tmp_path):
    cells = np.random.default_rng(0).lognormal(6, 1, (300, 3)).astype("f4")
    files = []
    for gain, name in enumerate(["t1", "t2", "b1"], 1):
        files.append(tmp_path / f"{name}.fcs")
        channels = [Channel(f"FL{i}-A", m, 262_144) for i, m in enumerate(TUBES[name[0]])]
        write_fcs(files[-1], [gain * cells], len(cells), channels, {})
    return Store(cytoscale.ingest(pd.DataFrame({"file": map(str, files)}), tmp_path / "store").path)


def test_values_hold_the_markers_of_the_samples_given(store, caplog):
    caplog.clear()
    assert choose_values(store, None, samples=["t1", "t2"]).markers == TUBES["t"]
    assert "Leaving out" not in caplog.text
    assert choose_values(store, None).markers == ["CD3"]
    with pytest.raises(InputError, match="CD4 is not measured in b1"):
        choose_values(store, None, ["cd4"], samples=["t1", "b1"])


def test_a_fit_on_one_tube_finds_that_tubes_samples(store):
    fitted_on = choose_values(store, None, samples=["t1"]).provenance()
    samples = samples_with(store, "raw", fitted_on["markers"])
    assert samples == ["t1", "t2"]
    assert values_like(store, None, fitted_on, "raw", samples).markers == TUBES["t"]
    assert lacking(store, "raw")["IgD"].to_dict() == {"t1": True, "t2": True, "b1": False}
