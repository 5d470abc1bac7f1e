"""Finding rules, and trying them on samples that neither trained the network nor chose the rule."""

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


class Trial(NamedTuple):
    """Members whose rules come from the `choosing` samples, and are tried on the `confirming`."""

    members: list[int]
    choosing: NDArray[np.bool_]
    confirming: NDArray[np.bool_]


class ConfirmationPlan(NamedTuple):
    basis: str  # "unseen", "folds", or "" with a `reason`
    reason: str
    trials: list[Trial]  # the whole ensemble's, then each member's if there are several


class Found(NamedTuple):
    trial: Trial
    rules: list[Rule]  # by direction, on the common scale
    host: Host  # the one for rising cells


def plan(setting: ExplainInputs) -> ConfirmationPlan:
    eligible, subjects = setting.samples["eligible"].to_numpy(), setting.samples["subject"]
    members, nobody = list(range(len(setting.ensemble))), np.zeros(len(eligible), bool)

    def trial(members: list[int], confirming: NDArray[np.bool_]) -> Trial:
        return Trial(members, eligible & ~setting.kin(confirming), confirming)

    def held_out(members: list[int]) -> NDArray[np.bool_]:
        unseen = setting.labelled & ~setting.kin(setting.seen[:, members].sum(axis=1) > 0)
        # Others must be left to choose the rule, even in a store that the model never saw.
        few = subjects[eligible].nunique() < 1.5 * subjects[unseen].nunique()
        unseen = setting.at_most(subjects[eligible].nunique() // 2, unseen) if few else unseen
        any_shares = np.random.default_rng(0).random(len(unseen))
        return nobody if np.isnan(setting.test(any_shares, unseen).p) else unseen

    alone = [[member] for member in members] if len(members) > 1 else []
    unseen, folds = held_out(members), [held_out(member) for member in alone]
    if subjects[unseen].nunique() < ENOUGH_UNSEEN and any(f.sum() > unseen.sum() for f in folds):
        return ConfirmationPlan("folds", "", [trial(members, nobody), *map(trial, alone, folds)])
    whole = trial(members, unseen)
    trials = [whole, *(Trial(member, whole.choosing, nobody) for member in alone)]
    return (
        ConfirmationPlan("unseen", "", trials)
        if unseen.any()
        else ConfirmationPlan("", _why_not(setting), trials)
    )


def _why_not(setting: ExplainInputs) -> str:
    if not setting.labelled.any():
        return f"no sample has a known {setting.model.attrs['outcome']}"
    all_seen = setting.seen[setting.labelled].all()
    if all_seen and "seen" in setting.model:
        return (
            "the model has seen every subject with an outcome, and its file says which network "
            "saw whom only if it was saved with --keep-samples"
        )
    if all_seen:
        return "every sample with an outcome trained every network"
    return "too few unseen samples have outcomes that differ within a batch"


def search(setting: ExplainInputs, drawn: Subsample, plan: ConfirmationPlan) -> list[Found]:
    return setting.executor.map("Seeking rules", partial(_search, drawn.evidence), plan.trials)


def _search(evidence: Evidence, trial: Trial) -> Found:
    is_whole = len(trial.members) == len(evidence.ensemble)
    own = evidence.of(
        trial.members, trial.choosing, len(evidence.cells) if is_whole else MEMBER_CELLS
    )
    return Found(trial, [own.rule(sign) for sign in DIRECTIONS.values()], own.host(1))


class Tests(NamedTuple):
    """Each trial's test of each direction's share, (trials, directions), and their joint result."""

    slope: NDArray[np.float64]
    p: NDArray[np.float64]
    subjects: NDArray[np.float64]
    speaks: NDArray[np.bool_]  # for the ensemble's population
    overall: NDArray[np.float64]  # (directions,)
    passes: NDArray[np.bool_]  # (directions,)


def _test(
    setting: ExplainInputs, plan: ConfirmationPlan, shares: xr.DataArray, likeness: NDArray
) -> Tests:
    by_trial = shares.transpose("trial", "direction", "sample").to_numpy()
    effects = [
        [setting.test(share, trial.confirming) for share in own]
        for trial, own in zip(plan.trials, by_trial, strict=True)
    ]
    slope, _, p, n = np.moveaxis(np.array(effects), 2, 0)
    as_predicted = slope * list(DIRECTIONS.values()) > 0
    speaks = (likeness >= LEAST_OVERLAP) & ~np.isnan(p)

    overall, agrees = p[0], as_predicted[0]
    if plan.basis == "folds":
        used = [trial.confirming.any() for trial in plan.trials]
        # A fold that does not speak counts as the worst result: 0, the wrong way.
        pairs = zip(np.where(speaks, p, 0)[used].T, (as_predicted & speaks)[used].T, strict=True)
        overall, agrees = np.array([combined_p(*pair) for pair in pairs]), np.ones(2, bool)
    return Tests(slope, p, n, speaks, overall, agrees & (overall < ALPHA / len(DIRECTIONS)))


def _mirrored(
    setting: ExplainInputs, plan: ConfirmationPlan, counts: xr.Dataset, likeness: NDArray
) -> NDArray:
    """Of two populations that both change, mark one whose change is only the other's.

    Shares add up to one, so whatever rises makes all other cells fall. A population that changes
    in its own right does so among the cells outside the other one too.
    """
    whole = counts["inside"].isel(trial=0)
    outside_other = counts["usable"] - whole.isel(direction=[1, 0])
    own = _test(setting, plan, counts["apart"] / outside_other, likeness)
    covered = counts["apart"].isel(trial=0).sum("sample") / outside_other.sum("sample")
    is_the_rest = covered.to_numpy() > MOST_OF_THE_REST
    mirrored = is_the_rest | ~own.passes
    if mirrored.all():
        # They are one change. The better evidence names it, or else the smaller population.
        evidence = np.where(is_the_rest, 1, np.nan_to_num(own.overall, nan=1))
        sizes = whole.sum("sample").to_numpy()
        mirrored[np.lexsort([sizes, evidence])[0]] = False
    return mirrored


def confirm(
    setting: ExplainInputs,
    drawn: Subsample,
    plan: ConfirmationPlan,
    found: list[Found],
    counts: xr.Dataset,
) -> xr.Dataset:
    """Return each trial's rules, their likeness to the whole ensemble's, and the tests."""
    shares = (counts["inside"] / counts["usable"]).transpose("trial", "direction", "sample")
    confirming = np.array([each.trial.confirming for each in found])
    likeness = np.zeros(shares.shape[:2])
    for trial, direction in np.ndindex(likeness.shape):
        rules = found[trial].rules[direction], found[0].rules[direction]
        likeness[trial, direction] = overlap(*rules, drawn.evidence.cells)
    slope, p, n, speaks, overall, passes = _test(setting, plan, shares, likeness)
    mirrored = np.zeros_like(passes)
    if passes.all():
        mirrored = _mirrored(setting, plan, counts, likeness)
    words = [[in_words(rule, setting.values.markers) for rule in each.rules] for each in found]
    by_trial = ("trial", "direction")
    return xr.Dataset(
        {
            "p": ("direction", overall),
            "confirmed": ("direction", passes & ~mirrored),
            "mirrored": ("direction", mirrored),
            "confirms": ("sample", confirming.any(axis=0)),
            "confirming_share": shares.where(speaks[..., None] & confirming[:, None]).mean("trial"),
            "trial_rule": (by_trial, words),
            "trial_overlap": (by_trial, likeness),
            "trial_used": (by_trial, speaks),
            "trial_subjects": ("trial", n[:, 0].astype(int)),
            "trial_effect": (by_trial, slope),
            "trial_p": (by_trial, p),
        },
        coords={"trial": ["ensemble", *(f"member {index}" for index in range(len(found) - 1))]},
        attrs={"confirmation": plan.basis, "unconfirmed_because": plan.reason},
    )
