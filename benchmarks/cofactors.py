"""Whether fitted cofactors split a negative peak, or merge a dim population with it.

Both are judged on a kernel density of the transformed values, which the fit never looks at. Each
study is ingested without a panel, and its cofactors are set beside those that its headers suggest.

- Split: a valley lies where a fifth or more of the values under zero are still further from zero.
  In simulations, the true negatives of each population must also form one peak by themselves.
- Merged: no valley lies between the negatives and a dim population. That is planted 6 sd of the
  negatives above them, a stain index of 3. In real data it replaces a fifth of the negatives.
- Fewer peaks: in real data, some cofactor from 1/8 to 8 times as large shows more, without a split.

Give the folder of test data to include real studies, and --confirm for those held back.
"""

import argparse
import logging
import tempfile
from collections.abc import Iterator
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

import cytoscale
from cytoscale.fcs import Channel, open_fcs, write_fcs
from cytoscale.inputs.panel import harmonise

BANDWIDTH = 0.15  # in arcsinh units: a third of the sd of a positive population
STEP = 0.03
DIM = 6
DYES = 20
DETECTORS = 48
SHARES = np.array([0.3, 0.2, 0.15, 0.12, 0.1, 0.08, 0.05])
SPECTRAL = {
    "plain": {},
    "70% debris": {"debris": 0.7},
    "40% dead": {"dead": 0.4},
    "cut off at zero": {"floor": 0},
    "cut off at -111": {"floor": -111},
    "gain / 8": {"gains": [1 / 8]},
    "gain × 8": {"gains": [8]},
    "gain / 4,096, range 1,024": {"gains": [1 / 4096], "top": 1024},
    "two gains, 1 and 2": {"gains": [1, 2]},
    "40 files of 60 events": {"files": 40, "events": 60},
}


def peaks_and_valleys(values, cofactor):
    """Return both on the instrument's scale. A peak stands 5% and 3 standard errors clear."""
    cells = np.arcsinh(values / cofactor)
    edges = np.arange(cells.min() - 1, cells.max() + 1, STEP)
    density = gaussian_filter1d(np.histogram(cells, edges)[0].astype(float), BANDWIDTH / STEP)
    error = np.sqrt(2 * density * STEP / (2 * np.sqrt(np.pi) * BANDWIDTH))
    clear = np.maximum(0.05 * density, 3 * error)
    peaks, _ = find_peaks(density, height=0.02 * density.max(), prominence=(clear, None))
    valleys = [a + density[a:b].argmin() for a, b in pairwise(peaks)]
    linear = cofactor * np.sinh(edges + STEP / 2)
    return linear[peaks], linear[valleys]


def is_split(values, cofactor):
    depths = -values[values < 0]
    valleys = peaks_and_valleys(values, cofactor)[1]
    return len(depths) >= 30 and bool((abs(valleys) < np.quantile(depths, 0.8)).any())


def is_merged(negative, dim, cofactor):
    valleys = peaks_and_valleys(np.r_[negative, dim], cofactor)[1]
    return not ((valleys > np.median(negative)) & (valleys < np.median(dim))).any()


def cofactors(files, folder):
    """Return the cohort, and its markers' cofactors by the headers and as fitted."""
    sheet = pd.DataFrame({"file": list(map(str, files))})
    cohort = cytoscale.ingest(sheet, Path(tempfile.mkdtemp(dir=folder)) / "s.zarr", workers=1)
    first = open_fcs(files[0])
    header = harmonise({"a": first.channels}, None, None, {"a": first.keywords}).table
    both = {"header": header.set_index("marker")["cofactor"], "fitted": cohort.panel["cofactor"]}
    return cohort, pd.DataFrame(both).dropna()


def spectral_cells(seed, n):
    """Return unmixed cells, each one's population, and the levels: 0 negative, 1 dim, 2 bright."""
    rng = np.random.default_rng(seed)
    offsets = np.arange(DETECTORS) - np.linspace(1, DETECTORS - 3, DYES)[:, None]
    spectra = np.exp(-0.5 * (offsets / np.where(offsets > 0, 2.5, 1)) ** 2)
    spectra += 0.3 * np.roll(spectra, 16, axis=1)  # excitation by a second laser
    levels = rng.choice(3, (len(SHARES), DYES), p=[0.6, 0.15, 0.25])
    levels[0] = np.where(levels[0] == 2, 2, 0)
    levels[:, 0] = 2  # as CD45: no negative cells
    population = rng.choice(len(SHARES), n, p=SHARES)
    brightness = np.exp(rng.uniform(np.log(3e4), np.log(6e5), DYES))
    dyes = (levels[population] == 2) * brightness * rng.lognormal(0, 0.4, (n, DYES))
    autofluorescence = rng.lognormal(5.5, 0.4, (n, 1)) * np.linspace(2, 0.2, DETECTORS)
    light = dyes @ spectra + autofluorescence
    detected = 20 * rng.poisson(light / 20) + rng.normal(0, 250, light.shape)
    cells = detected @ np.linalg.pinv(spectra)
    for dye in range(1, DYES):
        level = levels[population, dye]
        noise = cells[level < 2, dye].std()
        cells[level == 1, dye] += DIM * noise * rng.lognormal(0, 0.2, (level == 1).sum())
    return cells, population, levels


