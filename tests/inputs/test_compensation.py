import numpy as np
import pytest

from cytoscale.errors import InputError
from cytoscale.fcs import Channel, Spillover
from cytoscale.inputs.checked_study import read_study
from cytoscale.inputs.sources import open_source
from cytoscale.inputs.spectral import needs_unmixing
from cytoscale.inputs.spillover import choose_spillover, lacks_compensation

MATRIX = [[1, 0.125], [0.02, 1]]
RAW = {"$SPILLOVER": "2,FITC-A,PE-A,1,0.125,0.02,1"}
IDENTITY = {"$SPILLOVER": "2,FITC-A,PE-A,1,0,0,1"}
OTHER = "FITC-A,PE-A\n1,0.5\n0,1\n"


def spill(study):
    """Return each sample's spill from FITC into PE, or None."""
    return {name: found and found.matrix[0, 1] for name, found in study.spillovers.items()}


@pytest.mark.parametrize(
    "text",
    [
        "FITC-A,PE-A\n1,0.125\n0.02,1\n",
        "# FITC-A,PE-A\n1,1.25e-1\n0.02,1\n",
        ",FITC-A,PE-A\nPE-A,0.02,1\nFITC-A,1,0.125\n",
        '"FITC-A","PE-A"\n"1",1,0.125\n"2",0.02,1\n',
        "Dye,fitc-a,PE.A\nCD3,1,0.125\nCD4,0.02,1\n",
        ",FITC-A :: CD3,PE-A :: CD4\nFITC-A :: CD3,100,12.5\nPE-A :: CD4,2,100\n",
        "In May\n\n;Comp-FITC-A;Comp-PE-A\nFITC-A;100%;12,5%\nPE-A;2 %;100%\n\nMade by: JS\n",
        "PE-A,FITC-A,,remarks\n1,0.02,PE-A,new lot\n0.125,1,FITC-A,\n",
        "FITC-A;PE-A\n1,000;0,125\n0,020;1,000\n",
        "FITC-A,APC-A,PE-A\n1,0,0.125\n0,1,0\n0.02,0,1\n",
    ],
)
def test_matrix_tables_are_matched_by_detector(fcs, table, tmp_path, text):
    source = open_source(fcs("a.fcs", ["Time", "PE-A=CD4", "FITC-A"]))
    table(text, "m.csv")
    found = choose_spillover(source, "m.csv", tmp_path)
    assert sorted(found.channels) == ["FITC-A", "PE-A"]
    order = np.argsort(found.channels)
    np.testing.assert_allclose(found.matrix[np.ix_(order, order)], MATRIX)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,0.1\n0.2,1\n", "row of detector names"),
        ("FITC-A,PE-A\n1,0.1\n", "one row for each dye"),
        ("FITC-A,FITC-A\n1,0.1\n0,1\n", "1 distinct names"),
        ("FITC-A,PE-A\n1,0.1\nlow,1\n", "Row 3, FITC-A: 'low' is not a number"),
        ("FITC-A,PE-A\n1.02,-0.1\n-0.2,1.02\n", "inverse"),
        ("FITC-A,PE-A\n1,1\n1,1\n", "singular"),
        ("FITC-A,PE-H\n1,0.1\n0,1\n", "names PE-H.*Did you mean 'PE-A'"),
    ],
)
def test_faulty_matrix_tables_are_refused(fcs, table, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        choose_spillover(open_source(fcs("a.fcs")), str(table(text, "m.csv")), tmp_path)


def test_the_sheet_overrides_the_option(fcs, table):
    for name in "abcd":
        fcs(f"{name}.fcs", keywords=RAW)
    table(OTHER, "m.csv")
    sheet = table("file,compensation\na.fcs,\nb.fcs,None\nc.fcs,m.csv\nd.fcs,file\n")
    assert spill(read_study(sheet)) == {"a": 0.125, "b": None, "c": 0.5, "d": 0.125}
    assert spill(read_study(sheet, "none")) == {"a": None, "b": None, "c": 0.5, "d": 0.125}


def test_compensated_files_are_never_compensated_again(fcs, table, tmp_path):
    fcs("raw.fcs", keywords=RAW)
    fcs("identity.fcs", keywords=IDENTITY)
    fcs("ours.fcs", applied=Spillover(("FITC-A", "PE-A"), np.array(MATRIX)))
    fcs("flowjo.fcs", ["Comp-FITC-A=CD3", "Comp-PE-A=CD4"])
    done = {"ours": None, "flowjo": None}
    assert spill(read_study(tmp_path)) == {"raw": 0.125, "identity": None, **done}
    study = read_study(tmp_path, str(table(OTHER, "m.csv")))
    assert spill(study) == {"raw": 0.5, "identity": 0.5, **done}
    assert "2 of 4 files (flowjo, ours): already compensated, so left as they are." in study.notes


def test_a_missing_matrix_matters_only_among_compensated_files(fcs, table, tmp_path):
    fcs("bare.fcs")
    fcs("mass.fcs", ["Nd142Di=CD19"])
    assert spill(read_study(tmp_path)) == {"bare": None, "mass": None}
    with pytest.raises(InputError, match=r"Row 2: .*its row asks for it"):
        read_study(table("file,compensation\nbare.fcs,file\n"))
    fcs("raw.fcs", keywords=RAW)
    with pytest.raises(
        InputError, match=r"bare\.fcs has no spillover.*compensation column"
    ) as error:
        read_study(tmp_path)
    assert "mass.fcs" not in str(error.value)


def test_a_singular_matrix_matters_only_if_it_is_used(fcs):
    path = fcs("a.fcs", keywords={"$SPILLOVER": "2,FITC-A,PE-A,1,1,1,1"})
    assert spill(read_study(path, "none")) == {"a": None}
    with pytest.raises(InputError, match=r"a\.fcs is singular"):
        read_study(path)


def test_an_absent_table_is_reported_once(fcs, tmp_path):
    fcs("a.fcs"), fcs("b.fcs")
    with pytest.raises(InputError) as error:
        read_study(tmp_path, "absent.csv")
    assert str(error.value).count("absent.csv") == 1


def test_a_real_table_replaces_a_real_identity(real_data):
    path = real_data / "fcs/test_comp_example.fcs"
    study = read_study(path, str(real_data / "fcs/test_comp_example_spillover.csv"))
    assert spill(study) == {"test_comp_example": 0.2986}


@pytest.mark.parametrize(
    "text",
    [
        "dye,FITC-A,PE-A,APC-A\nCD4 PE,0.02,1,0.3\nCD3 FITC,1,0.125,0\n",
        ",FITC-A,PE-A,APC-A\nPE-A,2,100,30\nFITC-A,100,12.5,0\n",
        "dye,FITC-A,PE-A,APC-A\nAF,0,0,1\nPE,0.02,1,0.3\nFITC,1,0.125,0\n",
    ],
)
def test_rows_find_their_detectors_and_a_detector_needs_no_row(fcs, table, tmp_path, text):
    source = open_source(fcs("a.fcs", ["FITC-A=CD3", "PE-A=CD4", "APC-A=CD8"]))
    found = choose_spillover(source, str(table(text, "m.csv")), tmp_path)
    assert isinstance(found, Spillover)
    np.testing.assert_allclose(found.matrix, [[1, 0.125, 0], [0.02, 1, 0.3], [0, 0, 1]])


def test_isotopes_are_matched_as_catalyst_does(fcs, table, tmp_path):
    text = (
        ",Nd148Di,Sm149Di,Nd150Di,Eu151Di,Er166Di\n"
        "Nd148Di,1,0.01,0.02,0,0\nNd150Di,0.03,0,1,0.04,0.05\nEu151Di,0,0,0.06,1,0\n"
    )
    names = ["(Nd148)Dd=CD3", "Sm149Di", "Nd150Di=CD4", "Sm150Di=CD8", "Er166Di", "Ir191Di"]
    found = choose_spillover(open_source(fcs("a.fcs", names)), str(table(text, "m.csv")), tmp_path)
    assert found.channels == ("(Nd148)Dd", "Sm149Di", "Nd150Di", "Sm150Di", "Er166Di")
    spills = np.zeros((5, 5))
    spills[0] = [0, 0.01, 0.02, 0.02, 0]
    spills[2] = [0.03, 0, 0, 0, 0.05]
    np.testing.assert_allclose(found.matrix, np.eye(5) + spills)
    assert found.without_row == ("Sm150Di",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",Nd142Di,Nd143Di\nNd142Di,1,40\n", "over 100% from Nd142Di"),
        (",Yb171Di,Nd143Di\nYb171Di,1,0.01\n", "names Yb171Di, which"),
        (",Nd142Di,Nd143Di\nCD3,1,0.01\nCD4,1,0.02\n", "CD3, CD4 the same detector"),
        (",V1-A,V2-A,V99-A\nPE,1,0.5,0\n", "names V99-A, which"),
        (",V1-A,V2-A,V3-A\nPE,1,0.5,0\nAPC,0,0,0\n", "no signal in the row of APC"),
        (",V1-A,V2-A,V3-A\nPE,1,0.5,0\nPE,0,1,0\n", "two channels called PE"),
        (",V1-A,V2-A,V3-A\nPE,1,0.5,0\nAF,1,0.5,0\n", "singular"),
        (",V1-A,V2-A,V3-A\nPE,1,0.5,0\nweights,1,-1,1\n", "no weight under 0"),
        (",PE,APC\nV1-A,1,0\nV2-A,0.5,1\nV3-A,0,0.2\n", "one column for each detector"),
    ],
)
def test_faulty_spectra_and_mass_matrices_are_refused(fcs, table, tmp_path, text, message):
    names = ["Nd142Di", "Nd143Di"] if "Di" in text else [f"V{n}-A" for n in range(1, 13)]
    with pytest.raises(InputError, match=message):
        choose_spillover(open_source(fcs("a.fcs", names)), str(table(text, "m.csv")), tmp_path)


@pytest.mark.parametrize(
    ("pattern", "count", "is_raw"),
    [
        ("V{}-A", 16, True),
        ("405CH{}-A", 32, True),
        ("UV{} (375)-A", 22, True),
        ("B{}-A", 6, False),
        ("FL{}-A", 21, False),
        ("Comp-V{}-A", 16, False),
    ],
)
def test_raw_spectral_files_are_known_by_their_detectors(pattern, count, is_raw):
    names = ["Time", "SSC-B-A", *map(pattern.format, range(1, count + 1))]
    assert needs_unmixing([Channel(name, "", 1e6) for name in names]) == is_raw


def test_files_that_may_still_need_a_matrix_are_known(fcs):
    paths = [
        fcs("bare.fcs"),
        fcs("identity.fcs", keywords=IDENTITY),
        fcs("own.fcs", keywords=RAW),
        fcs("unmixed.fcs", keywords={"$CYT": "Aurora"}),
        fcs("mass.fcs", ["Nd142Di=CD19"]),
    ]
    lacking = [path.stem for path in paths if lacks_compensation(open_source(path))]
    assert lacking == ["bare", "identity"]
