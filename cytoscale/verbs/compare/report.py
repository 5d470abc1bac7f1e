"""Which populations differ between groups."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
import xarray as xr

from cytoscale.data.metadata.batches import handling_columns
from cytoscale.data.values import in_gate
from cytoscale.reporting.references import cite
from cytoscale.reporting.sections import Chart, Finding, Section, Study, Table, caution
from cytoscale.verbs.compare.figures import trend, volcano
from cytoscale.verbs.compare.findings import (
    design_in_words,
    leading,
    subject_column_in_words,
    subjects_of,
    table_of,
)
from cytoscale.verbs.compare.run import METHOD
from cytoscale.wording import counted, joined

MEASURES = {"abundance": "share of cells", "median": "marker medians"}
# As many as keep the page short. The exported table has every test.
MOST_NAMED = 3
MOST_TRENDS = 6
MOST_CONTRASTS = 4
MOST_TESTS = 200
CONTRAST = ["group", "reference", "level"]
COLUMNS = [
    *("population", "name", "measure", "marker", *CONTRAST),
    *("effect", "effect_low", "effect_high", "fold", "n", "p", "q", "significant"),
]


def section(study: Study, result: xr.Dataset, settings: dict[str, Any]) -> Section:
    tests = table_of(result)
    ordered = pd.concat([leading(tests), tests[~tests["significant"]]])
    shown = ordered[COLUMNS].head(MOST_TESTS)
    shown = shown.loc[:, (shown.notna() & (shown != "")).any()] if len(shown) else shown
    return Section(
        f"Differences by {result.attrs['by']}",
        _findings(study, result, tests, settings),
        _charts(result, ordered),
        [Table(f"Tests, the main findings first ({len(shown):,} of {len(tests):,})", shown)],
        _methods(result, tests),
    )


def _findings(
    study: Study, result: xr.Dataset, tests: pd.DataFrame, settings: dict[str, Any]
) -> Iterator[Finding]:
    about = result.attrs
    who = f"{subjects_of(result)} on {study.values(about['values'])}{in_gate(about['values'])}"
    who += f", at a false discovery rate of {about['fdr']:g}"
    if tests.empty:
        yield caution(f"Nothing could be tested among {subjects_of(result)}.")
    elif about.get("best_p", 0) > about["fdr"]:  # of the rank tests of release 0.1.0
        yield caution(f"{subjects_of(result)} are too few for any difference to be significant.")
    elif not tests["significant"].any():
        response = f" in its change with {about['interaction']}" if about.get("interaction") else ""
        yield Finding(
            f"No population differs significantly by {about['by']}{response} among {who}. The "
            f"smallest q of {counted(len(tests), 'test')} is {tests['q'].min():.2g}. A difference "
            "could still be too small for this many subjects to show."
        )
    else:
        yield Finding(f"Compared {who}. {subject_column_in_words(about)}".strip())
        for measure in MEASURES:
            if len(tested := tests[tests["measure"] == measure]):
                yield _differences(tested, measure)
    if settings.get("ignore_batch") and handling_columns(study.store, about["by"]):
        yield caution("Batch was ignored, so a batch effect would count as a difference.")


def _differences(tested: pd.DataFrame, measure: str) -> Finding:
    found = leading(tested)
    n = found["population"].nunique()
    text = f"{n or 'None'} of {counted(tested['population'].nunique(), 'tested population')} "
    text += f"{'differ' if n > 1 else 'differs'} significantly in {MEASURES[measure]}"
    if measure == "median":
        text += ", on the transformed scale"
    if len(found) > MOST_NAMED:
        text += ". The main ones:"
    else:
        text += ":" if n else "."
    rows = found.head(MOST_NAMED).itertuples()
    return Finding(text, examples=[f"{row.finding}; q = {row.q:.2g}." for row in rows])


def _charts(result: xr.Dataset, tests: pd.DataFrame) -> Iterator[Chart]:
    # The main findings come first, and so do their contrasts.
    contrasts = list(tests.groupby(CONTRAST, sort=False))
    for (group, reference, level), own in contrasts[:MOST_CONTRASTS]:
        names = [f"{group} against {reference}" if group else "", level]
        which = f": {', '.join(filter(None, names))}" if len(contrasts) > 1 else ""
        own.attrs["fdr"] = result.attrs["fdr"]
        for measure, what in MEASURES.items():
            if (own["measure"] == measure).any():
                yield Chart(
                    what.capitalize() + which,
                    "A dot is a test. Those above the dashed line are significant.",
                    partial(volcano, own, measure),
                )
    found = tests[tests["significant"]].drop_duplicates(["population", "marker"])
    shown = found.groupby("measure").head(MOST_TRENDS - 2) if len(found) else tests.head(2)
    for row in shown.sort_values("measure", kind="stable").head(MOST_TRENDS).itertuples():
        who = f"cluster {row.population}" if row.kind == "cluster" else row.population
        verdict = "" if row.significant else " This difference is not significant."
        yield Chart(
            f"Median {row.marker} of {who}" if row.marker else f"Share of {who}",
            f"A dot is a subject.{verdict}",
            partial(trend, result, row.population, row.marker or None),
        )


def _methods(result: xr.Dataset, tests: pd.DataFrame) -> str:
    about = result.attrs
    measured = {"abundance": "log shares", "median": "marker medians"}
    what = joined(text for measure, text in measured.items() if measure in set(tests["measure"]))
    sentences = [
        f"The populations' {what or 'measurements'} were compared by {about['by']} with a "
        f"two-sided {design_in_words(about)}, with the "
        f"{'pair' if about['paired'] else 'subject'} as the unit{in_gate(about['values'])}.",
        subject_column_in_words(about),
    ]
    if about["method"] == METHOD:
        sentences.append(
            "Each measurement was freed of the bias of small numbers of cells, and weighted by its "
            "counting variance plus the variance between subjects. That variance could differ "
            f"between groups, and was moderated across tests by empirical Bayes {cite('limma')}."
        )
    sentences.append(
        f"The p-values of {counted(len(tests), 'test')} were adjusted together to a false "
        f"discovery rate of {about['fdr']:g} {cite('bh')}."
    )
    return " ".join(filter(None, sentences))
