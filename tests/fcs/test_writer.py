import tracemalloc

import flowio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cytoscale.errors import InputError
from cytoscale.fcs import Channel, Spillover, open_fcs, write_fcs
from tests.fcs.builder import EVENTS, build, integers

CHANNELS = [Channel("FL1", "CD3", 1024), Channel("FL2", "", 1024)]
MATRIX = "2,FL1,FL2,1.0,0.1,0.2,1.0"
TEXTS = st.one_of(st.text("/|$ \n\\aé", max_size=6), st.text(max_size=12)).map(
    lambda text: text.replace("\0", "").replace("\f", "").strip()
)
NOTES = TEXTS.filter(lambda text: text.count("/") + text.count("\\") < 2)  # no paths


@pytest.fixture
def export(load, tmp_path):
    """Write the given file again, with any extra channels set to 7, and open the result."""

    def export(content, extra=(), applied=None):
        source, out = load(content), tmp_path / "out.fcs"
        events = np.pad(source.read(0, 99), [(0, 0), (0, len(extra))], constant_values=7)
        write_fcs(out, [events], len(events), [*source.channels, *extra], source.keywords, applied)
        return open_fcs(out)

    return export


@given(st.data(), st.lists(TEXTS.filter(bool), min_size=1, max_size=4, unique=True), NOTES)
def test_round_trip_keeps_every_bit_and_all_text(tmp_path_factory, data, names, note):
    shape = (data.draw(st.integers(0, 9)), len(names))
    events = data.draw(arrays(np.float32, shape, elements=st.floats(width=32)))
    channels = [Channel(name, data.draw(TEXTS), 1024) for name in names]
    blocks = np.split(np.asfortranarray(events), [data.draw(st.integers(0, 9))])
    path = tmp_path_factory.mktemp("round") / "out.fcs"

    write_fcs(path, blocks, len(events), channels, {"NOTE": note, "$COM": note})

    ours, theirs = open_fcs(path), flowio.FlowData(path)
    finite = np.nan_to_num(events, posinf=0, neginf=0).tobytes()
    assert ours.read(0, 9).tobytes() == theirs.events.tobytes() == finite
    assert (list(ours.channels), ours.repairs) == (channels, ())
    assert ours.keywords.get("NOTE") == ours.keywords.get("$COM") == (note or None)
    assert theirs.text["originality"] == "DataModified"


def test_layout_is_plain_and_ranges_follow_the_scale(export, tmp_path):
    old = {"$P1E": "4,1", "$P2G": 3, "$P2DATATYPE": "I", "$P1S": "", "NOTE": ""}
    fcs = export(integers([[128, 30]], (8, 16), "big", old, linked=True) + build())
    content, keywords = (tmp_path / "out.fcs").read_bytes(), fcs.keywords

    assert fcs.read(0, 9).tolist() == [[100, 10]]
    assert (fcs.data_sets, fcs.repairs, keywords["$DATATYPE"]) == (1, (), "F")
    assert [keywords[f"$P1{end}"] for end in "BEGR"] == ["32", "0,0", "1.0", "10000"]
    assert [keywords[f"$P2{end}"] for end in "BEGR"] == ["32", "0,0", "1.0", "21846"]
    assert not {"$P2DATATYPE", "$P1S", "NOTE"} & keywords.keys()
    assert int(content[26:34]) == int(keywords["$BEGINDATA"]) == len(content) - 8
    assert int(content[34:42]) == int(keywords["$ENDDATA"]) == len(content) - 1


def test_non_finite_values_become_zero_in_the_file_only(tmp_path):
    events = np.array([[np.nan, -2], [np.inf, -np.inf]], np.float32)
    write_fcs(tmp_path / "out.fcs", [events], 2, CHANNELS)
    assert open_fcs(tmp_path / "out.fcs").read(0, 2).tolist() == [[0, -2], [0, 0]]
    assert np.isnan(events[0, 0])


def test_export_cannot_be_taken_for_its_source(export):
    keywords = export(build(keywords={"$FIL": "a.fcs", "GUID": "1", "FILENAME": "a"})).keywords
    assert (keywords["$FIL"], keywords["$ORIGINALITY"]) == ("out.fcs", "DataModified")
    assert not {"GUID", "FILENAME"} & keywords.keys()


def test_keywords_keep_their_spelling(export):
    keys = "$TIMESTEP $DATE $BTIM $ETIM $P1V $CYT $SYS $P1DET $COMP DATE P1G P1R DATATYPE GTI$WELL"
    kept = {key: str(number) for number, key in enumerate(keys.split(), 2)}
    fcs = export(build(keywords=kept))
    assert kept.items() <= fcs.keywords.items()
    assert fcs.read(0, 3).tolist() == EVENTS.tolist()
    assert flowio.FlowData(fcs.path).as_array().tolist() == EVENTS.tolist()


def test_keywords_that_would_trip_other_readers_are_mended(export):
    odd = {"$TIMESTEP": "x", "flowCore_$P1Rmax": 8, "transformation": "custom"}
    keywords = export(build(keywords=odd, delimiter=b"|")).keywords
    assert not {key.upper() for key in odd} & keywords.keys()


