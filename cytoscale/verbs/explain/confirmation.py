"""Fitting rules, and testing them on samples that neither trained the network nor chose them."""

from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cytoscale.network.population import DIRECTIONS, Evidence, Host
from cytoscale.network.rules import in_words, overlap
from cytoscale.network.tree import Rule
from cytoscale.stats.anova import combined_p
from cytoscale.verbs.explain.inputs import ExplainInputs
from cytoscale.verbs.explain.subsample import Subsample

# With fewer unseen subjects than this, the folds make the stronger test.
ENOUGH_UNSEEN = 20
# A fold speaks for the model's population only if its own matches that this well, as F1.
LEAST_OVERLAP = 0.5
# Shared between the directions.
ALPHA = 0.05
# A population with more of the cells outside the other one is simply the rest. What it leaves of
# them is then largely the other's own fringe, so that a test among them would prove nothing.
MOST_OF_THE_REST = 0.8
# A member's rule is only a check, and makes do with fewer cells.
MEMBER_CELLS = 150_000


class Split(NamedTuple):
    """Networks whose rules are fitted on the `discovery` samples, and tested on the `test` ones.

    A result holds the splits along its dimension `trial`.
    """

    members: list[int]
    discovery: NDArray[np.bool_]
    test: NDArray[np.bool_]


class ConfirmationPlan(NamedTuple):
    basis: str  # "unseen", "folds", or "" with a `reason`
    reason: str
    splits: list[Split]  # the whole ensemble's, then each member's if there are several


class RuleFit(NamedTuple):
    split: Split
    rules: list[Rule]  # by direction, on the common scale
    host: Host  # the one for rising cells


class ShareTests(NamedTuple):
    """Each split's test of each direction's share, (splits, directions), and their joint result."""

    slope: NDArray[np.float64]
    p: NDArray[np.float64]
    subjects: NDArray[np.float64]
    is_used: NDArray[np.bool_]  # as evidence for the ensemble's population
    overall_p: NDArray[np.float64]  # (directions,)
    passes: NDArray[np.bool_]  # (directions,)


def plan_splits(inputs: ExplainInputs) -> ConfirmationPlan:
    """Choose between one test on samples that no network saw, and a test on each one's fold."""
    ensemble = list(range(len(inputs.ensemble)))
    singles = [[member] for member in ensemble] if len(ensemble) > 1 else []
    nobody = np.zeros(len(inputs.samples), bool)
    unseen = _held_out(inputs, ensemble)
    folds = [_held_out(inputs, members) for members in singles]

    are_few_unseen = inputs.samples["subject"][unseen].nunique() < ENOUGH_UNSEEN
    if are_few_unseen and any(fold.sum() > unseen.sum() for fold in folds):
        splits = [_split(inputs, ensemble, nobody)]
        for members, fold in zip(singles, folds, strict=True):
            splits.append(_split(inputs, members, fold))
        return ConfirmationPlan("folds", "", splits)

    splits = [_split(inputs, ensemble, unseen)]
    splits += [Split(members, splits[0].discovery, nobody) for members in singles]
    if unseen.any():
        return ConfirmationPlan("unseen", "", splits)
    return ConfirmationPlan("", _why_not(inputs), splits)


def _split(inputs: ExplainInputs, members: list[int], test: NDArray[np.bool_]) -> Split:
    eligible = inputs.samples["eligible"].to_numpy()
    return Split(members, eligible & ~inputs.same_subjects(test), test)


