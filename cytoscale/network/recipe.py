"""A network's shape and its training schedule: the published ones, and the robust ones."""

import math
from dataclasses import dataclass

import numpy as np

from cytoscale.network.inference import Pooling


@dataclass(frozen=True)
class Recipe:
    """The defaults are the robust recipe's."""

    steps: int
    cell_widths: tuple[int, ...] = (16, 16)
    head_widths: tuple[int, ...] = ()
    pooling: Pooling = "log-mean"
    # The last cell layer starts this many standard deviations below its threshold.
    selectivity: float = 2.0
    standardise: bool = True
    batch_size: int = 30
    bag_size: int = 2000
    # Otherwise each sample has one bag, drawn once with replacement and never augmented.
    fresh_bags: bool = True
    # Simulated changes of gain, as a multiple of those found: an unseen batch may lie further out.
    gain_margin: float = 1.5
    learning_rate: float = 0.02
    # Otherwise the rate is constant, and the weights kept are those best on validation data.
    anneal: bool = True
    weight_decay: float = 0.05
    # Weights of the penalties on filters that read many markers, and on reading many filters.
    marker_sparsity: float = 0.15
    filter_sparsity: float = 0.05
    momentum: float = 0.9  # of batch normalisation's running statistics
    checks: int = 50  # points on the loss curves
    # The rate of pretrained cell layers, as a fraction of the head's.
    fine_tuning: float = 0.0


def steps_of(epochs: int, n_examples: int, batch_size: int) -> int:
    return epochs * math.ceil(n_examples / batch_size)


def robust_recipe(n_examples: int, typical_cells: int) -> Recipe:
    """Return the default recipe. It counts steps, as a small cohort's epoch is a single one."""
    epoch = steps_of(1, n_examples, Recipe.batch_size)
    steps = max(int(np.clip(100 * epoch, 300, 1000)), 20 * epoch)
    return Recipe(steps, bag_size=min(Recipe.bag_size, typical_cells))


def paper_recipe(n_examples: int, typical_cells: int) -> Recipe:
    """Return the recipe of Hu et al. 2020. A small cohort gets as many steps as theirs did."""
    return Recipe(
        steps=max(steps_of(500, n_examples, 60), 3000),
        cell_widths=(3, 3),
        head_widths=(3,),
        pooling="mean",
        selectivity=0,
        standardise=False,
        batch_size=60,
        bag_size=10_000,
        fresh_bags=False,
        gain_margin=0,
        learning_rate=1e-4,
        anneal=False,
        weight_decay=0,
        marker_sparsity=0,
        filter_sparsity=0,
        momentum=0.99,
        checks=500,
    )
