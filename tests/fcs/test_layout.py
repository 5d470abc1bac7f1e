"""Finding the events: offsets, counts, data sets, limits, and files that are not whole."""

import pickle
import subprocess
import sys

import pytest

from cytoscale.errors import InputError
from cytoscale.fcs import Channel, open_fcs
from tests.fcs.builder import EVENTS, ascii_values, build, integers

ROWS = EVENTS.tolist()
DISAGREE = "HEADER and TEXT disagree on DATA offsets; took "
SURPLUS = "DATA holds more than $TOT events; read $TOT"


def test_plain_file_needs_no_repair_and_survives_pickling(load):
    fcs = pickle.loads(pickle.dumps(load(build(keywords={"$P2S": " CD3 "}))))
    assert fcs.channels == (Channel("FL1", "", 1024), Channel("FL2", "CD3", 1024))
    assert (fcs.n_events, fcs.data_sets, fcs.repairs) == (3, 1, ())
    events = fcs.read(1, 99)
    assert events.tolist() == ROWS[1:]
    assert (events.dtype, events.flags.c_contiguous, events.flags.writeable) == ("f4", True, True)


@pytest.mark.parametrize(
    ("fault", "repair"),
    [
        ({"header_shift": (-8, -8)}, DISAGREE + "TEXT"),
        ({"header_shift": (8, 8)}, DISAGREE + "TEXT"),
        ({"header_shift": (0, 500)}, DISAGREE + "TEXT"),
        ({"text_shift": (4, 0)}, DISAGREE + "HEADER"),
        ({"header_shift": (0, 1), "text_shift": (0, 1)}, "DATA end is off by one byte"),
        ({"header_shift": (0, -1), "text_shift": (0, -1)}, "DATA end is off by one byte"),
        ({"header_offsets": (0, 0)}, "HEADER lacks DATA offsets; took TEXT"),
        ({"header_offsets": ("", "")}, "HEADER lacks DATA offsets; took TEXT"),
        ({"keywords": {"$TOT": None}}, "missing $TOT; counted the events in DATA"),
        ({"keywords": {"$TIMESTEP": "fast"}}, "$TIMESTEP is not a number; ignored"),
    ],
)
def test_fault_is_repaired_and_reported(load, fault, repair):
    fcs = load(build(**fault))
    assert (fcs.read(0, 9).tolist(), fcs.repairs) == (ROWS, (repair,))


def test_header_wins_when_both_spans_fit(load):
    fcs = load(build(text_shift=(4, 4)) + bytes(8))
    assert (fcs.read(0, 3).tolist(), fcs.repairs) == (ROWS, (DISAGREE + "HEADER",))


def test_end_one_byte_too_far_with_mixed_widths(load):
    content = integers([[1, 300]], (8, 16), header_shift=(0, 1), text_shift=(0, 1))
    assert load(content).read(0, 1).tolist() == [[1, 300]]


def test_surplus_data_is_left_unread(load):
    fcs = load(build(events=2))
    assert (fcs.read(0, 9).tolist(), fcs.repairs) == (ROWS[:2], (SURPLUS,))


def test_two_overlong_spans_with_different_starts_are_refused(refusal):
    assert "cannot be located" in refusal(build(events=1, text_shift=(4, 0)))


def test_too_little_data_is_refused_with_both_sizes(refusal):
    assert "need 24 bytes, but DATA holds 23" in refusal(build()[:-1])
    assert "$TOT 4 events of 8 bytes need 32" in refusal(build(events=4) + bytes(100))
    assert "truncated" in refusal(build(events=10**17))


@pytest.mark.parametrize(
    "content",
    [
        build(b"", events=0),
        build(b"", {"$BEGINDATA": 0, "$ENDDATA": 0}, events=0, header_offsets=(0, 0)),
        ascii_values(b"", events=0),
    ],
)
def test_file_without_events_opens(load, content):
    fcs = load(content)
    assert (fcs.n_events, fcs.repairs, fcs.read(0, 5).shape) == (0, (), (0, 2))


def test_data_sets_are_counted_and_never_joined(load):
    content = build(linked=True) + build(EVENTS * 2, linked=True) + build(EVENTS * 3)
    for number in (1, 2, 3):
        fcs = load(content, number)
        assert (fcs.data_sets, fcs.read(0, 9).tolist()) == (3, (EVENTS * number).tolist())
    for number in (0, 4):
        with pytest.raises(InputError, match=f"no data set {number}.*1 to 3"):
            load(content, number)


