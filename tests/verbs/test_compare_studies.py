"""The sheets and panels that studies have, each on a few small files."""

import logging
import re
from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest
from statsmodels.formula.api import ols

import cytoscale
from cytoscale import CytoscaleError, plots
from cytoscale.fcs import Channel, write_fcs
from cytoscale.store import load_bundle
from cytoscale.verbs.compare.findings import leading

QUICK = {"method": "gmm", "components": 2, "cells": 2000, "passes": 0}


def blood(rng, size=600, share=0.4, **levels):
    """Return transformed cells, of which `share` are T cells. Other markers have one level."""
    means = {"CD3": 4.0 * (rng.random(size) < share), "CD45": 4} | levels
    return pd.DataFrame({marker: rng.normal(mean, 0.3, size) for marker, mean in means.items()})


@pytest.fixture
def study(tmp_path):
    def ingest(sheet, cells_of=lambda row, rng: blood(rng), classes=None):
        sheet, rng, markers = pd.DataFrame(sheet), np.random.default_rng(0), {}
        sheet["file"] = [tmp_path / f"tube{number:02}.fcs" for number in sheet.index]
        for row in sheet.itertuples():
            cells = cells_of(row, rng)
            markers |= dict.fromkeys(cells)
            channels = [Channel(f"{marker}-A", marker, 262_144) for marker in cells]
            write_fcs(row.file, [150 * np.sinh(cells.to_numpy("f4"))], len(cells), channels)
        panel = pd.DataFrame({"marker": list(markers), "transform": "arcsinh", "cofactor": 150})
        if classes:
            panel["class"] = panel["marker"].map(classes).fillna("")
        return cytoscale.ingest(sheet, tmp_path / "store", panel=panel)

    return ingest


def gated(cohort):
    cohort.gate("T: CD3>2")
    return cohort


