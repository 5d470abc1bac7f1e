import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cytoscale.errors import InputError
from cytoscale.fcs import Channel
from cytoscale.inputs import channel_names
from cytoscale.inputs.checked_study import read_study
from cytoscale.inputs.panel import harmonise
from cytoscale.inputs.panel_sheet import naming, read_panel


def frame(text):
    return text and pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


def line_up(*files, panel=None, aliases=None, top=262144.0, keywords=None):
    """Harmonise files written as "name=label|name", calling them 0, 1 and so on."""
    samples = {
        str(number): [Channel(*channel.partition("=")[::2], top) for channel in file.split("|")]
        for number, file in enumerate(files)
    }
    return harmonise(samples, frame(panel), frame(aliases), dict.fromkeys(samples, keywords or {}))


def markers(panel):
    """Return each file's markers in its own order, with "-" for channels that are not modelled."""
    shown = panel.table["marker"].where(panel.table["modelled"], "-")
    return ["|".join(shown[list(rows)]) for rows in panel.columns.values()]


@pytest.mark.parametrize(
    ("channel", "label", "antigen"),
    [
        ("Pr141Di", "141Pr_CD3", "CD3"),
        ("Pr141Di", "CD3_Pr141Di", "CD3"),
        ("Pr141Di", "CD3 (141Pr)", "CD3"),
        ("Pr141Di", "141Pr", ""),
        ("Cd112Di", "Cd112_CD112", "CD112"),
        ("Nd142Di", "Cd115", "Cd115"),
        ("CD3(Nd142)Dd", "CD3(Nd142)Dd", "CD3"),
        ("FL1-A", "CD3 FITC-A", "CD3"),
        ("FL1-A", "anti-CD3", "CD3"),
        ("FL1-A", "PerCP-Cy5.5 HLA-DR", "HLA-DR"),
        ("FL1-A", "B220 APC-eFluor 780", "B220"),
        ("FL1-A", "CD19;APC-H7;780/60@640/A", "CD19"),
        ("FL1-A", "Alexa Fluor™ 405-A", ""),
        ("FL1-A", "V2-A", ""),
        ("FL1-A", "IL-17A", "IL-17A"),
        ("FL1-A", "HLA-A", "HLA-A"),
        ("FL1-H", "Siglec-H", "Siglec-H"),
        ("FL1-A", "F4/80 PE", "F4/80"),
        ("FL1-A", "PECAM-1", "PECAM-1"),
    ],
)
def test_antigens_are_read_from_labels(channel, label, antigen):
    assert channel_names.antigen(label, channel) == antigen


@pytest.mark.parametrize(
    ("first", "second"),
    [("141Pr_CD3", "cd3"), ("CD3 FITC", "CD3"), ("HLA-DR", "HLADR"), ("IFN-γ", "IFNgamma")],
)
def test_spellings_of_one_antigen_merge(first, second):
    assert line_up(f"Pr141Di={first}", f"Nd142Di={second}").columns == {"0": (0,), "1": (0,)}


@pytest.mark.parametrize(
    "pair", ["CD45 CD45RA", "CD1c CD11c", "CD8a CD8b", "CD8α CD8β", "IgA IgG", "CD112 CD114"]
)
def test_different_antigens_on_one_metal_stay_apart(pair):
    assert markers(line_up(*(f"Pr141Di={antigen}" for antigen in pair.split()))) == pair.split()


def test_drifting_panels_line_up_and_are_reported():
    panel = line_up(
        "Pr141Di=141Pr_CD3|Nd142Di=CD197|Nd143Di=CD4",
        "Nd144Di=CD4|Nd142Di=CCR7|Pr141Di=CD3|Nd143Di=CD8",
        aliases="alias,marker\ncd197,CCR7",
    )
    assert markers(panel) == ["CD3|CCR7|CD4", "CD4|CCR7|CD3|CD8"]
    notes = "\n".join(panel.notes)
    assert "CD4 is on Nd143Di in 1, Nd144Di in 1 of 2 files" in notes
    assert "CD8: missing from 1 of 2 files (0)" in notes


def test_only_one_signal_of_a_detector_is_modelled():
    both = "FITC-H=CD3|FITC-A=CD3|FITC-W"
    assert list(line_up(both).table["marker"]) == ["CD3-H", "CD3", "CD3-W"]
    assert markers(line_up(both, "FITC-H=CD3")) == ["-|CD3|-", "-"]
    assert markers(line_up(both, panel="channel,marker\nFITC-H,CD3")) == ["CD3|-|-"]
    assert markers(line_up(both, panel="marker\nCD3")) == ["-|CD3|-"]
    assert markers(line_up("FITC-A=CD3|Comp-FITC-A=CD3", "FITC-A=CD3")) == ["-|CD3", "CD3"]
    analogue = {"$DATATYPE": "I", "$P1E": "4,0", "$P2E": "0,0"}
    assert markers(line_up("FL2-H|FL2-A", keywords=analogue)) == ["FL2-H|-"]


