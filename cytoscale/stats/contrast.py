"""One comparison, such as a group against its reference, tested in many measurements at once."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cytoscale.stats.chunks import column_chunks, in_chunks
from cytoscale.stats.findings import Findings
from cytoscale.stats.moderation import (
    VarianceEvidence,
    effective_size,
    moderate,
    rough_variance,
    shrunk_variances,
    tabulate,
)
from cytoscale.stats.weighted import Projection, Terms

USUAL_VARIANCE = 0.05  # between subjects. It sets the weights until the data have told better
SHORTEST_TAIL = -0.5  # a count's tail ends at -1, but the variation between subjects goes on
MOST_CORRELATED = 200  # measurements, which are enough to show how a family's go together
POWERS = (1, 2, 3, 2)  # of a weight, with which each of the first fields of Measured adds up
NO_FREEDOM = 1e-6  # a row with less freedom than this is fitted whatever its value


class Measured(NamedTuple):
    """Arrays of (samples, measurements). A missing value is NaN."""

    values: NDArray[np.floating]
    variance: NDArray[np.floating]  # from counting a limited number of cells
    third: NDArray[np.floating]  # the third cumulant of that noise
    nominal: NDArray[np.floating]  # the variance that a sample is weighted by; at least its own
    presence: NDArray  # the part, up to 1, that a sample has in the test

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def take(self, columns: slice | NDArray) -> "Measured":
        return Measured(*(array[:, columns] for array in self))


class Measurements(Protocol):
    """`Measured`, or something that makes any of its columns when they are wanted."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def take(self, columns: slice | NDArray) -> Measured: ...


class Model(NamedTuple):
    """A tested column, and what is allowed for."""

    tested: NDArray[np.float64]
    terms: Terms


class WeightedFit(NamedTuple):
    estimate: NDArray[np.float64]  # (measurements,), as is `is_sound`
    is_sound: NDArray[np.bool_]
    influence: NDArray[np.float64]  # (rows, measurements): each row's part in the estimate
    residuals: NDArray[np.float64]
    freedom: NDArray[np.float64]  # one minus the leverage; zero if missing


