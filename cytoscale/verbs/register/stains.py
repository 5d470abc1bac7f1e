"""Finding the markers in which a batch, or only its control, has no stain."""

from typing import NamedTuple

import numpy as np

from cytoscale.data.registration.anchors import CONSENSUS, is_control
from cytoscale.data.registration.corrections import Flags
from cytoscale.kernels.middle import weighted_quantile
from cytoscale.kernels.stains import DIM, Signal, gain_of, is_blank
from cytoscale.kernels.transform import Cells, Transform
from cytoscale.verbs.register.consensus import FEWEST_SAMPLES
from cytoscale.verbs.register.design import PanelDesign
from cytoscale.verbs.register.subsampling import Anchors

# Of the samples, by their batch's signal. Most may lack a stain, but a small batch that alone
# expresses a marker must not make the others look blank.
USUAL_LEVEL = 0.7
FEWEST_ALIQUOTS = 2  # that prove a stain which most batches lack; one may be contaminated


class Stains(NamedTuple):
    """The signal of each material in each batch, and in the usual batch."""

    signals: dict[str, dict[str, Signal]]
    usual: dict[str, Signal]
    design: PanelDesign

    @classmethod
    def of(
        cls, design: PanelDesign, anchors: Anchors, targets: dict[str, Cells], transform: Transform
    ) -> "Stains":
        signals = {}
        usual = {}
        for material, pool in anchors.items():
            signals[material] = {b: Signal.of(own.fitting, transform) for b, own in pool.items()}
            if material in targets:
                usual[material] = Signal.of(targets[material], transform)
            else:
                usual[material] = _usual_signal(material, signals[material], design.weights)
        return cls(signals, usual, design)

    def failed_controls(self) -> dict[tuple[str, str], Flags]:
        """Return, by material and batch, the markers that are blank in that aliquot alone.

        The batch's other samples would take the shift that lifts the aliquot to the rest.
        """
        found = {
            (material, batch): self._is_blank(material, batch) & self._shows(material, batch)
            for batch, materials in self.design.materials().items()
            for material in filter(is_control, materials)
        }
        return {aliquot: markers for aliquot, markers in found.items() if markers.any()}

    def odd_markers(self, batch: str, materials: tuple[str, ...]) -> tuple[Flags, Flags]:
        """Return the markers that cannot be matched in a batch, and those that are unstained.

        A marker that one or two samples do not express may be their biology, and so may one that
        only this batch expresses. Such markers are left as they are, but stay in use.
        """
        blank, outshines = np.zeros((2, len(self.design.measured[batch])), bool)
        for material in materials:
            blank |= self._is_blank(material, batch) & ~self._shows(material, batch)
            outshines |= _outshines(self.signals[material][batch], self.usual[material])
        is_conclusive = is_control(materials[0]) or self.design.weights[batch] >= FEWEST_SAMPLES
        return blank | outshines, blank & is_conclusive

    def _is_blank(self, material: str, batch: str) -> Flags:
        # A control that is dim throughout is not excused unless its batch is too.
        gain_from = CONSENSUS if batch in self.signals.get(CONSENSUS, {}) else material
        gain = gain_of(self.signals[gain_from][batch], self.usual[gain_from])
        return is_blank(self.signals[material][batch], self.usual[material], gain)

    def _shows(self, material: str, batch: str) -> Flags:
        """Return the markers in which another material proves that the batch was stained."""
        shown = np.zeros(len(self.design.measured[batch]), bool)
        for other, pool in self.signals.items():
            if other != material and batch in pool:
                is_bright = pool[batch].top > DIM * self.usual[material].bright
                shown |= is_bright & ~self._is_blank(other, batch)
        return shown


def _usual_signal(material: str, signals: dict[str, Signal], weights: dict[str, int]) -> Signal:
    """Return what a material shows in the usual batch, given what it shows in each."""
    stacked = np.array(list(signals.values()))
    votes = np.array([weights[batch] for batch in signals])[:, None, None] * ~np.isnan(stacked)
    usual = Signal(*weighted_quantile(stacked, votes + 1e-9, USUAL_LEVEL))
    if not is_control(material):
        return usual
    # Aliquots do not differ in biology, so a marker that some show was left unstained in the rest.
    outshines = np.array([_outshines(own, usual) for own in signals.values()])
    has_vote = outshines | (outshines.sum(axis=0) < FEWEST_ALIQUOTS)
    return Signal(*weighted_quantile(stacked, votes * has_vote[:, None] + 1e-9, USUAL_LEVEL))


def _outshines(own: Signal, usual: Signal) -> Flags:
    """Return the markers in which the usual batch looks blank beside this one."""
    return is_blank(usual, own, gain_of(usual, own))
