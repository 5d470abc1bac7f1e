"""The loss and its gradient, in TensorFlow. Importing this module takes seconds.

A step keeps no state, so all threads and fits share one compilation of it. Values are laid out as
(units, items): with the long axis last, the compiler vectorises over cells, not a few filters.
"""

import os
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.network.architecture import MEMORY_UNITS, NORM_EPSILON, Architecture, Weights
from cytoscale.network.bags import Bags, aligned
from cytoscale.network.inference import POOL_FLOOR

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
# A task has one thread, so that the workers bound the cores in use and cannot change a sum.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
# Keeps a step's scratch memory, which the system would otherwise map anew each time.
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")

import tensorflow as tf


class Batch(NamedTuple):
    """What a step reads besides the weights and the bags."""

    centre: NDArray[np.float32]  # (markers,)
    scale: NDArray[np.float32]
    attended: NDArray[np.bool_]  # (examples, visits)
    covariates: NDArray[np.float32]  # (examples, covariates), standardised
    targets: NDArray[np.float32]  # (examples,), standardised if continuous
    sparsity: NDArray[np.float32]  # the penalties' weights, on the first layer and after the pool


class TrainingStep(NamedTuple):
    loss: float
    gradient: NDArray[np.float32]
    statistics: list[NDArray[np.float32]]  # each normalisation's mean and variance, (2, units)


def step(architecture: Architecture, vector: NDArray, bags: Bags, batch: Batch) -> TrainingStep:
    """Differentiate the loss on one step's bags, as `bags.batches` yields them."""
    if not isinstance(bags, list):
        return _run(architecture, vector, bags, batch)[0]
    # Fixed bags are long and meet few filters, so gathering them would cost more than the first
    # layer. That is multiplied out here, where they lie, and a filter at a time, which is quickest.
    kernel = architecture.unpack(vector)[0].kernel / batch.scale
    products = aligned((len(kernel), len(bags), bags[0].shape[1]))
    for place, bag in enumerate(bags):
        np.matmul(kernel[:, None], bag, out=products[:, place, None])
    result, by_product = _run(architecture, vector, products, batch)
    slopes = np.asarray(memoryview(by_product))
    by_kernel = np.sum([bag @ slopes[:, place, :, None] for place, bag in enumerate(bags)], axis=0)
    architecture.unpack(result.gradient)[0].kernel[:] += by_kernel[:, :, 0] / batch.scale
    return result


def _run(
    architecture: Architecture, vector: NDArray, cells: NDArray, batch: Batch
) -> tuple[TrainingStep, Any]:
    shared = tf.experimental.dlpack.from_dlpack(cells.__dlpack__())
    tensors = Batch(*map(tf.convert_to_tensor, batch))
    differentiate = _traced(architecture, cells.shape, tuple(part.shape for part in batch))
    loss, gradients, statistics = differentiate(tf.convert_to_tensor(vector), shared, tensors)
    result = TrainingStep(
        float(loss), gradients[0].numpy(), [moments.numpy() for moments in statistics]
    )
    return result, gradients[-1]


@cache
def _traced(architecture: Architecture, bags_shape: tuple, batch_shapes: tuple) -> Callable:
    """Return the step for inputs of these shapes, which spares TensorFlow's search at each call."""
    batch = Batch(*map(tf.TensorSpec, batch_shapes))
    batch = batch._replace(attended=tf.TensorSpec(batch.attended.shape, tf.bool))
    vector = tf.TensorSpec([architecture.size])
    return _compiled(architecture).get_concrete_function(vector, tf.TensorSpec(bags_shape), batch)


@cache
def _compiled(architecture: Architecture) -> Any:
    @tf.function(jit_compile=True, autograph=False)
    def differentiate(vector: tf.Tensor, bags: tf.Tensor, batch: Batch) -> tuple:
        sources = [vector] if architecture.fresh_bags else [vector, bags]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            layers = architecture.unpack(vector, tf.reshape)
            forward = _Forward(architecture, batch)
            loss = _loss(architecture, forward(layers, bags), batch.targets)
            norms = [_mean_l1_norm(layers[index].kernel) for index in (0, architecture.depth)]
            penalised = loss + tf.reduce_sum(batch.sparsity * norms)
        gradients = tape.gradient(penalised, sources, unconnected_gradients="zero")
        return loss, gradients, forward.statistics

    return differentiate


