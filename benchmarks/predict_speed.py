"""Training, inference and ΔY against a plain Keras Conv2D version of the paper's model.

Both get one thread. Then a default `train`, evaluation included, runs on all cores.
"""

import os
import time
from dataclasses import replace

import numpy as np
from harness import command, parser, seconds_of, workspace
from threadpoolctl import threadpool_limits

import cytoscale
from cytoscale.cnn.delta_y import REPLACED_SHARE, expected_delta_y
from cytoscale.cnn.examples import Examples
from cytoscale.cnn.fitting import fit
from cytoscale.cnn.network import scores, tally
from cytoscale.cnn.recipe import paper_recipe, steps_of
from cytoscale.simulate import Simulation

EPOCHS, PLAIN_EPOCHS, RERUN_CELLS = 20, 2, 120


def plain_model(n_cells, n_markers):
    os.environ |= {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1"}
    import keras
    from keras import layers

    def normalised(layer, activation="relu"):
        return [layer, layers.BatchNormalization(), layers.Activation(activation)]

    model = keras.Sequential(
        [
            keras.Input((n_cells, n_markers, 1)),
            *normalised(layers.Conv2D(3, (1, n_markers))),
            *normalised(layers.Conv2D(3, 1)),
            layers.GlobalAveragePooling2D(),
            *normalised(layers.Dense(3)),
            *normalised(layers.Dense(1), "sigmoid"),
        ]
    )
    model.compile(keras.optimizers.Adam(1e-4), "binary_crossentropy")
    return model


def plain_seconds(cells, labels):
    """Return seconds per epoch, per sample scored, and per sample's ΔY, after warming up."""
    model, images = plain_model(*cells.shape[1:]), cells[..., None]
    quietly = {"batch_size": 60, "verbose": 0}
    model.fit(images, labels, **quietly)
    epochs = seconds_of(lambda: model.fit(images, labels, epochs=PLAIN_EPOCHS, **quietly))
    model.predict(images[:60], **quietly)
    inference = seconds_of(lambda: model.predict(images, **quietly))

    def rerun():
        changed = images[:1].repeat(RERUN_CELLS, axis=0)
        changed[:, : int(REPLACED_SHARE * cells.shape[1])] = images[0, :RERUN_CELLS, None]
        model.predict(changed, **quietly)

    delta_y = seconds_of(rerun) * cells.shape[1] / RERUN_CELLS
    return epochs / PLAIN_EPOCHS, inference / len(cells), delta_y


def own_seconds(cells, labels):
    n_samples, n_cells, n_markers = cells.shape
    examples = Examples(
        read=lambda sample, most, rng: cells[sample],
        n_cells=np.full(n_samples, n_cells),
        n_markers=n_markers,
        kind="binary",
        n_outputs=1,
        samples=np.arange(n_samples)[:, None],
        covariates=np.zeros((n_samples, 0)),
        targets=labels,
    )

    def trained(epochs):
        steps = steps_of(epochs, n_samples, 60)
        recipe = replace(paper_recipe(n_samples, n_cells), steps=steps, bag_size=n_cells)
        return fit(examples, recipe, np.random.default_rng(0)).network

    ensemble = [trained(1)]
    # The difference leaves out the one-off drawing of the cells.
    epochs = seconds_of(lambda: trained(EPOCHS + 1)) - seconds_of(lambda: trained(1))
    start = time.perf_counter()
    pools = np.stack([tally(ensemble, sample).pools for sample in cells])
    scores(ensemble, pools)
    inference = time.perf_counter() - start
    each = zip(cells, pools, strict=True)
    delta_y = seconds_of(lambda: [expected_delta_y(ensemble, *pair) for pair in each])
    return epochs / EPOCHS, inference / n_samples, delta_y / n_samples


arguments = parser(__doc__)
arguments.add_argument("--samples", type=int, default=300)
arguments.add_argument("--cells", type=int, default=10_000)
arguments.add_argument("--only", choices=["kernels", "train"])
given = arguments.parse_args()
simulation = Simulation(given.samples, given.cells, markers=27, batches=6, controls=False)

with workspace(given.data, simulation) as (data, scratch):
    cohort = cytoscale.ingest(data / "samples.csv", scratch / "s.zarr", panel=data / "panel.csv")
    if given.only != "kernels":
        print(f"default train: {command('train', cohort.path, '--outcome', 'status')}")
    if given.only != "train":
        cells = np.ascontiguousarray(cohort.cube[:, : cohort.samples["n_cells"].min()].to_numpy())
        labels = (cohort.samples["status"] == "case").to_numpy(float)
        with threadpool_limits(1):
            plain, own = plain_seconds(cells, labels), own_seconds(cells, labels)
        print("{} samples × {} cells × {} markers".format(*cells.shape))
        names = ["training, per epoch", "inference, per sample", "ΔY, per sample"]
        for name, slow, fast in zip(names, plain, own, strict=True):
            print(f"{name}: Keras {slow:.3g} s, cytoscale {fast:.3g} s, {slow / fast:.0f}×")
