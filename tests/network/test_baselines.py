import pickle
from importlib import import_module

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from cytoscale.baselines import cellcnn, common, cytodx
from cytoscale.network.fitting import mean_loss
from cytoscale.stats.performance import main_measure
from tests.network.networks import examples_of
from tests.network.test_training import samples


@pytest.mark.parametrize("method", ["cytodx", "cellcnn", "flowsom"])
def test_a_baseline_finds_what_no_single_marker_shows(method, monkeypatch):
    if method == "flowsom":
        pytest.importorskip("flowsom")
    monkeypatch.setattr(cellcnn, "RUNS", 3)
    examples, rows = examples_of(*samples(0, [200] * 32)), np.arange(32)
    train, wanted = examples.take(rows < 20), examples.take(rows >= 20)

    predict = import_module(f"cytoscale.baselines.{method}").predict
    users_state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    predicted = predict(train, rows[:20] < 6, wanted, np.random.default_rng(0))

    assert pickle.dumps(np.random.get_state()) == users_state  # noqa: NPY002
    assert main_measure("binary", wanted.targets, predicted) > 0.95


def test_a_linear_model_reads_unscaled_features():
    features, targets = np.random.default_rng(0).normal(40, [1, 9], (30, 2)), np.arange(30) % 3
    reference = make_pipeline(StandardScaler(), LogisticRegression())
    # Halving the samples' weights does as much as doubling the default penalty.
    reference.fit(features, targets, logisticregression__sample_weight=np.full(30, 0.5))

    predict = common.linear_model("classes", features, targets, 2)

    np.testing.assert_allclose(predict(features), reference.predict_proba(features))


def test_products_cover_each_pair_once():
    cells = np.random.default_rng(0).random((5, 27))

    expected = PolynomialFeatures(interaction_only=True, include_bias=False).fit_transform(cells)

    np.testing.assert_allclose(cytodx.with_products(cells), expected)


@pytest.mark.parametrize(("kind", "n_outputs"), [("binary", 1), ("classes", 3), ("continuous", 1)])
def test_cellcnns_gradient_matches_finite_differences(kind, n_outputs):
    rng = np.random.default_rng(0)
    subsets, targets = rng.normal(size=(6, 20, 2)), np.arange(6.0) % max(2, n_outputs)
    kept, weights = 2.0 * rng.integers(2, size=(6, 4)), rng.normal(size=12 + 5 * n_outputs)

    def run_of(vector):
        return cellcnn.CellCnn(vector[:12].reshape(3, 4), vector[12:].reshape(5, -1), 0.25, kind)

    def loss(vector):
        run = run_of(vector)
        top = np.sort((subsets @ run.filters[:-1] + run.filters[-1]).clip(0), axis=1)[:, -5:]
        fitted = mean_loss(kind, targets, run.respond(top.mean(axis=1) * kept))
        penalty = cellcnn.L2 * ((run.filters[:-1] ** 2).sum() + (run.output[:-1] ** 2).sum())
        return fitted / (2 if kind == "continuous" else 1) + penalty

    found = run_of(weights).gradient(subsets, targets, kept)

    np.testing.assert_allclose(found, approx_fprime(weights, loss), atol=1e-4)
