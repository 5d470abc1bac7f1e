import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from cytoscale.errors import InputError
from cytoscale.fcs import Channel
from cytoscale.inputs.sources import open_source

EVENTS = np.array([[0, 1.5], [200, 0], [-3, 4]], dtype=np.float32)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_rows_and_names_come_from_anndata(tmp_path, storage):
    anndata = pytest.importorskip("anndata")
    var = pd.DataFrame({"channel": ["FITC-A", "PE-A"]}, index=["CD3", "CD4"], dtype=object)
    var.index = var.index.astype(object)
    anndata.settings.allow_write_nullable_strings = True
    anndata.AnnData(storage(EVENTS), var=var, uns={"$cyt": "LSR"}).write_h5ad(tmp_path / "a.h5ad")
    source = pickle.loads(pickle.dumps(open_source(tmp_path / "a.h5ad")))
    assert source.channels == (Channel("FITC-A", "CD3", 200), Channel("PE-A", "CD4", 4))
    assert (source.n_events, source.keywords) == (3, {"$CYT": "LSR"})
    np.testing.assert_array_equal(source.read(1, 3), EVENTS[1:], strict=True)


def test_a_damaged_file_is_refused(table):
    pytest.importorskip("anndata")
    with pytest.raises(InputError, match=r"a\.h5ad as AnnData"):
        open_source(table("junk", "a.h5ad"))


def test_the_missing_extra_is_named(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "anndata.io", None)
    with pytest.raises(InputError, match="pip install anndata"):
        open_source(table("", "a.h5ad"))