@dataclass(frozen=True)
class Contrast:
    """Samples are averaged into units. If units are paired, each pair then becomes one row that
    holds its change; otherwise each unit is a row. Rows are independent."""

    samples: NDArray[np.intp]  # places among the design's samples
    groups: NDArray[np.intp]  # of each sample; for a number, whether it is above the mean
    all_groups: NDArray[np.intp]  # likewise, with further groups apart from the reference
    of_samples: Model
    units: sparse.csr_array  # (samples, units)
    is_mixed: NDArray[np.bool_]  # whether a unit's samples differ in batch or in a covariate
    changes: sparse.csr_array | None  # (rows, units)
    of_rows: Model
    sides: NDArray[np.bool_]  # two sets of rows whose variances may differ
    is_slope: bool  # whether a tested column holds numbers

    @cached_property
    def plain_fit(self) -> WeightedFit:
        """The fit with equal weights and nothing missing, which shows what the design can tell."""
        ones = np.ones((len(self.sides), 1))
        return fit(self.of_rows, ones, ones)

    def test(
        self,
        measured: Measurements,
        fewest: int = 0,
        patchy: NDArray | None = None,
        workers: int = 1,
    ) -> Findings:
        """Test a family of measurements of this contrast's samples.

        A measurement must be known for `fewest` rows of each side, or for all of a smaller side.
        `patchy` is the chance that its subjects are of two kinds, which may sort by accident.
        """
        rough = in_chunks(
            lambda part: self._rough_variance(measured.take(part), fewest), measured.shape, workers
        )
        variances, degrees, is_sound = map(np.concatenate, zip(*rough, strict=True))
        if not is_sound.any():
            return Findings.none(len(is_sound))
        variances[is_sound] = shrunk_variances(variances[is_sound], degrees[is_sound])
        variances[~is_sound] = USUAL_VARIANCE

        found = in_chunks(
            lambda part: self._estimate(measured.take(part), variances[part]),
            measured.shape,
            workers,
        )
        estimate, third, n, of_one_row, if_shuffled, *evidence = (
            np.concatenate(arrays)[is_sound] for arrays in zip(*found, strict=True)
        )
        n_effective = self._effective_size(measured, variances, is_sound)
        errors = moderate(VarianceEvidence(*evidence), n_effective)
        factors = _for_skew(estimate / errors.scale, third / errors.scale**3)
        errors = errors._replace(scale=errors.scale * factors)
        if self.is_slope:
            errors = errors.at_least(of_one_row)
        if patchy is not None:
            errors = errors.at_least(if_shuffled, patchy[is_sound])
        findings = Findings.none(len(is_sound))
        findings.fill(is_sound, Findings(estimate, errors.margin(), errors.p(estimate), n))
        return findings

    def _rows(self, measured: Measured) -> Measured:
        """Return (rows, measurements)."""
        units = self._pooled(Measured(*(np.asarray(array, float) for array in measured)))
        if self.changes is None:
            return units
        sums = [self.changes.power(power) @ units[field] for field, power in enumerate(POWERS)]
        presence = np.exp(abs(self.changes).sign() @ np.log(units.presence.clip(1e-300)))
        return Measured._make([*sums, presence])

    def _pooled(self, measured: Measured) -> Measured:
        members = self.units
        if members.shape[0] == members.shape[1]:
            order = np.argsort(members.indices)
            return Measured(*(array[order] for array in measured))
        is_known = ~np.isnan(measured.values)
        weights = np.where(is_known, measured.presence / (measured.nominal + USUAL_VARIANCE), 0)
        # A mixed unit is adjusted for its samples in equal parts, so it needs them all, equally.
        weights[members @ self.is_mixed > 0] = 1
        totals = members.T @ weights
        weights /= members @ np.where(totals > 0, totals, np.nan)
        sums = [
            members.T @ np.where(weights == 0, 0, weights**power * measured[field])
            for field, power in enumerate(POWERS)
        ]
        # A unit is present if any of its samples is, and a mixed one if all are.
        presence = np.where(is_known, measured.presence, 0).clip(1e-12, 1 - 1e-12)
        of_any = -np.expm1(members.T @ np.log1p(-presence))
        of_all = np.exp(members.T @ np.log(presence))
        return Measured._make([*sums, np.where(self.is_mixed[:, None], of_all, of_any)])

    def _rough_variance(self, measured: Measured, fewest: int) -> tuple[NDArray, NDArray, NDArray]:
        values, counting, weights = _weighted(self._rows(measured), USUAL_VARIANCE)
        found = fit(self.of_rows, values, weights)
        variance = rough_variance(found.residuals, found.freedom, weights, counting)
        is_sound = found.is_sound
        for side in (self.sides, ~self.sides):
            is_sound &= np.count_nonzero(weights[side], axis=0) >= min(fewest, side.sum())
        return variance, found.freedom.sum(axis=0), is_sound

    def _effective_size(self, measured: Measurements, between: NDArray, is_sound: NDArray) -> float:
        sound = np.flatnonzero(is_sound)
        # At random, since even steps could keep meeting one marker.
        some = np.random.default_rng(0).permutation(sound)[:MOST_CORRELATED]
        standardised = np.empty((len(self.sides), len(some)))
        degrees = np.empty(len(some))
        for part in column_chunks((measured.shape[0], len(some))):
            columns = some[part]
            values, _, weights = _weighted(self._rows(measured.take(columns)), between[columns])
            found = fit(self.of_rows, values, weights)
            standardised[:, part] = np.sqrt(weights) * found.residuals
            degrees[part] = found.freedom.sum(axis=0)
        return effective_size(standardised, degrees, len(sound))

    def _estimate(self, measured: Measured, between: NDArray) -> tuple[NDArray, ...]:
        rows = self._rows(measured)
        values, counting, weights = _weighted(rows, between)
        found = fit(self.of_rows, values, weights)
        third = np.where(weights > 0, rows.third, 0)
        # The residual of a skewed count, such as one cell where 0.1 are expected, says less.
        trust = (weights > 0) / (1 + third**2 / (2 * counting**2 * (counting + between)))
        degrees, squares = tabulate(
            trust * found.residuals**2, trust * found.freedom, counting, between, self.sides
        )
        squared = found.influence**2
        from_counting = (squared * counting).sum(axis=0)
        exposure = squared.T @ np.column_stack([~self.sides, self.sides])
        guess = from_counting + between * exposure.sum(axis=1)
        evidence = VarianceEvidence(degrees, squares, from_counting, exposure, guess)
        is_used = found.freedom > NO_FREEDOM
        n = (is_used if self.changes is None else abs(self.changes).sign().T @ is_used).sum(axis=0)
        third_cumulant = (squared * found.influence * third).sum(axis=0)
        by_row = squared * (counting + between)  # the parts of the estimate's variance
        floors = _variance_of_one_row(found, by_row), _shuffled_variance(found, by_row, weights)
        return found.estimate, third_cumulant, n, *floors, *evidence