def test_an_antigen_on_two_detectors_gets_two_columns():
    file = "Nd142Di=CD3|Nd143Di=CD3"
    assert markers(line_up(file)) == ["CD3 (Nd142Di)|CD3 (Nd143Di)"]
    assert markers(line_up(file, panel="channel,marker\nNd143Di,CD3")) == ["-|CD3"]


def test_unlabelled_files_borrow_labels_only_when_lenders_agree():
    assert markers(line_up("FL1-A=CD3|FL2-A", "FL2-A|FL1-A")) == ["CD3|-", "-|CD3"]
    assert markers(line_up("FL1-A=CD3", "FL1-A=CD4", "FL1-A")) == ["CD3", "CD4", "FL1-A"]


@pytest.mark.parametrize(
    ("files", "rows", "expected"),
    [
        (["Nd142Di=CD19", "Nd142Di=CD20"], "Nd142Di,CD19", ["CD19", "-"]),
        (["Nd142Di=CD19", "Nd142Di=CD20"], "Nd142Di,CD19\nNd142Di,CD20", ["CD19", "CD20"]),
        (["Nd142Di=CD19", "Nd142Di=CD3|Nd143Di=cd19"], "Nd142Di,CD19", ["CD19", "-|CD19"]),
        (["Nd142Di=CD19", "Nd142Di=142Nd|Nd143Di=CD3"], "Nd142Di,CD19", ["CD19", "-|-"]),
        (["FL1-A=CD3", "FL1-A", "FL1-A=FITC-A"], "fl1-a,CD3", ["CD3"] * 3),
        (["FL1-A=tube 3|FL2-A=CD4", "FL1-A"], "FL1-A,CD3", ["CD3|-", "CD3"]),
        (["FL1-A=ab|FL2-A=ab"], "FL1-A,CD3\nFL2-A,CD4", ["CD3|CD4"]),
        (["FL1-A=CD197", "FL2-A=CD197"], "FL1-A,CCR7", ["CCR7", "CCR7"]),
        (["FL1-A", "FL2-A"], "FL1-A,CD3\nFL2-A,CD3", ["CD3", "CD3"]),
        (["FSC-A|Nd142Di=142Nd_CD19"], "FSC-A,\n142Nd,", ["FSC-A|CD19"]),
    ],
)
def test_panel_rows_match_by_antigen_then_by_channel(files, rows, expected):
    assert markers(line_up(*files, panel=f"channel,marker\n{rows}")) == expected


@pytest.mark.parametrize(
    ("files", "rows", "message"),
    [
        (["FITC-A=CD3"], "FTIC-A,X1", "Row 2: no file has.*Did you mean 'FITC-A'"),
        (["Nd142Di=CD20"], "Nd142Di,CD19", "carries CD20, not CD19"),
        (["Nd142Di=CD19", "Nd142Di=CD20"], "Nd142Di,B", "carries CD19, CD20 in different files"),
        (["FL1-A|FL2-A"], "FL1-A,CD3\nFL2-A,CD3", "CD3 fits FL1-A, FL2-A"),
        (["FL1-A"], "FL1-A,CD3\nFL1-A,CD4", "could be CD3 or CD4"),
        (["FL1-A", "FL2-A"], "FL1-A,CD3,,5\nFL2-A,CD3,,6", "Row 3: CD3 has other settings"),
        (["FL1-A"], "FL1-A,CD3,arcsine", "Did you mean 'arcsinh'"),
        (["FL1-A"], "FL1-A,CD3,arcsinh,0", "above 0"),
        (["FL1-A"], 'FL1-A,CD3,arcsinh,"6,000"', "could mean 6000 or 6.000"),
        (["FL1-A"], "FL1-A,CD3,logicle,,3", "logicle needs"),
    ],
)
def test_unclear_panels_are_refused(files, rows, message):
    with pytest.raises(InputError, match=message):
        line_up(*files, panel=f"channel,marker,transform,cofactor,logicle_w\n{rows}")


def test_a_misspelt_setting_is_not_ignored():
    with pytest.raises(InputError, match="Did you mean 'cofactor'"):
        line_up("FL1-A", panel="channel,cofator\nFL1-A,5")


