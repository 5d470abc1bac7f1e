"""Which column of a sample sheet says whose sample each one is."""

import re

import pandas as pd

from cytoscale.id_columns import SUBJECT_HEADER, SUBJECT_WORDS
from cytoscale.store.sheet import as_text

# A column called `patient`, `donor` or `mouse` that has one of these holds groups, not subjects.
GROUP_WORDS = {
    *("yes", "no", "true", "false", "healthy", "patient", "control", "case", "male", "female"),
    *("wt", "ko", "wildtype", "wild type", "knockout", "c57bl/6", "c57bl/6j", "balb/c"),
    *("mouse", "rat", "human", "young", "old", "aged", "living", "deceased"),
}


def subject_column(sheet: pd.DataFrame) -> str:
    """Return the column that names the subjects; "subject" if the sheet has none.

    Of several, one called `subject` comes first, then one marked as an id, then the one whose
    word is earliest in SUBJECT_WORDS.
    """
    candidates = []
    for name in sheet.columns:
        if match := re.fullmatch(SUBJECT_HEADER, name):
            values = set(as_text(sheet[name]).str.casefold()) - {""}
            if values and (name == "subject" or not _are_groups(values)):
                word = match[1]
                order = (name != "subject", name == word, SUBJECT_WORDS.index(word))
                candidates.append((*order, name))
    return min(candidates)[-1] if candidates else "subject"


def _are_groups(values: set[str]) -> bool:
    is_flag = values in ({"0", "1"}, {"y", "n"})
    return is_flag or len(values & GROUP_WORDS) >= len(values) / 2
