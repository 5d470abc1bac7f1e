"""Receipts, by which a file that cytoscale wrote is told from one that a user wrote or edited.

Each file has its own, so that workers, and exports that run side by side, need no lock.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import xxhash

from cytoscale.errors import InputError
from cytoscale.locations.files import Location, replacing, stamp_of, write_whole

RECEIPTS = ".cytoscale-receipts"
READ_BYTES = 1 << 18
S3_READ_BYTES = 16 << 20  # each read is a request


class Receipt(NamedTuple):
    """What a file holds. All but `hashes` is for an export to find its outdated files."""

    store: str = ""  # a hash of the relative path from the file's folder to the store
    format: str = ""
    sample: str = ""
    result: str = ""
    events: str = ""  # a hash of the sample's events, or else of the cohort's
    hashes: tuple[str, ...] = ()  # of the content; several while the file is being replaced


def receipt_path(path: Location) -> Location:
    return path.parent / RECEIPTS / f"{path.name}.json"


def on_record(folder: Location) -> set[Location]:
    """Return the folder's files that have a receipt, whether or not they are still there."""
    return {folder / file.stem for file in (folder / RECEIPTS).glob("*.json")}


def read_receipt(path: Location) -> Receipt:
    """Return a file's receipt; a blank one if it is absent or damaged."""
    try:
        return Receipt(**json.loads(receipt_path(path).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return Receipt()


def content_hash(path: Location) -> str:
    digest = xxhash.xxh3_128()
    size = READ_BYTES if isinstance(path, Path) else S3_READ_BYTES
    with path.open("rb") as file:
        while part := file.read(size):
            digest.update(part)
    return digest.hexdigest()


def why_kept(path: Location, receipt: Receipt) -> str:
    """Say why a file must not be replaced or removed; "" if nothing would be lost."""
    stamp = stamp_of(path)
    if not stamp:
        return "is not a regular file" if os.path.lexists(str(path)) else ""
    size = stamp[0]
    if size == 0:
        return ""
    if not receipt.hashes:
        return "is not on record as a file that cytoscale wrote"
    return "" if content_hash(path) in receipt.hashes else "has been edited since it was written"


class Claim(NamedTuple):
    """A file that is to be written."""

    path: Location
    receipt: Receipt = Receipt()
    checked: list[int] | None = None  # the stamp of what was found there and may be replaced
    scratch: Location | None = None

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a local file, which is put in place with a receipt once it is whole."""
        with replacing(self.path, self.scratch) as local:
            yield local
            new_hash = content_hash(local)
            earlier = read_receipt(self.path)
            if stamp_of(self.path) != self.checked:
                self._check(earlier._replace(hashes=(*earlier.hashes, new_hash)))
            # A kill may leave either file, so the receipt covers both until one has won.
            self._record(*earlier.hashes, new_hash)
        if earlier.hashes:
            self._record(new_hash)

    def _check(self, receipt: Receipt) -> None:
        if why_kept(self.path, receipt):
            raise InputError(
                f"{self.path} is kept: cytoscale has no record of writing it, or it has been "
                "edited since. Move or delete it, or write somewhere else."
            )

    def _record(self, *hashes: str) -> None:
        content = json.dumps(self.receipt._replace(hashes=hashes)._asdict())
        write_whole(receipt_path(self.path), [content.encode()], self.scratch)
