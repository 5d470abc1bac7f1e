import json

import h5py
import numpy as np
import pandas as pd
import pytest

import cytoscale
from cytoscale.errors import InputError
from cytoscale.fcs import Channel, write_fcs
from cytoscale.store import Store, load_bundle
from cytoscale.verbs.predict import summary as predict
from tests.network.networks import ingest_arrays

CHANNELS = {
    "Pt195Di": "Cisplatin",
    "Ir191Di": "DNA1",
    "Event_length": "Event_length",
    "Nd142Di": "CD8",
    "Nd143Di": "CD3",
}
MARKERS = list(CHANNELS.values())
KERNELS = {"conv2d_1": (1, 5, 1, 3), "conv2d_2": (1, 1, 3, 3), "dense_1": (3, 3), "dense_2": (3, 1)}
IS_CASE = np.arange(24) % 2 == 1


def keras_weights():
    rng, weights = np.random.default_rng(8), {}
    for number, (name, shape) in enumerate(KERNELS.items(), start=1):
        units = shape[-1]
        weights[name] = {"kernel": rng.normal(0, 0.5, shape), "bias": rng.normal(0, 0.2, units)}
        weights[f"batch_normalization_{number}"] = {
            # Variances so small that a wrong epsilon shows.
            "gamma": rng.uniform(0.1, 0.2, units),
            "beta": rng.uniform(0.5, 1, units),
            "moving_mean": rng.normal(0, 0.3, units),
            "moving_variance": rng.uniform(0.005, 0.01, units),
        }
    return weights


def write_keras(path, weights, parts=("Conv2D", "AveragePooling2D")):
    with h5py.File(path, "w") as file:
        layers = [{"class_name": name, "config": {}} for name in parts]
        file.attrs["model_config"] = json.dumps({"config": {"layers": layers}}).encode()
        file["optimizer_weights/Adam/iterations:0"] = 3000
        file.create_group("model_weights/activation_1")
        for layer, arrays in weights.items():
            for name, array in arrays.items():
                file[f"model_weights/{layer}/{layer}/{name}:0"] = array.astype("f4")
    return path


def forward_pass(weights, counts):
    """Run Hu's network on a sample as an image, with TensorFlow's own operations."""
    import tensorflow as tf

    values = np.arcsinh(counts / 5)[None, :, :, None]
    for number, name in enumerate(KERNELS, start=1):
        kernel, bias = weights[name].values()
        gamma, beta, mean, variance = weights[f"batch_normalization_{number}"].values()
        if name == "dense_1":
            values = tf.reshape(tf.reduce_mean(values, axis=1), (1, -1))
        values = tf.nn.conv2d(values, kernel, 1, "VALID") if "conv" in name else values @ kernel
        values = tf.nn.batch_normalization(values + bias, mean, variance, beta, gamma, 0.001)
        values = tf.sigmoid(values) if name == "dense_2" else tf.nn.relu(values)
    return values.numpy().item()


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(0)
    shares = [[0.1, 1, 0, 0.1 + 0.5 * is_case, 0.6] for is_case in IS_CASE]
    levels = [np.where(rng.random((200, 5)) < share, 200, [2, 2, 20, 2, 2]) for share in shares]
    return rng.poisson(levels).astype(float)


@pytest.fixture(scope="module")
def cohort(counts, tmp_path_factory):
    """A store in another channel order, whose panel says anything but arcsinh(x / 5)."""
    folder = tmp_path_factory.mktemp("mass")
    channels = [Channel(name, marker, 262_144) for name, marker in CHANNELS.items()][::-1]
    files = [folder / f"s{place:02d}.fcs" for place in range(len(counts))]
    for file, events in zip(files, counts, strict=True):
        write_fcs(file, [events[:, ::-1].astype("f4")], len(events), channels, {"$CYT": "CyTOF"})
    (folder / "panel.csv").write_text(
        "channel,marker,transform,cofactor\nNd142Di,CD8,arcsinh,150\nNd143Di,CD3,none,\n"
    )
    sheet = pd.DataFrame({"file": map(str, files), "CMV": np.where(IS_CASE, "pos", "neg")})
    return cytoscale.ingest(sheet, folder / "s.zarr", panel=folder / "panel.csv")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported")
    source = write_keras(folder / "hu.hdf5", keras_weights())
    about = {"outcome": "CMV", "positive": "pos", "negative": "neg"}
    return cytoscale.import_model(source, markers=MARKERS, out=folder / "hu.npz", **about)


