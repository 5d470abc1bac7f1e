"""The guard on every file that a stage writes outside the store."""

from collections.abc import Sequence
from itertools import compress

from cytoscale.errors import InputError
from cytoscale.locations import Location, S3Path, each, is_inside, location
from cytoscale.store import Store, load_bundle
from cytoscale.wording import listing


def check_outputs(store: Store, paths: Sequence[Location]) -> None:
    """Refuse to write in the store, over its inputs by any path, or over a user's NumPy file."""

    def exists(path: Location) -> bool:
        if is_inside(path.resolve(), store.path):
            raise InputError(f"{path} is inside the store. Write outside it.")
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file.")
        return path.is_file()

    is_existing = each(paths[0], exists, paths)
    existing = {identity(path): path for path in compress(paths, is_existing)}
    if not existing:
        return
    if clashes := [existing[key] for key in map(identity, inputs_of(store)) if key in existing]:
        raise InputError(
            f"This would overwrite the study's own {listing(clashes, 3)}. Write somewhere else."
        )
    for path in existing.values():
        if path.suffix == ".npz" and path.stat().st_size:
            _check_saved(path)


def inputs_of(store: Store) -> list[Location]:
    """Return the study's data files and tables."""
    return list(map(location, [*store.sheet["file"], *store.contents.attrs["tables_read"]]))


def _check_saved(path: Location) -> None:
    try:
        load_bundle(path)
    except InputError:
        raise InputError(
            f"{path} is kept, as it is not a file that this cytoscale can have saved. "
            "Move or delete it, or name another."
        ) from None


def identity(path: Location) -> tuple[int, int] | S3Path | None:
    """Return what all paths to one file share."""
    if isinstance(path, S3Path):
        return path
    try:
        status = path.stat()
    except OSError:  # gone, or in a colleague's private folder
        return None
    return status.st_dev, status.st_ino
