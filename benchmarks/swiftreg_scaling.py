"""How far a cluster, or two whole channels, can be dimmed before swiftReg loses the cluster.

In each sample a mid-sized cluster's two brightest markers are divided by up to 100. The tolerated
factor is the one at which half of the cluster's core is assigned elsewhere.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cytoscale.data.values import transform_of
from cytoscale.kernels import swift, swiftreg
from cytoscale.kernels.mixture import posteriors, prepare
from cytoscale.kernels.shifts import replay
from cytoscale.kernels.transform import Transform
from cytoscale.plots import style
from cytoscale.simulate import Simulation
from examples.common import cells_of, ingested, parser, save

FACTORS = np.geomspace(1, 100, 15)  # the paper's eight, up to 10, and on at the same spacing
SCHEDULES = {
    "none": [],
    "ICR": ["icr"] * 4,
    "NDCR": ["ndcr"] * 4,
    "NDCR + ICR": ["ndcr", "ndcr", "icr", "icr"],
}


def trials(cells: np.ndarray, transform: Transform, components: int) -> Iterator[dict]:
    """Yield the share of the core that is assigned rightly, in each series, factor and schedule."""
    template = swift.fit_cells(cells, components, transform, np.random.default_rng(0))
    scorer = prepare(template.mixture, template.cluster_of)
    reference, shares = swiftreg.Clusters.of(scorer, cells), posteriors(scorer, cells)
    # A stable cluster keeps 80% of its cells when they are assigned at random by posterior.
    stable = np.flatnonzero((shares**2).sum(axis=0) >= 0.8 * reference.sizes)
    cluster = stable[np.argsort(reference.sizes[stable])[len(stable) // 2]]
    core, markers = shares[:, cluster] > 0.95, np.argsort(reference.centroids[cluster])[-2:]
    floors = np.where(cells.min(axis=0) >= 0, 0, -np.inf).astype(np.float32)
    for series, rows in [("cluster", core), ("channel", np.ones(len(cells), bool))]:
        for factor in FACTORS:
            linear = transform.inverse(cells)
            linear[np.ix_(rows, markers)] /= factor
            dimmed = transform.forward(linear)
            for name, schedule in SCHEDULES.items():
                settings = swiftreg.Settings(schedule, False, swiftreg.TOLERANCE, 0, transform)
                steps = swiftreg.register(settings, template, reference, floors, dimmed)
                right = posteriors(scorer, replay(floors, (steps, dimmed[core])))[:, cluster]
                yield {"series": series, "method": name, "factor": factor, "right": right.mean()}


def tolerated(right: pd.Series) -> float:
    """Interpolate the factor at which the share first falls to a half; at most the last one."""
    falling = np.minimum.accumulate(right.to_numpy())
    return float(np.exp(np.interp(-0.5, -falling, np.log(FACTORS))))


def main(arguments: list[str] | None = None) -> pd.DataFrame:
    options = parser(__doc__)
    options.add_argument("--samples", type=int, default=3)
    given = options.parse_args(arguments)
    with ingested(
        given.data, Simulation(samples=3, markers=8, batches=1, controls=False)
    ) as cohort:
        transform = transform_of(cohort.panel.query("modelled"))
        table = pd.DataFrame(
            row | {"sample": sample}
            for sample in cohort.samples["n_cells"].nlargest(given.samples).index
            for row in trials(cells_of(cohort, sample), transform, given.components)
        )
    limits = table.groupby(["series", "sample", "method"])["right"].agg(tolerated).unstack()
    limits = limits[list(SCHEDULES)].assign(gain=limits["NDCR + ICR"] / limits["none"])
    print(limits.round(1).to_string())

    figure = Figure((3.2 * table["sample"].nunique() + 1, 6), layout="constrained")
    panels = figure.subplots(2, table["sample"].nunique(), sharex=True, sharey=True)
    for ax, ((series, sample), rows) in zip(
        panels.flat, table.groupby(["series", "sample"]), strict=True
    ):
        for index, (name, line) in enumerate(rows.groupby("method", sort=False)):
            ax.semilogx(line["factor"], line["right"], ms=4, label=name, **style.category(index))
        style.axes(ax).set_title(style.literal(f"{series} scaled, {sample}"), size=9)
    panels.flat[0].legend(frameon=False, fontsize=style.SMALL)
    figure.supxlabel("Factor of dimming")
    figure.supylabel("Share of the core assigned rightly")
    save(figure, given.out, "swiftreg_scaling")
    return limits


if __name__ == "__main__":
    main()
