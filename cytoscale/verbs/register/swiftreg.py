"""Fitting the rounds of one panel by swiftReg, with centroids from every cell of the anchors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cytoscale.data.mixtures import MixtureFitter
from cytoscale.data.registration.anchors import SHARED
from cytoscale.data.registration.corrections import Correction, Flags, SwiftTemplate
from cytoscale.data.values import Values
from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.kernels import swift, swiftreg
from cytoscale.kernels.curves import LEVELS, most_typical
from cytoscale.kernels.em import spread
from cytoscale.kernels.imputation import present
from cytoscale.kernels.mixture import Scorer, prepare
from cytoscale.kernels.random_streams import stream
from cytoscale.kernels.swiftreg import Clusters
from cytoscale.kernels.transform import Cells
from cytoscale.store import Block
from cytoscale.verbs.register.design import PanelDesign
from cytoscale.verbs.register.request import Request
from cytoscale.verbs.register.subsampling import Anchors, markers_of
from cytoscale.wording import listing

TEMPLATE_CELLS = 100_000  # that EM works on at a time, as in `template`


class _Job(NamedTuple):
    """How to read, move and score the cells of one batch."""

    values: Values
    correction: Correction
    kept: Flags  # the markers that are read
    scorer: Scorer


@dataclass(frozen=True)
class SwiftReg:
    request: Request
    design: PanelDesign
    anchors: Anchors
    executor: Executor

    def fit_rounds(
        self, known: dict[str, Correction], saved: dict[str, Cells]
    ) -> tuple[dict[str, Correction], SwiftTemplate | None]:
        """Return the corrections of the `known` batches and the rounds', and the template."""
        corrections = dict(known)
        template = self.design.earlier.template
        if not self.design.rounds:
            return corrections, template
        if not (known or saved):
            reference = self._default_reference()
            corrections[reference] = self._unmoved(markers_of(self.anchors, reference))
        template = template or self._fit_template(corrections, saved)
        for materials, batches, _ in self.design.rounds:
            template = self._with_references(template, materials, corrections)
            waiting = [batch for batch in batches if batch not in corrections]
            corrections |= self._register(template, materials, waiting)
        # For later batches, whichever material they will share.
        every_material = sorted(set(self.anchors) - {SHARED})
        return corrections, self._with_references(template, every_material, corrections)

    def _default_reference(self) -> str:
        """Return the most typical batch of the first round, among those with the most markers."""
        (material, *_), batches, _ = self.design.rounds[0]
        most = max(markers_of(self.anchors, batch).sum() for batch in batches)
        batches = [batch for batch in batches if markers_of(self.anchors, batch).sum() == most]
        cells = [np.nan_to_num(self.anchors[material][batch].fitting) for batch in batches]
        curves = np.array([np.quantile(own, LEVELS, axis=0) for own in cells]) / spread(cells[0])
        return batches[most_typical(curves, np.array([self.design.weights[b] for b in batches]))]

    def _fit_template(
        self, corrections: dict[str, Correction], saved: dict[str, Cells]
    ) -> SwiftTemplate:
        settings = self._settings()
        seed = self.request.options.seed
        materials = self.design.rounds[0].materials
        if saved:  # format 1, which kept cells in place of the template
            shared = [material for material in materials if material in saved]
            cells = np.concatenate([saved[material] for material in shared or saved])
            rng = stream(seed, "template")
            fit = swift.fit_cells(cells, settings.components, settings.transform, rng)
            scorer = prepare(fit.mixture, fit.cluster_of)
            references = {material: Clusters.of(scorer, own) for material, own in saved.items()}
            return SwiftTemplate(present(cells), fit.mixture, fit.cluster_of, references)
        (reference,) = corrections
        markers = markers_of(self.anchors, reference)
        samples = sorted(s for m in materials for s in self.design.pools[m][reference])
        store = self.request.store
        values = self._values(markers)
        fitter = MixtureFitter(
            store, values, samples, self.executor, settings.components, TEMPLATE_CELLS, seed
        )
        fit = fitter.swift_style()
        return SwiftTemplate(markers, fit.mixture, fit.cluster_of, {})

    def _with_references(
        self, template: SwiftTemplate, materials: Sequence[str], corrections: dict[str, Correction]
    ) -> SwiftTemplate:
        """Take each new material's clusters from the first batch that was registered with it."""
        references = dict(template.references)
        for material in sorted(set(materials) - set(references)):
            n_markers = {
                batch: correction.fitted[template.markers].sum()
                for batch, correction in corrections.items()
                if batch in self.design.pools[material]
            }
            if not any(n_markers.values()):
                continue
            batch = max(n_markers, key=lambda holder: n_markers[holder])
            found = self._measure(template, [material], {batch: corrections[batch]})[batch][0]
            centroids = np.full((len(found.sizes), template.markers.sum()), np.nan)
            centroids[:, corrections[batch].fitted[template.markers]] = found.centroids
            references[material] = Clusters(found.sizes, centroids)
        return template._replace(references=references)

    def _register(
        self, template: SwiftTemplate, materials: Sequence[str], batches: list[str]
    ) -> dict[str, Correction]:
        if not set(materials) <= set(template.references):
            raise InputError(
                f"{listing(batches)} cannot be registered, as the only batches that share their "
                "anchor have no stain. Leave those out, or choose --anchor consensus."
            )
        settings = self._settings()
        references = [template.references[material] for material in materials]
        totals = [reference.sizes.sum() for reference in references]
        reference = _pooled(references, totals)
        in_reference = template.markers.copy()
        in_reference[template.markers] = ~np.isnan(reference.centroids).any(axis=0)

        corrections = {
            b: self._unmoved(markers_of(self.anchors, b) & in_reference) for b in batches
        }
        stained = [batch for batch in batches if corrections[batch].fitted.any()]
        for iteration in range(len(settings.schedule)):
            so_far = {batch: corrections[batch] for batch in stained}
            for batch, own in self._measure(template, materials, so_far).items():
                kept = corrections[batch].fitted[template.markers]
                goal = Clusters(reference.sizes, reference.centroids[:, kept])
                model = template.mixture.marginal(kept), template.cluster_of
                step = swiftreg.step_of(settings, iteration, *model, _pooled(own, totals), goal)
                corrections[batch] = corrections[batch]._replace(
                    steps=[*corrections[batch].steps, step]
                )
        return corrections

    def _measure(
        self, template: SwiftTemplate, materials: Sequence[str], corrections: dict[str, Correction]
    ) -> dict[str, list[Clusters]]:
        """Return the clusters of each material in each batch, as corrected so far."""
        pools = self.design.pools
        jobs: dict[str, _Job] = {}
        for batch, correction in corrections.items():
            kept = correction.fitted & template.markers
            scorer = prepare(template.mixture.marginal(kept[template.markers]), template.cluster_of)
            job = _Job(self._values(kept), correction, kept, scorer)
            jobs |= {sample: job for material in materials for sample in pools[material][batch]}
        blocks = self.request.store.blocks(jobs)
        sums = self.executor.per_sample("Measuring clusters", partial(_block_sums, jobs), blocks)
        return {
            batch: [_consensus([sums[s] for s in pools[m][batch]]) for m in materials]
            for batch in corrections
        }

    def _settings(self) -> swiftreg.Settings:
        given = self.request.settings
        return swiftreg.Settings(
            given["schedule"],
            given["steps"] == "partial",
            given["tolerance"],
            given["components"],
            self.request.values.only(self.design.earlier.markers).transform,
        )

    def _values(self, markers: Flags) -> Values:
        return self.request.values.only(self.design.earlier.markers).only(markers)

    def _unmoved(self, markers: Flags) -> Correction:
        return Correction.none(markers, self.request.floors()[self.design.earlier.markers])


def _block_sums(jobs: dict[str, _Job], block: Block) -> NDArray[np.float64]:
    values, correction, kept, scorer = jobs[block.sample]
    return swiftreg.cluster_sums(scorer, correction.prepared(kept)(values.read(block)[0]))


def _consensus(sums: list[NDArray[np.float64]]) -> Clusters:
    """Add up samples, none counting for more than the median one does."""
    totals = np.array([own[:, 0].sum() for own in sums]).clip(1)
    weights = (np.median(totals) / totals).clip(max=1)
    return Clusters.from_sums(np.tensordot(weights, sums, 1))


def _pooled(materials: list[Clusters], totals: list[float]) -> Clusters:
    """Add up materials in the proportions of `totals`, so that like is compared with like."""
    ratios = np.array(totals) / [own.sizes.sum() for own in materials]
    weights = ratios / ratios.max()
    return Clusters.from_sums(np.tensordot(weights, [own.sums() for own in materials], 1))
