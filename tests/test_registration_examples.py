from importlib import import_module
from pathlib import Path

import pytest


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")

    def example(name, *arguments):
        result = import_module(f"registration_{name}").main([*arguments, "--out", str(tmp_path)])
        assert (tmp_path / f"registration_{name}.png").exists()
        return result

    return example


def test_registration_tolerates_more_dimming_of_a_channel(run):
    assert (
        run("scaling", "--samples", "1", "--components", "12").loc["channel", "gain"].min() > 1.05
    )


def test_iterations_bring_aliquots_together(run):
    table = run("iterations", "--most", "4", "--components", "12")
    assert table.loc[("NDCR + ICR", "full", 4), "position"] < 0.4


def test_batches_coincide_while_subjects_and_ages_stay_apart(run):
    gaps = run("subjects")
    kept = gaps["registered"] / gaps["raw"]
    assert kept.tolist() == pytest.approx([0, 1, 1], abs=0.1)


def test_the_planted_population_is_significant_once_registered(run):
    assert run("significance", "--components", "12")["registered"] >= 1