def fit(model: Model, values: NDArray, weights: NDArray) -> WeightedFit:
    """Estimate the tested column's effect on each measurement."""
    projection = Projection(model.terms, weights)
    tested = projection.residuals(model.tested[:, None])
    weighted = weights * tested
    information = (weighted * tested).sum(axis=0)
    is_clear = information > 1e-9 * (model.tested**2 @ weights)
    influence = weighted / np.where(is_clear, information, np.inf)
    left = projection.residuals(values)
    estimate = (influence * left).sum(axis=0)
    own_part = influence * tested
    freedom = ((weights > 0) - projection.leverage() - own_part).clip(0)
    # A row that is fitted whatever its value, such as a group of one, has no known error.
    is_unchecked = ((freedom < NO_FREEDOM) & (own_part > NO_FREEDOM)).any(axis=0)
    return WeightedFit(
        estimate, is_clear & ~is_unchecked, influence, left - estimate * tested, freedom
    )


def _weighted(rows: Measured, between: NDArray | float) -> tuple[NDArray, NDArray, NDArray]:
    """Return values, counting variances and weights, all finite."""
    is_known = ~np.isnan(rows.values)
    counting = np.where(is_known, rows.variance, 1).clip(1e-12)
    weights = np.where(is_known, rows.presence / (rows.nominal + between), 0)
    return np.where(is_known, rows.values, 0), counting, weights


def _variance_of_one_row(found: WeightedFit, by_row: NDArray) -> NDArray[np.float64]:
    """Return the largest squared change in each estimate that leaving out one row makes.

    A far row pulls a slope through itself, so its residual hides how odd it is. The change is the
    one seen, as in HC3 errors, or if larger the one expected: a far row may line up by chance.
    """
    freedom = found.freedom.clip(NO_FREEDOM)
    seen = (found.influence * found.residuals / freedom) ** 2
    expected = by_row / freedom
    return np.maximum(seen, expected).max(axis=0)


def _shuffled_variance(found: WeightedFit, by_row: NDArray, weights: NDArray) -> NDArray:
    """Return each estimate's variance if the effect too is chance, as in a permutation test."""
    from_residuals = by_row.sum(axis=0) * (weights * found.residuals**2).sum(axis=0)
    return (from_residuals + found.estimate**2) / (found.freedom.sum(axis=0) + 1)


def _for_skew(scores: NDArray, skews: NDArray) -> NDArray[np.float64]:
    """Return the factor on each error: above 1 in the long tail of its noise, below in the short.

    The tails are taken to be those of a Poisson count of the same skew, by its likelihood ratio.
    """
    excess = (scores * skews).clip(SHORTEST_TAIL)
    excess[np.abs(excess) < 1e-4] = 1e-4  # the formula is 0/0 at zero
    return np.abs(excess) / np.sqrt(2 * ((1 + excess) * np.log1p(excess) - excess))
