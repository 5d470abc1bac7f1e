"""Run the peers on transformed cells. This needs cytonormpy and cycombinepy, but not cytoscale.

registration_peers.py NAME.npz ... writes NAME.PEER.npy for each peer, unless it exists. NAME.npz
has `cells`, and `sample`, `size`, `batch` and `control` for each of its runs of rows.
"""

import sys
from functools import partial
from pathlib import Path

import anndata
import numpy as np
import pandas as pd


def cytonorm(data: anndata.AnnData, clusters: int) -> np.ndarray:
    import cytonormpy

    model = cytonormpy.CytoNorm()
    data.layers["compensated"] = data.X
    if clusters > 1:
        model.add_clusterer(cytonormpy.FlowSOM(n_clusters=clusters))
    model.run_anndata_setup(data, channels=list(data.var_names))
    if clusters > 1:
        model.run_clustering(test_cluster_cv=False)
    model.calculate_quantiles()
    model.calculate_splines()
    model.normalize_data()
    return data.layers["cyto_normalized"]


def cycombine(data: anndata.AnnData) -> np.ndarray:
    import cycombinepy

    cycombinepy.batch_correct(data, markers=list(data.var_names))
    return data.layers["cycombine_corrected"]


def annotated(
    cells: np.ndarray, sample: np.ndarray, size: np.ndarray, batch: np.ndarray, control: np.ndarray
) -> anndata.AnnData:
    columns = {
        "file_name": sample,
        "batch": np.unique(batch, return_inverse=True)[1] + 1,
        "reference": np.where(control, "ref", "other"),
    }
    obs = pd.DataFrame({name: values.repeat(size) for name, values in columns.items()})
    data = anndata.AnnData(cells, obs.rename(index=str))
    data.var_names = [f"CD{index + 1}" for index in range(data.n_vars)]
    return data


PEERS = {f"cytonorm{n}": partial(cytonorm, clusters=n) for n in (1, 5, 10)}
PEERS["cycombine"] = cycombine


def main(sources: list[str]) -> None:
    for source in map(Path, sources):
        for name, peer in PEERS.items():
            if not (out := source.with_suffix(f".{name}.npy")).exists():
                np.save(out, np.asarray(peer(annotated(**np.load(source))), np.float32))


if __name__ == "__main__":
    main(sys.argv[1:])
