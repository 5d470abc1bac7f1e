"""Names that a shared file can recognise, but not spell out."""

import hashlib


def alias(name: str, salt: str) -> str:
    """Return what stands for a name in a saved file.

    The salt keeps one subject from being recognised across studies.
    """
    return "#" + hashlib.sha256(f"{salt}\0{name}".encode()).hexdigest()[:16]
