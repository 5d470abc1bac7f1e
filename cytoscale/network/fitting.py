"""Fitting one network to examples."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.network import bags
from cytoscale.network.adam import Adam
from cytoscale.network.architecture import Architecture, Units
from cytoscale.network.examples import Examples
from cytoscale.network.importance import shuffles
from cytoscale.network.inference import Context, Kind, Network, outputs, pool_cells
from cytoscale.network.recipe import Recipe

MOST_VALIDATION_VALUES = 30_000_000
# Penalties come in between these shares of the steps. Any earlier, they can tie the filters to
# the wrong markers before a rare population has been found.
PENALTY_RAMP = (0.15, 0.45)
# Until then the output may not shrink further. A network that has found nothing yet would silence
# it, and with it the gradient of every other weight.
LEAST_OUTPUT_GAIN = 0.5


class TrainedNetwork(NamedTuple):
    """A network, and its losses at evenly spaced steps. Validation losses may be NaN throughout."""

    network: Network
    losses: NDArray[np.float64]
    validation_losses: NDArray[np.float64]


def fit(
    examples: Examples,
    recipe: Recipe,
    rng: np.random.Generator,
    validation: Examples | None = None,
    pretrained: Network | None = None,
) -> TrainedNetwork:
    """Train a network. All its randomness comes from `rng`, so threads may call this at once.

    With `validation`, the weights returned are those with the least loss on it.
    """
    # Imported here, so that only a process that trains waits for TensorFlow.
    from cytoscale.network.training import Batch, step

    shape = Architecture.of(recipe, examples, pretrained is not None)
    centre, scale, gain_sd = bags.measure(examples, recipe, rng)
    continuous = examples.kind == "continuous"
    target_units = _moments(examples.targets) if continuous else (np.zeros(1), np.ones(1))
    units = Units((centre, scale), _moments(examples.covariates), target_units)
    covariates = _standardised(examples.covariates, units.covariates)
    targets = _standardised(examples.targets, units.targets)
    optimiser, rates = _optimiser(shape, recipe, units, pretrained, rng)
    sparsity = np.array([0 if pretrained else recipe.marker_sparsity, recipe.filter_sparsity])
    held = _Held.of(validation, recipe, rng) if validation else None

    output_gain = shape.unpack(optimiser.weights)[-1].gamma
    # Over few steps, the running statistics need a short memory to catch up with the weights.
    momentum = min(recipe.momentum, max(0, 1 - 10 / recipe.steps) if recipe.anneal else 1)

    feed, running, checked = bags.batches(examples, recipe, rng), None, []
    for span in np.array_split(np.arange(recipe.steps), min(recipe.checks, recipe.steps)):
        losses = []
        for done, (rows, cells) in zip(span, feed, strict=False):
            noise = rng.standard_normal((len(scale), len(rows) * shape.visits), np.float32)
            known = examples.samples[rows] >= 0, covariates[rows], targets[rows]
            penalties = sparsity * np.interp(done / recipe.steps, PENALTY_RAMP, [0, 1])
            batch = Batch(
                centre, scale, noise * gain_sd[:, None], *known, penalties.astype(np.float32)
            )
            loss, gradient, statistics = step(shape, optimiser.weights, cells, batch)
            # A rate that ends at zero also lets the running statistics catch up with the weights.
            share = (1 + np.cos(np.pi * done / recipe.steps)) / 2 if recipe.anneal else 1
            optimiser.step(gradient, share * rates)
            if recipe.anneal and done < PENALTY_RAMP[1] * recipe.steps:
                np.maximum(output_gain, LEAST_OUTPUT_GAIN, out=output_gain)
            running = [
                momentum * old + (1 - momentum) * new
                for old, new in zip(running or statistics, statistics, strict=True)
            ]
            losses.append(loss * target_units[1].item() ** 2)
        network = shape.folded(optimiser.weights, running or [], units)
        checked.append((network, np.mean(losses), held.loss(network) if held else np.nan))
    networks, losses_by_check, validation_losses = zip(*checked, strict=True)
    best = np.argmin(validation_losses) if validation else -1
    return TrainedNetwork(networks[best], np.array(losses_by_check), np.array(validation_losses))


def _moments(values: NDArray[np.float64]) -> tuple[NDArray, NDArray]:
    return values.mean(axis=0), np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1)


def _standardised(values: NDArray, units: tuple[NDArray, NDArray]) -> NDArray[np.float32]:
    return ((values - units[0]) / units[1]).astype(np.float32)


def _optimiser(
    shape: Architecture,
    recipe: Recipe,
    units: Units,
    pretrained: Network | None,
    rng: np.random.Generator,
) -> tuple[Adam, NDArray[np.float32]]:
    """Return the optimiser, at the first weights, and each weight's highest rate."""
    vector = shape.initial(recipe.selectivity, rng)
    rates = np.full_like(vector, recipe.learning_rate)
    if pretrained:
        shape.adopt(vector, pretrained.cell_layers, units)
        for kernel, bias, *_ in shape.unpack(rates)[: shape.depth]:
            kernel[:] = bias[:] = recipe.fine_tuning * recipe.learning_rate
    return Adam(vector, recipe.weight_decay), rates


class _Held(NamedTuple):
    """One bag, (cells, markers), of each sample of as many examples as memory allows."""

    examples: Examples
    cells: dict[int, NDArray[np.float32]]

    @classmethod
    def of(cls, examples: Examples, recipe: Recipe, rng: np.random.Generator) -> "_Held":
        each = examples.n_markers * recipe.bag_size * examples.samples.shape[1]
        some = examples.take(rng.permutation(len(examples))[: MOST_VALIDATION_VALUES // each + 1])
        pools = {s: bags.pool_of(some, s, recipe.bag_size, recipe, rng).T for s in some.present}
        return cls(some, pools)

    def loss(self, network: Network) -> float:
        pools = {sample: pool_cells([network], cells).pools for sample, cells in self.cells.items()}
        predicted = outputs_of(network, self.examples, pools)
        return mean_loss(self.examples.kind, self.examples.targets, predicted)


def marker_losses(network: Network, recipe: Recipe, examples: Examples) -> NDArray[np.float64]:
    """Return the loss with each marker in turn shuffled across the cells of all samples."""
    rng = np.random.default_rng(0)
    held, losses = _Held.of(examples, recipe, rng), []
    for marker in range(examples.n_markers):
        parts = next(shuffles(list(held.cells.values()), marker, rng))
        losses.append(held._replace(cells=dict(zip(held.cells, parts, strict=True))).loss(network))
    return np.array(losses)


def outputs_of(network: Network, examples: Examples, pools: dict[int, NDArray]) -> NDArray:
    """Return (examples, outputs), given each sample's pools as (1, filters)."""
    missed = np.full((1, network.n_filters), np.nan)
    series = np.array([[pools.get(s, missed) for s in row] for row in examples.samples])
    visit = (examples.samples >= 0).argmax(axis=1)
    context = Context(examples.covariates, series.swapaxes(1, 2), visit)
    return outputs([network], series[np.arange(len(visit)), visit], context)


def mean_loss(kind: Kind, targets: NDArray, predicted: NDArray) -> float:
    """Return the cross-entropy of probabilities (examples, outputs), or the squared error."""
    if kind == "continuous":
        return float(np.mean((predicted[:, 0] - targets) ** 2))
    if kind == "binary":
        predicted = np.hstack([1 - predicted, predicted])
    return float(-np.log(predicted[np.arange(len(targets)), targets.astype(int)] + 1e-12).mean())
