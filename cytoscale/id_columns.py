"""What the header of a sheet's column says about its values."""

import re

SUBJECT_WORDS = ("subject", "patient", "participant", "donor", "individual", "mouse", "animal")
SUBJECT_HEADER = rf"({'|'.join(SUBJECT_WORDS)})[ _.-]?(?:id|no\.?|nr\.?|num|number|#|code|name)?"
_IDS = re.compile(rf"{SUBJECT_HEADER}|sample[ _.-]?(id)?|(.*[ _.-])?id")


def holds_ids(header: str) -> bool:
    """Tell whether a column's numbers are names, of which 1.1 and 1.10 are two."""
    return bool(_IDS.fullmatch(header))
