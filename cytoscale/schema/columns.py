"""What the header of a sheet's column says about its values."""

import re

SUBJECT_WORDS = ("subject", "patient", "participant", "donor", "individual", "mouse", "animal")
_IDS = re.compile(rf"({'|'.join(SUBJECT_WORDS)}|sample)[ _.-]?(id)?|(.*[ _.-])?id")


def holds_ids(header: str) -> bool:
    """Tell whether a column's numbers are names, of which 1.1 and 1.10 are two."""
    return bool(_IDS.fullmatch(header))
