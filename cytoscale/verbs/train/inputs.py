"""The values and the pretrained model that training starts from, if they allow a fair test."""

import logging
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cytoscale.data.gates import Mask, choose_gate
from cytoscale.data.metadata.outcomes import Outcome
from cytoscale.data.models import ensemble_of, samples_behind, seen_by
from cytoscale.data.saved_models import load_model
from cytoscale.data.values import Values, choose_values, find_markers
from cytoscale.errors import InputError
from cytoscale.network.inference import Network
from cytoscale.store import Store, fingerprint
from cytoscale.verbs.train.options import Train
from cytoscale.wording import listing

log = logging.getLogger(__name__)


def check_options(options: Train) -> None:
    fixed = [name for name in ("markers", "depth", "width", "pooling") if getattr(options, name)]
    if "markers" in (options.curves or []):
        fixed.append("curves markers")
    if options.pretrained and fixed:
        raise InputError(
            "A pretrained model fixes the markers and the cell layers. "
            f"Leave out --{', --'.join(fixed)}."
        )
    if options.fine_tune and not options.pretrained:
        raise InputError("There is nothing to fine-tune. Name a saved model with --pretrained.")
    if options.visit_order and not options.visits:
        raise InputError("--visit-order needs the column of visits. Name it with --visits.")
    if "flowsom" in (options.baselines or []) and not find_spec("flowsom"):
        raise InputError("This baseline needs FlowSOM. Install it with: pip install flowsom")


class Start(NamedTuple):
    """The values to read, and what a pretrained model passes on."""

    values: Values
    networks: list[Network]
    fingerprint: str = ""
    inherited: NDArray[np.str_] | None = None  # checksums of the samples behind the networks
    reads_counts: bool = False  # as an imported network does, whatever the panel says

    def variables(self) -> dict[str, tuple]:
        return {} if self.inherited is None else {"inherited": ("earlier", self.inherited)}

    def provenance(self) -> dict[str, Any]:
        return self.values.provenance() | {"reads_counts": self.reads_counts}


def starting_point(store: Store, options: Train, outcome: Outcome) -> Start:
    samples = outcome.labels.index
    if not options.pretrained:
        gate = choose_gate(store, options.gate, options.name, in_every_sample=False)
        values = choose_values(store, options.values, options.markers, _gated(samples, gate))
        return Start(values.within(gate), [])
    model, values, _, _ = load_model(store, options.pretrained, options)
    samples = _gated(samples, values.gate)
    find_markers(store, values.markers, samples, values.kind)
    behind = samples_behind(model)
    if len(same := samples[store.checksums[samples].isin(behind)]):
        raise InputError(
            f"{options.pretrained} has already seen {listing(same)}, so they cannot test what is "
            "built on it. Blank their outcomes and ingest again, or take another model."
        )
    if len(namesakes := samples[seen_by(store, model).loc[samples].any(axis=1)]):
        log.warning(
            "%s was trained on subjects with the same names as those of %s. "
            "If they are the same people, the held-out figures are too high.",
            options.pretrained,
            listing(namesakes),
        )
    reads_counts = model.attrs["values"].get("reads_counts", False)
    return Start(values, ensemble_of(model), fingerprint(model), behind, reads_counts)


def _gated(samples: pd.Index, gate: Mask | None) -> pd.Index:
    """Leave out the samples that a gate was not drawn for, such as another tube's."""
    return samples.difference(gate.lacking) if gate else samples
