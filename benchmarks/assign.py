"""The whole `assign` command beside scikit-learn's float32 `predict_proba`, both on all cores."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from harness import command, parser, seconds_of, workspace
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import cytoscale
from cytoscale.kernels.mixture import posteriors
from cytoscale.simulate import Simulation
from cytoscale.stages.assign import scorer_of

PEER_CELLS = 200_000  # scikit-learn's time is linear in cells, and its memory too


def peer(template, dtype) -> GaussianMixture:
    model = GaussianMixture(template.sizes["component"])
    model.weights_ = template["weight"].to_numpy().astype(dtype)
    model.means_ = template["mean"].to_numpy().astype(dtype)
    factors = np.linalg.cholesky(template["covariance"].to_numpy())
    model.precisions_cholesky_ = np.linalg.inv(factors).mT.astype(dtype, order="C")
    return model


def peer_rates(model: GaussianMixture, cells: np.ndarray) -> dict[str, float]:
    """Return cells per second, for two ways of giving scikit-learn every core."""
    times = {"one call, threaded BLAS": seconds_of(lambda: model.predict_proba(cells))}
    blocks = np.array_split(cells, len(cells) // 10_000 + 1)
    with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as pool:
        times["blocks on threads"] = seconds_of(lambda: list(pool.map(model.predict_proba, blocks)))
    return {way: len(cells) / seconds for way, seconds in times.items()}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--components", type=int, default=200)
    given = arguments.parse_args()
    simulation = Simulation(samples=20, cells=500_000, markers=25, controls=False)
    with workspace(given.data, simulation) as (data, scratch):
        cohort = cytoscale.ingest(data / "samples.csv", scratch / "s", panel=data / "panel.csv")
        template = cohort.template(method="gmm", components=given.components, passes=0)
        n_cells = cohort.samples["n_cells"].sum()
        some = cohort.cube.sel(marker=template["marker"]).isel(cell=slice(PEER_CELLS))
        cells = some.sel(sample=cohort.samples["n_cells"].idxmax()).dropna("cell").to_numpy()

        api = seconds_of(cohort.assign)  # also compiles, if that is still to do
        costs = [command("assign", cohort.path, "--name", f"run{n}") for n in range(3)]
        cost = sorted(costs)[1]
        rates = peer_rates(peer(template, np.float32), cells)

    exact = peer(template, np.float64).predict_proba(cells.astype(float))
    exact = exact[:, template["cluster_of"].to_numpy().argsort()]
    error = np.abs(posteriors(scorer_of(template), cells) - exact).max()
    ours = n_cells / cost.seconds
    print(f"{n_cells:,} cells, {cells.shape[1]} markers, {template.sizes['component']} components")
    print(f"cytoscale assign, median of 3: {cost}, {ours:,.0f} cells/s; API: {api:.2f} s")
    for way, rate in rates.items():
        print(f"scikit-learn, {way}: {rate:,.0f} cells/s; cytoscale is {ours / rate:.1f}× as fast")
    print(f"largest posterior error against float64: {error:.1e}")


if __name__ == "__main__":
    main()