def _held_out(inputs: ExplainInputs, members: list[int]) -> NDArray[np.bool_]:
    """Return the samples that can test these networks' rules; none if they allow no test."""
    subjects = inputs.samples["subject"]
    n_subjects = subjects[inputs.samples["eligible"]].nunique()
    is_seen = inputs.seen[:, members].sum(axis=1) > 0
    unseen = inputs.labelled & ~inputs.same_subjects(is_seen)
    # Others must be left to choose the rule, even in a store that the model never saw.
    if n_subjects < 1.5 * subjects[unseen].nunique():
        unseen = inputs.limit_subjects(n_subjects // 2, unseen)
    # If arbitrary shares get no p-value, the design is at fault.
    any_shares = np.random.default_rng(0).random(len(unseen))
    if np.isnan(inputs.test_shares(any_shares, unseen).p):
        return np.zeros_like(unseen)
    return unseen


def _why_not(inputs: ExplainInputs) -> str:
    if not inputs.labelled.any():
        return f"no sample has a known {inputs.model.attrs['outcome']}"
    all_seen = inputs.seen[inputs.labelled].all()
    if all_seen and "seen" in inputs.model:
        return (
            "the model has seen every subject with an outcome, and its file says which network "
            "saw whom only if it was saved with --keep-samples"
        )
    if all_seen:
        return "every sample with an outcome trained every network"
    return "too few unseen samples have outcomes that differ within a batch"


def fit_rules(inputs: ExplainInputs, subsample: Subsample, plan: ConfirmationPlan) -> list[RuleFit]:
    return inputs.executor.map("Seeking rules", partial(_fit, subsample.evidence), plan.splits)


def _fit(evidence: Evidence, split: Split) -> RuleFit:
    is_ensemble = len(split.members) == len(evidence.ensemble)
    most_cells = len(evidence.cells) if is_ensemble else MEMBER_CELLS
    discovery = evidence.of(split.members, split.discovery, most_cells)
    rules = [discovery.rule(sign) for sign in DIRECTIONS.values()]
    return RuleFit(split, rules, discovery.host(DIRECTIONS["rising"]))


def _test(
    inputs: ExplainInputs, plan: ConfirmationPlan, shares: xr.DataArray, overlaps: NDArray
) -> ShareTests:
    by_split = shares.transpose("trial", "direction", "sample").to_numpy()
    effects = []
    for split, by_direction in zip(plan.splits, by_split, strict=True):
        effects.append([inputs.test_shares(share, split.test) for share in by_direction])
    slope, _, p, subjects = np.moveaxis(np.array(effects), 2, 0)
    as_predicted = slope * list(DIRECTIONS.values()) > 0
    is_used = (overlaps >= LEAST_OVERLAP) & ~np.isnan(p)
    alpha = ALPHA / len(DIRECTIONS)

    if plan.basis == "folds":
        is_fold = [split.test.any() for split in plan.splits]
        # A fold that is not used counts as the worst result: p = 0, the wrong way.
        fold_p = np.where(is_used, p, 0)[is_fold]
        fold_agrees = (as_predicted & is_used)[is_fold]
        overall_p = np.array(list(map(combined_p, fold_p.T, fold_agrees.T)))
        passes = overall_p < alpha
    else:
        overall_p = p[0]
        passes = as_predicted[0] & (overall_p < alpha)
    return ShareTests(slope, p, subjects, is_used, overall_p, passes)


def _mirrored(
    inputs: ExplainInputs, plan: ConfirmationPlan, counts: xr.Dataset, overlaps: NDArray
) -> NDArray:
    """Of two populations that both change, mark one whose change is only the other's.

    Shares add up to one, so whatever rises makes all other cells fall. A population that changes
    in its own right does so among the cells outside the other one too.
    """
    in_population = counts["in_population"].isel(trial=0)
    outside_other = counts["usable"] - in_population.isel(direction=[1, 0])
    tests = _test(inputs, plan, counts["exclusive"] / outside_other, overlaps)
    covered = counts["exclusive"].isel(trial=0).sum("sample") / outside_other.sum("sample")
    is_the_rest = covered.to_numpy() > MOST_OF_THE_REST
    mirrored = is_the_rest | ~tests.passes
    if mirrored.all():
        # They are one change. The better evidence names it, or else the smaller population.
        p = np.where(is_the_rest, 1, np.nan_to_num(tests.overall_p, nan=1))
        sizes = in_population.sum("sample").to_numpy()
        mirrored[np.lexsort([sizes, p])[0]] = False
    return mirrored


def confirm(
    inputs: ExplainInputs,
    subsample: Subsample,
    plan: ConfirmationPlan,
    fits: list[RuleFit],
    counts: xr.Dataset,
) -> xr.Dataset:
    """Return each split's rules, their overlap with the whole ensemble's, and the tests."""
    shares = (counts["in_population"] / counts["usable"]).transpose("trial", "direction", "sample")
    overlaps = np.zeros((len(fits), len(DIRECTIONS)))
    rules_in_words = []
    for row, fit in enumerate(fits):
        rules_in_words.append([in_words(rule, inputs.values.markers) for rule in fit.rules])
        for direction, rule in enumerate(fit.rules):
            ensemble_rule = fits[0].rules[direction]
            overlaps[row, direction] = overlap(rule, ensemble_rule, subsample.evidence.cells)
    tests = _test(inputs, plan, shares, overlaps)
    mirrored = np.zeros_like(tests.passes)
    if tests.passes.all():
        mirrored = _mirrored(inputs, plan, counts, overlaps)

    is_test_sample = np.array([split.test for split in plan.splits])
    tested_shares = shares.where(tests.is_used[..., None] & is_test_sample[:, None])
    by_split = ("trial", "direction")
    return xr.Dataset(
        {
            "p": ("direction", tests.overall_p),
            "confirmed": ("direction", tests.passes & ~mirrored),
            "mirrored": ("direction", mirrored),
            "confirms": ("sample", is_test_sample.any(axis=0)),
            "confirming_share": tested_shares.mean("trial"),
            "trial_rule": (by_split, rules_in_words),
            "trial_overlap": (by_split, overlaps),
            "trial_used": (by_split, tests.is_used),
            "trial_subjects": ("trial", tests.subjects[:, 0].astype(int)),
            "trial_effect": (by_split, tests.slope),
            "trial_p": (by_split, tests.p),
        },
        coords={"trial": ["ensemble", *(f"member {index}" for index in range(len(fits) - 1))]},
        attrs={"confirmation": plan.basis, "unconfirmed_because": plan.reason},
    )
