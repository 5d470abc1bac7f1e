"""Training of one network in TensorFlow. Importing this module takes seconds."""

import os
from itertools import pairwise

import numpy as np

from cytoscale.cnn.network import POOL_FLOOR, Layer, Network
from cytoscale.cnn.recipe import Batches, Recipe, TrainingSet, draw_batches

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ["KERAS_BACKEND"] = "tensorflow"

import keras
import tensorflow as tf

STEPS_PER_CALL = 50


class NormalisedLinear(keras.layers.Layer):
    """A linear map and batch normalisation, on values laid out as (units, items).

    With the long axis last, the compiler vectorises over cells rather than over a few filters.
    """

    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator, offset: float = 0):
        super().__init__()
        limit = np.sqrt(6 / (inputs + outputs))
        self.kernel = keras.Variable(rng.uniform(-limit, limit, (outputs, inputs)), dtype="float32")
        self.norm = keras.layers.BatchNormalization(
            axis=0, momentum=0.9, beta_initializer=keras.initializers.Constant(offset)
        )
        self.norm.build((outputs, None))

    def call(self, values: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.norm(tf.matmul(self.kernel, values), training=training)

    def folded(self) -> Layer:
        norm = self.norm
        variables = self.kernel, norm.gamma, norm.beta, norm.moving_mean, norm.moving_variance
        kernel, gamma, beta, mean, variance = (v.numpy().astype(np.float64) for v in variables)
        stretch = gamma / np.sqrt(variance + norm.epsilon)
        return Layer(kernel.T * stretch, beta - mean * stretch)


class CellNetwork(keras.Model):
    """Maps bags of cells, (markers, samples, cells), to each sample's log odds."""

    def __init__(self, data: TrainingSet, recipe: Recipe, rng: np.random.Generator):
        super().__init__()
        self.centre, self.scale = data.centre, data.scale
        widths = [len(data.centre), *recipe.cell_widths, *recipe.head_widths, 1]
        depth = len(recipe.cell_widths)
        layers = [
            NormalisedLinear(inputs, outputs, rng, -recipe.selectivity if place == depth else 0)
            for place, (inputs, outputs) in enumerate(pairwise(widths), start=1)
        ]
        self.cell_layers, self.head_layers = layers[:depth], layers[depth:]
        self.built = True

    def call(self, bags: tf.Tensor, training: bool = False) -> tf.Tensor:
        n_markers, n_samples, n_cells = bags.shape
        values = (tf.reshape(bags, (n_markers, -1)) - self.centre[:, None]) / self.scale[:, None]
        for layer in self.cell_layers:
            values = tf.nn.relu(layer(values, training=training))
        pools = tf.reduce_mean(tf.reshape(values, (-1, n_samples, n_cells)), axis=2)
        values = tf.math.log(pools + POOL_FLOOR)
        for layer in self.head_layers[:-1]:
            values = tf.nn.relu(layer(values, training=training))
        return self.head_layers[-1](values, training=training)[0]

    def marker_spread(self) -> tf.Tensor:
        """Return the first filters' mean L1 norm, which is least when each reads one marker."""
        # At unit length, or shrinking all weights would do: batch normalisation undoes that.
        directions = tf.math.l2_normalize(self.cell_layers[0].kernel, axis=1)
        return tf.reduce_mean(tf.reduce_sum(tf.abs(directions), axis=1))

    def folded(self) -> Network:
        first, *rest = (layer.folded() for layer in self.cell_layers)
        return Network(
            cell_layers=(first.after_scaling(self.centre, self.scale), *rest),
            head_layers=tuple(layer.folded() for layer in self.head_layers),
        )


def augmented_bags(cells: tf.Tensor, batch: Batches, scale: tf.Tensor, bag_size: int) -> tf.Tensor:
    """Return one step's bags, (markers, samples, cells), each with its own gain per marker."""
    rows = (batch.offsets[:, None] + tf.range(bag_size)) % batch.sizes[:, None]
    bags = tf.transpose(tf.gather(cells, batch.starts[:, None] + rows), (2, 0, 1))
    # On a compressed scale, a change of gain shifts bright values alike and leaves zero alone.
    unit = scale[:, None, None]
    return bags + batch.gains[:, :, None] * unit * tf.tanh(bags / unit)


def fit(data: TrainingSet, recipe: Recipe, rng: np.random.Generator) -> CellNetwork:
    """Train one network. All its randomness comes from `rng`, so threads may call this at once."""
    model = CellNetwork(data, recipe, rng)
    # The rate ends at zero, which also lets the running statistics catch up with the weights.
    rate = keras.optimizers.schedules.CosineDecay(recipe.learning_rate, recipe.steps)
    optimiser = keras.optimizers.AdamW(rate, weight_decay=recipe.weight_decay)
    optimiser.build(model.trainable_variables)

    @tf.function(jit_compile=True, autograph=False)
    def take_steps(cells: tf.Tensor, batches: Batches, n_steps: tf.Tensor) -> None:
        def step(index: tf.Tensor) -> tuple[tf.Tensor]:
            batch = Batches(*(choices[index] for choices in batches))
            bags = augmented_bags(cells, batch, data.scale, recipe.bag_size)
            with tf.GradientTape() as tape:
                log_odds = model(bags, training=True)
                losses = tf.nn.sigmoid_cross_entropy_with_logits(batch.outcomes, log_odds)
                loss = tf.reduce_mean(losses) + recipe.sparsity * model.marker_spread()
            optimiser.apply(tape.gradient(loss, model.trainable_variables))
            return (index + 1,)

        tf.while_loop(lambda index: index < n_steps, step, (0,))

    cells = tf.constant(data.cells)
    for done in range(0, recipe.steps, STEPS_PER_CALL):
        # Always a full draw, because another shape would be compiled anew.
        batches = draw_batches(data, recipe.batch_size, STEPS_PER_CALL, rng)
        take_steps(cells, batches, tf.constant(min(STEPS_PER_CALL, recipe.steps - done)))
    return model