def test_compensated_values_carry_no_matrix_that_a_viewer_would_apply(export):
    keys = ["$SPILLOVER", "SPILL", "$SPILL", "SPILLOVER", "$COMP", "$DFC1TO2", "APPLY COMPENSATION"]
    applied = Spillover(("FL2", "FL1"), np.array([[1, 1 / 3], [0, 1]]))
    fcs = export(build(keywords=dict.fromkeys(keys, MATRIX)), applied=applied)
    assert not set(keys) & fcs.keywords.keys()
    assert fcs.keywords["CYTOSCALE_APPLIED_SPILLOVER"] == f"2,FL2,FL1,1.0,{1 / 3},0.0,1.0"


def test_uncompensated_values_keep_the_matrix_with_exact_names(export):
    keywords = export(build(keywords={"SPILL": "2, fl1 ,2,1,0.1,0.2,1"})).keywords
    assert keywords["$SPILLOVER"] == keywords["SPILL"] == MATRIX
    assert export(build(keywords={"$SPILLOVER": "2,FL1"})).keywords["$SPILLOVER"] == "2,FL1"


def test_labels_follow_the_original_channels(export):
    cluster = Channel("cluster", "", 8)
    fcs = export(build(keywords={"$SPILLOVER": MATRIX, "$P3V": 500}), extra=[cluster])
    assert fcs.channels[2:] == (cluster,)
    assert fcs.read(0, 3).tolist() == [[1, 2, 7], [3, 4, 7], [5, 6, 7]]
    assert fcs.spillover().channels == ("FL1", "FL2")
    assert "$P3V" not in fcs.keywords


@pytest.mark.parametrize("note", ["plain", "Live/Dead", "a|b", "|", "/ | ! ~", "|/!~\f."])
def test_the_delimiter_is_in_no_keyword_or_value(tmp_path, note):
    path = tmp_path / "out.fcs"
    write_fcs(path, [EVENTS], 3, [Channel("FL1", note, 9), CHANNELS[1]], {f"K{note}": "1"})
    content = path.read_bytes()
    text = content[int(content[10:18]) : int(content[18:26]) + 1].decode()
    _, *words, _ = text.split(text[0])

    keywords = dict(zip(words[::2], words[1::2], strict=True))
    assert all(words)
    assert keywords == open_fcs(path).keywords
    assert keywords["$P1S"] == flowio.FlowData(path).text["p1s"] == note.replace("\f", " ")


@pytest.mark.parametrize(
    "path",
    [
        r"E:\Data\Smith\run 1",
        "C:/Users/smith",
        r"\\lab-nas\smith",
        "/home/smith/run",
        "//Users//smith//run",
        "saved from ~/smith/run",
        "smith/day 1/a.FCS",
        "file:///Users/smith",
    ],
)
def test_no_keyword_keeps_a_path(export, tmp_path, path):
    inherited = dict.fromkeys(["$FIL", "FILENAME", "ORIGINALGUID", "$COM", "GTI$DATASET"], path)
    export(build(keywords=inherited, delimiter=b"|"))
    assert b"smith" not in (tmp_path / "out.fcs").read_bytes().lower()


def test_slashes_alone_are_no_path(export):
    kept = {"$DATE": "01/02/2024", "$P1F": "561//10 nm", "$COM": "CD3/CD19/CD14 / dump, 1:100"}
    assert kept.items() <= export(build(keywords=kept, delimiter=b"|")).keywords.items()


@pytest.mark.parametrize(
    ("events", "channels", "cause"),
    [
        (EVENTS[:2], CHANNELS, "2 events, not 3"),
        (EVENTS.T, CHANNELS, "shape"),
        (EVENTS, CHANNELS[:1] * 2, "unique"),
    ],
)
def test_failed_write_leaves_the_folder_as_it_was(tmp_path, events, channels, cause):
    (tmp_path / "out.fcs").write_bytes(b"before")
    with pytest.raises(ValueError, match=cause):
        write_fcs(tmp_path / "out.fcs", [events], 3, channels)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"before"]


def test_unwritable_path_is_refused(tmp_path):
    (tmp_path / "a file").touch()
    with pytest.raises(InputError, match=r"out\.fcs: cannot be written"):
        write_fcs(tmp_path / "a file" / "out.fcs", [EVENTS], 3, CHANNELS)


def test_file_over_100_mb_is_streamed_and_flowio_agrees(tmp_path):
    block = np.random.default_rng(0).standard_normal((125_000, 2), np.float32)
    path, n_blocks = tmp_path / "large.fcs", 101
    tracemalloc.start()
    write_fcs(path, (block + n for n in range(n_blocks)), n_blocks * len(block), CHANNELS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 10 * block.nbytes
    with path.open("rb") as file:
        assert file.read(42)[26:].split() == [b"0", b"0"]
    ours = open_fcs(path)
    theirs = np.frombuffer(flowio.FlowData(path).events, np.float32).reshape(n_blocks, -1, 2)
    assert ours.repairs == ()
    for n in range(n_blocks):
        assert np.array_equal(theirs[n], block + n)
        assert np.array_equal(ours.read(n * len(block), (n + 1) * len(block)), block + n)
    path.unlink()
