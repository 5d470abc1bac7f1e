from importlib import import_module
from pathlib import Path

import pytest


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")

    def example(name, *arguments):
        result = import_module(name).main([*arguments, "--out", str(tmp_path)])
        assert (tmp_path / f"{name.removeprefix('benchmarks.')}.png").exists()
        return result

    return example


def test_registration_tolerates_more_dimming_of_a_channel(run):
    table = run("benchmarks.swiftreg_scaling", "--samples", "1", "--components", "12")
    assert table.loc["channel", "gain"].min() > 1.05


def test_iterations_bring_aliquots_together(run):
    table = run("benchmarks.swiftreg_iterations", "--most", "4", "--components", "12")
    assert table.loc[("NDCR + ICR", "full", 4), "position"] < 0.4


def test_batches_coincide_while_subjects_and_ages_stay_apart(run):
    gaps = run("registration_subjects")
    kept = gaps["registered"] / gaps["raw"]
    assert kept.tolist() == pytest.approx([0, 1, 1], abs=0.1)


def test_the_planted_population_is_significant_once_registered(run):
    assert run("registration_significance", "--components", "12")["registered"] >= 1
