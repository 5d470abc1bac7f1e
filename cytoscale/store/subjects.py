"""Which column of a sample sheet says whose sample each one is."""

import re

import pandas as pd

SUBJECT_WORDS = ("subject", "patient", "participant", "donor", "individual", "mouse", "animal")


def subject_column(sheet: pd.DataFrame) -> str:
    """Return the column that names the subjects; "subject" if the sheet has none."""
    if "subject" in sheet:
        return "subject"
    for word in SUBJECT_WORDS:
        for name in sheet.columns:
            if re.fullmatch(rf"{word}[ _.-]?(id)?", name):
                return name
    return "subject"
