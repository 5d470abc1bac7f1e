import datetime
import os

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cytoscale.errors import InputError
from cytoscale.inputs.checked_study import read_study
from cytoscale.inputs.samples import read_sheet
from cytoscale.inputs.spellings import respell


def read_samples(input):
    sheet = read_sheet(input)
    sheet.check()
    return sheet.samples.reset_index(drop=True)


@pytest.fixture
def column(tmp_path):
    """Read one column of a sheet back."""

    def read(name, values):
        files = [tmp_path / f"{number}.fcs" for number in range(len(values))]
        for file in files:
            file.touch()
        return list(read_samples(pd.DataFrame({"file": files, name: values}))[name])

    return read


def test_a_folder_gives_its_visible_data_files_unique_names(tmp_path):
    for name in "a.FCS d1/x.fcs d2/x.fcs y.fcs y.lmd ._a.fcs .old/z.fcs notes.txt".split():  # noqa: SIM905
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    samples = read_samples(tmp_path)
    assert list(samples.columns) == ["file", "sample", "control"]
    assert list(samples["sample"]) == ["a", "d1_x", "d2_x", "y_fcs", "y_lmd"]
    assert list(read_samples(tmp_path / "d1/x.fcs")["sample"]) == ["x"]


def test_paths_start_from_the_sheet_and_may_use_backslashes(fcs, table):
    path = fcs("day 1/a.fcs")
    samples = read_samples(table("Age;File;Subject\n41,5;.\\day 1\\a.fcs;007\n"))
    assert samples.to_dict("records") == [
        {"file": str(path), "sample": "a", "age": "41.5", "subject": "007", "control": False}
    ]


def test_control_spellings(column):
    assert column("control", ["yes", "TRUE", 1, "x", "1.0", True, "Y"]) == [True] * 7
    assert column("control", ["No", "FALSE", 0, "", None, "0.0", "NA"]) == [False] * 7


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (["Case", "case ", "case", "N/A"], ["case", "case", "case", ""]),
        (["day  1", "day 1"], ["day 1", "day 1"]),
        (["case", "case.", "ｃａｓｅ", "case;", "case?"], [*["case"] * 4, "case?"]),  # noqa: RUF001
        (["CD4", "CD4+", "CD4-", "."], ["CD4", "CD4+", "CD4-", "."]),
        (["41;", "#DIV/0!", "7"], ["41", "", "7"]),
        (["none", "-", "+"], ["none", "-", "+"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["1,5", "NA", "2"], ["1.5", "", "2"]),
        (["1,5", "high"], ["1,5", "high"]),
        (["1,500", "2"], ["1,500", "2"]),
    ],
)
def test_each_value_gets_one_spelling(column, typed, meant):
    assert column("outcome", typed) == meant


def test_all_problems_come_at_once_with_rows(fcs, table):
    for name in ("alpha", "beta", "gamma", "delta", "short"):
        path = fcs(f"{name}.fcs")
    path.write_bytes(path.read_bytes()[:-20])
    sheet = table(
        "Study\nfile,sample,batch,control,compensation\n"
        "alpha.fcs,s1,A,no\nalhpa.fcs,s2,A,no\nbeta.fcs,s1,A,no\ngamma.fcs,s4,,maybe\n"
        "./alpha.fcs,s5,A,no\nshort.fcs,s6,A,no\ndelta.fcs,s7,A,no,nome\n,s8,A,no\n"
    )
    with pytest.raises(InputError) as refusal:
        read_study(sheet)
    expected = [
        ("Row 4", "Did you mean 'alpha.fcs'?"),
        ("Row 5", "'s1' is already used by row 3"),
        ("Row 6", "control is 'maybe'"),
        ("Row 6", "batch is blank"),
        ("Row 7", "same file as row 3"),
        ("Row 8", "truncated"),
        ("Row 9", "Did you mean 'none'?"),
        ("Row 10", "no file is named"),
    ]
    for line, (row, cause) in zip(str(refusal.value).splitlines()[1:], expected, strict=True):
        assert line.strip().startswith(f"{row}:")
        assert cause in line


