import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cytoscale.stats.folds import NO_ROWS, Grouping


@given(st.integers(0, 2**32 - 1), st.integers(2, 7), st.booleans())
def test_no_subject_or_study_is_on_two_sides(seed, n_folds, by_study):
    rng = np.random.default_rng(seed)
    subjects, studies = rng.integers(60, size=80), rng.integers(9, size=80)
    grouping = Grouping(studies if by_study else subjects, subjects, rng.integers(2, size=80))

    folds = grouping.cross_validation(n_folds, rng, NO_ROWS)
    fixed = grouping.cross_validation(n_folds, rng, np.flatnonzero(studies == 0))
    single = grouping.single_split(n_folds, rng, NO_ROWS, NO_ROWS)

    assert sorted(np.concatenate([split.test for split in folds])) == list(range(80))
    assert all(len(split.test) for split in folds)
    for splits, kept_whole in (
        ([*folds, single], grouping.groups),
        ([*folds, *fixed, single], subjects),
    ):
        for split in splits:
            sides = [set(kept_whole[rows]) for rows in split]
            assert sum(map(len, sides)) == len(set.union(*sides))


def test_folds_share_a_rare_class_evenly_and_differ_between_repeats():
    grouping = Grouping(np.arange(53), np.arange(53), (np.arange(53) < 4).astype(int))

    first, second = (grouping.folds(grouping.rows, 5, np.random.default_rng(s)) for s in (0, 1))

    assert [grouping.strata[fold].sum() for fold in first] == [1] * 4
    assert {len(fold) for fold in first} == {13, 14}
    assert not set(map(tuple, first)) & set(map(tuple, second))


def test_thinning_keeps_every_class():
    grouping = Grouping(np.arange(53), np.arange(53), (np.arange(53) < 3).astype(int))

    rows = grouping.thinned(grouping.rows, 0.2, np.random.default_rng(0))

    assert np.bincount(grouping.strata[rows]).tolist() == [10, 2]