@pytest.mark.parametrize(
    ("rows", "message"),
    [("a,B\na,C", "Row 3: a already stands for B"), ("a,B\nB,C", "also an alias"), ("a,", "both")],
)
def test_contradictory_aliases_are_refused(rows, message):
    with pytest.raises(InputError, match=message):
        line_up("FL1-A", aliases=f"alias,marker\n{rows}")


def test_panel_settings_are_kept_and_blanks_inferred():
    table = line_up(
        "FL1-A|FL2-A|FL3-A|FL4-A|FL5-A",
        panel="channel,Transform,Co-factor,logicle_w,role\n"
        'FL1-A,,"2,5"\nFL2-A\nFL3-A,None,5\nFL4-A,logicle,,1\nFL5-A,,,,viability',
    ).table.fillna(-1)
    assert list(table["transform"]) == ["arcsinh", "arcsinh", "none", "logicle", "arcsinh"]
    assert list(table["cofactor"]) == [2.5, 150, -1, -1, 150]
    assert list(table.filter(like="logicle").loc[3]) == [262144, 1, 4.5, 0]
    assert list(table["modelled"]) == [True, True, True, True, False]


def test_mass_roles():
    roles = {
        "Time": "time",
        "Event_length": "other",
        "Residual": "other",
        "Y89Di=89Y_CD45": "marker",
        "Pd102Di=102Pd": "barcode",
        "Pd104Di=104Pd_BC2": "barcode",
        "Cd110Di=CD45": "barcode",
        "Cd111Di=CD45": "barcode",
        "Xe131Di=131Xe": "other",
        "Ce140Di=140Ce": "bead",
        "Nd143Di=143Nd": "other",
        "Nd144Di=Bcl-2": "marker",
        "Nd145Di=DNAM-1": "marker",
        "Ir191Di=191Ir": "dna",
        "Pt195Di=195Pt_Cisplatin": "viability",
        "Pt196Di=196Pt_CD8": "marker",
    }
    table = line_up("|".join(roles)).table
    assert dict(zip(roles, table["role"], strict=True)) == roles
    assert list(table["modelled"]) == [role == "marker" for role in roles.values()]
    assert set(table["cofactor"].dropna()) == {5}


def test_flow_roles():
    table = line_up("FSC-A|SS Lin|DAPI-A=CD3|APC-A=Zombie NIR|PE-A|AF-A|cluster").table
    assert " ".join(table["role"]) == "scatter scatter marker viability other other other"
    assert list(table["transform"][:3]) == ["none", "none", "arcsinh"]


@pytest.mark.parametrize(
    ("top", "instrument", "cofactor"),
    [
        (262144, "LSRII", 150),
        (201000, "", 150),
        (10000, "FACScan", 5.7),
        (2**24, "CytoFLEX", 1200),
        (2**22, "Aurora", 6000),
        (12000, "DVSSCIENCES-CYTOF", 5),
        (8, "", None),
    ],
)
def test_default_cofactors_follow_the_instrument(top, instrument, cofactor):
    row = line_up("CD3", top=top, keywords={"$CYT": instrument}).table.loc[0]
    assert (row["cofactor"] if row["transform"] == "arcsinh" else None) == cofactor


CHANNELS = st.dictionaries(
    st.sampled_from(["Time", "FSC-A", "FITC-A", "FITC-H", "Comp-FITC-A", "PE-A", "CD3", "Y89Di"]),
    st.sampled_from(["", "CD3", "cd3", "CD3-H", "CD4 PE", "PE-A", "DNA"]),
    min_size=1,
).map(lambda file: [Channel(name, label, 1024.0) for name, label in file.items()])


@given(st.lists(CHANNELS, min_size=1, max_size=4), st.randoms())
def test_every_channel_gets_its_own_column_whatever_the_order(files, random):
    samples = {str(number): file for number, file in enumerate(files)}
    panel = harmonise(samples, None, None, {})
    again = harmonise(dict(random.sample(list(samples.items()), len(files))), None, None, {})
    pd.testing.assert_frame_equal(panel.table, again.table)
    assert (panel.columns, panel.notes) == (again.columns, again.notes)
    assert panel.table["marker"].is_unique
    assert [len(set(rows)) for rows in panel.columns.values()] == [len(file) for file in files]


@pytest.mark.parametrize("name", ["hipc_tcell", "multicenter_cytof", "pd1_melanoma", "wnv_mouse"])
def test_real_cohorts_give_their_panels(real_data, name):
    folder = real_data / "cohorts" / name
    sources = read_study(folder / "samples.csv").sources
    channels = {sample: source.channels for sample, source in sources.items()}
    expected = pd.read_csv(folder / "panel.csv")
    given = harmonise(channels, folder / "panel.csv", None, {}).table.query("modelled")
    found = given[list(expected)].reset_index(drop=True)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)
    inferred = harmonise(channels, None, None, {}).table.query("modelled")
    assert list(inferred["marker"]) == list(expected["marker"])


