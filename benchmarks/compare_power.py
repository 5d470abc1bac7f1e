"""How many planted changes `compare` finds, beside edgeR's quasi-likelihood test and limma.

    python -m benchmarks.compare_power FOLDER [--measure medians]

FOLDER holds samples.csv, panel.csv and the files. Needs Rscript, with edgeR and limma.
A tenth of the measurements change in each run. What a planted population gains or loses is taken
from cells that are not tested, so that every other discovery is false.
"""

import argparse
import logging
import subprocess
import tempfile
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.compare_error_rate import FDR, deal, design_of, draw_bank, repeated, sheet_of
from benchmarks.compare_subjects import KINDS, VISIT_SD, Cells, Subject, founders, subjects
from cytoscale.kernels.medians import Medians
from cytoscale.stats.family import Family, compare_family
from cytoscale.stats.findings import benjamini_hochberg

CELLS = 30_000
FOLDS = (1.3, 1.5, 2, 3)
RAREST, COMMONEST = 0.0005, 0.1
SHIFTS = (0.1, 0.2, 0.3, 0.5)  # in transformed values
PLANTED = 0.1
FEWER, SUBJECTS = (1, 10), (4, 8, 20)
PEERS = Path(__file__).with_name("compare_peers.R")


class Run(NamedTuple):
    family: Family
    planted: NDArray[np.float64]  # each measurement's change; 0 for none
    for_peers: dict[str, NDArray]


def with_changed_shares(
    among: list[Subject], kind: str, sheet: pd.DataFrame, fewer: int, rng: np.random.Generator
) -> Run:
    drawn = subjects(among, kind, sheet["subject"].max() + 1, rng)
    shares = np.array([drawn[s].varied(VISIT_SD[kind], rng).shares for s in sheet["subject"]])
    # Each cluster keeps its variation between subjects, at a size from the whole range.
    usual = np.mean([founder.shares for founder in among], axis=0)
    sizes = RAREST * (COMMONEST / RAREST) ** (rng.random(len(usual)) ** 2)
    shares *= sizes / usual.clip(1e-9)
    changes = np.log(rng.choice(FOLDS, len(usual))) * rng.choice([-1, 1], len(usual))
    planted = changes * (rng.random(len(usual)) < PLANTED)
    is_changed = (sheet["group"] == "b").to_numpy()
    shares *= np.exp(np.outer(is_changed, planted))
    totals = CELLS / np.where(is_changed, fewer, 1) * rng.lognormal(0, 0.5, len(sheet))
    totals = np.broadcast_to(totals.astype(int)[:, None], shares.shape)
    counts = rng.binomial(totals, shares.clip(0, 0.9))
    cells = Medians(counts, *np.zeros((3, *counts.shape, 0)))
    return Run(Family(cells, totals, "abundance"), planted, {"counts": counts})


def with_shifted_medians(
    bank: Medians, sheet: pd.DataFrame, fewer: int, rng: np.random.Generator
) -> Run:
    counts, medians, smoothed, spreads = deal(bank, sheet, fewer, rng)
    shape = medians.shape[1:]
    planted = rng.choice(SHIFTS, shape) * (rng.random(shape) < PLANTED)
    shifts = (sheet["group"] == "b").to_numpy()[:, None, None] * planted
    cells = Medians(counts, medians + shifts, smoothed + shifts, spreads)
    totals = np.broadcast_to(counts.sum(axis=1, keepdims=True), counts.shape)
    # diffcyt keeps the clusters that have three cells in half of the samples.
    is_kept = (counts >= 3).mean(axis=0) >= 0.5
    for_peers = {
        "medians": np.where(is_kept[:, None], cells.median, np.nan).reshape(len(sheet), -1),
        "weights": counts.repeat(shape[1], axis=1),
    }
    return Run(Family(cells, totals, "medians"), planted.ravel(), for_peers)


def own_p(sheet: pd.DataFrame, run: Run) -> NDArray[np.float64]:
    tests = compare_family(design_of(sheet), run.family)
    n_markers = max(1, run.family.cells.median.shape[2])
    p = np.full(len(run.planted), np.nan)
    p[tests["population"] * n_markers + tests["marker"].clip(0)] = tests["p"]
    return p


def write_for_peers(folder: Path, sheet: pd.DataFrame, run: Run) -> None:
    folder.mkdir()
    sheet.assign(total=run.family.totals[:, 0]).to_csv(folder / "sheet.csv")
    for name, values in run.for_peers.items():
        np.savetxt(folder / name, values, "%.6g")


def discoveries(p: NDArray, planted: NDArray) -> dict[str, int]:
    is_tested = np.isfinite(p)
    found = planted[is_tested][benjamini_hochberg(p[is_tested]) <= FDR]
    return {"true": np.count_nonzero(found), "false": np.count_nonzero(found == 0)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--measure", choices=["abundance", "medians"], default="abundance")
    parser.add_argument("--clusters", type=int, default=60)
    parser.add_argument("--runs", type=int, default=10, help="of each design and size")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    logging.getLogger("cytoscale").setLevel(logging.ERROR)
    cells, rng = Cells.of(given.folder, given.clusters), np.random.default_rng(given.seed)

    with tempfile.TemporaryDirectory() as scratch:
        done = []
        for kind in KINDS:
            among = founders(cells, kind)
            bank = draw_bank(cells, kind, given.seed, 60) if given.measure == "medians" else None
            for paired, fewer, n, _ in product((False, True), FEWER, SUBJECTS, range(given.runs)):
                sheet = repeated(2, 0, n, rng) if paired else sheet_of("ab", n)
                if bank:
                    run = with_shifted_medians(bank, sheet, fewer, rng)
                else:
                    run = with_changed_shares(among, kind, sheet, fewer, rng)
                write_for_peers(Path(scratch, str(len(done))), sheet, run)
                case = {"kind": kind, "paired": paired, "fewer": fewer, "subjects": n}
                done.append((case, run.planted, own_p(sheet, run)))
        subprocess.run(["Rscript", PEERS, scratch], check=True)
        rows = []
        for number, (case, planted, p) in enumerate(done):
            methods = pd.read_csv(Path(scratch, str(number), "p.csv")).assign(cytoscale=p)
            for method, own in methods.items():
                rows.append(case | {"method": method} | discoveries(own.to_numpy(), planted))

    table = pd.DataFrame(rows)
    print(f"{sum(np.count_nonzero(planted) for _, planted, _ in done):,} changes were planted.")
    for keys in (["kind", "paired", "fewer"], ["subjects"]):
        totals = table.pivot_table(["true", "false"], keys, "method", "sum", margins=True)
        print(totals.to_string())


if __name__ == "__main__":
    main()
