"""The whole `register` command beside CytoNormPy with 10 clusters, both on all cores.

The peer starts from transformed cells in one array, so it is spared reading FCS files.
"""

from pathlib import Path

from harness import command, measure, parser, workspace
from registration_accuracy import PEER_SCRIPT, cells_of, ingest, save_for_peers

from cytoscale.simulate import Simulation


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--peers", type=Path, help="a Python with cytonormpy")
    arguments.add_argument("--cells", type=int, default=200_000, help="in each simulated file")
    given = arguments.parse_args()
    # With larger effects a batch lacks one of the peer's clusters, on which the peer fails.
    simulation = Simulation(20, given.cells, markers=25, instrument="mass", batch_effect=0.1)
    with workspace(given.data, simulation) as (data, scratch):
        cohort = ingest(data, scratch / "s")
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
