"""The guard on every file that a stage writes outside the store."""

from collections.abc import Iterable
from pathlib import Path

from cytoscale.errors import InputError, listing
from cytoscale.store import Store


def check_outputs(store: Store, paths: Iterable[Path]) -> None:
    """Refuse to replace a file that went into the store, by whatever path it is reached."""
    existing = {_identity(path): path for path in paths if path.exists()}
    if not existing:
        return
    inputs = map(Path, [*store.sheet["file"], *store.contents.attrs["tables_read"]])
    if clashes := [existing[key] for key in map(_identity, inputs) if key in existing]:
        raise InputError(
            f"This would overwrite the study's own {listing(clashes, 3)}. Write somewhere else."
        )


def _identity(path: Path) -> tuple[int, int] | None:
    if not path.exists():
        return None
    status = path.stat()
    return status.st_dev, status.st_ino
