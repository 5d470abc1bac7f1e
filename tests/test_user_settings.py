"""A user's process keeps its own settings for warnings and matplotlib."""

import subprocess
import sys
import threading
import warnings

import matplotlib as mpl
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import cytoscale
from cytoscale.baselines.common import NO_PENALTY, linear_model, logistic_regression
from cytoscale.execution import Executor
from cytoscale.simulate import Simulation

# The second import runs only cytoscale's own modules, as the libraries stay loaded.
IMPORT_TWICE = """
import contextlib, importlib, pkgutil, sys, warnings
import matplotlib

def import_all():
    package = importlib.import_module("cytoscale")
    for module in pkgutil.walk_packages(package.__path__, "cytoscale."):
        if not module.name.endswith(("__main__", "network.training", "baselines.flowsom")):
            with contextlib.suppress(ModuleNotFoundError):  # an optional library
                importlib.import_module(module.name)

import_all()
for name in [name for name in sys.modules if name.startswith("cytoscale")]:
    del sys.modules[name]
warnings.resetwarnings()
matplotlib.rcdefaults()
before = dict(dict.items(matplotlib.rcParams))
import_all()
assert "cytoscale.baselines.common" in sys.modules
assert not warnings.filters, warnings.filters
assert dict(dict.items(matplotlib.rcParams)) == before
"""
STUDY = """
store = "study.zarr"
[ingest]
input = "fcs/samples.csv"
panel = "fcs/panel.csv"
[train]
outcome = "status"
folds = 2
epochs = 1
baselines = ["cytodx"]
"""


def settings():
    # Reading rcParams as a mapping would choose a backend.
    return list(warnings.filters), dict(dict.items(mpl.rcParams))


def test_importing_changes_no_setting():
    subprocess.run([sys.executable, "-c", IMPORT_TWICE], check=True)


def test_a_study_changes_no_setting(tmp_path):
    def run_in(folder):
        Simulation(samples=16, cells=100, markers=8, batches=2).write(folder / "fcs")
        (folder / "study.toml").write_text(STUDY)
        cytoscale.run(folder / "study.toml", workers=2)

    run_in(tmp_path / "first")  # loads the libraries, some of which add filters of their own
    warnings.resetwarnings()
    warnings.filterwarnings("ignore", "the user's own")
    with mpl.rc_context({"font.size": 23, "svg.fonttype": "path"}):
        before = settings()
        run_in(tmp_path / "second")
        assert settings() == before
    assert "<img" in (tmp_path / "second/report.html").read_text(encoding="utf-8")


def test_tasks_that_restore_filters_out_of_order_leave_none_behind():
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def task(is_first):
        if not is_first:
            assert first_in.wait(30)
        with warnings.catch_warnings():
            warnings.simplefilter("error", BytesWarning)
            (first_in if is_first else second_in).set()
            assert (second_in if is_first else first_out).wait(30)
        first_out.set()

    before = list(warnings.filters)
    Executor(workers=2).map("", task, [True, False])
    assert warnings.filters == before


def test_a_baseline_that_does_not_converge_is_quiet_but_the_users_own_fit_is_not():
    rng = np.random.default_rng(0)
    # Nearly collinear features, whose faintest direction tells the classes apart.
    sources = rng.normal(size=(400, 30))
    features = sources * np.geomspace(1, 1e-3, 30) @ rng.normal(size=(30, 30))
    targets = (sources[:, -1] > 0).astype(float)
    warnings.simplefilter("error", ConvergenceWarning)
    before = list(warnings.filters)

    linear_model("binary", features, targets, NO_PENALTY)

    assert warnings.filters == before
    standardised = (features - features.mean(axis=0)) / features.std(axis=0)
    with pytest.raises(ConvergenceWarning):
        logistic_regression(NO_PENALTY).fit(standardised, targets)