@pytest.mark.parametrize("header", ["patient_id", "Donor", "mouse no", "Animal ID"])
def test_the_subject_is_found_under_other_names_and_the_summary_says_so(study, header, caplog):
    cohort = gated(study({header: np.arange(12) // 2 + 1, "status": list("aaaaaabbbbbb")}))
    with caplog.at_level(logging.INFO, "cytoscale"):
        assert set(cohort.compare("status")["n"]) == {6}
    assert "6 subjects by status (3 a, 3 b)" in caplog.text
    assert f"The column {header.lower()!r} names the subjects" in caplog.text


def test_a_donor_column_that_holds_groups_names_no_subject(study, caplog):
    cohort = gated(study({"donor": ["healthy", "patient"] * 3, "sex": list("fffmmm")}))
    with caplog.at_level(logging.INFO, "cytoscale"):
        assert set(cohort.compare("sex")["n"]) == {6}
    assert "each sample counts as one" in caplog.text


def test_numbers_that_occur_in_both_groups_are_not_guessed_at(study):
    cohort = gated(study({"mouse": [1, 2, 3] * 2, "strain": ["wt"] * 3 + ["ko"] * 3}))
    with pytest.raises(CytoscaleError, match=r'paired="mouse"`\. If the names start afresh'):
        cohort.compare("strain")


def test_the_reference_is_the_group_that_sounds_like_one(study):
    pairs = [
        *[("Ref", "BCRXL"), ("DMSO", "Aspirin"), ("naive", "memory"), ("Healthy donor", "AML")],
        *[("pre", "post"), ("day 2", "day 10"), ("WT", "KO"), ("unstim_4h", "LPS_4h")],
    ]
    cohort = gated(study({f"c{place}": pair * 2 for place, pair in enumerate(pairs)}))
    for place, (reference, _) in enumerate(pairs):
        assert set(cohort.compare(f"c{place}", measure="abundance")["reference"]) == {reference}


def test_a_stray_word_among_numbers_is_named_wherever_the_column_is_used(study):
    ages = [*map(str, range(30, 41)), "unknown"]
    cohort = gated(study({"age": ages, "status": list("ab" * 6)}))
    for options in ({"by": "age"}, {"adjust": ["age"]}, {"interaction": "age"}):
        with pytest.raises(CytoscaleError, match=r"'age' holds numbers.*'unknown' for tube11"):
            cohort.compare(**{"by": "status"} | options)


def by_site(row, rng):
    """Site 2 finds three times the T cells, and no subject differs otherwise."""
    return blood(rng, 2000, rng.lognormal(-2.3, 0.1) * (3 if row.site == 2 else 1))


@pytest.mark.parametrize("batches", [{}, {"batch": list("xy" * 12)}])
@pytest.mark.parametrize("adjust", [None, ["site"]])
def test_a_difference_between_sites_is_not_credited_to_the_groups(study, batches, adjust, caplog):
    sheet = {"site": np.repeat([1, 2, 3], 8), "status": list("aaaaaaababbbbbbbaaaabbbb")}
    sheet = pd.DataFrame(sheet | batches)
    log_shares = []

    def cells_of(row, rng):
        cells = by_site(row, rng)
        log_shares.append(np.log2((cells["CD3"] > 2).mean()))
        return cells

    cohort = gated(study(sheet, cells_of))
    with caplog.at_level(logging.INFO, "cytoscale"):
        (row,) = cohort.compare("status", adjust=adjust, measure="abundance").itertuples()

    formula = " + ".join(["y ~ status", "C(site)", *batches])
    expected = ols(formula, sheet.assign(y=log_shares)).fit().params["status[T.b]"]
    assert row.effect == pytest.approx(expected, abs=0.03)
    assert f"allowing for {' and '.join([*batches, 'site'])}." in caplog.text
    assert cohort.compare("status", measure="abundance", ignore_batch=True)["fold"].item() > 1.5


@pytest.mark.parametrize("batches", [{}, {"batch": list("xy" * 4)}])
def test_groups_from_different_sites_are_refused_but_the_sites_can_be_compared(study, batches):
    sheet = {"site": np.repeat([1, 2], 4), "status": list("aaaabbbb")}
    cohort = gated(study(sheet | batches, by_site))
    with pytest.raises(CytoscaleError, match=r"confounded with 'site'.*ignore_batch"):
        cohort.compare("status")
    for options in ({"by": "status", "ignore_batch": True}, {"by": "site"}):
        table = cohort.compare(**options, measure="abundance")
        assert table["fold"].item() == pytest.approx(3, rel=0.2)


def test_batches_that_each_hold_one_subject_of_every_site_lose_nobody(study):
    sheet = pd.DataFrame(product("wxyz", [1, 2, 3, 4]), columns=["batch", "site"])
    cohort = gated(study(sheet.assign(status=list("ababbaba" * 2)), by_site))
    assert set(cohort.compare("status")["n"]) == {16}


def test_a_specimens_lab_id_is_no_site(study):
    cohort = gated(study({"lab_id": range(100, 108), "status": list("aaaabbbb")}))
    assert set(cohort.compare("status")["n"]) == {8}


def test_a_response_in_one_arm_is_an_interaction_even_with_missed_visits(study, tmp_path):
    rows = product(range(10), ["pre", "day 3", "day 7"])
    sheet = pd.DataFrame(rows, columns=["patient", "visit"]).drop([4, 17]).reset_index(drop=True)
    sheet["arm"] = np.where(sheet["patient"] < 5, "placebo", "drug")

    def cells_of(row, rng):
        rises = 1.5 ** (row.visit != "pre") * 2 ** ((row.arm, row.visit) == ("drug", "day 7"))
        return blood(rng, 2000, (0.05 + 0.01 * row.patient) * rises)

    cohort = gated(study(sheet, cells_of))
    table = cohort.compare("arm", interaction="visit", measure="abundance").set_index("level")

    assert table["significant"].to_dict() == {"day 7": True, "day 3": False}
    assert table["fold"]["day 7"] == pytest.approx(2, rel=0.15)
    assert set(table["n"]) == {18}
    words = r"At visit day 7, relative to pre, .* are [1-9]\S* times as common in drug"
    assert re.match(words, table["finding"]["day 7"])
    assert len(plots.trend(cohort.result("compare"), "T").get_xticks()) == 6
    page = cohort.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert "interaction with visit, paired by patient" in page


def test_findings_lead_with_a_large_change_and_not_with_a_marker_that_the_cells_lack(study, caplog):
    def cells_of(row, rng):
        is_case = row.status == "case"
        cells = blood(rng, 4000, rng.lognormal(-2.5 + is_case, 0.2), CD19=0.2 * is_case)
        cells.loc[(cells["CD3"] < 2) & (cells.index < 400), "CD19"] = 5
        return cells

    cohort = gated(study({"status": ["case", "healthy"] * 8}, cells_of))
    with caplog.at_level(logging.INFO, "cytoscale"):
        table = cohort.compare("status")
    assert list(table["marker"][:2]) == ["CD19", ""]
    assert list(leading(table)["marker"]) == ["", "CD19"]
    assert caplog.text.index("T cells are") < caplog.text.index("Median CD19 of T")


@pytest.mark.parametrize(
    ("classes", "clustered", "tested"),
    [
        ({"CD3": "type", "CD45": "none", "pS6": "state"}, ["CD3"], {"pS6", "CD69"}),
        ({"pS6": "state"}, ["CD3", "CD45", "CD69"], {"pS6"}),
        ({"CD3": "type", "CD45": "type"}, ["CD3", "CD45"], {"pS6", "CD69"}),
    ],
)
def test_type_markers_cluster_and_the_others_are_tested(study, classes, clustered, tested):
    def cells_of(row, rng):
        return blood(rng, pS6=2 * (row.stimulus == "BCR"), CD69=1)

    cohort = study({"stimulus": ["BCR", "Ref"] * 3}, cells_of, classes)
    assert list(cohort.template(**QUICK)["marker"]) == clustered
    cohort.assign()
    table = cohort.compare("stimulus", measure="medians")
    assert set(table["marker"]) == tested
    np.testing.assert_allclose(table.query("marker == 'pS6'")["effect"], 2, atol=0.05)
    assert set(cohort.compare("stimulus", markers=["CD3"])["marker"]) == {"", "CD3"}


def test_markers_left_out_of_the_template_are_tested_but_pick_no_clusters(study):
    cohort = study({"status": list("ab" * 3)}, lambda row, rng: blood(rng, PDL1=row.status == "b"))
    cohort.template(**QUICK, markers=["CD3"])
    cohort.assign()
    assert list(cohort.compare("status").query("significant")["marker"]) == ["PDL1", "PDL1"]
    with pytest.raises(CytoscaleError, match="clusters were not made on PDL1"):
        cohort.compare("status", gates=["PDL1>0.5"])


def test_each_tube_is_clustered_and_compared_on_its_own_markers(study, tmp_path, caplog):
    sheet = pd.DataFrame(product(range(6), "TB"), columns=["donor", "tube"])
    sheet["status"] = np.where(sheet["donor"] < 3, "healthy", "case")

    def cells_of(row, rng):
        level = 3 + (row.status == "case")
        return blood(rng, **{"CD4" if row.tube == "T" else "CD19": level})

    cohort = study(sheet, cells_of)
    cohort.gate("CD4 cells: CD4>1")
    template = cohort.template(**QUICK, samples=["tube=T"], gate="CD4 cells", seed=2)
    # From another start, two components may part the groups' CD4 instead, and so differ in size.
    assert np.ptp(template["median"].sel(marker="CD3").to_numpy()) > 3
    counts = cohort.assign()["count"].sum("cluster")
    table = cohort.compare("status")

    assert list(template["marker"]) == ["CD3", "CD45", "CD4"]
    assert counts.to_numpy().tolist() == [600, 0] * 6
    assert set(table["marker"]) == {"", "CD3", "CD45", "CD4"}
    assert set(table.query("significant")["marker"]) == {"CD4"}
    assert "Differences by status" in cohort.report(tmp_path / "r.html").read_text(encoding="utf-8")
    with pytest.raises(CytoscaleError, match="None of the samples to compare is stained for CD19"):
        cohort.compare("status", markers=["CD19"])

    table = gated(cohort).compare("status", populations=["T"], measure="medians")
    assert set(table.query("significant")["marker"]) == {"CD4", "CD19"}
    assert set(table["n"]) == {6}


def test_tubes_that_share_no_marker_are_compared_in_their_own_gates(study):
    sheet = pd.DataFrame(product("ab" * 3, ["CD3", "CD19"]), columns=["status", "stain"])
    cohort = study(sheet, lambda row, rng: blood(rng)[["CD3"]].set_axis([row.stain], axis=1))
    cohort.gate(["T: CD3>2", "B: CD19>2"])
    table = cohort.compare("status")
    tested = set(zip(table["population"], table["marker"], table["n"], strict=True))
    assert tested == {("T", "", 6), ("T", "CD3", 6), ("B", "", 6), ("B", "CD19", 6)}


def test_with_no_marker_to_test_the_shares_still_are(study):
    cohort = gated(study({"status": list("ab" * 3)}, classes={"CD3": "none", "CD45": "none"}))
    assert list(cohort.compare("status")["measure"]) == ["abundance"]


def test_state_markers_alone_make_no_clusters(study):
    cohort = study({"status": list("ab")}, classes={"CD3": "state", "CD45": "state"})
    with pytest.raises(CytoscaleError, match="No marker of class type"):
        cohort.template()


def test_a_sample_without_the_stain_is_kept_out_of_that_markers_fits_and_tests(study):
    sheet = {"batch": list("AAAABBBBCCCC"), "status": list("ab" * 6)}
    cohort = study(sheet, lambda row, rng: blood(rng, 2000, CD4=4 * (row.batch != "C")))
    cohort.register()

    assert list(cohort.template(**QUICK)["marker"]) == ["CD3", "CD45"]
    cohort.assign()
    table = cohort.compare("status")
    tested = set(zip(table["marker"], table["n"], strict=True))
    assert tested == {("", 12), ("CD3", 12), ("CD45", 12), ("CD4", 8)}

    cohort.template(**QUICK, samples=["batch=A"], name="stained")
    counts = cohort.assign(name="stained")["count"].sum("cluster")
    assert counts.to_numpy().tolist() == [2000] * 8 + [0] * 4


def test_a_group_that_follows_the_batches_is_not_tested_on_their_consensus(study):
    sheet = {"batch": list("A" * 8 + "B" * 8)}
    study(sheet).register()
    cohort = study(sheet | {"site": list("xxxxxxxy" + "xyyyyyyy")})
    cohort.gate("T: CD3>2", values="raw")
    with pytest.raises(CytoscaleError, match="not balanced over the batches"):
        cohort.compare("site")
    assert len(cohort.compare("site", values="raw"))


@pytest.mark.parametrize("values", ["raw", "registered"])
def test_a_saved_template_holds_no_cell_name_outcome_or_path(study, tmp_path, values):
    subjects = [f"Smith{number}" for number in (0, 1, 2, 3, 0, 4, 5, 6)]
    outcomes = ["", "relapsed", "cured", "cured"] * 2
    sheet = {"patient": subjects, "outcome": outcomes, "batch": list("AAAABBBB")}
    cohort = study(sheet | {"control": ["yes", "no", "no", "no"] * 2})
    cohort.register()
    file = tmp_path / "saved.npz"
    cohort.template(components=3, samples=["tube01", "outcome=cured"], values=values, out=file)

    with np.load(file) as entries:
        text = " ".join(str(entries[name].tolist()) for name in entries)
    assert "CD45" in text
    assert not [w for w in ("Smith", "tube0", "relapsed", "cured", tmp_path.name) if w in text]
    arrays = [array.to_numpy().ravel() for array in load_bundle(file).values()]
    numbers = np.concatenate([array for array in arrays if array.dtype.kind == "f"]).astype("f4")
    # A stored cell would be its two values, side by side.
    for kind in ("raw", "registered"):
        cells = cohort.transformed(kind).to_numpy().reshape(-1, 2)
        assert set(pairwise(numbers)).isdisjoint(map(tuple, cells))


def test_ps6_rises_in_the_b_cells_of_stimulated_donors(real_data, tmp_path):
    folder = real_data / "gated/bcrxl_paired"
    if not folder.is_dir():
        pytest.skip("no bcrxl_paired")
    cohort = cytoscale.ingest(folder / "samples.csv", tmp_path / "s", panel=folder / "panel.csv")
    cohort.gate(["B: CD20>2 CD3<1.5", "T: CD3>2"])
    first = leading(cohort.compare("condition", paired="subject")).iloc[0]
    assert list(first[["population", "marker", "direction"]]) == ["B", "pS6", "higher"]
    assert first["reference"] == "reference"
