"""How often `compare` finds anything where nothing differs.

    python -m benchmarks.compare_error_rate FOLDER [--kind donors] [--runs 200]

FOLDER holds samples.csv, panel.csv and the files. Samples are drawn from its cells once, at three
sizes. Each run deals some of them into a design, and tests them as `compare` does.
"""

import argparse
import logging
from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.compare_subjects import BATCH_SD, KINDS, VISIT_SD, Cells, founders, subjects
from cytoscale.kernels.medians import Medians
from cytoscale.stats.design import Design, Factor
from cytoscale.stats.family import ABUNDANCE, Family, compare_family
from cytoscale.stats.findings import benjamini_hochberg

FDR = 0.05
CELLS = 9_000
FEWER = (1, 10, 30)  # times fewer cells in the group "b"
PER_BATCH, VISITS = 200, 3


def draw_bank(cells: Cells, kind: str, seed: int, per_batch: int = PER_BATCH) -> Medians:
    """Return samples by (batch, subject, visit, size)."""
    rng = np.random.default_rng(seed)
    among, drawn = founders(cells, kind), []
    for batch in range(2):
        for subject in subjects(among, kind, per_batch, rng):
            shifted = subject.varied(BATCH_SD, np.random.default_rng(seed)) if batch else subject
            for _ in range(VISITS):
                visit = shifted.varied(VISIT_SD[kind], rng)
                sizes = CELLS / np.array(FEWER) * rng.lognormal(0, 0.3)
                drawn += [visit.measure(cells, int(size), rng) for size in sizes]
    shape = (2, per_batch, VISITS, len(FEWER))
    return Medians(*(np.reshape(a, shape + a[0].shape) for a in zip(*drawn, strict=True)))


def sheet_of(groups: str, n: int, visits: int = 1) -> pd.DataFrame:
    """Return n subjects of each group, all in the first batch."""
    rows = product(enumerate(np.repeat(list(groups), n)), range(visits))
    sheet = pd.DataFrame([(s, g, v) for (s, g), v in rows], columns=["subject", "group", "visit"])
    return sheet.assign(batch=0)


def in_batches(n: int, rng: np.random.Generator) -> pd.DataFrame:
    sheet = sheet_of("ab", n)
    strays = sheet["subject"] % n < max(1, n // 5)
    return sheet.assign(batch=(strays ^ (sheet["group"] == "b")).astype(int))


def with_age(n: int, rng: np.random.Generator) -> pd.DataFrame:
    sheet = sheet_of("ab", n)
    return sheet.assign(age=rng.normal(50, 10, 2 * n) + 10 * (sheet["group"] == "b"))


def replicated(n: int, rng: np.random.Generator) -> pd.DataFrame:
    sheet = sheet_of("ab", n, VISITS)
    return sheet[(sheet["visit"] == 0) | (rng.random(len(sheet)) < 0.6)]


def lopsided(n: int, rng: np.random.Generator) -> pd.DataFrame:
    sheet = sheet_of("ab", 40)
    return sheet[sheet["subject"] < 40 + n]


def repeated(visits: int, gaps: float, n: int, rng: np.random.Generator) -> pd.DataFrame:
    sheet = sheet_of("a", n, visits)
    sheet["group"] = np.array(list("abc"))[sheet["visit"]]
    return sheet[(sheet["subject"] < 3) | (rng.random(len(sheet)) >= gaps)].assign(paired=True)


def followed(n: int, rng: np.random.Generator) -> pd.DataFrame:
    sheet = sheet_of("ab", n, 2)
    return sheet.assign(level=sheet["visit"].astype(str), paired=True)


DESIGNS: dict[str, Callable[[int, np.random.Generator], pd.DataFrame]] = {
    "two groups": lambda n, rng: sheet_of("ab", n),
    "against 40": lopsided,
    "80/20 over batches": in_batches,
    "covariate": with_age,
    "replicates": replicated,
    "three groups": lambda n, rng: sheet_of("abc", n),
    "a number": lambda n, rng: with_age(n, rng).rename(columns={"age": "number"}),
    "paired": lambda n, rng: repeated(2, 0, n, rng),
    "three visits, gaps": lambda n, rng: repeated(3, 0.2, n, rng),
    "group × time": followed,
}


def design_of(sheet: pd.DataFrame) -> Design:
    def factor(column: pd.Series) -> Factor:
        return Factor(column, tuple(sorted(set(column))), all_pairs=True)

    return Design(
        by=Factor(sheet["number"]) if "number" in sheet else factor(sheet["group"]),
        subjects=sheet["subject"],
        batches=sheet["batch"].astype(str),
        covariates=(sheet["age"],) if "age" in sheet else (),
        pairs=sheet["subject"] if "paired" in sheet else None,
        interaction=factor(sheet["level"]) if "level" in sheet else None,
    )


def deal(bank: Medians, sheet: pd.DataFrame, fewer: int, rng: np.random.Generator) -> Medians:
    """Return a sample of the bank for each row of the sheet."""
    chosen = rng.permutation(bank.count.shape[1])[sheet["subject"]]
    size = FEWER.index(fewer) * (sheet["group"] == "b")
    return Medians(*(array[sheet["batch"], chosen, sheet["visit"], size] for array in bank))


def error_rates(
    bank: Medians, name: str, n: int, fewer: int, runs: int, rng: np.random.Generator
) -> dict[str, float]:
    """Return the share of runs with any discovery, in the whole family and in shares alone."""
    found = []
    for run in range(runs):
        if run % 10 == 0:
            sheet = DESIGNS[name](n, rng)
            design = design_of(sheet)
        cells = deal(bank, sheet, fewer, rng)
        totals = np.broadcast_to(cells.count.sum(axis=1, keepdims=True), cells.count.shape)
        tests = compare_family(design, Family(cells, totals))
        shares = benjamini_hochberg(tests["p"][tests["marker"] == ABUNDANCE].to_numpy())
        found.append([tests["q"].min() <= FDR, shares.min() <= FDR])
    return dict(zip(("all", "shares"), 100 * np.mean(found, axis=0), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--kind", choices=KINDS, default="donors")
    parser.add_argument("--clusters", type=int, default=30)
    parser.add_argument("--subjects", type=int, nargs="+", default=[4, 10, 40])
    parser.add_argument("--designs", choices=DESIGNS, nargs="+", default=list(DESIGNS))
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    logging.getLogger("cytoscale").setLevel(logging.ERROR)

    bank = draw_bank(Cells.of(given.folder, given.clusters), given.kind, given.seed)
    rng = np.random.default_rng(given.seed)
    print("Per cent of runs with any discovery, in all tests / in shares alone.")
    cases = list(product(given.subjects, FEWER))
    print(f"{'subjects, times fewer':22}", *(f"{f'{n}, {fewer}':>9}" for n, fewer in cases))
    for name in given.designs:
        rates = [error_rates(bank, name, n, fewer, given.runs, rng) for n, fewer in cases]
        print(f"{name:22}", *(f"{r['all']:4.1f}/{r['shares']:4.1f}" for r in rates), flush=True)


if __name__ == "__main__":
    main()