def write_spectral(cells, folder, rng, files=4, events=5000, gains=(1,), top=2**22, **faults):
    names = [("FSC-A", ""), ("Dye-A", "Viability")]
    names += [(f"F{dye}-A", f"CD{dye + 1}") for dye in range(DYES)]
    channels = [Channel(name, label, top) for name, label in names]
    for number in range(files):
        own = cells[rng.choice(len(cells), events, replace=False)]
        own = np.c_[rng.normal(1e6, 1e5, events), rng.normal(0, 500, events), own]
        is_dead = rng.random(events) < faults.get("dead", 0)
        own[is_dead, 1] += rng.lognormal(11, 0.5, is_dead.sum())
        own[is_dead, 2:] += rng.normal(0, 3e4, DYES)  # a spectrum that the unmixing lacks
        is_debris = rng.random(events) < faults.get("debris", 0)
        own[is_debris] = rng.normal(0, 300, own[is_debris].shape)
        own[is_debris, 0] += 1e5
        own = (own * gains[number % len(gains)]).clip(faults.get("floor", -np.inf))
        path = folder / f"s{number}.fcs"
        write_fcs(path, [own.astype(np.float32)], events, channels, {"$CYT": "Aurora"})
        yield path


def simulated(seeds, folder) -> Iterator[dict]:
    """Judge the true cells, before any truncation, at every gain."""
    for seed in seeds:
        cells, population, levels = spectral_cells(seed, 40_000)
        for case, changes in SPECTRAL.items():
            files = list(write_spectral(cells, folder, np.random.default_rng(seed), **changes))
            table = cofactors(files, folder)[1]
            for gain, dye in product(changes.get("gains", [1]), range(DYES)):
                values = cells[:, dye] * gain
                level = levels[population, dye]
                negatives = [values[population == p] for p in np.flatnonzero(levels[:, dye] == 0)]
                for source, cofactor in table.loc[f"CD{dye + 1}"].items():
                    row = {"study": case, "cofactors": source, "markers": 1}
                    row["split"] = is_split(values, cofactor)
                    row["populations"] = len(negatives)
                    row["split alone"] = sum(is_split(own, cofactor) for own in negatives)
                    if (level == 1).any():
                        row["dim"] = 1
                        row["merged"] = is_merged(values[level == 0], values[level == 1], cofactor)
                    yield row


def real(name, files, folder, gates=None) -> Iterator[dict]:
    cohort, table = cofactors(files, folder)
    print(name, table["fitted"].to_dict())
    cube = cohort.dataset["intensity"].sel(marker=table.index.to_numpy()).to_numpy()
    by_file = [own[:n] for own, n in zip(cube, cohort.samples["n_cells"], strict=True)]
    if gates:
        by_file = [own[gate] for own, gate in zip(by_file, gates, strict=True)]
    rng = np.random.default_rng(0)
    for column, marker in enumerate(table.index):
        values = np.concatenate(by_file)[:, column]
        for source, cofactor in table.loc[marker].items():
            row = {"study": name, "cofactors": source, "markers": 1}
            row["split"] = is_split(values, cofactor)
            row["populations"] = len(by_file)
            row["split alone"] = sum(is_split(own[:, column], cofactor) for own in by_file)
            rivals = [c for c in cofactor * 2.0 ** np.arange(-3, 4) if not is_split(values, c)]
            most = max((len(peaks_and_valleys(values, c)[0]) for c in rivals), default=0)
            row["fewer peaks"] = len(peaks_and_valleys(values, cofactor)[0]) < most
            if (values < 0).sum() >= 200:
                negative = np.r_[values[values < 0], -values[values < 0]]
                noise = np.subtract(*np.quantile(negative, [0.84, 0.5]))
                dim = rng.choice(negative, len(negative) // 4)
                dim += DIM * noise * rng.lognormal(0, 0.2, len(dim))
                row |= {"dim": 1, "merged": is_merged(negative, dim, cofactor)}
            if source == "fitted" and any(map(row.get, ["split", "merged", "fewer peaks"])):
                print("  ", marker, row)
            yield row


def unmixed_aurora(source, folder):
    raw = open_fcs(source / "full_panel.fcs")
    spectra = pd.read_csv(source / "spectra_flowspecs.csv", index_col=0)
    events = pd.DataFrame(raw.read(0, raw.n_events), columns=[c.name for c in raw.channels])
    dyes = events[spectra.columns].to_numpy() @ np.linalg.pinv(spectra)
    channels = [Channel(name, "", 2**22) for name in ["FSC-A", *spectra.index]]
    unmixed = np.c_[events["FSC-A"], dyes].astype(np.float32)
    write_fcs(folder / "aurora.fcs", [unmixed], len(unmixed), channels, {"$CYT": "Aurora"})
    return folder / "aurora.fcs"


def studies(data, confirm, folder) -> Iterator[dict]:
    yield from simulated([10, 11, 12] if confirm else [0, 1], folder)
    if not data:
        return
    fluorescence = data / "raw/fluorescence"
    if confirm:
        yield from real("aurora", [unmixed_aurora(fluorescence / "aurora_pbmc", folder)], folder)
        for path in sorted((data / "fcs").glob("*.[fFlB]*")):
            try:
                yield from real(path.name, [path], folder)
            except cytoscale.CytoscaleError:
                continue  # some are there to be refused
        return
    yield from real("wnv_mouse", sorted(data.glob("cohorts/wnv_mouse/*.fcs")), folder)
    files = sorted(fluorescence.glob("lsr2_activation/*.fcs"))
    yield from real("lsr2_activation", files, folder)
    gates = [pd.read_csv(file.parent / f"gates/{file.stem}.csv").all(axis=1) for file in files]
    yield from real("lsr2_activation, live cells", files, folder, gates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--confirm", action="store_true")
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        rows = pd.DataFrame(studies(given.data, given.confirm, Path(folder)))
    counts = rows.set_index(["study", "cofactors"]).astype(float)
    print(counts.groupby(level=[0, 1], sort=False).sum().astype(int).to_string())


if __name__ == "__main__":
    main()
