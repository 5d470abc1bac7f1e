import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.compare_error_rate import (
    DESIGNS,
    design_of,
    error_rates,
    followed,
    repeated,
    sheet_of,
)
from cytoscale import CytoscaleError
from cytoscale.kernels.medians import Medians, rows_by_label, sort_populations, summarise
from cytoscale.stats.contrast import Measured
from cytoscale.stats.design import Design, Factor, Question
from cytoscale.stats.family import Family, compare_family
from cytoscale.stats.findings import benjamini_hochberg


def findings(design, values):
    """Test values that have no counting noise."""
    values = np.asarray(values, float).reshape(len(values), -1)
    zeros, ones = np.zeros(values.shape), np.ones(values.shape)
    return {
        question: contrast.test(
            Measured(*(a[contrast.samples] for a in (values, zeros, zeros, zeros, ones)))
        )
        for question, contrast in design.contrasts.items()
    }


def sample_of(rng, size, richness):
    """A rare population, brighter in subjects who have more of it, and a mostly zero marker."""
    labels = (rng.random(size) < 0.04 * np.exp(richness)).astype(int)
    cells = rng.normal([-0.1, 0], 1, (size, 2)) + [0, 3] + [0, 1] * (labels * richness)[:, None]
    return summarise(sort_populations(cells.clip(0).astype("f4"), rows_by_label(labels, 2)))


@pytest.fixture(scope="module")
def bank():
    rng = np.random.default_rng(0)
    richness = rng.normal(0, 0.7, (2, 120, 1, 1)) + rng.normal(
        [[[[0]]], [[[0.5]]]], 0.1, (2, 120, 3, 3)
    )
    sizes = np.broadcast_to([3000, 300, 300], richness.shape)
    drawn = [sample_of(rng, *pair) for pair in zip(sizes.flat, richness.flat, strict=True)]
    return Medians(*(np.reshape(a, sizes.shape + a[0].shape) for a in zip(*drawn, strict=True)))


@pytest.mark.parametrize("name", DESIGNS)
def test_no_design_takes_smaller_files_for_a_difference(bank, name):
    assert error_rates(bank, name, 30, 10, 20, np.random.default_rng(0))["all"] <= 15


@pytest.mark.filterwarnings("error")
@given(st.integers(0, 2**31), st.sampled_from(list(DESIGNS)), st.integers(2, 6), st.integers(1, 5))
def test_any_cells_give_rows_whose_intervals_agree_with_p(seed, name, n, n_populations):
    """Files are empty, tiny or huge, populations absent or whole, and markers constant or wild."""
    rng = np.random.default_rng(seed)
    design = design_of(DESIGNS[name](n, rng))
    shape = (len(design.subjects), n_populations)
    totals = rng.choice([0, 1, 30, 1000, 10**8], shape)
    counts = rng.binomial(totals, rng.choice([0, 1e-7, 0.01, 0.5, 1], shape))
    medians = rng.choice([0, 1e-6, 1, 1e5], (n_populations, 3)) * rng.normal(size=(*shape, 3))
    spreads = rng.choice([0, 0.1], (n_populations, 3)) * np.ones_like(medians)
    cells = Medians(counts, *np.array([medians, medians, spreads], "f4"))
    if not design.contrasts:
        return

    tests = compare_family(design, Family(cells, totals))

    assert np.isfinite(tests.to_numpy(float)).all()
    assert tests["p"].between(0, 1).all()
    assert (tests["effect"].abs() > tests["margin"]).equals(tests["p"] < 0.05)


def test_a_shift_in_a_median_is_found_at_its_size(bank):
    cells = Medians(*(array[0, :24, 0, 0].copy() for array in bank))
    for medians in (cells.median, cells.smoothed_median):
        medians[12:, 0, 1] += 0.2
    totals = np.full(cells.count.shape, 3000)
    tests = compare_family(design_of(sheet_of("ab", 12)), Family(cells, totals))
    (found,) = tests[tests["q"] <= 0.05].itertuples()
    assert (found.population, found.marker, found.n) == (0, 1, 24)
    assert found.effect == pytest.approx(0.2, abs=0.02)