def test_scores_are_those_of_the_keras_network_whatever_the_panel_says(cohort, model, counts):
    table = cohort.predict(model=model)

    expected = np.array([forward_pass(keras_weights(), events) for events in counts])
    assert expected.std() > 0.005
    np.testing.assert_allclose(table["score"], expected, atol=1e-5)
    assert table["call"].eq("pos").tolist() == (expected > 0.5).tolist()
    assert not table["in_training"].any()
    assert "no record of its training samples" in predict.describe(
        Store(cohort.path).load("predict")
    )


def test_an_imported_network_is_explained_and_reported(cohort, model, counts, tmp_path):
    result = cohort.explain(model=model, repeats=1)

    diluted = np.vstack([counts[0]] * 19 + [counts[0, :1]] * 200)
    change = forward_pass(keras_weights(), diluted) - forward_pass(keras_weights(), counts[0])
    assert cohort.dataset["delta_y"][0, 0].values == pytest.approx(change, abs=1e-5)
    assert result["outcome"].to_numpy().tolist() == IS_CASE.tolist()
    assert result["confirms"].sum() == 12
    page = cohort.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert "no record of its training samples" in page


def test_an_imported_network_is_fine_tuned_into_a_model_that_reads_alike(cohort, model, tmp_path):
    out = tmp_path / "tuned.npz"

    tuned = cohort.train("cmv", pretrained=model, fine_tune=True, folds=2, out=out)

    before, after = (each["weights_0"][0].values.ravel() for each in (load_bundle(model), tuned))
    assert 0.99 < np.corrcoef(before, after)[0, 1] < 1 - 1e-9
    assert tuned["estimate"][0, 0] > 0.9
    assert cohort.predict(model=out)["call"].eq("pos").tolist() == IS_CASE.tolist()


def test_values_that_came_transformed_are_not_transformed_again(model, counts, tmp_path):
    cohort = ingest_arrays(tmp_path, {"only": np.arcsinh(counts[0] / 5)}, MARKERS)

    with pytest.raises(InputError, match=r"reads raw counts, but .*CD3.* came already transformed"):
        cohort.predict(model=model)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dense_2": {}}, "no bias of dense_2"),
        ({"conv2d_3": {"bias": np.ones(3)}}, "also has conv2d_3"),
        ({"dense_1": {"kernel": np.ones((4, 3)), "bias": np.ones(3)}}, "dense_1 does not fit"),
        ({"dense_2": {"kernel": np.ones((3, 1)), "bias": np.full(1, np.nan)}}, "not numbers"),
    ],
)
def test_another_network_is_refused(changes, message, tmp_path):
    source = write_keras(tmp_path / "other.h5", keras_weights() | changes)

    with pytest.raises(InputError, match=rf"other\.h5 is not Hu's network.*{message}"):
        cytoscale.import_model(source, markers=MARKERS, out=tmp_path / "model.npz")


def test_wrong_files_and_markers_are_refused_and_nothing_is_lost(tmp_path):
    source, out = write_keras(tmp_path / "hu.h5", keras_weights()), tmp_path / "model.npz"
    (tmp_path / "cut.h5").write_bytes(content := source.read_bytes()[:1000])
    write_keras(tmp_path / "max.h5", keras_weights(), ["MaxPooling2D"])

    for name, markers, target, message in [
        ("absent.h5", MARKERS, out, "does not exist"),
        ("cut.h5", MARKERS, out, "not Hu's network"),
        ("max.h5", MARKERS, out, "uses MaxPooling2D"),
        ("hu.h5", MARKERS[1:], out, "reads 5 markers"),
        ("hu.h5", ["cd3", *MARKERS[1:]], out, "4 of them different"),
        ("hu.h5", MARKERS, source, "so it is kept"),
    ]:
        with pytest.raises(InputError, match=message):
            cytoscale.import_model(tmp_path / name, markers=markers, out=target)
    assert source.read_bytes().startswith(content)
    assert not out.exists()
