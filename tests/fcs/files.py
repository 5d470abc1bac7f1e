"""Small studies on disk, written without cytoscale's own writer."""

import numpy as np

from tests.fcs.builder import build

PANEL = ("FSC-A", "FITC-A=CD3", "PE-A=CD4")
MATRIX = np.array([[1, 0.25], [0.03, 1]])
SPILL = {"$SPILLOVER": "2,FITC-A,PE-A,1,0.25,0.03,1"}


def put(path, channels=PANEL, keywords=None, events=20):
    """Write a file of these events, or of so many random ones, and return them.

    Channels are "name" or "name=label".
    """
    if isinstance(events, int):
        random = np.random.default_rng(list(path.name.encode()))
        events = random.uniform(-500, 50_000, (events, len(channels)))
    events = np.asarray(events, "<f4")
    described = {}
    for number, (name, _, label) in enumerate((c.partition("=") for c in channels), 1):
        described |= {f"$P{number}N": name, f"$P{number}S": label or None, f"$P{number}R": 262144}
    path.parent.mkdir(parents=True, exist_ok=True)
    described |= keywords or {}
    path.write_bytes(build(events.tobytes(), described, channels=len(channels), events=len(events)))
    return events


def sheet(folder, text, name="samples.csv"):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def stored(cohort, sample, markers=("FSC-A", "CD3", "CD4")):
    """Return a sample's untransformed events."""
    events = cohort.dataset["intensity"].sel(sample=sample, marker=list(markers))
    return events[: cohort.samples["n_cells"][sample]].to_numpy()


def compensated(events, matrix=MATRIX):
    signals = np.linalg.solve(matrix.T, events[:, 1:].T.astype(float)).T
    return np.column_stack([events[:, 0], signals])


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
