"""What is done to a location in one way on a file system and in another on S3."""

import os
import re
import shutil
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias, TypeVar

from cytoscale.errors import InputError
from cytoscale.locations.s3 import S3Path, Status
from cytoscale.locations.spelling import from_text

Location: TypeAlias = Path | S3Path
AnyPath: TypeAlias = str | Location  # as a user gives it
T = TypeVar("T")

PARALLEL_REQUESTS = 16  # to S3, where a small request is mostly waiting


def location(given: Any) -> Location:
    """Return the path or the s3:// URL that the user gave."""
    if isinstance(given, S3Path):
        return given
    # One slash too: that is what is left of a URL that has been through `Path`.
    url = re.match(r"(?is)(?:s3://?|([a-z][a-z0-9+.-]+)://)(.*)", str(given))
    if url:
        other_scheme, rest = url.groups()
        if other_scheme:
            raise InputError(f"Cannot open a {other_scheme}:// URL. Give a path or an s3:// URL.")
        return S3Path.parse(rest)
    return Path(os.path.expanduser(from_text(os.fspath(given))))  # noqa: PTH111 (never raises)


def absolute(given: Any, folder: Location | None = None) -> Location:
    """Return a location in full, starting from `folder` if it is relative. Links stay links."""
    path = location(given)
    if isinstance(path, Path) and not path.is_absolute():
        path = (folder or Path()).absolute() / path.as_posix()
    return Path(os.path.normpath(path)) if isinstance(path, Path) else path


def is_inside(path: Location, folder: Location) -> bool:
    return isinstance(path, Path) == isinstance(folder, Path) and path.is_relative_to(folder)  # type: ignore[arg-type]


def relative(path: Location, folder: Location) -> str:
    """Return a location as a sheet in `folder` would name it."""
    if not is_inside(path, folder):
        return str(path)
    return path.relative_to(folder).as_posix()  # type: ignore[arg-type]


def stamp_of(given: Any) -> list[int]:
    """Return a file's size and version; nothing if there is no such file."""
    try:
        status = location(given).stat()
    except (OSError, ValueError):
        return []
    if isinstance(status, Status):
        return [status.st_size, status.version]
    return [status.st_size, status.st_mtime_ns] if stat.S_ISREG(status.st_mode) else []


def version_of(given: Any) -> list[int]:
    """Return a stamp that also changes when a file is swapped or edited under its old date.

    Unlike `stamp_of`, it differs between copies of a file, and may between two machines.
    """
    path = location(given)
    stamp = stamp_of(given)
    if not stamp or isinstance(path, S3Path):
        return stamp
    status = path.stat()
    return [*stamp, status.st_ctime_ns, status.st_ino]


def files_under(folder: Location) -> dict[str, os.stat_result | Status]:
    """Return every file below a folder, by its relative path."""
    if isinstance(folder, S3Path):
        return {**folder.objects()}
    paths = (f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names)
    start = len(str(folder)) + 1
    return {path[start:].replace(os.sep, "/"): os.stat(path) for path in paths}  # noqa: PTH116


def each(near: Location, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Map a function that handles small files; many at once if `near` is on S3."""
    if isinstance(near, Path):
        return list(map(function, items))
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        return list(pool.map(function, items))


def read_range(path: Location, start: int, length: int) -> bytes:
    """Read part of a file. A file that ends too soon gives fewer bytes."""
    if isinstance(path, S3Path):
        return path.read_range(start, length)
    with path.open("rb") as file:
        file.seek(start)
        return file.read(length)


def write_whole(path: Location, parts: Iterable[Any], scratch: Location | None = None) -> None:
    """Write buffers as one file that appears complete or not at all.

    A killed process may leave a part of it in `scratch`, by default the file's folder.
    """
    if isinstance(path, S3Path):
        path.write_bytes(b"".join(parts))
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = Path(str(scratch or path.parent), f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(parts)
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


@contextmanager
def replacing(path: Location, scratch: Location | None = None) -> Iterator[Path]:
    """Yield a local file of the same name, which replaces `path` once it is written whole."""
    parent = None
    if isinstance(path, Path):
        parent = Path(str(scratch or path.parent))
        parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=parent) as folder:
        partial = Path(folder, path.name)
        yield partial
        if isinstance(path, S3Path):
            path.upload(partial)
        else:
            partial.replace(path)


def move(source: Location, target: Location) -> None:
    """Move a file or a folder, if it is there. Repeating a move that was cut short finishes it."""
    if isinstance(source, S3Path) and isinstance(target, S3Path):
        # Empty objects are what some copying tools leave for folders.
        names = [name for name, status in source.objects().items() if status.st_size]
        if not names and source.is_file():
            names = [""]
        each(source, lambda name: (source / name).rename(target / name), names)
    elif source.is_dir() and target.is_dir():  # a dead run's worker has written to it again
        for name in files_under(source):
            move(source / name, target / name)
    elif source.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        Path(str(source)).replace(str(target))


def remove(path: Location) -> None:
    """Delete a file or a folder, if it is there."""
    if isinstance(path, S3Path):
        path.delete([*path.objects()] or [""])
    elif path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
