"""Names that a shared file can recognise, but not spell out."""

import hashlib
import re

# A prime marks a second batch of one name.
ALIAS = re.compile(r"#[0-9a-f]{16}'*")


def alias(name: str, salt: str) -> str:
    """Return a name's pseudonym in a saved file. A pseudonym is returned as it is.

    The salt keeps one subject from being recognised across studies.
    """
    if ALIAS.fullmatch(name):
        return name
    return "#" + hashlib.sha256(f"{salt}\0{name}".encode()).hexdigest()[:16]
