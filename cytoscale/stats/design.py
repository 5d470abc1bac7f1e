"""From the columns of a sample sheet to the contrasts that can be tested."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from cytoscale.errors import InputError
from cytoscale.stats.contrast import NO_FREEDOM, Contrast, Model
from cytoscale.stats.linear import TOLERANCE, within
from cytoscale.stats.weighted import Projection, Terms, membership
from cytoscale.wording import listing

log = logging.getLogger(__name__)

FEWEST_PER_GROUP = 2
# Two groups are compared by themselves, so that a third one's variance cannot mislead. With fewer
# degrees of freedom than this, too little is known of their own, and the other groups join in.
ENOUGH_DEGREES = 10


class Factor(NamedTuple):
    """A column whose effect is asked about: groups as text, or numbers as floats."""

    column: pd.Series
    order: tuple[str, ...] = ()  # the groups, with the reference first; none for numbers
    all_pairs: bool = False  # otherwise each group meets the reference only

    def steps(self) -> list[tuple[str, str]]:
        """Return each (reference, group) to compare; two blanks for numbers."""
        pairs = list(combinations(self.order, 2)) or [("", "")]
        return [pair for pair in pairs if self.all_pairs or pair[0] == pairs[0][0]]


class Question(NamedTuple):
    """A group against a reference. With an interaction: in the change from baseline to level."""

    reference: str
    group: str
    baseline: str = ""
    level: str = ""

    def __str__(self) -> str:
        own = f"{self.group!r} against {self.reference!r}" if self.group else "its effect"
        return f"{own} from {self.baseline!r} to {self.level!r}" if self.level else own


@dataclass(frozen=True)
class Design:
    """Sheet columns of the samples to compare, without blanks. Floats are numbers, text is groups.

    A unit is one subject, or one side of a pair. Its samples are replicates, and are averaged.
    """

    by: Factor
    subjects: pd.Series
    batches: pd.Series | None = None
    covariates: tuple[pd.Series, ...] = ()
    pairs: pd.Series | None = None
    interaction: Factor | None = None
    # Further columns like the batch. Their effects add to its own: to divide each batch by site
    # would leave a trial of many sites with nobody to compare.
    sites: tuple[pd.Series, ...] = ()

    @cached_property
    def unit_of(self) -> NDArray[np.int64]:
        """Each sample's unit."""
        keys = [self._owners.to_numpy(), *(factor.column.to_numpy() for factor in self._factors)]
        return self._owners.groupby(keys).ngroup().to_numpy()

    @cached_property
    def units(self) -> pd.DataFrame:
        """Each unit's subject or pair, its values of `by` and the interaction, and its batches."""
        columns = {"subject": self._owners, "by": self.by.column}
        if self.interaction:
            columns["crossed"] = self.interaction.column
        units = pd.DataFrame(columns).groupby(self.unit_of).first()
        batches = pd.Series("", self.subjects.index) if self.batches is None else self.batches
        return units.assign(
            batch=batches.groupby(self.unit_of).agg(lambda own: " + ".join(sorted(set(own))))
        )

    @cached_property
    def contrasts(self) -> dict[Question, Contrast]:
        """The questions that the samples can answer."""
        return {
            question: contrast
            for question, contrast in self._attempts.items()
            if contrast and contrast.plain_fit.is_sound[0]
        }

    def check(self) -> None:
        """Refuse a design that cannot answer its question, and warn of parts that it cannot."""
        self._check_subjects()
        for factor in self._factors:
            _check_sizes(factor, self._owners)
        self._check_confounding()
        name = self.by.column.name
        if not self.contrasts:
            raise InputError(
                f"{self._owners.nunique()} subjects are too few to compare {name!r}: a group "
                f"needs {FEWEST_PER_GROUP} that can be compared, and a model needs more than it "
                "has terms. Adjust for less, or add subjects."
            )
        if lost := [question for question in self._attempts if question not in self.contrasts]:
            log.warning("Too few subjects can be compared for %s: %s.", name, listing(lost))
        if self.pairs is None and self.batches is not None:
            self._warn_of_lone_batches(str(self.batches.name))

    @property
    def _owners(self) -> pd.Series:
        return self.subjects if self.pairs is None else self.pairs

    @property
    def _factors(self) -> list[Factor]:
        return [self.by, self.interaction] if self.interaction else [self.by]

    @cached_property
    def _attempts(self) -> dict[Question, Contrast | None]:
        attempts = {}
        may_join = len(self.by.order) > 2 and self.pairs is None and not self.interaction
        for steps in product(*(factor.steps() for factor in self._factors)):
            contrast = self._contrast(steps, with_others=False)
            if may_join and contrast and not _is_ample(contrast):
                contrast = self._contrast(steps, with_others=True)
            attempts[Question(*(name for step in steps for name in step))] = contrast
        return attempts

    def _contrast(self, steps: tuple[tuple[str, str], ...], with_others: bool) -> Contrast | None:
        """Return the contrast of one step of each factor; None if no subject has a part in it."""
        coded = np.column_stack([_coded(*pair) for pair in zip(self._factors, steps, strict=True)])
        is_own = ~np.isnan(coded).any(axis=1)
        owners = pd.factorize(self._owners, sort=True)[0]
        if self.pairs is not None:
            steps_within = _steps_within(coded, owners, self.unit_of, self._is_repeated)
            is_own &= np.isin(owners, owners[steps_within != 0])
        if not is_own.any():
            return None
        samples = np.flatnonzero(is_own | with_others)
        coded = np.nan_to_num(coded[samples])
        tested = coded.prod(axis=1)
        others = _indicators(np.where(is_own, "", self.by.column.astype(str))[samples])[:, 1:]
        columns = [coded if self.interaction else others]
        for column in (*self.sites, *self.covariates):
            columns.append(_as_terms(column.to_numpy()[samples]))
        nuisance = np.hstack(columns)
        batches = _indicators(self._batch_labels[samples])
        adjusted = np.hstack([nuisance, batches])

        units = membership(self.unit_of[samples])
        mean = sparse.diags_array(1 / units.sum(axis=0)) @ units.T
        is_mixed = mean @ np.abs(within(adjusted, self.unit_of[samples])).sum(axis=1) > 0
        if self.pairs is None:
            changes = None
            of_samples = Model(tested, _in_batches(nuisance, batches))
            of_rows = Model(mean @ tested, _in_batches(mean @ nuisance, mean @ batches))
            sides = _sides(of_rows)
        else:
            pairs = (mean @ membership(owners[samples])).T.sign()
            changes = sparse.csr_array(pairs * (mean @ steps_within[samples]))
            of_samples = Model(tested, Terms(adjusted, owners[samples]))
            of_rows, sides = self._of_pairs(changes @ mean, coded, nuisance, batches)
        groups = np.unique(coded > 0, axis=0, return_inverse=True)[1]
        all_groups = np.unique(np.column_stack([groups, others]), axis=0, return_inverse=True)[1]
        is_slope = not all(factor.order for factor in self._factors)
        return Contrast(
            samples,
            groups,
            all_groups,
            of_samples,
            units,
            is_mixed,
            changes,
            of_rows,
            sides,
            is_slope,
        )

    def _of_pairs(
        self, changes: sparse.csr_array, coded: NDArray, nuisance: NDArray, batches: NDArray
    ) -> tuple[Model, NDArray[np.bool_]]:
        """Return the model of the pairs' changes, given as (pairs, samples), and their sides."""
        tested = changes @ coded.prod(axis=1)
        differences = (changes @ np.hstack([nuisance, batches])).round(12)
        if self._is_repeated.all():
            return Model(tested, Terms(differences, None)), np.zeros(len(tested), bool)
        # Changes are compared between subjects, so they may also depend on batch and covariates.
        members = abs(changes).sign()
        mean = sparse.diags_array(1 / members.sum(axis=1)) @ members
        covariates = mean @ nuisance[:, coded.shape[1] :]
        model = Model(tested, _in_batches(np.hstack([differences, covariates]), mean @ batches))
        return model, _sides(Model(mean @ coded[:, ~self._is_repeated][:, 0], model.terms))

    @cached_property
    def _is_repeated(self) -> NDArray[np.bool_]:
        """Whether each factor varies within some pair."""
        counts = [factor.column.groupby(self._owners).nunique() for factor in self._factors]
        return np.array([count.max() > 1 for count in counts])

    @cached_property
    def _batch_labels(self) -> NDArray:
        return np.zeros(len(self.subjects)) if self.batches is None else self.batches.to_numpy()

    def _check_subjects(self) -> None:
        columns = [f.column for f in self._factors] if self.pairs is None else [self.pairs]
        for column in columns:
            counts = column.groupby(self.subjects).nunique()
            if (counts > 1).any():
                subject = self.subjects.name
                raise InputError(
                    f"Some subjects have several values of {column.name!r} "
                    f"({listing(counts.index[counts > 1])}), so their samples are not independent. "
                    f"Compare within subjects with --paired {subject}. If the names start afresh "
                    "in each group, give each subject its own in the sheet and ingest again."
                )

    def _check_confounding(self) -> None:
        if not self._confounded():
            return
        bare = replace(self, batches=None, sites=(), covariates=())
        adjust_less = "Leave it out of --adjust, or add subjects who break the pattern."
        mix = (
            "Measure the groups together in some batches. If you know that the batches do not "
            "differ, add --ignore-batch."
        )
        handling = [] if self.batches is None else [self.batches, *self.sites]
        suspects = [(repr(c.name), replace(bare, batches=c), mix) for c in handling]
        for column in self.covariates:
            suspects.append((repr(column.name), replace(bare, covariates=(column,)), adjust_less))
        names = listing(name for name, _, _ in suspects)
        last_cure = adjust_less if self.covariates else mix
        suspects.append((f"the combination of {names}", self, last_cure))
        for name, design, cure in suspects:
            # What is lost without any adjustment is lost for want of subjects.
            if lost := [q for q in design._confounded() if q not in bare._confounded()]:
                raise InputError(
                    f"Column {self.by.column.name!r} is confounded with {name}: no test can tell "
                    f"{listing(lost)} from a difference in {name}. {cure}"
                )

    def _confounded(self) -> list[Question]:
        return [
            question
            for question, contrast in self._attempts.items()
            if contrast and not contrast.plain_fit.influence.any()
        ]

    def _warn_of_lone_batches(self, name: str) -> None:
        units = self.units
        is_alone = units.groupby("batch")["by"].transform("nunique") == 1
        # Subjects who span batches link them.
        if is_alone.any() and set(units["batch"]) <= set(self._batch_labels):
            log.warning(
                "%d subjects cannot be compared, because their %s holds one group only: %s.",
                is_alone.sum(),
                name,
                listing(units["batch"][is_alone].unique()),
            )