def test_one_file_may_be_listed_once_per_data_set(fcs, table):
    fcs("a.lmd")
    samples = read_samples(table("file,data_set\na.lmd,\na.lmd,2.0\n"))
    assert samples[["sample", "data_set"]].to_numpy().tolist() == [["a_1", ""], ["a_2", "2"]]
    with pytest.raises(InputError, match="Row 2: data_set is '0'"):
        read_samples(table("file,data_set\na.lmd,0\n"))


def test_inputs_without_samples_are_refused(tmp_path, table):
    with pytest.raises(InputError, match=r"holds no \.fcs"):
        read_samples(tmp_path)
    with pytest.raises(InputError, match="no samples"):
        read_samples(table("file,batch\n"))
    with pytest.raises(InputError, match=r"Did you mean 'samples\.csv'"):
        read_samples(tmp_path / "sample.csv")


def test_notes_tell_of_empty_files_and_respelt_values(fcs, table):
    fcs("a.fcs"), fcs("b.fcs"), fcs("c.fcs", n_events=0)
    notes = read_study(table("file,batch\na.fcs,Run1\nb.fcs,Run1\nc.fcs,run1\n")).notes
    assert "In batch, 'run1' is read as 'Run1'." in notes
    assert "1 of 3 files (c): no events." in notes


@pytest.mark.parametrize(
    "text",
    [
        "file,arm\ntube 1 of 2.001,a\n\ntube 2 of 2.B08,b\n",
        "file,arm\ntube 1 of 2.001,a\ntube 2 of 2.B08\nSee https://example.org for the arms\n",
        "note,file\n,tube 1 of 2.001\n\nRerun: low count,tube 2 of 2.B08\n",
    ],
)
def test_a_row_that_names_a_file_is_read_wherever_it_stands(fcs, table, text):
    files = [str(fcs("tube 1 of 2.001")), str(fcs("tube 2 of 2.B08"))]
    assert list(read_samples(table(text))["file"]) == files
    fcs("tube 2 of 2.B08").unlink()
    assert list(read_sheet(table(text), remembered=files).samples["file"]) == files


def test_whatever_a_sheet_skips_is_named(fcs, table, caplog):
    fcs("a.fcs"), fcs("b.001")
    samples = read_samples(table("Title\n,file,,arm\n1,a.fcs,x,a\n# b.001\nNo such tube here\n"))
    assert list(samples["sample"]) == ["a"]
    assert "row 4 ('# b.001'), row 5 ('No such tube here')" in caplog.text
    assert "Skipped column 3" in caplog.text
    assert "column 1" not in caplog.text


def test_a_file_above_the_header_is_refused(fcs, table):
    fcs("a.fcs"), fcs("z.fcs")
    with pytest.raises(InputError, match=r"(?s)is in row 2.*Row 1 names 'a\.fcs'"):
        read_samples(table("a.fcs,x\nfile,arm\nz.fcs,y\n"))
    with pytest.raises(InputError, match=r"Row 2 names 'a\.fcs'"):
        read_samples(table("file,arm\na.fcs,x\nfile,arm,age\nz.fcs,y,1\n"))


