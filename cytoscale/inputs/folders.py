"""The data files below a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from cytoscale.inputs.sources import DATA_SUFFIXES
from cytoscale.locations import Location, relative
from cytoscale.locations.receipts import on_record


def data_files(folder: Location) -> tuple[list[Location], list[str]]:
    """Return the visible data files, through links too, and a note on each place not searched."""
    notes: list[str] = []
    paths = _files_on_disk(folder, notes) if isinstance(folder, Path) else folder.rglob("*")
    found: list[Location] = [
        path for path in paths if _is_data(path) and "/." not in f"/{relative(path, folder)}"
    ]
    return sorted(found), notes


def without_exports(files: list[Location], top: Location) -> tuple[list[Location], list[str]]:
    """Leave out what was exported to subfolders, unless the folder holds nothing but exports."""
    folders = {file.parent for file in files}
    exported = {file for folder in folders for file in on_record(folder)}
    if exported.issuperset(files):
        return files, []
    skipped = {file for file in exported.intersection(files) if file.parent != top}
    notes = [
        f"Skipped cytoscale's exports in {folder}. To read them, list them in a sheet."
        for folder in sorted({file.parent for file in skipped})
    ]
    return [file for file in files if file not in skipped], notes


def _is_data(path: Location) -> bool:
    return path.suffix.lower() in DATA_SUFFIXES


def _files_on_disk(top: Path, notes: list[str]) -> Iterator[Path]:
    def unreadable(error: OSError) -> None:
        notes.append(f"Skipped the folder {error.filename}: {error.strerror}.")

    searched: dict[Path, Path] = {}  # each real folder, and the path that led to it
    # Links wait their turn, so that a folder which is reached both ways keeps its own name.
    starts = [top]
    for start in starts:
        for parent, subfolders, names in os.walk(start, onerror=unreadable):
            folder = Path(parent)
            first = searched.setdefault(folder.resolve(), folder)
            if first != folder:
                notes.append(f"Skipped {folder}, which is the same folder as {first}.")
                subfolders.clear()
                continue
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            for link in filter(os.path.islink, (folder / name for name in subfolders)):
                if any(above.resolve().is_relative_to(link.resolve()) for above in (top, folder)):
                    notes.append(f"Skipped {link}, which links back to a folder above it.")
                else:
                    starts.append(link)
            for path in (folder / name for name in sorted(names) if not name.startswith(".")):
                # A data file that is gone is the sheet's to report, as the store may hold it.
                if _is_data(path) or os.path.exists(path):  # noqa: PTH110 (never raises)
                    yield path
                else:
                    notes.append(f"Skipped {path}, which leads to nothing that can be opened.")
