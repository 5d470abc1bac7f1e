"""A Python session on a Dask cluster: the verbs, and a computation of your own on every cell."""

import pandas as pd
from common import data_folder, parser

import cytoscale
from cytoscale.simulate import Simulation


def main(arguments: list[str] | None = None) -> pd.Series:
    options = parser(__doc__)
    options.add_argument("--workers", type=int, default=2, help="processes to start")
    options.add_argument("--scheduler", help="address of a cluster to use instead")
    given = options.parse_args(arguments)
    data = data_folder(given, Simulation(samples=6, cells=5_000, markers=8, batches=2))
    store = given.out / "session.zarr"

    # A queue differs only here: cytoscale.cluster("slurm", workers=20, cores=4, queue="short").
    started = {"kind": "processes", "workers": given.workers}
    with cytoscale.cluster(**({"scheduler": given.scheduler} if given.scheduler else started)):
        cohort = cytoscale.ingest(data / "samples.csv", store, panel=data / "panel.csv")
        cohort.template(components=given.components)
        cohort.assign()

        # The function runs on the workers, and its result is stored like a verb's.
        cohort.map_cells(lambda cells: cells.mean(axis=1), name="brightness")
        means = cohort.cells()["values"].mean("cell").compute().to_series()
        cohort.report(given.out / "session.html")
    print(means.round(2))
    return means


if __name__ == "__main__":
    main()