def test_steady_dim_markers_lend_no_certainty_to_bright_ones_that_staining_moves():
    rng, design = np.random.default_rng(0), design_of(repeated(2, 0, 3, np.random.default_rng(0)))
    counts, is_bright = np.full((6, 20), 2000), np.arange(9) < 3
    n_misled = 0
    for _ in range(60):
        gains = rng.normal(0, 0.05, (6, 1, 9))
        medians = is_bright * (3 + gains) + rng.normal(0.1, 0.005, (6, 20, 9))
        cells = Medians(counts, medians, medians, np.full_like(medians, 0.1))
        n_misled += compare_family(design, Family(cells, 20 * counts, "medians"))["q"].min() < 0.05
    assert n_misled <= 3


def test_each_pair_of_visits_gets_the_paired_t_test_of_the_subjects_who_had_both():
    rng = np.random.default_rng(0)
    sheet = repeated(3, 0.25, 14, rng)
    values = rng.normal(0, 3, 14)[sheet["subject"]] + rng.normal(0.3 * sheet["visit"], 0.5)
    wide = sheet.assign(y=values).pivot(index="subject", columns="group", values="y")

    found = findings(design_of(sheet), values)

    assert list(found) == [Question(*pair) for pair in ("ab", "ac", "bc")]
    for (reference, group, _, _), own in found.items():
        changes = (wide[group] - wide[reference]).dropna()
        assert own.n[0] == 2 * len(changes) < 28
        assert own.effect[0] == pytest.approx(changes.mean())
        assert own.p[0] == pytest.approx(stats.ttest_1samp(changes, 0).pvalue, rel=0.1)


@pytest.mark.parametrize("is_paired", [True, False])
def test_an_interaction_is_the_difference_between_the_groups_changes(is_paired):
    sheet, rng = followed(8, None), np.random.default_rng(0)
    is_b = sheet["group"] == "b"
    sheet["y"] = rng.normal(2 * is_b + 3 * sheet["visit"] + is_b * sheet["visit"], 0.2)
    if not is_paired:
        sheet = sheet.drop(columns="paired").assign(subject=range(32))
    means = sheet.groupby(["group", "visit"])["y"].mean()

    found = findings(design_of(sheet), sheet["y"])[Question("a", "b", "0", "1")]

    assert found.effect[0] == pytest.approx(means @ [1, -1, -1, 1])
    assert found.p[0] < 1e-4


def test_a_response_that_depends_on_the_batch_is_no_interaction():
    sheet, rng = followed(10, None), np.random.default_rng(0)
    sheet["batch"] = ((sheet["subject"] % 10 < 2) ^ (sheet["group"] == "b")).astype(int)
    values = rng.normal(5 * sheet["batch"] * sheet["visit"], 0.1)
    (found,) = findings(design_of(sheet), values).values()
    assert abs(found.effect[0]) < found.margin[0] < 0.3


def test_two_repeated_factors_give_each_subject_a_difference_of_differences():
    sheet, rng = followed(6, None), np.random.default_rng(0)
    sheet["subject"] %= 6
    sheet["y"] = rng.normal(size=24)
    changes = sheet.pivot(index="subject", columns=["group", "visit"], values="y") @ [1, -1, -1, 1]
    (found,) = findings(design_of(sheet), sheet["y"]).values()
    assert found.effect[0] == pytest.approx(changes.mean())
    assert found.p[0] == pytest.approx(stats.ttest_1samp(changes, 0).pvalue, rel=0.1)


