"""`import_model`: a published network as a saved model."""

from collections.abc import Sequence

import numpy as np

from cytoscale.data.layers import RAW
from cytoscale.data.models import networks_dataset
from cytoscale.errors import InputError
from cytoscale.inputs.channel_names import folded
from cytoscale.locations import Location, location
from cytoscale.network.keras_file import read_network
from cytoscale.store import save_bundle
from cytoscale.store.sheet import coordinate_name

COFACTOR = 5.0


def import_model(
    path: str | Location,
    markers: Sequence[str],
    out: str | Location,
    outcome: str = "cmv",
    positive: str = "positive",
    negative: str = "negative",
) -> Location:
    """Save the network of Hu et al. 2020 as a model for `predict`, `explain` and `train`.

    The model reads arcsinh(x / 5) of its markers, whatever a store's panel says.

    Parameters
    ----------
    path
        The network, as a Keras 2 HDF5 file.
    markers
        The network's inputs in its own order, by the names that your stores give them.
    out
        The model file to write.
    outcome, positive, negative
        The sheet column that `explain` confirms populations by, the value in it that a high
        score stands for, and the other value.

    Returns
    -------
    pathlib.Path
        Where the model file is.
    """
    network = read_network(location(path))
    markers = [markers] if isinstance(markers, str) else list(map(str, markers))
    n_inputs = len(network.cell_layers[0].weights)
    n_different = len(set(map(folded, markers)))
    if not len(markers) == n_different == n_inputs:
        raise InputError(
            f"The network in {path} reads {n_inputs} markers, and `markers` has {len(markers)} "
            f"names, {n_different} of them different. List each input once, in the network's order."
        )
    values = {
        "kind": RAW,
        "target": "",
        "markers": markers,
        "scales": [["arcsinh", [COFACTOR]]] * n_inputs,
        "gate": None,
        "reads_counts": True,
    }
    nobody = np.array([], str)
    model = networks_dataset([network]).assign(
        threshold=("predictor", [0.5]), seen=("file", nobody), seen_subject=("person", nobody)
    )
    model = model.assign_coords(marker=markers, predictor=["network"]).assign_attrs(
        verb="train",
        outcome=coordinate_name(outcome),
        classes=[str(negative), str(positive)],
        positive=str(positive),
        negative=str(negative),
        covariates=[],
        visits=None,
        values=values,
    )
    save_bundle(model, location(out))
    return location(out)
