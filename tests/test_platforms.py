"""Machines unlike the developer's: what is installed on them, and what can be written."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import cytoscale
from cytoscale import CytoscaleError

ROOT = Path(__file__).parents[1]
MACHINES = {
    "Linux": ("linux", "x86_64"),
    "Arm Linux": ("linux", "aarch64"),
    "Arm Mac": ("darwin", "arm64"),
    "Intel Mac": ("darwin", "x86_64"),
    "Windows": ("win32", "AMD64"),
}


def applying(lines, machine, python):
    system, processor = MACHINES[machine]
    facts = {"sys_platform": system, "platform_machine": processor}
    facts |= {"python_version": python, "python_full_version": f"{python}.0"}
    requirements = map(Requirement, lines)
    return [each for each in requirements if not each.marker or each.marker.evaluate(facts)]


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14"])
@pytest.mark.parametrize("machine", MACHINES)
def test_each_requirement_has_one_pin_that_meets_it(machine, python):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    core = applying(project["dependencies"], machine, python)
    extras = [line for lines in project["optional-dependencies"].values() for line in lines]
    pins = applying((ROOT / "constraints.txt").read_text().splitlines(), machine, python)
    for needed in core + applying(extras, machine, python):
        (pin,) = [pin for pin in pins if pin.name == needed.name]
        assert str(pin.specifier).removeprefix("==") in needed.specifier
    tensorflows = [each for each in core if each.name.startswith("tensorflow")]
    assert len(tensorflows) == (0 if machine == "Intel Mac" else 1)


def test_without_tensorflow_training_is_refused_before_any_work(
    study, cohort, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    (tmp_path / "study.toml").write_text(
        f"store = 'new'\n[ingest]\ninput = '{study / 'samples.csv'}'\n[train]\noutcome = 'status'"
    )
    with pytest.raises(CytoscaleError, match=r"train needs TensorFlow.*Intel Macs"):
        cytoscale.run(tmp_path / "study.toml")
    assert not (tmp_path / "new").exists()
    with pytest.raises(CytoscaleError, match="train needs TensorFlow"):
        cohort.train(outcome="status")


def test_a_read_only_install_and_home_work(study, tmp_path):
    # Permissions do not bind root, but nobody can make a folder where a file is.
    install, scratch, blocked = tmp_path / "install", tmp_path / "scratch", tmp_path / "file"
    shutil.copytree(
        ROOT / "cytoscale", install / "cytoscale", ignore=shutil.ignore_patterns("__pycache__")
    )
    for package in list(install.rglob("__init__.py")):
        (package.parent / "__pycache__").touch()
    blocked.touch()
    scratch.mkdir()
    (tmp_path / "study.toml").write_text(
        f"store = 'store'\n[ingest]\ninput = '{study / 'donor001.fcs'}'\n"
        "[gate]\ngates = ['quality']"
    )
    environment = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(install),
        "HOME": str(blocked / "home"),
        "TMPDIR": str(scratch),
    }
    command = [sys.executable, "-m", "cytoscale", "run", "study.toml"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("set NUMBA_CACHE_DIR") == 1
    assert "<img" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert not list(scratch.iterdir())
