import numpy as np
import pytest

from cytoscale.errors import InputError
from cytoscale.fcs import Spillover
from cytoscale.inputs import choose_spillover, open_source, read_study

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
        ("FITC-A,PE-A\n1,0.1\n", "one row and one column"),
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
