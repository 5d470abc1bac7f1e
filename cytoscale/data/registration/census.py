"""The groups behind a saved target, in no more detail than is safe to share."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cytoscale.data.pseudonyms import alias
from cytoscale.data.registration.biological_columns import (
    MOST_NUMBERS,
    group_columns,
    has_few,
    is_numeric,
)
from cytoscale.store import Store

FEWEST_SUBJECTS = 5  # behind a saved count or mean, the usual limit for disclosing health data
MOST_RUNS = 10  # of sorted numbers, which is plenty for comparing ranks
UNKNOWN = "another label"


class Census(NamedTuple):
    # By a column's alias: the samples with each label's alias, or the subjects around some means.
    columns: dict[str, dict[str, Any]]
    salt: str

    @classmethod
    def of(cls, store: Store, salt: str) -> "Census":
        samples = list(store.sheet.index[~store.sheet["control"]])
        subjects = store.subjects()
        columns = {
            alias(str(values.name), salt): _summary(values, subjects[values.index], salt)
            for values, _ in group_columns(store, samples)
        }
        return cls(columns, salt)

    @classmethod
    def recorded(cls, about: dict[str, Any]) -> "Census | None":
        """Return the census of a registration that came from a file."""
        if "census" in about:
            return cls(about["census"], about["target"])
        if "groups" not in about:
            return None
        columns = {}
        salt = about["target"]
        for name, counts in about["groups"].items():  # 0.1.0 counted every value
            values = pd.Series(np.repeat(list(counts), list(counts.values())), dtype=object)
            columns[alias(name, salt)] = _summary(values, values.index.to_series(), salt)
        return cls(columns, salt)

    def values(self, name: str, labels: Collection[str]) -> tuple[pd.Series, bool]:
        """Return a column's values, spelt as `labels` where they match, and if it is continuous."""
        column = self.columns.get(alias(name, self.salt), {})
        known = {alias(label, self.salt): label for label in labels}
        names = column.get("means") or [known.get(own, UNKNOWN) for own in column.get("labels", [])]
        values = np.repeat(np.array(names, object), column.get("counts", 0))
        return pd.Series(values, ["the target"] * len(values), object), "means" in column


def _summary(values: pd.Series, subjects: pd.Series, salt: str) -> dict[str, Any]:
    is_common = subjects.groupby(values).nunique() >= FEWEST_SUBJECTS
    if is_numeric(values) and not (has_few(values, MOST_NUMBERS) and is_common.any()):
        means = np.sort(pd.to_numeric(values).groupby(subjects).mean())
        n_runs = min(len(means) // FEWEST_SUBJECTS, MOST_RUNS)
        runs = np.array_split(means, n_runs) if n_runs else []
        return {"means": [float(f"{run.mean():.3g}") for run in runs], "counts": [*map(len, runs)]}
    counts = values.value_counts()[is_common].rename(lambda label: alias(label, salt)).sort_index()
    return {"labels": list(counts.index), "counts": counts.tolist()}
