"""A chunk's bytes, as Zarr's codecs `zstd` and `crc32c` define them."""

from typing import Any

import google_crc32c
import numpy as np
from numcodecs import zstd
from numpy.typing import NDArray

CHECKSUM_BYTES = 4
# Levels of Zstandard. The first saves a tenth to a third of measured values, and takes as long as
# reading them at 200 MB/s. The second is little more than a copy, which drops only the padding.
COMPACT = 1
QUICK = -1000
ZSTD_MAGIC = bytes.fromhex("28b52ffd")
SINGLE_SEGMENT = 0x20


def checksum(content: Any) -> bytes:
    value = google_crc32c.value(np.frombuffer(content, np.uint8))
    return value.to_bytes(CHECKSUM_BYTES, "little")


def checked(content: Any) -> memoryview | None:
    """Return what comes before the checksum at the end, or None if that does not match."""
    whole = memoryview(content)
    body = whole[:-CHECKSUM_BYTES]
    return body if len(body) and checksum(body) == whole[-CHECKSUM_BYTES:] else None


def encode(values: NDArray, level: int | None) -> list[Any]:
    """Return the parts of a file of contiguous values, compressed if there is a level."""
    body = values.data.cast("B") if level is None else zstd.compress(values, level)
    return [body, checksum(body)]


def decode_into(content: bytes, is_compressed: bool, values: NDArray) -> bool:
    """Fill a contiguous array from a file's content, and tell whether that was sound."""
    body = checked(content)
    if body is None or (_size_of_frame(body) if is_compressed else len(body)) != values.nbytes:
        return False
    if is_compressed:
        zstd.decompress(body, values)
    else:
        values.data.cast("B")[:] = body
    return True


def _size_of_frame(frame: memoryview) -> int | None:
    """Return how many bytes a Zstandard frame holds, by its header (RFC 8878, section 3.1.1.1).

    The library would fill only part of an array from another array's shorter chunk.
    """
    if frame[:4] != ZSTD_MAGIC:
        return None
    width = 1 << (frame[4] >> 6)
    start = 5 if frame[4] & SINGLE_SEGMENT else 6
    size = int.from_bytes(frame[start : start + width], "little")
    return size + 256 if width == 2 else size