@pytest.mark.parametrize("error", ["#N/A", "#REF!", "#DIV/0!"])
def test_a_failed_formula_is_not_a_blank(tmp_path, error):
    rows = [["CD3", "a", error], ["CD4", "b", 5], [error, None, None]]
    path = tmp_path / "panel.xlsx"
    pd.DataFrame(rows, columns=["marker", "channel", "cofactor"]).to_excel(path, index=False)
    assert sorted(problem.partition(". ")[0] for problem in read_panel(path, naming([]))[1]) == [
        f"Row 2: the cofactor is the spreadsheet error {error}",
        f"Row 4: the marker is the spreadsheet error {error}",
    ]


@pytest.mark.parametrize(
    "pair",
    [
        ("pLck (Y394)", "pLck (Y505)"),
        ("pSTAT3 Y705 AF647", "pSTAT3 AF647"),
        ("pSyk_Y352", "pSyk_Y525/26"),
        ("RBD E484", "RBD R346"),
        ("TCR Vb1.1", "TCR Vb11"),
        ("Ly49-A", "Ly49"),
    ],
)
def test_sites_and_subfamilies_are_different_markers(pair):
    assert len(line_up(*(f"APC-A={label}" for label in pair)).table) == 2


@pytest.mark.parametrize(
    ("channel", "label"),
    [("Y586-A", "CD4 Y586"), ("FL1-A", "CD4 A647"), ("FL1-A", "CD4 V450"), ("FL1-A", "CD4 e780")],
)
def test_short_names_of_dyes_and_detectors_are_still_removed(channel, label):
    assert channel_names.antigen(label, channel) == "CD4"
    assert channel_names.antigen("B515-A", "B515-A") == channel_names.antigen("B515", channel) == ""


def test_an_antigen_that_starts_like_bookkeeping_is_modelled():
    antigens = ["Sortilin", "SORT1", "Clusterin", "PCAF", "Id2", "TIM3"]
    table = line_up("|".join([*antigens, "Sort Result", "PCA_1", "Clustering"])).table
    assert list(table.query("modelled")["marker"]) == antigens


def test_bookkeeping_is_not_modelled_even_when_it_is_labelled():
    added = (
        "TIME_LSW TIME_MSW SampleID FileNum OmiqFileIndex OmiqFilter Orig_Row_Number File File2 "
        "File_scattered Original_ID remove_from_all remove_from_FR GoodVsBad bc_separation_dist "
        "mahalanobis_dist beadDist FlowSOM_metacluster Phenograph_1 leiden tSNE1 optsne_1 FItSNE_X "
        "UMAP_Y PC1 EventNum cluster_2 population_2 falling_population gate_T source_row"
    )
    for label in ("{}", "{}=an index"):
        file = "|".join(["PC5-A=CD3", "PC7=CD4", *map(label.format, added.split())])
        table = line_up(file).table
        assert list(table.query("modelled")["marker"]) == ["CD3", "CD4"]
        assert set(table["transform"][2:]) == {"none"}


def test_beads_and_viability_are_told_from_antibodies():
    roles = {
        "Ce140Di=140Ce_EQBeads": "bead",
        "Eu151Di=151Eu_CD123_EQ": "marker",
        "Pt194Di=cisPt1": "viability",
        "Pt195Di=195Pt_L_D": "viability",
        "Ru96Di=Vol1": "other",
        "Nd144Di=DNA-PKcs": "marker",
    }
    assert list(line_up("|".join(roles)).table["role"]) == list(roles.values())


@pytest.mark.parametrize(
    ("row", "note"),
    [("FL2-A,CD3", "FL2-A carries CD4"), ("FL9-A,CD3", "FL9-A is in no file")],
)
def test_a_row_that_goes_unused_is_reported(row, note):
    panel = line_up("FL1-A=CD3|FL2-A=CD4", panel=f"channel,marker\nFL1-A,CD3\n{row}")
    assert panel.notes == (f"Panel row 3: {note}, so CD3 is taken from another channel.",)


def test_rows_of_one_marker_must_agree_on_its_class():
    with pytest.raises(InputError, match="Row 3: CD3 has other settings"):
        line_up("FL1-A", "FL2-A", panel="channel,marker,class\nFL1-A,CD3,type\nFL2-A,CD3,state")