def test_a_slope_within_subjects_counts_each_subject_once():
    rng, subjects = np.random.default_rng(0), pd.Series(np.arange(40) // 5)
    day = pd.Series(np.tile([0.0, 1, 3, 7, 14], 8))
    slopes = rng.normal(0.05, 0.1, 8)
    design = Design(Factor(day), subjects, pairs=subjects)
    (found,) = findings(design, subjects + slopes[subjects] * day).values()
    assert found.effect[0] == pytest.approx(slopes.mean())
    assert found.p[0] == pytest.approx(stats.ttest_1samp(slopes, 0).pvalue, rel=0.1)


@pytest.mark.parametrize("farthest", [3, 30])
def test_one_far_and_odd_subject_makes_no_slope(farthest):
    titre = pd.Series([*np.linspace(0, 1, 15), farthest])
    values = np.random.default_rng(0).normal(0, [[0.3]] * 15 + [[1.5]], (16, 500))
    (found,) = findings(Design(Factor(titre), pd.Series(range(16))), values).values()
    assert (found.p < 0.05).mean() < 0.07
    assert benjamini_hochberg(found.p).min() > 0.05


def test_a_slope_that_the_other_subjects_show_is_found_despite_a_far_one():
    titre = pd.Series([*np.linspace(0, 1, 15), 30])
    values = np.random.default_rng(0).normal(2 * titre, 0.3)
    (found,) = findings(Design(Factor(titre), pd.Series(range(16))), values).values()
    assert found.p[0] < 1e-3


def test_slopes_over_even_steps_keep_the_intervals_of_least_squares():
    age = pd.Series(np.linspace(20, 60, 30))
    values = np.random.default_rng(0).normal(0, 0.3, (30, 200))
    if_known = 1.96 * 0.3 / np.linalg.norm(age - age.mean())
    (found,) = findings(Design(Factor(age), pd.Series(range(30))), values).values()
    assert np.quantile(found.margin, [0.1, 0.9]) == pytest.approx(if_known, rel=0.1)


def test_threads_change_no_result_and_chunks_hardly_any(bank, monkeypatch):
    cells = Medians(*(np.concatenate(array[0, :24, :, 0].swapaxes(0, 1), axis=1) for array in bank))
    family = Family(cells, np.full(cells.count.shape, 3000))
    design = design_of(sheet_of("ab", 12))
    whole = compare_family(design, family)
    monkeypatch.setattr("cytoscale.stats.chunks.CHUNK_VALUES", 48)
    in_turn = compare_family(design, family)
    pd.testing.assert_frame_equal(compare_family(design, family, 3), in_turn, check_exact=True)
    # Each chunk of shares settles its own weights.
    pd.testing.assert_frame_equal(in_turn, whole, rtol=0.05)


def test_a_subject_measured_in_two_batches_is_adjusted_for_half_of_each():
    subjects, batches = pd.Series(list("aabbcdefgh")), pd.Series(list("xyxyxxxyyy"), name="batch")
    by = pd.Series(list("1111001011"))
    values = (2.0 * (by == "1") + 100 * (batches == "y")).to_numpy()[:, None].repeat(2, axis=1)
    values[0, 1] = np.nan
    (found,) = findings(Design(Factor(by, ("0", "1")), subjects, batches), values).values()
    assert found.effect == pytest.approx([2, 2])
    assert found.n.tolist() == [8, 7]


def test_groups_that_share_no_batch_are_linked_by_a_third():
    sheet = sheet_of("abc", 12).assign(batch=np.repeat([0, 1], 18))
    values = sheet["group"].map({"a": 0, "b": 1, "c": 3}) + 10 * sheet["batch"]
    assert findings(design_of(sheet), values)[Question("a", "c")].effect[0] == pytest.approx(3)


def test_an_interaction_that_the_batches_determine_is_refused():
    sheet = followed(4, None)
    with pytest.raises(CytoscaleError, match="'group' is confounded with 'batch'"):
        design_of(sheet.assign(batch=sheet["group"])).check()


def test_q_values_match_scipy():
    p = np.random.default_rng(0).beta(0.3, 1, 200).round(3)
    np.testing.assert_allclose(benjamini_hochberg(p), stats.false_discovery_control(p))
