"""Which populations differ between groups."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr

from cytoscale.data.gates import find_mask
from cytoscale.data.metadata.batches import handling_columns
from cytoscale.data.metadata.selection import choose_samples
from cytoscale.data.values import in_gate
from cytoscale.reporting.references import cite
from cytoscale.reporting.sections import (
    FEW_EVENTS,
    Chart,
    Finding,
    Part,
    Section,
    Study,
    Topic,
    caution,
)
from cytoscale.store import Store
from cytoscale.verbs.compare.box_plots import box_plots
from cytoscale.verbs.compare.figures import only, volcano
from cytoscale.verbs.compare.findings import (
    design_in_words,
    leading,
    subject_column_in_words,
    subjects_of,
    table_of,
    told,
    types_first,
)
from cytoscale.verbs.compare.marker_changes import marker_changes
from cytoscale.verbs.compare.row_plots import table_of_tests
from cytoscale.verbs.compare.sentences import group_of, name_of
from cytoscale.verbs.compare.shown_populations import shown_populations
from cytoscale.wording import counted, joined

RANK_TESTS = "best_p"  # an attribute of the results of release 0.1.0 alone
MEASURES = {"abundance": "proportion", "median": "marker levels"}
NOUNS = {
    "type": "cell type",
    "cell gate": "gate",
    "label": "label",
    "gate": "cluster gate",
    "cluster": "cluster",
}
# As many as keep the page short and quick to draw. The table has every test.
MOST_TOPICS = 6
MOST_NAMED = 3
MOST_CONTRASTS = 4
CONTRAST = ["group", "reference", "level"]


def section(study: Study, result: xr.Dataset, settings: dict[str, Any]) -> Section:
    tests = table_of(result)
    ordered = pd.concat([leading(tests), types_first(tests[~tests["significant"]])])
    whole = result.assign(median=study.store.load(result.attrs["id"])["median"])
    return Section(
        f"Differences by {result.attrs['by']}",
        _findings(study, result, tests, settings),
        _charts(result, ordered),
        [table_of_tests(whole, ordered)] if len(tests) else [],
        _methods(result, tests),
        Part.DIFFERENCES,
        list(_topics(whole, ordered[ordered["significant"]])),
        _study_title(result.attrs),
    )


def _study_title(about: dict[str, Any]) -> str:
    groups = about.get("groups", [])
    if len(groups) == 2:
        reference, other = (group_of(value, about) for value in groups)
        return f"Cell populations in {other} compared with {reference}"
    title = f"Cell populations by {about['by']}"
    return f"{title}: {joined(groups)}" if 0 < len(groups) <= MOST_NAMED + 1 else title


def _findings(
    study: Study, result: xr.Dataset, tests: pd.DataFrame, settings: dict[str, Any]
) -> Iterator[Finding]:
    about = result.attrs
    if tests.empty:
        yield caution(f"Nothing could be tested among {subjects_of(result)}.")
    elif about.get(RANK_TESTS, 0) > about["fdr"]:
        yield caution(f"{subjects_of(result)} are too few for any difference to be significant.")
    elif not tests["significant"].any():
        response = f" in its change with {about['interaction']}" if about.get("interaction") else ""
        yield Finding(
            f"No population differs significantly by {about['by']}{response}. The smallest q of "
            f"{counted(len(tests), 'test')} is {tests['q'].min():.2g}. A difference could still be "
            f"too small for this many subjects to show. {_design(study, result)}"
        )
    else:
        kinds = [kind for kind in NOUNS if (tests["kind"] == kind).any()]
        tallies = [_tally(kind, tests[tests["kind"] == kind]) for kind in kinds]
        text = _design(study, result)
        if (tests["measure"] == "median").any():
            text += " A marker's level is its median, on the transformed scale."
        yield Finding(text, examples=tallies)
    yield from study.gating_cautions(about["values"])
    if about["values"]["gate"]:
        yield from _few_cells_in_gate(study.store, about, settings)
    if settings.get("ignore_batch") and handling_columns(study.store, about["by"]):
        yield caution("Batch was ignored, so a batch effect would count as a difference.")


def _few_cells_in_gate(
    store: Store, about: dict[str, Any], settings: dict[str, Any]
) -> Iterator[Finding]:
    path = about["values"]["gate"]["path"]
    counts = find_mask(store, path, about["id"].partition(".")[2] or None).counts
    is_wanted = (store.column(about["by"]) != "") & ~store.sheet["control"]
    is_wanted &= store.sheet.index.isin(choose_samples(store, settings.get("samples")))
    if empty := joined(counts.index[is_wanted & (counts == 0)]):
        yield caution(f"These samples have no cell in {path}, and are left out: {empty}.")
    is_large = store.n_cells >= FEW_EVENTS  # the others have a caution already
    few = counts[is_wanted & is_large & counts.between(1, FEW_EVENTS - 1)]
    if len(few):
        listed = joined(f"{sample} ({n})" for sample, n in few.sort_values(kind="stable").items())
        yield caution(
            f"These samples have under {FEW_EVENTS} cells in {path}, so their rare populations "
            f"are measured roughly: {listed}."
        )


def _design(study: Study, result: xr.Dataset) -> str:
    about = result.attrs
    text = f"The comparison is of {subjects_of(result)}"
    if about["paired"]:
        text += f", paired by {about['paired']}"
    if about["adjusted"]:
        text += f", and allows for {joined(about['adjusted'])}"
    return (
        f"{text}. It uses {study.values(about['values'])}{in_gate(about['values'])}. A difference "
        f"is significant if its q, the false discovery rate, is {about['fdr']:g} or less."
    )


def _tally(kind: str, tests: pd.DataFrame) -> str:
    """Return "Of 12 cell types, 5 differ in proportion and 1 differs in marker levels."."""
    names = pd.Series([name_of(row) for row in tests.itertuples()], tests.index)
    counts = []
    for measure, what in MEASURES.items():
        if (is_measure := tests["measure"] == measure).any():
            n = names[is_measure & tests["significant"]].nunique()
            counts.append(f"{n or 'none'} {'differ' if n > 1 else 'differs'} in {what}")
    tested = counted(names.nunique(), NOUNS[kind])
    return f"Of {tested}, {joined(counts)}."


def _topics(result: xr.Dataset, found: pd.DataFrame) -> Iterator[Topic]:
    """Yield the populations that differ most, each with a figure, and then the next without."""
    by_population: dict[str, list[tuple[Any, str]]] = {}
    for row, sentence in told(found):
        by_population.setdefault(name_of(row), []).append((row, sentence))
    names = list(by_population)
    for name in names[:MOST_TOPICS]:
        yield _topic(result, name, by_population[name])
    if rest := names[MOST_TOPICS:]:
        firsts = [by_population[name][0] for name in rest[:MOST_TOPICS]]
        which = "each" if len(firsts) == len(rest) else f"each of the next {len(firsts)}"
        finding = Finding(f"The main difference in {which}:", examples=[text for _, text in firsts])
        title = counted(len(rest), "further population")
        yield Topic(title, [finding], [], _names(row for row, _ in firsts))


def _topic(result: xr.Dataset, name: str, own: list[tuple[Any, str]]) -> Topic:
    proportions = [(row, text) for row, text in own if not row.marker]
    medians = [(row, text) for row, text in own if row.marker]
    first, _ = own[0]  # the difference that the population is here for
    if first.marker:
        main = [*medians[:MOST_NAMED], *proportions[:MOST_NAMED]]
    else:
        main = [*proportions[:MOST_NAMED], *medians[:1]]
    findings = [Finding(text) for _, text in main]
    named = {row.marker for row, _ in main}
    if others := dict.fromkeys(row.marker for row, _ in medians if row.marker not in named):
        findings.append(Finding(f"They also differ in {joined(others)}."))
    draw = _boxes(result, [first.population], first.marker)
    what = f"median {first.marker}" if first.marker else "proportion"
    chart = Chart(f"{name}: {what}", _dots(result), draw)
    return Topic(name, findings, [chart], _names(row for row, _ in own))


def _dots(result: xr.Dataset) -> str:
    return "A line joins a pair's samples." if result.attrs["paired"] else "A dot is a subject."


def _names(rows: Iterable[Any]) -> set[str]:
    """Return the populations and markers that these tests are about."""
    return {name for row in rows for name in (row.name, row.marker)} - {""}


def _boxes(result: xr.Dataset, populations: list[str], marker: str = "") -> Callable[[], Any]:
    own = only(result, populations)
    # The medians are read now if they are wanted, as another process may do the drawing.
    own = own.load() if marker else own.drop_vars("median", errors="ignore")
    return partial(box_plots, own, marker or None, populations)


def _charts(result: xr.Dataset, tests: pd.DataFrame) -> Iterator[Chart]:
    proportions, medians = (tests[tests["measure"] == measure] for measure in MEASURES)
    if len(proportions):
        shown = list(shown_populations(result, proportions, None).index)
        caption = f"{_dots(result)} A box spans the quartiles, and a q in bold is significant."
        yield Chart("Proportions side by side", caption, _boxes(result, shown))
        if ((proportions["kind"] == "type") & (proportions["parent"] != "")).any():
            shown = list(shown_populations(result, proportions, None, of_parent=True).index)
            draw = _boxes(result, shown)
            yield Chart("Proportions of the parent types", caption, draw, diagnostic=True)
    if len(medians):
        shown = list(shown_populations(result, medians, None).index)
        yield from _marker_charts(only(result, shown), medians[medians["population"].isin(shown)])
    yield from _volcanoes(result, tests)


def _marker_charts(result: xr.Dataset, medians: pd.DataFrame) -> Iterator[Chart]:
    """Yield a heatmap for each pair of groups that differ, or else for the first pair."""
    caption = "Red is higher, and blue lower. A dot marks a significant difference."
    populations = list(result.indexes["population"])
    pairs = list(medians.groupby(["group", "reference"], sort=False))
    differing = [(pair, own) for pair, own in pairs if own["significant"].any()]
    for (group, reference), _ in differing[:MOST_CONTRASTS] or pairs[:1]:
        which = f": {group} against {reference}" if len(pairs) > 1 else ""
        draw = partial(marker_changes, result, populations, group=group, reference=reference)
        yield Chart(f"Differences in marker levels{which}", caption, draw)


def _volcanoes(result: xr.Dataset, tests: pd.DataFrame) -> Iterator[Chart]:
    # The main findings come first, and so do their contrasts.
    contrasts = list(tests.groupby(CONTRAST, sort=False))
    for (group, reference, level), own in contrasts[:MOST_CONTRASTS]:
        names = [f"{group} against {reference}" if group else "", level]
        which = f": {', '.join(filter(None, names))}" if len(contrasts) > 1 else ""
        own.attrs["fdr"] = result.attrs["fdr"]
        for measure, what in MEASURES.items():
            if (own["measure"] == measure).any():
                yield Chart(
                    f"Every test of {what}{which}",
                    "A dot is a test. Those above the dashed line are significant.",
                    partial(volcano, own, measure),
                    diagnostic=True,
                )


def _methods(result: xr.Dataset, tests: pd.DataFrame) -> str:
    about = result.attrs
    measured = {"abundance": "log proportions", "median": "marker medians"}
    what = joined(text for measure, text in measured.items() if measure in set(tests["measure"]))
    sentences = [
        f"The populations' {what or 'measurements'} were compared by {about['by']} with a "
        f"two-sided {design_in_words(about)}, with the "
        f"{'pair' if about['paired'] else 'subject'} as the unit{in_gate(about['values'])}.",
        subject_column_in_words(about),
    ]
    if RANK_TESTS not in about:
        sentences.append(
            "Each measurement was freed of the bias of small numbers of cells, and weighted by its "
            "counting variance plus the variance between subjects. That variance could differ "
            f"between groups, and was moderated across tests by empirical Bayes {cite('limma')}."
        )
    has_two_families = (tests["kind"] == "type").nunique() > 1
    how = ", those of the cell types apart from the rest," if has_two_families else " together"
    sentences.append(
        f"The p-values of {counted(len(tests), 'test')} were adjusted{how} to a false "
        f"discovery rate of {about['fdr']:g} {cite('bh')}."
    )
    return " ".join(filter(None, sentences))
