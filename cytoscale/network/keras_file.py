"""The network of Hu et al. 2020, read from the HDF5 file that Keras 2 saves."""

import io
import json
from pathlib import PurePosixPath

import h5py
import numpy as np
from numpy.typing import NDArray

from cytoscale.errors import InputError
from cytoscale.locations import Location
from cytoscale.network.architecture import NORM_EPSILON
from cytoscale.network.inference import Layer, Network
from cytoscale.wording import listing

LINEAR_LAYERS = ("conv2d_1", "conv2d_2", "dense_1", "dense_2")
N_CELL_LAYERS = 2
NORMALISATION = ("gamma", "beta", "moving_mean", "moving_variance")
# The weights do not show the pool or the activations, but a whole model's description does.
KNOWN_PARTS = {
    *("InputLayer", "Conv2D", "BatchNormalization", "Activation", "AveragePooling2D"),
    *("Flatten", "Dense", "Dropout", "linear", "relu", "sigmoid"),
}
MOST_WEIGHTS = 1_000_000  # in one array. The published network has 152 in all.

Arrays = dict[tuple[str, str], NDArray[np.float64]]  # by layer and name


def read_network(path: Location) -> Network:
    """Return the network, with each batch normalisation folded into the layer before it."""
    try:
        with h5py.File(io.BytesIO(path.read_bytes())) as file:
            _check_parts(file.attrs.get("model_config"))
            arrays = _arrays(file)
        layers = _folded_layers(arrays)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not Hu's network as Keras 2 saves it: {error}. Give an HDF5 file with the "
            f"layers {listing(LINEAR_LAYERS)} and batch_normalization_1 to _4."
        ) from None
    return Network(layers[:N_CELL_LAYERS], layers[N_CELL_LAYERS:], pooling="mean")


def _check_parts(description: str | bytes | None) -> None:
    if description is None:
        return
    config = json.loads(description)["config"]
    layers = config["layers"] if isinstance(config, dict) else config
    parts = {layer["class_name"] for layer in layers}
    parts |= {layer["config"].get("activation", "linear") for layer in layers}
    if unknown := sorted(parts - KNOWN_PARTS):
        raise ValueError(f"it uses {listing(unknown)}")


def _arrays(file: h5py.File) -> Arrays:
    """Return what stands at model_weights/LAYER/LAYER/NAME:0. Links are not followed."""
    arrays = {}

    def collect(name: str, item: h5py.HLObject) -> None:
        parts = PurePosixPath(name.removeprefix("model_weights/")).parts
        if not isinstance(item, h5py.Dataset) or parts[0] == "optimizer_weights":
            return
        if item.size > MOST_WEIGHTS:
            raise ValueError(f"{name} has over {MOST_WEIGHTS:,} weights")
        arrays[parts[0], parts[-1].removesuffix(":0")] = np.asarray(item, np.float64)

    file.visititems(collect)
    return arrays


def _folded_layers(arrays: Arrays) -> tuple[Layer, ...]:
    def take(layer: str, name: str) -> NDArray[np.float64]:
        if (layer, name) not in arrays:
            raise ValueError(f"it has no {name} of {layer}")
        return arrays.pop((layer, name))

    layers: list[Layer] = []
    for number, name in enumerate(LINEAR_LAYERS, start=1):
        bias = take(name, "bias")
        # A convolution's kernel is (1, markers, 1, filters), or (1, 1, inputs, filters).
        weights = take(name, "kernel").reshape(-1, len(bias))
        norm = f"batch_normalization_{number}"
        gamma, beta, mean, variance = (take(norm, part) for part in NORMALISATION)
        if layers and len(weights) != len(layers[-1].bias):
            raise ValueError(f"{name} does not fit the layer before it")
        stretch = gamma / np.sqrt(variance + NORM_EPSILON)
        layers.append(Layer(weights * stretch, beta + (bias - mean) * stretch))
    if arrays:
        raise ValueError(f"it also has {listing(sorted({layer for layer, _ in arrays}))}")
    if len(layers[-1].bias) != 1:
        raise ValueError("it has several outputs")
    if not all(np.isfinite(part).all() for layer in layers for part in layer):
        raise ValueError("some weights are not numbers")
    return tuple(layers)
