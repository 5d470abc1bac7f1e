import numpy as np
import pytest

from cytoscale.kernels.stains import Signal, gain_of, is_blank
from cytoscale.kernels.transform import Scale, Transform

ARCSINH = Scale("arcsinh", (5.0,))


def signal(seed, positive=0.2, gains=(1, 1, 1), scale=ARCSINH):
    """The last marker is positive in a share of the cells, whatever their other markers."""
    rng = np.random.default_rng(seed)
    is_positive = rng.random((6000, 3)) < [0.5, 0.3, positive]
    cells = np.arcsinh(np.sinh(3.4 * is_positive + rng.normal(0.2, 0.4, (6000, 3))) * gains)
    return Signal.of(cells.astype(np.float32), Transform([scale] * 3))


def blank_markers(own, usual):
    return np.flatnonzero(is_blank(own, usual, gain_of(own, usual))).tolist()


@pytest.mark.parametrize("positive", [0.05, 0.2, 0.6])
@pytest.mark.parametrize("scale", [ARCSINH, Scale("none")])
def test_a_channel_without_its_positive_cells_is_blank(positive, scale):
    assert blank_markers(signal(1, 0, scale=scale), signal(0, positive, scale=scale)) == [2]


@pytest.mark.parametrize("gains", [(1, 1, 0.12), (0.05, 0.05, 0.05), (1, 1, 8)])
def test_a_gain_makes_no_channel_blank(gains):
    assert blank_markers(signal(1, gains=gains), signal(0)) == []


@pytest.mark.parametrize(("own", "usual"), [(0.005, 0.3), (0, 0.005)])
def test_a_population_that_becomes_rare_or_was_rare_is_biology(own, usual):
    assert blank_markers(signal(1, own), signal(0, usual)) == []
