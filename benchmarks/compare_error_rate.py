"""What `compare` finds, and how often it finds anything in shuffled labels.

    python benchmarks/compare_error_rate.py [FOLDER --by COLUMN]

FOLDER holds samples.csv, panel.csv and the files, and optionally gates/SAMPLE.npy with 1 for each
planted cell. By default a cohort is simulated. Values are not registered, so batches differ.
"""

import argparse
import logging
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import cytoscale
from cytoscale.simulate import PLANTED, Simulation
from cytoscale.stats.design import Design
from cytoscale.stats.findings import benjamini_hochberg
from cytoscale.stats.measures import log_shares, trusted_medians

FDR = 0.05


def null_designs(batches: pd.Series, rng: np.random.Generator) -> dict[str, Design]:
    """Return designs whose labels have nothing to do with the samples, given their batch."""
    index, n = batches.index, len(batches)
    subjects, by_batch = index.to_series(), batches.groupby(batches)
    turn = pd.Series(rng.random(n), index).groupby(batches).rank().astype(int) - 1
    quantile = (turn + 0.5) / by_batch.transform("size")
    odd = by_batch.ngroup() % 2

    def groups(chosen: pd.Series) -> pd.Series:
        return chosen.astype(int).map({0: "a", 1: "b", 2: "c"})

    even, skewed = groups(quantile < 0.5), groups(quantile < 0.2 + 0.6 * odd)
    age = pd.Series(rng.normal(50, 10, n) + 10 * (skewed == "b"), index, name="age")
    couples = batches + "/" + (turn // 2).astype(str)
    whole = couples.groupby(couples).transform("size") == 2
    # Pairs that straddle batches, with the group that comes first tied to the batch.
    order = pd.Series(rng.permutation(n), index)
    mates = (order // 2).astype(str)
    first = (rng.random(n) + 0.5 * odd).groupby(mates).rank() == 1
    mated = mates.groupby(mates).transform("size") == 2

    def paired(by: pd.Series, pairs: pd.Series, kept: pd.Series) -> Design:
        return Design(by[kept], "a", subjects[kept], batches[kept], pairs=pairs[kept])

    def replicated(spanning: bool) -> Design:
        """Give most subjects three copies of their sample, or each two different samples."""
        rows = index.repeat(np.where(rng.random(n) < 0.7, 3, 1))
        if not spanning:
            return Design(skewed[rows], "a", subjects[rows], batches[rows])
        # Two samples, mostly of different batches, make one subject.
        label = (rng.random(n) < 0.2 + 0.6 * odd).groupby(mates).transform("first")
        return Design(groups(label), "a", mates, batches)

    return {
        "shuffled": Design(even, "a", subjects, batches),
        "80/20 over batches": Design(skewed, "a", subjects, batches),
        "80/20, batch ignored": Design(skewed, "a", subjects),
        "80/20, replicates": replicated(spanning=False),
        "80/20, replicates across batches": replicated(spanning=True),
        "80/20, covariate": Design(skewed, "a", subjects, batches, (age,)),
        "three groups": Design(groups(3 * quantile), "a", subjects, batches),
        "number tied to batch": Design(age, "", subjects, batches),
        "paired within batches": paired(groups(turn % 2), couples, whole),
        "paired across batches": paired(groups(first), mates, mated),
    }


def error_rates(values: pd.DataFrame, batches: pd.Series, shuffles: int, seed: int) -> pd.DataFrame:
    rng, rows = np.random.default_rng(seed), []
    for _ in range(shuffles):
        for name, design in null_designs(batches, rng).items():
            start = time.perf_counter()
            p = design.test(design.pool(values.loc[design.by.index].to_numpy())).p
            found = (benjamini_hochberg(p[np.isfinite(p)]) <= FDR).any()
            rows.append((name, design.method, found, time.perf_counter() - start))
    table = pd.DataFrame(rows, columns=["design", "method", "found", "seconds"])
    return table.groupby("design", sort=False).agg(
        method=("method", "last"), any_discovery=("found", "mean"), seconds=("seconds", "median")
    )


def report_planted(cohort: cytoscale.Cohort, table: pd.DataFrame, planted: Callable) -> None:
    labels, sizes = cohort.dataset["cluster"], cohort.samples["n_cells"]
    cells = np.concatenate([labels.sel(sample=s)[:n].to_numpy() for s, n in sizes.items()])
    inside = np.concatenate([planted(sample) for sample in sizes.index]).astype(bool)
    risen = table.query("significant and measure == 'abundance' and direction == 'higher'")
    taken = np.isin(cells, risen["population"].astype(int))
    print(
        f"{len(risen)} clusters rose. They hold {taken[inside].mean():.0%} of the planted cells, "
        f"which make up {inside[taken].mean():.0%} of them."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--by", default="status")
    parser.add_argument("--method", default="swift")
    parser.add_argument("--components", type=int, default=60)
    parser.add_argument("--shuffles", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("cytoscale").setLevel(logging.INFO)

    with tempfile.TemporaryDirectory() as scratch:
        simulation = Simulation()
        folder = args.folder or simulation.write(Path(scratch)).parent
        store = Path(scratch, "store")
        cohort = cytoscale.ingest(folder / "samples.csv", store, panel=folder / "panel.csv")
        cohort.template(method=args.method, components=args.components)
        clusters, table = cohort.assign(), cohort.compare(args.by)
        if not args.folder:
            report_planted(cohort, table, lambda sample: simulation.labels(sample) == PLANTED)
        elif (folder / "gates").is_dir():
            report_planted(cohort, table, lambda sample: np.load(folder / f"gates/{sample}.npy"))
        sheet = cohort.samples.query("not control")

    clusters = clusters.sel(sample=sheet.index)
    counts = clusters["count"].to_numpy()
    medians = trusted_medians(clusters["median"].to_numpy(), counts, 20).reshape(len(counts), -1)
    values = pd.DataFrame(np.hstack([log_shares(counts, counts.sum(axis=1)), medians]), sheet.index)
    print(f"\n{args.shuffles} shuffles of {values.shape[1]} measurements at a rate of {FDR}:")
    print(error_rates(values, sheet["batch"], args.shuffles, args.seed).round(3).to_string())


if __name__ == "__main__":
    main()
