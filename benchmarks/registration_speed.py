"""The whole `register` command beside CytoNormPy with 10 clusters, both on all cores.

The files are drawn from the cells of the data folder. Give real ones for the peer: on simulated
cells it can stop with a KeyError, when a batch lacks one of its clusters.

The peer starts from transformed cells in one array, so it is spared reading FCS files.
"""

from pathlib import Path

import numpy as np
from harness import command, measure, parser, workspace
from registration_accuracy import PEER_SCRIPT, cells_of, ingest, save_for_peers
from registration_cohorts import Distortion, cell_types, distort, write_cohort

from cytoscale.simulate import Simulation


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--peers", type=Path, help="a Python with cytonormpy")
    arguments.add_argument("--cells", type=int, default=200_000, help="in each of 24 files")
    given = arguments.parse_args()
    simulation = Simulation(samples=4, cells=25_000, markers=25, batches=1, instrument="mass")
    with workspace(given.data, simulation) as (data, scratch):
        pool = np.concatenate(list(cells_of(ingest(data, scratch / "pool"), "raw").values()))
        effect = Distortion(batches=8, cells=given.cells, gain=0.2, specific=0.05)
        folder = write_cohort(scratch / "files", *distort(pool, cell_types(pool), effect))
        cohort = ingest(folder, scratch / "s")
        print(f"{len(cohort.samples)} files, {cohort.samples['n_cells'].sum():,} cells")
        # The median also passes over a first run that has to compile.
        cost = sorted(command("register", cohort.path, "--seed", seed) for seed in range(3))[1]
        print(f"cytoscale register, median of 3: {cost}")
        if given.peers:
            save_for_peers(cohort, cells_of(cohort, "raw"), source := scratch / "cells.npz")
            peer = measure(given.peers, PEER_SCRIPT, source, scratch / "out.npy", "cytonorm10")
            print(f"CytoNormPy: {peer}; cytoscale is {peer.seconds / cost.seconds:.1f}× as fast")


if __name__ == "__main__":
    main()