@pytest.mark.parametrize("step", [-len(build()), 1, 10**15, "next"])
def test_link_that_leads_back_or_nowhere_ends_the_count(load, step):
    fcs = load(build(linked=True) + build(keywords={"$NEXTDATA": step}))
    assert fcs.data_sets == 2
    assert "$NEXTDATA leads to no readable data set; ignored" in fcs.repairs


def test_junk_analysis_offsets_are_ignored(load):
    fcs = load(build()[:42] + b"junkjunk99999999" + build()[58:])
    assert fcs.read(0, 3).tolist() == ROWS
    assert fcs.repairs == ("unusable ANALYSIS offsets; ignored",)


@pytest.mark.parametrize("mode", ["C", "U", "c"])
def test_histograms_are_refused(refusal, mode):
    assert f"$MODE is '{mode}'" in refusal(build(keywords={"$MODE": mode}))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"sample,batch\n", "not an FCS file"),
        (build()[:30], "HEADER needs 58"),
        (build()[:100], "truncated: TEXT"),
        (b"FCS3.1" + bytes(100), "does not locate TEXT"),
        (build()[:18] + b"99999999" + build()[26:], "limit is 67,108,864"),
        (build(keywords={"$PAR": 4097}), "1 to 4,096 channels"),
        (build(keywords={"$PAR": None}), "$PAR is missing"),
        (build(keywords={"$TOT": -3}), "$TOT is '-3'"),
        (build(tail=b"a/b/" * 500_000), "limit is 1,000,000"),
        (build(linked=True) * 4097, "limit of 4,096"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusal_gives_the_cause(refusal, content, cause):
    assert cause in refusal(content)


@pytest.mark.parametrize("name", ["absent.fcs", "."])
def test_unreadable_path_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="cannot be read"):
        open_fcs(tmp_path / name)


@pytest.mark.parametrize(
    "content", [build(), integers(ROWS, (8, 16)), ascii_values(b"1 2 3 4 5 6")]
)
def test_file_that_shrinks_after_opening_is_refused(load, tmp_path, content):
    fcs = load(content)
    (tmp_path / "sample.fcs").write_bytes(content[:-1])
    with pytest.raises(InputError, match=r"sample\.fcs: shrank"):
        fcs.read(0, 3)


def test_import_leaves_pandas_alone():
    code = "import sys, cytoscale.fcs; assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("end", [-23, -24, -30])
def test_data_that_ends_no_later_than_it_starts_is_read_by_tot(load, end):
    fcs = load(build(header_shift=(0, end), text_shift=(0, end)))
    assert fcs.read(0, 9).tolist() == EVENTS.tolist()
    assert fcs.repairs == ("DATA has no usable end; read $TOT events from its start",)


@pytest.mark.parametrize("end", [0, EVENTS.nbytes])
def test_data_whose_end_was_left_at_zero_or_given_as_a_length(load, end):
    fcs = load(build(keywords={"$ENDDATA": end}, header_offsets=(0, 0)))
    assert fcs.read(0, 9).tolist() == EVENTS.tolist()


def test_a_useless_end_hides_neither_truncation_nor_a_missing_tot(load):
    useless = {"header_shift": (0, -23), "text_shift": (0, -23)}
    with pytest.raises(InputError, match="truncated"):
        load(build(**useless)[:-1])
    with pytest.raises(InputError, match=r"\$TOT is missing"):
        load(build(keywords={"$TOT": None}, **useless))


@pytest.mark.parametrize("first_byte", [b"/", b" ", b"\0", b"B"])
@pytest.mark.parametrize("padding", [b"", b"    "])
@pytest.mark.parametrize("in_header", [None, (0, 0)])
def test_text_and_data_that_both_end_a_byte_late(load, first_byte, padding, in_header):
    data = first_byte + EVENTS.tobytes()[1:]
    late = {"header_shift": (0, 1), "text_shift": (0, 1)}
    content = build(data, {"LAST": "kept"}, tail=padding, header_offsets=in_header, **late)
    fcs = load(content[:18] + b"%8d" % (int(content[18:26]) + 1) + content[26:])
    assert fcs.read(0, 9).tobytes() == data
    assert list(fcs.keywords.items())[-1] == ("LAST", "kept")
    assert "TEXT end is off by one byte" in fcs.repairs
