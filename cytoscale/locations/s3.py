"""An s3:// URL that answers to the part of `pathlib.Path` that cytoscale uses."""

import io
import math
import posixpath
import re
import zlib
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple

from cytoscale.errors import InputError
from cytoscale.locations.bucket import RefusedError, request, resending

HEADER_BYTES = 1 << 16  # one request then covers most files' headers
PART_BYTES = 16 << 20  # of an upload
MOST_PARTS = 10_000  # S3's limit


class Status(NamedTuple):
    st_size: int
    st_mtime_ns: int
    version: int  # changes with the content; the time has whole seconds only

    @classmethod
    def of(cls, metadata: Any) -> "Status":
        changed = int(metadata["last_modified"].timestamp()) * 10**9
        return cls(metadata["size"], changed, zlib.crc32(str(metadata["e_tag"]).encode()))


@dataclass(frozen=True, order=True)
class S3Path:
    """An object, or a folder of the objects whose keys go on from it with a slash."""

    bucket: str
    key: str

    @classmethod
    def parse(cls, rest: str) -> "S3Path":
        """Read what follows s3://."""
        bucket, _, key = rest.partition("/")
        # The URL is not repeated, as it may hold a password.
        if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII):
            raise InputError(
                "An S3 URL must be s3://BUCKET/PATH. Give credentials in AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, and the server in AWS_ENDPOINT_URL."
            )
        return cls(bucket, "") / key

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}".rstrip("/")

    def __truediv__(self, name: str) -> "S3Path":
        return S3Path(self.bucket, posixpath.normpath(f"/{self.key}/{name}").strip("/"))

    @property
    def name(self) -> str:
        return self._pure.name

    @property
    def stem(self) -> str:
        return self._pure.stem

    @property
    def suffix(self) -> str:
        return self._pure.suffix

    @property
    def parent(self) -> "S3Path":
        return self / ".."

    def is_relative_to(self, other: Any) -> bool:
        return isinstance(other, S3Path) and self._pure.is_relative_to(other._pure)

    def relative_to(self, other: Any) -> PurePosixPath:
        return self._pure.relative_to(other._pure)

    def resolve(self) -> "S3Path":
        return self

    absolute = resolve

    def mkdir(self, **_: Any) -> None:
        """Do nothing: a folder exists while it has objects."""

    def stat(self) -> Status:
        if not self.key:
            raise FileNotFoundError(f"{self} is a bucket")
        try:
            with self._request() as bucket:
                return Status.of(bucket.head(self.key))
        except RefusedError:
            # An answer to HEAD has no body, so only another request can learn the reason.
            with self._request() as bucket:
                bucket.get_range(self.key, start=0, end=1)
            raise

    def is_file(self) -> bool:
        try:
            self.stat()
        except FileNotFoundError:
            return False
        return True

    def is_dir(self) -> bool:
        with self._request() as bucket:
            return bool(next(iter(bucket.list(self.key or None, chunk_size=1)), None))

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def objects(self) -> dict[str, Status]:
        """Return every object below this folder, by its relative path."""
        with self._request() as bucket:
            found = bucket.list(self.key or None).collect()
        return {
            metadata["path"][len(self.key) :].lstrip("/"): Status.of(metadata) for metadata in found
        }

    def glob(self, pattern: str) -> list["S3Path"]:
        first, _, rest = pattern.partition("/")
        with self._request() as bucket:
            found = bucket.list_with_delimiter(self.key or None)
        keys = list(found["common_prefixes"])
        if not rest:
            keys += [metadata["path"] for metadata in found["objects"]]
        # A folder made in a web console is an empty object, which is listed as its own entry.
        keys = [key for key in keys if key != self.key and PurePosixPath(key).match(first)]
        paths = [S3Path(self.bucket, key) for key in keys]
        return [inner for path in paths for inner in path.glob(rest)] if rest else paths

    def rglob(self, pattern: str) -> list["S3Path"]:
        return [self / name for name in self.objects() if PurePosixPath(name).match(pattern)]

    def open(self, _mode: str = "rb") -> BinaryIO:
        """Open the object for reading by ranges."""
        return io.BufferedReader(_RangeReader(self, self.stat().st_size), HEADER_BYTES)

    def read_bytes(self) -> bytes:
        return self.read_tagged()[0]

    def read_range(self, start: int, length: int) -> bytes:
        with self._request() as bucket:
            return bytes(bucket.get_range(self.key, start=start, length=length))

    def read_tagged(self) -> tuple[bytes, str]:
        """Return the content, and the tag by which `write_bytes` can tell it has not changed."""
        with self._request() as bucket:
            found = bucket.get(self.key)
            tag = found.meta["e_tag"]
            return bytes(found.bytes()), tag

    def write_bytes(self, content: bytes, over: str | None = None) -> None:
        """Write the object. With `over`, only if it has that tag, or is absent for "".

        If the answer is lost, such a write can be refused although it was made.
        """

        def put(mode: str | dict[str, str]) -> None:
            with self._request(sending=len(content)) as bucket:
                bucket.put(self.key, content, mode=mode, use_multipart=False)

        if over is None:
            put("overwrite")
        else:
            resending(put, {"e_tag": over} if over else "create")

    def upload(self, file: Path) -> None:
        size = file.stat().st_size
        part = max(PART_BYTES, math.ceil(size / MOST_PARTS))
        with self._request(sending=min(size, part)) as bucket:
            bucket.put(self.key, file, chunk_size=part, max_concurrency=4)

    def rename(self, target: "S3Path") -> None:
        with self._request() as bucket:
            bucket.rename(self.key, target.key)

    def delete(self, names: Iterable[str]) -> None:
        """Delete these objects below this folder; "" is the object of its own name."""

        def delete_keys(keys: list[str]) -> None:
            with self._request() as bucket:
                bucket.delete(keys)

        resending(delete_keys, [(self / name).key for name in names])

    @property
    def _pure(self) -> PurePosixPath:
        return PurePosixPath(self.bucket, self.key)

    def _request(self, sending: int = 0) -> AbstractContextManager[Any]:
        return request(self.bucket, str(self), sending)


class _RangeReader(io.RawIOBase):
    def __init__(self, path: S3Path, size: int) -> None:
        self.path = path
        self.size = size
        self.position = 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self.position, io.SEEK_END: self.size}
        self.position = origins[whence] + offset
        return self.position

    def readinto(self, buffer: Any) -> int:
        end = min(self.position + len(buffer), self.size)
        if end <= self.position:
            return 0
        content = self.path.read_range(self.position, end - self.position)
        buffer[: len(content)] = content
        self.position += len(content)
        return len(content)
