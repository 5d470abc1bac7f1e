"""Finding the markers in which a batch, its control or a single sample has no stain."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.data.registration.anchors import CONSENSUS, FEWEST_CELLS, REFERENCE, is_control
from cytoscale.data.registration.corrections import Flags
from cytoscale.kernels.shifts import Each
from cytoscale.kernels.stains import (
    Signal,
    follows_as_usual,
    gain_of,
    has_lost_peak,
    is_dark,
    may_be_dark,
    reaches,
    usual_signal,
)
from cytoscale.kernels.transform import Cells, Transform
from cytoscale.verbs.register.consensus import FEWEST_SAMPLES
from cytoscale.verbs.register.design import PanelDesign
from cytoscale.verbs.register.subsampling import Anchors
from cytoscale.verbs.register.witnesses import Witnesses

# Of the samples, by their batch's signal. Most may lack a stain, but a small batch that alone
# expresses a marker must not make the others look blank.
USUAL_LEVEL = 0.7
FEWEST_ALIQUOTS = 2  # that prove a stain which most batches lack; one may be contaminated
FEWEST_SHOWING = 2  # samples, for a batch to be expected to; one may have a tumour of its own
MOST_FAILED = 0.1  # of the samples. If more lack a marker, or some in every batch, it is by design


class Verdict(NamedTuple):
    """A batch's markers that cannot be matched to the others', and those that are unstained.

    A marker that only this batch expresses may be its biology, and so may one whose cells it
    lacks. Such markers are left as they are, but stay in use.
    """

    odd: Flags
    unstained: Flags


@dataclass(frozen=True)
class Stains:
    design: PanelDesign
    anchors: Anchors
    targets: dict[str, Cells]  # of a saved registration
    transform: Transform
    each: Each

    @cached_property
    def signals(self) -> dict[str, dict[str, Signal]]:
        """What each material shows in each batch."""
        measure = partial(Signal.of, transform=self.transform)
        signals = {}
        for material, pool in self.anchors.items():
            found = self.each(measure, [own.fitting for own in pool.values()])
            signals[material] = dict(zip(pool, found, strict=True))
        return signals

    @cached_property
    def usual(self) -> dict[str, Signal]:
        """What each material shows in the usual batch that was stained."""
        return {material: self._usual_signal(material) for material in self.anchors}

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

    @cached_property
    def verdicts(self) -> dict[str, Verdict]:
        """The verdict on each batch that has an anchor."""
        return {batch: self._verdict(batch, own) for batch, own in self.design.materials().items()}

    def _verdict(self, batch: str, materials: tuple[str, ...]) -> Verdict:
        odd, unstained = np.zeros((2, len(self.design.measured[batch])), bool)
        has_several = self.design.weights[batch] >= FEWEST_SAMPLES
        for material in materials:
            odd |= _outshines(self.signals[material][batch], self.usual[material])
            blank = self._is_blank(material, batch)
            if material == CONSENSUS:
                odd |= blank
                continue
            # The same material is stained in the other batches, so no biology can explain this.
            blank &= ~self._shows(material, batch)
            odd |= blank
            unstained |= blank & (is_control(material) or has_several)
        if has_several and batch in self._study:
            unstained |= self._unstained_study(batch, is_anchor=CONSENSUS in materials)
        return Verdict(odd | unstained, unstained)

    def failed_samples(self, known: Collection[str]) -> dict[str, Flags]:
        """Return the study samples, other than `known` ones, that lack a stain of their batch."""
        whole = {batch: self._dark_throughout(batch) for batch in self._study}
        dark = {
            (batch, sample): markers
            for batch, samples in self._study.items()
            if batch != REFERENCE
            for sample, cells in samples.items()
            if (markers := self._dark_markers(cells) & ~whole[batch]).any()
        }
        if not dark:
            return {}
        is_accident = self._is_accident(dark)
        found = {}
        for (batch, sample), markers in dark.items():
            if sample in known or not (markers & is_accident).any():
                continue
            cells = self._study[batch][sample]
            all_dark = markers | whole[batch]
            there, gone = self._witnesses(without=[sample]).ask(cells, all_dark, FEWEST_SAMPLES)
            # No biology silences most markers of cells that are there, or a channel altogether.
            is_dead = (np.ptp(cells, axis=0) == 0) | (all_dark.mean() > 0.5)
            found[sample] = markers & is_accident & (there | (is_dead & ~gone))
        return {sample: markers for sample, markers in found.items() if markers.any()}

    def _unstained_study(self, batch: str, is_anchor: bool) -> Flags:
        dark = self._is_blank(CONSENSUS, batch)
        is_shown = self._shows(CONSENSUS, batch)
        # With controls, a batch may hold a group of its own, which is as negative as they are.
        suspected = dark & (is_anchor | is_shown)
        if not suspected.any():
            return suspected
        witnesses = self._witnesses(without=self._study[batch])
        cells = self.anchors[CONSENSUS][batch].fitting
        there, gone = witnesses.ask(cells, dark, FEWEST_SHOWING)
        # Where the other markers cannot tell, a test left out does less harm than a false 0%.
        return suspected & np.where(is_shown, there, ~gone)

    def _dark_throughout(self, batch: str) -> Flags:
        """Return the markers that are judged for a batch as a whole, and not sample by sample."""
        dark = self._is_blank(CONSENSUS, batch) & (self.design.weights[batch] >= FEWEST_SAMPLES)
        dark |= self._is_only_dim(CONSENSUS, batch)
        return dark | self.verdicts[batch].unstained if batch in self.verdicts else dark

    def _is_accident(self, dark: dict[tuple[str, str], Flags]) -> Flags:
        """Return the markers that are dark too seldom for a condition, such as no stimulation."""
        batches = np.array([batch for batch, _ in dark])
        table = np.array(list(dark.values()))
        n_batches = sum(table[batches == batch].any(axis=0) for batch in set(batches))
        counts = table.sum(axis=0)
        are_few = counts <= MOST_FAILED * sum(map(len, self._study.values()))
        are_lone = (counts < FEWEST_SAMPLES) & (n_batches == 1)
        return are_lone | (are_few & (n_batches < len(self._study)))

    def _dark_markers(self, cells: Cells) -> Flags:
        usual = self.usual[CONSENSUS]
        if len(cells) < FEWEST_CELLS or not may_be_dark(cells, usual, self.transform):
            return np.zeros(cells.shape[1], bool)
        own = Signal.of(cells, self.transform)
        return is_dark(own, usual, gain_of(own, usual))

    @cached_property
    def _study(self) -> dict[str, dict[str, Cells]]:
        """The cells of each study sample, by batch."""
        return {batch: own.by_sample() for batch, own in self.anchors.get(CONSENSUS, {}).items()}

    def _witnesses(self, without: Collection[str]) -> Witnesses:
        samples = []
        for batch, own in self._study.items():
            is_stained = self.design.measured[batch] & ~self._is_dark(CONSENSUS, batch)
            samples += [(cells, is_stained) for name, cells in own.items() if name not in without]
        return Witnesses(samples, self.targets.get(CONSENSUS))

    def _is_blank(self, material: str, batch: str) -> Flags:
        return self._is_dark(material, batch) & ~self._is_only_dim(material, batch)

    def _is_only_dim(self, material: str, batch: str) -> Flags:
        """Return the dark markers that are stained, and that the batch's correction can lift.

        It cannot if the batch's other materials are bright, since they get the same correction.
        """
        is_stained = follows_as_usual(self.signals[material][batch], self.usual[material])
        return self._is_dark(material, batch) & is_stained & ~self._shows(material, batch)

    def _is_dark(self, material: str, batch: str) -> Flags:
        # A control that is dim throughout is not excused unless its batch is too.
        gain_from = CONSENSUS if batch in self.signals.get(CONSENSUS, {}) else material
        gain = gain_of(self.signals[gain_from][batch], self.usual[gain_from])
        return is_dark(self.signals[material][batch], self.usual[material], gain)

    def _shows(self, material: str, batch: str) -> Flags:
        """Return the markers in which another material proves that the batch was stained."""
        shown = np.zeros(len(self.design.measured[batch]), bool)
        for other, pool in self.signals.items():
            if other != material and batch in pool:
                shown |= reaches(pool[batch], self.usual[material]) & ~self._is_dark(other, batch)
        return shown

    def _usual_signal(self, material: str) -> Signal:
        if material in self.targets:
            return Signal.of(self.targets[material], self.transform)
        usual = self._signal_of_most(material)
        outshines = np.array([_outshines(own, usual) for own in self.signals[material].values()])
        is_proven = outshines.any(axis=0)
        if is_proven.any():
            # Aliquots do not differ in biology, so what some show was left unstained in the rest.
            by_aliquots = is_control(material) & (outshines.sum(axis=0) >= FEWEST_ALIQUOTS)
            is_proven &= by_aliquots | self._proven_by_study
        return self._signal_of_most(material, outshines | ~is_proven)

    @cached_property
    def _proven_by_study(self) -> NDArray[np.bool_]:
        """The markers that most batches lack, though several samples show that they should not."""
        if CONSENSUS not in self.anchors:
            return np.array(False)
        usual = self._signal_of_most(CONSENSUS)
        signals = self.signals[CONSENSUS]
        shown = {
            b: _outshines(own, usual) & has_lost_peak(usual, own) for b, own in signals.items()
        }
        proven = np.logical_or.reduce(list(shown.values()))
        samples = [(cells, shown[b]) for b in shown for cells in self._study[b].values()]
        # One batch, the largest of those that show none of them, speaks for the rest.
        plain = max(shown, key=lambda batch: (-shown[batch].sum(), self.design.weights[batch]))
        cells = self.anchors[CONSENSUS][plain].fitting
        _, gone = Witnesses(samples).ask(cells, proven & ~shown[plain], FEWEST_SAMPLES)
        return proven & ~shown[plain] & ~gone

    def _signal_of_most(self, material: str, has_vote: NDArray[np.bool_] | None = None) -> Signal:
        """Return a material's signal in the usual batch. `has_vote` is (batches, markers)."""
        signals = self.signals[material]
        votes = np.array([[self.design.weights[batch]] for batch in signals])
        if has_vote is not None:
            votes = votes * has_vote
        return usual_signal(list(signals.values()), votes, USUAL_LEVEL)


def _outshines(own: Signal, usual: Signal) -> Flags:
    """Return the markers in which the usual batch looks blank beside this one."""
    return is_dark(usual, own, gain_of(usual, own)) & ~follows_as_usual(usual, own)
