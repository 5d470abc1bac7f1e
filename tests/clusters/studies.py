"""A tiny study, and the comparison of everything that two runs of it produce."""

import xarray as xr

import cytoscale
from cytoscale.store import Store

QUICK = """\
[template]
method = "gmm"
components = 5
cells = 3000
[assign]
[export]
dir = "exported"
"""


def write_study(folder, data, stages=QUICK, cluster="", sheet="samples.csv"):
    """`report = []` leaves the report out."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "study.toml").write_text(
        f"store = 'study.zarr'\nseed = 3\nreport = []\n[cluster]\n{cluster}\n"
        f"[ingest]\ninput = '{data / sheet}'\npanel = '{data / 'panel.csv'}'\n{stages}"
    )
    return folder / "study.toml"


def results_of(folder):
    """Return every result, every cell's values and the exported files, in the order of the ids."""
    cohort = cytoscale.open(folder / "study.zarr")
    store = Store(cohort.path)
    datasets = {verb: store.load(verb) for verb in store.records if verb != "ingest"}
    datasets["cells"] = cohort.dataset.compute(scheduler="sync")
    samples = {"sample": cohort.samples.index.to_numpy(str)}
    in_order = {
        name: found.assign_coords(samples | dict(found.coords)).sortby("sample")
        for name, found in datasets.items()
    }
    return in_order, {path.name: path.read_bytes() for path in (folder / "exported").glob("*.fcs")}


def assert_same_results(folder, expected):
    (found, files), (wanted, wanted_files) = results_of(folder), results_of(expected)
    assert found.keys() == wanted.keys()
    for name in wanted:
        xr.testing.assert_identical(found[name], wanted[name])
    assert wanted_files
    assert [name for name in wanted_files if files.get(name) != wanted_files[name]] == []