class _Forward:
    """One pass from bags to outputs, which notes the statistics that it normalises by."""

    def __init__(self, architecture: Architecture, batch: Batch) -> None:
        self.architecture = architecture
        self.batch = batch
        self.statistics: list[tf.Tensor] = []

    def __call__(self, layers: list[Weights], bags: tf.Tensor) -> tf.Tensor:
        values = self.pooled(layers[: self.architecture.depth], bags)
        head = layers[self.architecture.depth :]
        if self.architecture.frozen:
            values = tf.stop_gradient(values)
        if self.architecture.visits > 1:
            values = self.lstm_state(head.pop(0), values)
        values = tf.concat([values, tf.transpose(self.batch.covariates)], axis=0)
        for layer in head[:-1]:
            values = tf.nn.relu(self.mapped(layer, values))
        return self.mapped(head[-1], values)

    def pooled(self, layers: list[Weights], bags: tf.Tensor) -> tf.Tensor:
        """Pool fresh bags, or fixed ones that `step` has multiplied by the first kernel."""
        centre, scale = self.batch[:2]
        # Standardising the kernel spares a pass over the cells.
        kernel = layers[0].kernel / scale
        first = layers[0]._replace(bias=layers[0].bias - kernel @ centre[:, None])
        values = tf.reshape(bags, (bags.shape[0], -1))
        if self.architecture.fresh_bags:
            values = kernel @ values
        values = tf.nn.relu(self.biased(first, values))
        for layer in layers[1:]:
            values = tf.nn.relu(self.mapped(layer, values))
        pool = tf.reduce_max if self.architecture.pooling == "max" else tf.reduce_mean
        pools = pool(tf.reshape(values, (-1, *bags.shape[1:])), axis=2)
        return tf.math.log(pools + POOL_FLOOR) if self.architecture.pooling == "log-mean" else pools

    def lstm_state(self, lstm: Weights, pools: tf.Tensor) -> tf.Tensor:
        # Subjects differ more than their visits do, so changes are normalised in their own right.
        inputs = tf.concat([pools, self.changes(pools)], axis=0)
        mean, inverse_sd = self.moments(inputs)
        series = tf.reshape((inputs - mean) * inverse_sd, (-1, *self.batch.attended.shape))
        state = memory = tf.zeros((MEMORY_UNITS, series.shape[1]))
        for visit in range(self.architecture.visits):
            gates = self.mapped(lstm, tf.concat([series[:, :, visit], state], axis=0))
            input_gate, forget_gate, candidate, output_gate = tf.split(gates, 4)
            updated = tf.sigmoid(forget_gate) * memory + tf.sigmoid(input_gate) * tf.tanh(candidate)
            attended = self.batch.attended[:, visit]
            memory = tf.where(attended, updated, memory)
            state = tf.where(attended, tf.sigmoid(output_gate) * tf.tanh(updated), state)
        return state

    def changes(self, pools: tf.Tensor) -> tf.Tensor:
        """Return each pool less that of the subject's previous visit; zero at its first."""
        series = tf.unstack(tf.reshape(pools, (-1, *self.batch.attended.shape)), axis=2)
        previous = series[0]
        has_come = False
        changes = []
        for pool, attended in zip(series, tf.unstack(self.batch.attended, axis=1), strict=True):
            changes.append(tf.where(has_come, pool - previous, 0.0))
            previous = tf.where(attended, pool, previous)
            has_come = attended | has_come
        return tf.reshape(tf.stack(changes, axis=2), pools.shape)

    def mapped(self, layer: Weights, values: tf.Tensor) -> tf.Tensor:
        return self.biased(layer, layer.kernel @ values)

    def biased(self, layer: Weights, product: tf.Tensor) -> tf.Tensor:
        """Finish a layer, given the product of its kernel and its input."""
        if not layer.gamma.shape[1]:
            return product + layer.bias
        mean, inverse_sd = self.moments(product, layer.bias)
        stretch = layer.gamma * inverse_sd
        return product * stretch + (layer.beta - mean * stretch)

    def moments(self, values: tf.Tensor, bias: tf.Tensor = 0.0) -> tuple[tf.Tensor, tf.Tensor]:
        """Normalising takes a bias away again, so it shows in the noted mean alone."""
        mean, variance = tf.nn.moments(values, [1], keepdims=True)
        self.statistics.append(tf.stack([mean + bias, variance])[:, :, 0])
        return mean, tf.math.rsqrt(variance + NORM_EPSILON)


def _loss(architecture: Architecture, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    if architecture.kind == "classes":
        classes = tf.cast(targets, tf.int32)
        logits = tf.transpose(outputs)
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(classes, logits))
    if architecture.kind == "binary":
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(targets, outputs[0]))
    return tf.reduce_mean((outputs[0] - targets) ** 2)


def _mean_l1_norm(kernel: tf.Tensor) -> tf.Tensor:
    """Return the units' mean L1 norm, which is least when each reads one input."""
    # At unit length, or shrinking all weights would do: batch normalisation undoes that.
    return tf.reduce_mean(tf.reduce_sum(tf.abs(tf.math.l2_normalize(kernel, axis=1)), axis=1))
