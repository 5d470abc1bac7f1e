import pandas as pd
import pytest

from cytoscale.data.metadata.outcomes import read_outcome
from cytoscale.errors import InputError


def column(*values):
    return pd.Series(values * 3, name="group")


@pytest.mark.parametrize(
    ("positive", "negative"), [("Yes", "No"), ("1", "0"), ("TRUE", "FALSE"), ("case", "healthy")]
)
def test_the_positive_class_of_a_plain_pair_is_inferred(positive, negative):
    outcome = read_outcome(column(negative, "", positive), None)

    assert outcome.classes == [negative, positive]
    assert outcome.labels.tolist() == [0, 1] * 3


def test_a_stated_positive_class_comes_last():
    assert read_outcome(column("yes", "no"), "no").labels.tolist() == [0, 1] * 3
    assert read_outcome(column("a", "b", "c"), "A").classes == ["b", "c", "a"]


def test_a_few_numbers_are_classes_and_many_are_continuous_unless_stated():
    few, many = column(*"123"), column(*"123456")

    assert read_outcome(few, None).kind == read_outcome(many, None, "classes").kind == "classes"
    assert read_outcome(few, None, "continuous").labels.tolist() == [1, 2, 3] * 3
    assert read_outcome(many, None).kind == "continuous"


@pytest.mark.parametrize(
    ("values", "positive", "message"),
    [
        (column("old", "young"), None, "Say with --positive"),
        (column("1", "2"), None, "Say with --positive"),
        (column("old", "young"), "yuong", "Did you mean 'young'"),
        (column("a", ""), "a", "has only 'a'"),
        (column(""), None, "has none"),
        (column("yes", "no")[:5], None, "at least 3 samples of each class.* 2 of 'no'"),
        (column(*"123456", "unknown"), None, "holds numbers, but also 'unknown' for 6"),
        (column(*"123456"), "6", "no positive class"),
    ],
)
def test_unusable_outcomes_are_refused_with_the_cure(values, positive, message):
    with pytest.raises(InputError, match=message):
        read_outcome(values, positive)
