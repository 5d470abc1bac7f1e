"""Fitting one network to examples."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.kernels.dense import Replacements
from cytoscale.network import bags
from cytoscale.network.adam import Adam
from cytoscale.network.architecture import Architecture, Units
from cytoscale.network.examples import Examples
from cytoscale.network.importance import pools_of_versions, shuffles
from cytoscale.network.inference import Context, Kind, Network, cell_stack, outputs
from cytoscale.network.recipe import Recipe

MOST_VALIDATION_VALUES = 30_000_000  # float32, so 120 MB
# Penalties come in between these fractions of the steps. Any earlier, they can tie the filters to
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

    architecture = Architecture.of(recipe, examples, pretrained is not None)
    scales = bags.measure(examples, recipe, rng)
    if examples.kind == "continuous":
        target_units = _moments(examples.targets)
    else:
        target_units = np.zeros(1), np.ones(1)
    units = Units((scales.centre, scales.scale), _moments(examples.covariates), target_units)
    covariates = _standardised(examples.covariates, units.covariates)
    targets = _standardised(examples.targets, units.targets)
    optimiser, rates = _optimiser(architecture, recipe, units, pretrained, rng)
    sparsity = np.array([0 if pretrained else recipe.marker_sparsity, recipe.filter_sparsity])
    validation_bags = _ValidationBags.of(validation, recipe, rng) if validation else None

    output_gain = architecture.unpack(optimiser.weights)[-1].gamma
    # Over few steps, the running statistics need a short memory to catch up with the weights.
    momentum = recipe.momentum
    if recipe.anneal:
        momentum = min(momentum, max(0, 1 - 10 / recipe.steps))

    batches = bags.batches(examples, recipe, scales, rng)
    running = None  # the normalisations' running statistics
    checks = []
    for steps in np.array_split(np.arange(recipe.steps), min(recipe.checks, recipe.steps)):
        losses = []
        for number, (rows, cells) in zip(steps, batches, strict=False):
            penalties = sparsity * np.interp(number / recipe.steps, PENALTY_RAMP, [0, 1])
            batch = Batch(
                centre=scales.centre,
                scale=scales.scale,
                attended=examples.samples[rows] >= 0,
                covariates=covariates[rows],
                targets=targets[rows],
                sparsity=penalties.astype(np.float32),
            )
            loss, gradient, statistics = step(architecture, optimiser.weights, cells, batch)
            # A rate that ends at zero also lets the running statistics catch up with the weights.
            rate_factor = (1 + np.cos(np.pi * number / recipe.steps)) / 2 if recipe.anneal else 1
            optimiser.step(gradient, rate_factor * rates)
            if recipe.anneal and number < PENALTY_RAMP[1] * recipe.steps:
                np.maximum(output_gain, LEAST_OUTPUT_GAIN, out=output_gain)
            running = [
                momentum * old + (1 - momentum) * new
                for old, new in zip(running or statistics, statistics, strict=True)
            ]
            losses.append(loss * target_units[1].item() ** 2)
        network = architecture.folded(optimiser.weights, running or [], units)
        validation_loss = validation_bags.loss(network) if validation_bags else np.nan
        checks.append((network, np.mean(losses), validation_loss))
    networks, losses_by_check, validation_losses = zip(*checks, strict=True)
    best = np.argmin(validation_losses) if validation else -1
    return TrainedNetwork(networks[best], np.array(losses_by_check), np.array(validation_losses))


def _moments(values: NDArray[np.float64]) -> tuple[NDArray, NDArray]:
    """Return each column's mean and standard deviation, or 1 for that of a constant."""
    return values.mean(axis=0), np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1)


def _standardised(values: NDArray, units: tuple[NDArray, NDArray]) -> NDArray[np.float32]:
    centre, scale = units
    return ((values - centre) / scale).astype(np.float32)


def _optimiser(
    architecture: Architecture,
    recipe: Recipe,
    units: Units,
    pretrained: Network | None,
    rng: np.random.Generator,
) -> tuple[Adam, NDArray[np.float32]]:
    """Return the optimiser, at the first weights, and each weight's highest rate."""
    vector = architecture.initial(recipe.selectivity, rng)
    rates = np.full_like(vector, recipe.learning_rate)
    if pretrained:
        architecture.adopt(vector, pretrained.cell_layers, units)
        for kernel, bias, *_ in architecture.unpack(rates)[: architecture.depth]:
            kernel[:] = bias[:] = recipe.fine_tuning * recipe.learning_rate
    return Adam(vector, recipe.weight_decay), rates


class _ValidationBags(NamedTuple):
    """One bag, (cells, markers), of each sample of as many examples as memory allows."""

    examples: Examples
    cells: dict[int, NDArray[np.float32]]

    @classmethod
    def of(cls, examples: Examples, recipe: Recipe, rng: np.random.Generator) -> "_ValidationBags":
        values_each = examples.n_markers * recipe.bag_size * examples.samples.shape[1]
        most = MOST_VALIDATION_VALUES // values_each + 1
        chosen = examples.take(rng.permutation(len(examples))[:most])
        cells = {}
        for sample in chosen.present:
            bag = bags.cells_for_bags(chosen, sample, recipe.bag_size, recipe, rng)
            cells[sample] = np.ascontiguousarray(bag.T)
        return cls(chosen, cells)

    def loss(self, network: Network, replacements: list[Replacements] | None = None) -> float:
        """With `replacements`, one for each bag, their first version is read."""
        stack = cell_stack([network])
        replacements = replacements or [Replacements.unchanged(bag) for bag in self.cells.values()]
        pools = {}
        for (sample, bag), replaced in zip(self.cells.items(), replacements, strict=True):
            pools[sample] = pools_of_versions(stack, network.pooling, bag, replaced)[0]
        predicted = outputs_of(network, self.examples, pools)
        return mean_loss(self.examples.kind, self.examples.targets, predicted)


def marker_losses(network: Network, recipe: Recipe, examples: Examples) -> NDArray[np.float64]:
    """Return the loss with each marker in turn shuffled across the cells of all samples."""
    rng = np.random.default_rng(0)
    original = _ValidationBags.of(examples, recipe, rng)
    losses = []
    for marker in range(examples.n_markers):
        shuffled = shuffles(list(original.cells.values()), marker, 1, rng)
        losses.append(original.loss(network, shuffled))
    return np.array(losses)


def outputs_of(network: Network, examples: Examples, pools: dict[int, NDArray]) -> NDArray:
    """Return (examples, outputs), given each sample's pools as (1, filters)."""
    missed = np.full((1, network.n_filters), np.nan)
    series = np.array([[pools.get(sample, missed) for sample in row] for row in examples.samples])
    first_visit = (examples.samples >= 0).argmax(axis=1)
    context = Context(examples.covariates, series.swapaxes(1, 2), first_visit)
    return outputs([network], series[np.arange(len(first_visit)), first_visit], context)


def mean_loss(kind: Kind, targets: NDArray, predicted: NDArray) -> float:
    """Return the cross-entropy of probabilities (examples, outputs), or the squared error."""
    if kind == "continuous":
        return float(np.mean((predicted[:, 0] - targets) ** 2))
    if kind == "binary":
        predicted = np.hstack([1 - predicted, predicted])
    of_true_class = predicted[np.arange(len(targets)), targets.astype(int)]
    return float(-np.log(of_true_class + 1e-12).mean())
