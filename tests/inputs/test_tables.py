import datetime

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cytoscale.errors import InputError
from cytoscale.fcs import Channel
from cytoscale.inputs import tables, typed_text
from cytoscale.inputs.panel_sheet import naming, read_aliases, read_panel
from cytoscale.inputs.tables import write_table


def read(source):
    return tables.read_table(source, "sheet", {"file": ("filename",)}, lambda cell: False)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("file,site\na.fcs,Zürich\nb.fcs,007\n", "utf-8"),
        ("file,site\r\na.fcs,Zürich\r\nb.fcs,007\r\n", "utf-8-sig"),
        ("file,site\ra.fcs,Zürich\rb.fcs,007", "utf-8"),
        ("file;site\na.fcs;Zürich\nb.fcs;007\n", "cp1252"),
        ("file\tsite\na.fcs\tZürich\nb.fcs\t007\n", "utf-16"),
        ("sep=:\nfile:site\na.fcs:Zürich\nb.fcs:007\n", "utf-8"),
        (' File Name , SITE\na.fcs, "Zürich"\nb.fcs\xa0,007\n', "utf-8"),
        ("My study\nFile,export.xlsx\n\nn,file,site\n,a.fcs,Zürich\n,b.fcs,007\n", "utf-8"),
        (",file,,site,\n0,a.fcs,,Zürich,\n,,,,\n1,b.fcs,,007,\n", "utf-8"),
        ("file,site\na.fcs,Zürich\nfile,site\n# moved\nb.fcs,007\n", "utf-8"),
        ("file,site\na.fcs,Zürich\nb.fcs,007\n\nExported by the core, in May\nNote: ok", "utf-8"),
    ],
)
def test_ways_of_saving_give_the_same_cells(table, text, encoding):
    found = read(table(text, encoding=encoding))
    assert found[["file", "site"]].to_numpy().tolist() == [["a.fcs", "Zürich"], ["b.fcs", "007"]]


@pytest.mark.parametrize("value", ["−0.003", "IFN-γ", "痴跟舰澄痴跟", "Ü"])
def test_short_utf8_tables_keep_their_characters(table, value):
    assert list(read(table(f"file,x\nFITC-A,{value}\nPE-A,0.25\n"))["x"]) == [value, "0.25"]


def test_rows_keep_their_spreadsheet_numbers(table):
    assert list(read(table("sep=;\nTitle\nfile;x\na.fcs;1\n\nb.fcs;2\n")).index) == [3, 5]


def test_a_sparse_last_row_is_not_taken_for_a_note(table):
    found = read(table("file,x\n#1.fcs\n\nday 1 tube 2 rerun.fcs\ntypo\n"))
    assert list(found["file"]) == ["#1.fcs", "day 1 tube 2 rerun.fcs", "typo"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "It is empty"),
        ("fiel,batch\na.fcs,1\n", "named 'file'.*fiel, batch"),
        ("file,Age,age\na.fcs,1,2\n", "'age' appears 2 times"),
        ("file,age\na.fcs,1,5\n", "Row 2 has more cells"),
        ('file,note\na.fcs,"oops\nb.fcs,fine\n', "Row 2 opens a quotation mark"),
    ],
)
def test_unclear_tables_are_refused_with_the_cause(table, text, message):
    with pytest.raises(InputError, match=message):
        read(table(text))


def test_oversized_and_damaged_files_are_refused(table, monkeypatch):
    with pytest.raises(InputError, match="Save it again"):
        read(table("file\na.fcs", "renamed.xlsx"))
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 5)
    with pytest.raises(InputError, match="larger than"):
        read(table("file\na.fcs"))


def test_workbook_cells_read_as_they_are_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("samples")
    sheet.append([])
    sheet.append([None, "file", "id", "batch", "day"])
    sheet.append([None, "a.fcs", 7.0, "A", datetime.datetime(2024, 3, 1)])
    sheet.append([None, "b.fcs", "007", None, 1.5])
    sheet.merge_cells("D3:D4")
    book.save(path := tmp_path / "samples.xlsx")
    assert read(path).T.to_dict("list") == {
        3: ["a.fcs", "7", "A", "2024-03-01"],
        4: ["b.fcs", "007", "A", "1.5"],
    }

    book.copy_worksheet(sheet).title = "old"
    book.save(path)
    with pytest.raises(InputError, match="samples, old"):
        read(path)


def test_frames_lose_their_types_and_keep_a_named_index():
    frame = pd.DataFrame({"file": ["a", "b"], "n": [7.0, None], "m": pd.array([None, 1], "Int64")})
    assert read(frame.set_index("file")).to_numpy().tolist() == [["a", "7", ""], ["b", "", "1"]]


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        (["1,5", "007", "−2"], ["1.5", "007", "-2"]),
        (["1,500", "2,25"], ["1.500", "2.25"]),
        (["1,500", "2.25"], ["1500", "2.25"]),
        (["6.000", "2,5"], ["6000", "2.5"]),
        (["1,500", "3"], [None, "3"]),
        (["1.500", "3"], ["1.500", "3"]),
        (["1.234,5", "1 234,5", "0,125", "1,5E-3"], ["1234.5", "1234.5", "0.125", "1.5E-3"]),
        (["", "1,2,3", "inf", "1_0"], [None] * 4),
    ],
)
def test_numbers_settle_each_others_meaning(typed, plain):
    assert typed_text.plain_numbers(typed) == plain


def test_written_text_cannot_run_as_a_formula(tmp_path):
    frame = pd.DataFrame({"=h": ["=1+1", "-CD3", "-2.5"], "n": [-1.5, 2.0, None]})
    frame["c"] = pd.Categorical(["@a", "+b", "c"])
    write_table(frame, path := tmp_path / "out.csv")
    assert path.read_text().splitlines() == [
        "'=h,n,c",
        "'=1+1,-1.5,'@a",
        "'-CD3,2.0,'+b",
        "-2.5,,c",
    ]
    assert frame.loc[0, "=h"] == "=1+1"


@given(st.lists(st.text("=+-@'\",;a1é ", max_size=6).map(str.strip), min_size=1, max_size=5))
def test_written_tables_read_back(tmp_path_factory, values):
    path = tmp_path_factory.mktemp("table") / "out.csv"
    write_table(pd.DataFrame({"file": "a.fcs", "value": values}), path)
    assert list(read(path)["value"]) == values


def test_panel_and_alias_rows_that_name_a_channel_are_no_remarks(table):
    is_real = naming([Channel("V1-A", "Live Dead Fixable Aqua", 1), Channel("B1-A", "CD3 FITC", 1)])
    text = "marker,cofactor\nCD4,5\nLive Dead Fixable Aqua\n# CD3\nChecked by the core in May\n"
    entries, _ = read_panel(table(text), is_real)
    assert [entry.marker for entry in entries] == ["CD4", "Live Dead Fixable Aqua"]
    aliases = table("alias,marker\nCD197,CCR7\n\nLive Dead Fixable Aqua,LD\n")
    assert read_aliases(aliases, is_real)["livedeadfixableaqua"] == "LD"
    with pytest.raises(InputError, match="Row 1 names 'CD3'"):
        read_panel(table("CD3,5\nmarker,cofactor\nCD4,5\n"), is_real)
