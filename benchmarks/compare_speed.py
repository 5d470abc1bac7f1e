"""Wall time of 10,000 tests on 2,000 samples, beside statsmodels fitting one model at a time.

    python -m benchmarks.compare_speed

statsmodels is timed on a few measurements, and its times are scaled up.
"""

import os
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm

from benchmarks.compare_error_rate import design_of, followed, repeated, with_age
from cytoscale.execution.blas import one_thread
from cytoscale.kernels.medians import Medians
from cytoscale.stats.family import Family, compare_family

SAMPLES, TESTS, BATCHES, CELLS = 2_000, 10_000, 20, 100_000
RAREST, COMMONEST = 1e-4, 0.03
FOR_STATSMODELS = 5
CORES = os.cpu_count() or 1


def family_of(n_samples: int, n_markers: int, rng: np.random.Generator) -> Family:
    shape = (n_samples, TESTS // (1 + n_markers))
    totals = np.broadcast_to(CELLS * rng.lognormal(0, 0.5, (n_samples, 1)), shape).astype(int)
    shares = np.geomspace(RAREST, COMMONEST, shape[1]) * rng.lognormal(0, 0.4, shape)
    counts = rng.poisson(totals * shares)
    medians = rng.normal(2, 0.1, (*shape, n_markers)).astype("f4")
    cells = Medians(counts, medians, medians, np.full_like(medians, 0.2))
    return Family(cells, totals, "both" if n_markers else "abundance")


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare(sheet: pd.DataFrame, family: Family) -> None:
    design = design_of(sheet)
    design.check()
    with one_thread():
        assert len(compare_family(design, family, CORES)) == TESTS


def time_statsmodels(sheet: pd.DataFrame, rng: np.random.Generator) -> None:
    terms = pd.get_dummies(sheet[["group", "age", "batch"]].astype({"batch": str}), drop_first=True)
    terms = sm.add_constant(terms.to_numpy(float))
    subjects = np.arange(SAMPLES) // 2
    models = {
        "weighted least squares": lambda y: sm.WLS(np.log(y), terms, y).fit(),
        "negative binomial": lambda y: sm.NegativeBinomial(y, terms).fit(disp=False),
        "linear mixed model": lambda y: sm.MixedLM(np.log(y), terms, subjects).fit(),
    }
    noise = rng.normal(0, 0.3, (2, FOR_STATSMODELS, SAMPLES))
    counts = rng.poisson(200 * np.exp(noise[0] + noise[1][:, subjects]))
    warnings.simplefilter("ignore")
    for name, model in models.items():
        usual = np.median([seconds(partial(model, own)) for own in counts])
        print(f"statsmodels, {name}: {usual * TESTS:,.0f} s")


def main() -> None:
    rng = np.random.default_rng(0)
    compare_family(design_of(with_age(4, rng)), family_of(8, 24, rng))  # compiles the loops
    sheets = {
        "two groups and age": with_age(SAMPLES // 2, rng),
        "paired": repeated(2, 0, SAMPLES // 2, rng),
        "group × time": followed(SAMPLES // 4, rng),
    }
    for sheet in sheets.values():
        sheet["batch"] = sheet["subject"] % BATCHES
    for n_markers, what in [(24, "400 shares and 9,600 medians"), (0, "10,000 shares")]:
        family = family_of(SAMPLES, n_markers, rng)
        for name, sheet in sheets.items():
            print(f"{what}, {name}: {seconds(partial(compare, sheet, family)):.1f} s")
    time_statsmodels(sheets["two groups and age"], rng)


if __name__ == "__main__":
    main()
