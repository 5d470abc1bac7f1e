"""How many iterations swiftReg needs: relative RMSE among the controls, which are aliquots."""

from itertools import product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cytoscale.data.values import transform_of
from cytoscale.kernels import swift, swiftreg
from cytoscale.kernels.mixture import prepare
from cytoscale.kernels.shifts import replay
from cytoscale.plots import style
from cytoscale.simulate import Simulation
from examples.common import cells_of, ingested, parser, save

KINDS = {"NDCR": ["ndcr"], "ICR": ["icr"], "NDCR + ICR": ["ndcr", "icr"]}


def errors(own: swiftreg.Clusters, reference: swiftreg.Clusters, seen: np.ndarray) -> np.ndarray:
    """Return the RMSE of the positions of the clusters `seen`, and of all clusters' sizes."""
    distances = np.linalg.norm(own.centroids - reference.centroids, axis=1)[seen]
    sizes = own.sizes * reference.sizes.sum() / own.sizes.sum() - reference.sizes
    return np.sqrt([np.mean(distances**2), np.mean(sizes**2)])


def main(arguments: list[str] | None = None) -> pd.DataFrame:
    options = parser(__doc__)
    options.add_argument("--most", type=int, default=10, help="iterations in all")
    given = options.parse_args(arguments)
    with ingested(
        given.data, Simulation(samples=0, markers=8, batches=5, batch_effect=0.9)
    ) as cohort:
        transform, controls = (
            transform_of(cohort.panel.query("modelled")),
            cohort.samples.query("control"),
        )
        if len(controls) < 2:
            options.error("the sheet must mark at least two controls")
        first, *others = (cells_of(cohort, sample) for sample in controls.index[:5])

    template = swift.fit_cells(first, given.components, transform, np.random.default_rng(0))
    scorer = prepare(template.mixture, template.cluster_of)
    reference, rows = swiftreg.Clusters.of(scorer, first), []
    floors = np.where(first.min(axis=0) >= 0, 0, -np.inf).astype(np.float32)
    for cells, (name, kinds), steps in product(others, KINDS.items(), ["full", "partial"]):
        before = swiftreg.Clusters.of(scorer, cells)
        for repeats in range(1, given.most // len(kinds) + 1):
            schedule = np.repeat(kinds, repeats).tolist()
            settings = swiftreg.Settings(
                schedule, steps == "partial", swiftreg.TOLERANCE, 0, transform
            )
            fitted = swiftreg.register(settings, template, reference, floors, cells)
            after = swiftreg.Clusters.of(scorer, replay(floors, (fitted, cells)))
            seen = np.minimum(before.sizes, after.sizes) >= 1
            ratios = errors(after, reference, seen) / errors(before, reference, seen)
            rows.append((name, steps, len(schedule), *ratios))
    table = pd.DataFrame(rows, columns=["method", "steps", "iterations", "position", "size"])
    table = table.groupby(["method", "steps", "iterations"]).mean()
    print(table.unstack("steps").round(2).to_string())

    figure = Figure((9, 4), layout="constrained")
    for ax, measure in zip(figure.subplots(1, 2), table, strict=True):
        for (name, steps), line in table.reset_index().groupby(["method", "steps"]):
            look = style.category(list(KINDS).index(name)) | {"ls": "-" if steps == "full" else ":"}
            ax.plot(line["iterations"], line[measure], ms=4, label=f"{name}, {steps}", **look)
        style.axes(ax).set(
            ylim=(0, None), xlabel="Iterations", ylabel=f"Relative RMSE of cluster {measure}"
        )
    ax.legend(frameon=False, fontsize=style.SMALL)
    save(figure, given.out, "swiftreg_iterations")
    return table


if __name__ == "__main__":
    main()