def test_linked_folders_are_searched_once(fcs, tmp_path):
    for name in ("study/day1/a.fcs", "raw/day2/deep/b.fcs", "beside.fcs"):
        fcs(name)
    links = {
        "study/alias": "study/day1",
        "study/day2": "raw/day2",
        "study/day2_again": "raw/day2",
        "study/day1/up": ".",
        "raw/day2/back": "study",
        "study/unmounted": "nowhere",
        "study/itself": "study/itself",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    sheet = read_sheet(tmp_path / "study")
    wanted = [str(tmp_path / "study" / name) for name in ("day1/a.fcs", "day2/deep/b.fcs")]
    assert list(sheet.samples["file"]) == wanted
    skipped = {note.split(",")[0].rpartition("/")[2] for note in sheet.notes}
    assert skipped == {"alias", "day2_again", "up", "back", "unmounted", "itself"}


def test_links_to_files_that_are_listed_or_gone_are_refused(fcs, tmp_path):
    (tmp_path / "b.fcs").symlink_to(fcs("a.fcs"))
    (tmp_path / "c.fcs").symlink_to(tmp_path / "nowhere.fcs")
    with pytest.raises(InputError, match=r"(?s)b\.fcs is the same file as.*no file '.*c\.fcs'"):
        read_samples(tmp_path)


@pytest.mark.skipif(os.name != "posix" or os.getuid() == 0, reason="needs a folder to be closed")
def test_a_folder_that_cannot_be_read_is_named(fcs, tmp_path):
    fcs("a.fcs"), fcs("private/b.fcs")
    (tmp_path / "private").chmod(0)
    notes = read_sheet(tmp_path).notes
    (tmp_path / "private").chmod(0o700)
    assert notes == [f"Skipped the folder {tmp_path / 'private'}: Permission denied."]


@pytest.mark.parametrize(
    "other",
    [
        *("25 Mar 2024", "25-MAR-24", "25MAR2024", "March 25th, 2024", "Mon, 25 March 2024"),
        *("25.03.2024", "25/3/24", "3/25/2024", "2024/3/25", "2024-03-25T00:00:00", "20240325"),
        *("2024年3月25日", "45376"),
    ],
)
def test_one_day_in_two_spellings_is_one_value(column, other):
    day = "2024-03-25"
    assert column("batch", [day, other, day, "pilot"]) == [day, day, day, "pilot"]


@pytest.mark.parametrize(
    ("name", "typed", "groups"),
    [
        ("day", ["03/04/2024", "2024-04-03", "25/04/2024"], [0, 0, 1]),
        ("day", ["03/04/2024", "2024-04-03", "04/25/2024"], [0, 1, 2]),
        ("day", ["03/04/2024", "04/03/2024", "3/4/24"], [0, 1, 0]),
        ("day", ["2024-03-25 09:00", "2024-03-25 14:00", "2024-03-25"], [0, 1, 2]),
        ("group", ["sepsis_1_24", "septic_1_24", "Sept 1 24", "2024-09-01"], [0, 1, 2, 2]),
        ("batch", ["1", "1.0", "1.1", "1.10"], [0, 0, 1, 2]),
        ("dose", ["0.5", "0.50", "5e-1"], [0, 0, 0]),
        ("patient_id", ["1.1", "1.10", "7", "007"], [0, 1, 2, 3]),
        ("patient_id", ["13-1-10", "1-13-10"], [0, 1]),
    ],
)
def test_values_are_merged_only_if_they_are_the_same(column, name, typed, groups):
    assert list(pd.Series(column(name, typed)).factorize()[0]) == groups


def test_a_day_that_may_be_another_is_refused(column):
    with pytest.raises(InputError, match=r"Row 3: '03/04/2024' and '2024-04-03' in batch may be"):
        column("batch", ["2024-04-03", "03/04/2024"])


@given(
    st.lists(st.tuples(st.integers(0, 45), st.integers(0, 3)), min_size=1),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%y"]),
)
def test_dates_are_grouped_by_day_or_refused(rows, local):
    forms = ["%Y-%m-%d", "%d %b %Y", "%d.%m.%Y", local]
    days = [datetime.date(2024, 1, 1) + datetime.timedelta(offset) for offset, _ in rows]
    typed = [day.strftime(forms[form]) for day, (_, form) in zip(days, rows, strict=True)]
    found = respell("batch", typed)
    pairs = set(zip(days, found.values, strict=True))
    assert found.problems or len(pairs) == len(set(days)) == len(set(found.values))


def test_a_catalyst_sheet_names_its_samples(fcs, table):
    fcs("a.fcs"), fcs("b.fcs")
    samples = read_samples(table("file_name,sample_id\na.fcs,Ref1\nb.fcs,BCR1\n"))
    assert list(samples["sample"]) == list(samples["sample_id"]) == ["Ref1", "BCR1"]
    sheet = read_sheet(table("file_name,sample_id\na.fcs,Ref1\nb.fcs,Ref1\n"))
    assert list(sheet.samples["sample"]) == ["a", "b"]
    assert sheet.notes == ["sample_id has repeats, so the samples are named after their files."]


def test_files_that_have_left_a_folder_can_still_be_listed(fcs, tmp_path):
    here, gone = str(fcs("in/b.fcs")), [str(tmp_path / "in/a.fcs")]
    assert list(read_sheet(tmp_path / "in", gone, gone).samples["file"]) == [*gone, here]
    (tmp_path / "in").rename(tmp_path / "elsewhere")
    assert list(read_sheet(tmp_path / "in", gone, gone).samples["file"]) == gone
    assert list(read_sheet(gone[0], gone).samples["file"]) == gone