def _check_sizes(factor: Factor, owners: pd.Series) -> None:
    sizes = owners.groupby(factor.column).nunique()
    if factor.order and len(few := sizes.index[sizes < FEWEST_PER_GROUP]):
        raise InputError(
            f"In column {factor.column.name!r}, only one subject has {listing(map(repr, few))}, "
            f"going by {owners.name!r}. A group needs at least {FEWEST_PER_GROUP}: replicates "
            "count once. Add subjects, or leave the group out with --groups or --samples."
        )


def _is_ample(contrast: Contrast) -> bool:
    found = contrast.plain_fit
    return bool(found.is_sound[0] and found.freedom.sum() > ENOUGH_DEGREES - NO_FREEDOM)


def _coded(factor: Factor, step: tuple[str, str]) -> NDArray[np.float64]:
    """Return 0 for the reference, 1 for the group and NaN for others; or centred numbers."""
    values = factor.column.to_numpy()
    if not factor.order:
        return values - values.mean()
    return np.select([values == step[0], values == step[1]], [0.0, 1.0], np.nan)


def _steps_within(
    coded: NDArray, owners: NDArray, units: NDArray, is_repeated: NDArray
) -> NDArray[np.float64]:
    """Return the weight of each sample's unit in its pair's change. A pair's have length one.

    The change is a difference, a slope, or for two repeated factors a difference of those.
    """
    steps = np.zeros(units.max() + 1)
    first = np.unique(units, return_index=True)[1]
    first = first[~np.isnan(coded[first]).any(axis=1)]
    for rows in np.split(first, np.flatnonzero(np.diff(owners[first])) + 1):
        factors = coded[rows][:, is_repeated]
        change = factors.prod(axis=1)
        lesser = np.ones((len(rows), 1))
        if factors.shape[1] > 1:
            lesser = np.hstack([lesser, factors])
        left = change - lesser @ np.linalg.lstsq(lesser, change)[0]
        if (length := np.linalg.norm(left)) > TOLERANCE * np.linalg.norm(change):
            steps[units[rows]] = left / length
    return steps[units]


def _indicators(labels: NDArray) -> NDArray[np.float64]:
    return membership(labels).toarray()


def _as_terms(column: NDArray) -> NDArray[np.float64]:
    return column[:, None] if column.dtype == float else _indicators(column)[:, 1:]


def _in_batches(columns: NDArray, batches: NDArray) -> Terms:
    """Return terms with an intercept for each batch, given each row's share in each."""
    if ((batches > 0).sum(axis=1) == 1).all():
        return Terms(columns, batches.argmax(axis=1))
    return Terms(np.hstack([columns, batches[:, 1:]]), np.zeros(len(columns), int))


def _sides(model: Model) -> NDArray[np.bool_]:
    """Split rows into their two groups; for a number, into its middle and its ends."""
    tested = model.tested
    if len(np.unique(tested.round(9))) == 2:
        return tested > tested.mean()
    reach = Projection(model.terms, np.ones((len(tested), 1))).residuals(tested[:, None])[:, 0] ** 2
    return reach > reach.mean()
