"""Splitting examples so that no subject is ever on both sides."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]
NO_ROWS: Rows = np.zeros(0, np.int64)


class Split(NamedTuple):
    """Weights are fitted on `train`, choices are made on `validation`, and `test` is reported."""

    train: Rows
    validation: Rows
    test: Rows


class Grouping(NamedTuple):
    """For each example, as codes from 0: what it is split by, its subject, and its class."""

    groups: Rows
    subjects: Rows
    strata: Rows

    @property
    def rows(self) -> Rows:
        return np.arange(len(self.groups))

    def apart(self, rows: Rows, others: Rows) -> Rows:
        """Return the rows that share no subject with `others`."""
        return rows[~np.isin(self.subjects[rows], self.subjects[others])]

    def folds(self, rows: Rows, most: int, rng: np.random.Generator) -> list[Rows]:
        """Deal whole groups into folds that share every class as evenly as they can."""
        if not len(rows):
            return [rows]
        _, group_of = np.unique(self.groups[rows], return_inverse=True)
        counts = np.zeros((group_of.max() + 1, self.strata.max() + 1))
        np.add.at(counts, (group_of, self.strata[rows]), 1)
        totals = counts.sum(axis=0)
        n_folds = int(min(most, len(counts), max(2, totals.min())))
        shares = counts / np.maximum(totals, 1)
        filled = np.zeros((n_folds, len(totals)))
        fold_of = np.zeros(len(counts), int)
        for group in sorted(rng.permutation(len(counts)), key=lambda g: -counts[g].sum()):
            # Among folds with equally little of this group's classes, the smallest.
            fold = np.argmin(filled @ (shares[group] + 1e-9))
            filled[fold] += shares[group]
            fold_of[group] = fold
        return [rows[fold_of[group_of] == fold] for fold in rng.permutation(n_folds)]

    def single_split(
        self, n_folds: int, rng: np.random.Generator, validation: Rows, test: Rows
    ) -> Split:
        """Return one three-way split. A part that is given as empty becomes one fold."""
        if not len(test):
            test = self.folds(self.apart(self.rows, validation), n_folds, rng)[0]
        rest = self.apart(self.rows, test)
        if not len(validation):
            validation = self.folds(rest, n_folds, rng)[0]
        return Split(self.apart(rest, validation), self.apart(validation, test), test)

    def cross_validation(self, n_folds: int, rng: np.random.Generator, test: Rows) -> list[Split]:
        """Leave out each fold in turn: as the test, or as validation if there is a fixed test."""
        rest = self.apart(self.rows, test)
        return [
            Split(self.apart(rest, fold), *((fold, test) if len(test) else (NO_ROWS, fold)))
            for fold in self.folds(rest, n_folds, rng)
        ]

    def thinned(self, rows: Rows, share: float, rng: np.random.Generator) -> Rows:
        """Return a random share of each class's rows, and at least two of each."""
        classes = [rng.permutation(rows[self.strata[rows] == s]) for s in set(self.strata[rows])]
        return np.sort(np.concatenate([c[: max(2, round(share * len(c)))] for c in classes]))
