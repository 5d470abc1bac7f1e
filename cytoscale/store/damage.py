"""Finding lost and corrupt files."""

import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import xxhash

from cytoscale.locations import Location, each, files_under
from cytoscale.store.arrays import Block, CellArray
from cytoscale.store.layout import DAMAGED

READ_BYTES = 2**20
FOREIGN = "foreign"  # the note on a sample whose chunks are sound, but not its own


class Damage(NamedTuple):
    path: str  # below the store
    fault: str
    sample: str = ""


def file_hash(content: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(content)


def hash_of_open(file: BinaryIO) -> str:
    """Return the `file_hash` of a file that may be too large to hold, and rewind it."""
    digest = xxhash.xxh3_64()
    while part := file.read(READ_BYTES):
        digest.update(part)
    file.seek(0)
    return digest.hexdigest()


def open_whole(path: Location) -> BinaryIO:
    """Open a file of which all will be read, and which may be moved or replaced meanwhile."""
    if isinstance(path, Path) and os.name != "nt":  # Windows cannot move an open file
        return path.open("rb")
    return io.BytesIO(path.read_bytes())


def damaged_files(store: Location, hashes: Mapping[str, str]) -> list[Damage]:
    """Check small files against their recorded hashes."""

    def fault(path: str) -> str:
        try:
            with open_whole(store / path) as file:
                found = hash_of_open(file)
        except FileNotFoundError:
            return "is missing"
        return "" if found == hashes[path] else "is corrupt"

    faults = zip(hashes, each(store, fault, hashes), strict=True)
    return [Damage(path, found) for path, found in faults if found]


def damaged_chunks(array: CellArray, block: Block, keys: Sequence[str] = ()) -> list[Damage]:
    """Read some of a block's chunks, by default all, and check them."""
    faults = {key: array.fault(key) for key in keys or array.keys(block)}
    found = []
    for key, fault in faults.items():
        if fault:
            array.note_damage(key)
            found.append(Damage(f"{array.path.name}/{key}", fault, block.sample))
    return found


def foreign_chunks(array: CellArray, sample: str, position: int) -> Damage:
    """Note that a sample's place holds other cells, as a copy that mixes two stores leaves it."""
    array.note_damage(f"c/{position}/{FOREIGN}")
    return Damage(f"{array.path.name}/c/{position}", "holds other cells", sample)


def suspected_damage(array: CellArray, blocks: Sequence[Block], written: int) -> list[Damage]:
    """Check the chunks that are absent, empty, newer than `written` or noted as bad.

    A listing shows these, whereas reading every chunk would take as long as many verbs do.
    """
    listed = files_under(array.path)
    noted = files_under(array.path.parent / DAMAGED / array.path.name)
    sound = {
        key for key, status in listed.items() if status.st_size and status.st_mtime_ns <= written
    }

    def check(block: Block) -> list[Damage]:
        if f"c/{block.position}/{FOREIGN}" in noted:
            return [foreign_chunks(array, block.sample, block.position)]
        keys = [key for key in array.keys(block) if key not in sound or key in noted]
        return damaged_chunks(array, block, keys) if keys else []

    return [damage for found in each(array.path, check, blocks) for damage in found]
