"""Which markers are registered together, where samples differ in the markers that they have."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from cytoscale.data.registration.corrections import Flags


def find_panels(measured: pd.DataFrame, batches: pd.Series, controls: pd.Series) -> list[Flags]:
    """Return sets of markers that between them cover all that two batches have in common.

    `measured` is (sample, marker), and `controls` says which samples will stand for their batch.
    The commonest set comes first. Further ones are other tubes, or hold what only some have.
    """
    n_batches = measured.groupby(batches).any().sum()
    measured = measured & (n_batches > 1)
    waiting = measured.copy()
    panels = []
    while waiting.any(axis=None):
        panel = commonest(measured[waiting.any(axis=1)])
        wanted = waiting[(measured == panel).all(axis=1)].any().to_numpy()
        # Markers that the controls lack get a panel of their own, which a consensus corrects.
        own_controls = measured[controls & _belongs(measured, panel)]
        in_controls = own_controls.any().to_numpy()
        if batches[own_controls.index].nunique() > 1 and (wanted & in_controls).any():
            panel = panel & in_controls
        waiting.loc[_belongs(measured, panel), panel] = False
        panels.append(panel)
    return panels


def shares_of(measured: pd.DataFrame, panels: Sequence[Flags]) -> Iterator[pd.DataFrame]:
    """Yield, for each panel, (sample, its markers): the values that it is to correct.

    A value goes to the first panel that its sample belongs to. Samples with none are left out.
    """
    measured = measured & np.any(panels, axis=0)
    waiting = measured.copy()
    for panel in panels:
        belongs = _belongs(measured, panel)
        own = waiting.loc[belongs, panel]
        waiting.loc[belongs, panel] = False
        yield own[own.any(axis=1)]


def commonest(measured: pd.DataFrame) -> Flags:
    """Return the set of markers that most samples have, and of equally common ones the largest."""
    patterns, counts = np.unique(measured.to_numpy(), axis=0, return_counts=True)
    return patterns[np.lexsort([patterns.sum(axis=1), counts])[-1]]


def _belongs(measured: pd.DataFrame, panel: Flags) -> pd.Series:
    """Another tube may share a few markers, but it is stained apart and so has its own shifts."""
    shared = measured.loc[:, panel].sum(axis=1)
    has_most = shared > panel.sum() / 2
    has_no_others = shared == measured.sum(axis=1)
    return has_most | has_no_others
