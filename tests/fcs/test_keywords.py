"""TEXT, channel names and spillover matrices."""

import re

import pytest

from cytoscale.errors import InputError
from tests.fcs.builder import EVENTS, build


@pytest.mark.parametrize("ending", [b"", b"  ", b"/", b"/  \0\0", b"/\r\n"])
def test_last_value_is_whole_however_text_ends(load, ending):
    fcs = load(build(keywords={"$P2R": None}, tail=b"$P2R/1024" + ending))
    assert fcs.channels[1].range == 1024
    assert fcs.repairs == (() if b"/" in ending else ("TEXT lacks its final delimiter",))


def test_empty_values_and_escapes_can_share_a_file(load):
    added = {"$P1S": "", "NOTE": "", "$P2S": "CD4/CD8", "$COM": "/a//b/", "SLASH": "/", "END": ""}
    fcs = load(build(keywords=added))
    assert {key: fcs.keywords[key] for key in added} == added
    assert fcs.repairs == ("empty keyword values",)


def test_bare_delimiter_that_hides_a_gain_is_refused(refusal):
    assert "do not line up" in refusal(build(tail=b"$P1F/530/30/$P1G/2/"))


def test_repeated_keyword_is_refused_only_if_events_depend_on_it(load, refusal):
    assert load(build(tail=b"$VOL/1/$VOL/2/$TOT/003/$P1E/0.0,0.0/")).keywords["$VOL"] == "2"
    assert "$P1R is given twice, as '1024' and '256'" in refusal(build(tail=b"$P1R/256/"))


@pytest.mark.parametrize("delimiter", [bytes([byte]) for byte in b"\0\n\f \\]^-|*\xff"])
def test_any_byte_can_be_the_delimiter(load, delimiter):
    fcs = load(build(keywords={"$P1S": "a|b\\c d"}, delimiter=delimiter))
    assert (fcs.channels[0].label, fcs.read(0, 3).tolist()) == ("a|b\\c d", EVENTS.tolist())


def test_padding_and_case_are_ignored_and_dollars_kept(load):
    fcs = load(build(keywords={"$TOT": None, " $tot ": " 0003 ", "$DATATYPE": "f", "Cost": "$5"}))
    assert (fcs.n_events, fcs.repairs, fcs.keywords["COST"]) == (3, (), "$5")


def test_text_that_is_not_utf8_is_read(load):
    fcs = load(build(keywords={"$P1S": "IFN-γ"}, tail=b"$P2S/5 \xb5m/"))
    assert [channel.label for channel in fcs.channels] == ["IFN-γ", "5 \ufffdm"]


def with_supplement(segment):
    offsets = {"$BEGINSTEXT": 1000, "$ENDSTEXT": 999 + len(segment)}
    return build(keywords=offsets).ljust(1000) + segment


def test_supplemental_text_adds_keywords_but_cannot_change_events(load):
    fcs = load(with_supplement(b"/$P1S/CD3/$P1G/2/$TOT/1/"))
    assert (fcs.channels[0].label, fcs.read(0, 3).tolist()) == ("CD3", EVENTS.tolist())


@pytest.mark.parametrize("content", [with_supplement(b"PK\3\4"), with_supplement(b"/a/b/")[:-3]])
def test_junk_supplemental_text_is_ignored(load, content):
    assert load(content).repairs == ("unusable supplemental TEXT; ignored",)


def test_names_are_made_unique_and_an_ambiguous_one_is_gone(load):
    names = {"$P1N": "A", "$P2N": "A", "$P3N": None, "$P4N": "A_2", "$P5N": " "}
    fcs = load(build(bytes(20), names, channels=5, events=1))
    assert [channel.name for channel in fcs.channels] == ["A_1", "A_2_", "P3", "A_2", "P5"]
    assert len(fcs.repairs) == 2


@pytest.mark.parametrize("key", ["$SPILLOVER", "SPILL", "$SPILL", "spillover"])
@pytest.mark.parametrize("names", ["FL2,FL1", " fl2 , FL1", "2,1"])
def test_spillover_is_read_by_row_and_matched_to_channels(load, key, names):
    spillover = load(build(keywords={key: f"2,{names},1,0.25,0.5,1"})).spillover()
    assert spillover.channels == ("FL2", "FL1")
    assert spillover.matrix.tolist() == [[1, 0.25], [0.5, 1]]


def test_an_identity_may_name_an_unknown_channel(load):
    spillover = load(build(keywords={"SPILL": "2,xxx,FL2,1,0,0,1"})).spillover()
    assert (spillover.channels, spillover.matrix.tolist()) == (("FL2",), [[1]])


def test_first_well_formed_spelling_wins(load):
    matrices = {"SPILLOVER": "1,FL1,4", "$SPILL": "1,FL1,3", "SPILL": "1,FL1,2", "$SPILLOVER": "1"}
    assert load(build(keywords=matrices)).spillover().matrix.item() == 2


@pytest.mark.parametrize(
    "keywords", [{"SPILL": "0"}, {"SPILL": "2,FL1,FL2"}, {"$COMP": "2,1,0,0,1", "$DFC1TO2": "9"}]
)
def test_matrices_without_names_or_numbers_are_not_offered(load, keywords):
    assert load(build(keywords=keywords)).spillover() is None


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("2,FL1,FL2,1", "needs 2 names and 4 numbers, but has 3"),
        ("many,FL1,1", "not with a count"),
        ("1,PE,2", "names 'PE', but the channels are FL1, FL2"),
        ("2,FL1,FL1,1,0.1,0,1", "twice"),
        ("1,FL1,x", "no number"),
        ("1,FL1,nan", "NaN"),
    ],
)
def test_malformed_matrix_matters_only_when_asked_for(load, value, cause):
    fcs = load(build(keywords={"SPILL": value}))
    with pytest.raises(InputError, match=rf"sample\.fcs: SPILL .*{re.escape(cause)}"):
        fcs.spillover()


def test_matrix_that_names_a_repeated_channel_is_refused(load):
    with pytest.raises(InputError, match="could be FL1_1, FL1_2"):
        load(build(keywords={"$P2N": "FL1", "SPILL": "1,FL1,2"})).spillover()
