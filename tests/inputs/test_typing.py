"""What keyboards and pasting do to a study's files."""

from cytoscale.inputs.typed_text import plain_numbers
from cytoscale.study_file import read_study_file


def test_full_width_digits_are_numbers_and_powers_are_not():
    assert plain_numbers(["\uff11\uff15\uff0e\uff15", "10²"]) == ["15.5", None]


def test_a_pasted_study_file_keeps_its_quoted_text(table):
    text = 'store =\xa0"s"\r[train]\r\xa0outcome = "A\xa0b"\rvalues = "Raw"\rpositive = "Case"\r'
    store, _, (train, _) = read_study_file(table(text, "study.toml"), {})
    assert store.name == "s"
    assert (train.outcome, train.values, train.positive) == ("A\xa0b", "raw", "Case")
