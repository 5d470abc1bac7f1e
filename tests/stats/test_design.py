import numpy as np
import pandas as pd
import pytest

from benchmarks.compare_error_rate import error_rates
from cytoscale.stats.design import LINEAR, Design
from cytoscale.stats.measures import log_shares


def test_shuffled_labels_rarely_give_a_discovery_in_any_design():
    rng = np.random.default_rng(0)
    batches = pd.Series(np.repeat(["x", "y"], 20), [f"s{i}" for i in range(40)], name="batch")
    shifts = np.outer(batches == "y", rng.normal(0, 2, 30))
    sparse = np.log(rng.poisson(0.3, (40, 15)) + 0.5)
    values = pd.DataFrame(np.hstack([rng.normal(size=(40, 30)) + shifts, sparse]), batches.index)
    rates = error_rates(values, batches, shuffles=40, seed=0)["any_discovery"]

    assert rates.pop("80/20, batch ignored") > 0.9
    assert rates.max() <= 0.15
    assert rates.mean() <= 0.06


def test_a_subject_measured_in_two_batches_is_adjusted_for_half_of_each():
    subjects, batches = pd.Series(list("aabbcdefgh")), pd.Series(list("xyxyxxxyyy"), name="batch")
    by = pd.Series(list("1111001011"))
    design = Design(by, "0", subjects, batches)
    values = (2.0 * (by == "1") + 100 * (batches == "y")).to_numpy()[:, None].repeat(2, axis=1)
    values[0, 1] = np.nan
    found = design.test(design.pool(values))

    assert design.method == LINEAR
    assert found.effect[0] == pytest.approx([2, 2])
    assert found.n[0].tolist() == [8, 7]


def test_an_absent_population_ties_whatever_the_size_of_the_sample():
    shares = log_shares(np.array([[0], [0], [10]]), np.array([100, 10_000, 1000]))
    np.testing.assert_allclose(2 ** shares[:, 0], [0.0005, 0.0005, 0.0105])
