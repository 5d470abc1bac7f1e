"""Finding a sheet's files, and the samples and default names that they give."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from contextlib import suppress

import pandas as pd

from cytoscale.errors import MAX_PROBLEMS_SHOWN, InputError
from cytoscale.inputs import typed_text
from cytoscale.inputs.h5ad import h5ad_samples, is_h5ad
from cytoscale.inputs.sheet import Sheet, locate
from cytoscale.inputs.sources import DATA_SUFFIXES
from cytoscale.locations import Location, each, relative, stamp_of
from cytoscale.locations.spelling import as_name
from cytoscale.wording import suggestion


def _near_file(path: Location, folder: Location) -> str:
    """Suggest a file from where the path points, or else from the sheet's folder and its own."""
    nearby = path.parent.glob("*") if path.parent.is_dir() else folder.glob("*/*")
    files = [file for file in (*folder.glob("*"), *nearby) if file.suffix.lower() in DATA_SUFFIXES]
    namesakes = [file for file in files if file.name.casefold() == path.name.casefold()]
    if namesakes:
        return f" Did you mean {relative(namesakes[0], folder)!r}?"
    return suggestion(relative(path, folder), (relative(file, folder) for file in files))


def unfold_anndata(sheet: Sheet) -> None:
    """Give each sample of an AnnData file a row, with obs filling the cells left blank."""
    typed = sheet.samples.to_dict("index")
    if not any(is_h5ad(locate(row["file"], sheet.folder)) for row in typed.values()):
        return
    rows = {}
    unused_numbers = itertools.count(max(typed) + 1)
    for number, row in typed.items():
        path = locate(row["file"], sheet.folder)
        in_file = {}
        if is_h5ad(path) and (stamp := stamp_of(path)):
            sheet.stamps.setdefault(str(path), stamp)
            # A refusal is reported with the others, when the headers are read.
            with suppress(InputError):
                in_file = h5ad_samples(path)
        named = typed_text.tidy(row.get("sample", ""))
        names = [named] if named and len(in_file) > 1 else list(in_file)
        for name in names or [""]:
            key = next(unused_numbers) if number in rows else number
            known = {"sample": name, **in_file[name].group.cells} if name in in_file else {}
            rows[key] = row | {column: row.get(column) or cell for column, cell in known.items()}
            sheet.typed_in[key] = number
            if is_h5ad(path):
                sheet.parts[key] = name
    sheet.samples = pd.DataFrame(list(rows.values()), list(rows), dtype=object).fillna("")


def find_files(sheet: Sheet, remembered: Container[str]) -> list[Location]:
    """Make `file` absolute, or blank if it is not there; return the paths as they were meant."""
    paths = [locate(cell, sheet.folder) for cell in sheet.samples["file"]]
    files = []
    stamps = each(paths[0], stamp_of, paths)
    for (row, cell), path, stamp in zip(sheet.samples["file"].items(), paths, stamps, strict=True):
        if stamp:
            sheet.stamps.setdefault(str(path), stamp)
        found = stamp or str(path) in remembered
        if not cell:
            sheet.problems.append((row, "no file is named. Name one or delete the row."))
        elif not found:
            shown = len(sheet.problems) < MAX_PROBLEMS_SHOWN and len(cell) < 255
            cure = _near_file(path, sheet.folder) if shown else ""
            cure = cure or f" Relative paths start from {sheet.folder}."
            sheet.problems.append((row, f"there is no file {cell!r}.{cure}"))
        files.append(str(path) if found else "")
    # Pandas 3's own type for text cannot hold a name that is not UTF-8.
    sheet.samples["file"] = pd.Series(files, sheet.samples.index, dtype=object)
    return paths


def default_names(paths: list[Location], data_sets: Iterable[str]) -> list[str]:
    """Name samples by stem, adding folders, suffix or data set only where stems collide."""
    keys = list(zip(paths, data_sets, strict=True))
    by_stem = defaultdict(set)
    for path, data_set in keys:
        # A suffix such as .001 or .B08 is all that tells some instruments' files apart.
        stem = path.stem if path.suffix.lower() in DATA_SUFFIXES else path.name
        by_stem[stem].add((path, data_set))
    names = {}
    for stem, group in by_stem.items():
        folders = {path: re.split(r"[\\/]+", str(path.parent)) for path, _ in group}
        levels = zip(*folders.values(), strict=False)
        common_levels = itertools.takewhile(lambda level: len(set(level)) == 1, levels)
        shared = len(list(common_levels))
        suffixes = Counter(path.parent for path in {path for path, _ in group})
        uses = Counter(path for path, _ in group)
        for path, data_set in group:
            parts = [*folders[path][shared:], stem]
            if suffixes[path.parent] > 1:
                parts.append(path.suffix[1:])
            if uses[path] > 1:
                parts.append(data_set or "1")
            names[path, data_set] = as_name("_".join(parts))
    return [names[key] for key in keys]
