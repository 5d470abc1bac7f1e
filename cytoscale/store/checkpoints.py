"""What finished tasks returned, kept so that a rerun need not repeat them."""

import dataclasses
import pickle
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from itertools import count
from types import SimpleNamespace
from typing import Any, TypeVar

import msgpack
import numpy as np
import xxhash

from cytoscale.locations import Location, remove, write_whole

T = TypeVar("T")

_ARRAY, _TUPLE, _RECORD = range(3)  # codes of MessagePack extension types
_HASH_BYTES = 8  # a file starts with a hash of the rest


class Checkpoints:
    """Gives each graph of one run a folder for what its tasks return."""

    def __init__(self, folder: Location) -> None:
        self._folders = (folder / str(number) for number in count())

    def next_folder(self, *work: Any) -> Location:
        """Return the next graph's folder, emptied unless its results came from the same work.

        A fit that is repeated on another processor can differ, and two fits must not be mixed.
        """
        folder = next(self._folders)
        digest = _Digest.of(work)
        if recall(folder / "work") != [digest]:
            remove(folder)
            remember(folder / "work", digest)
        return folder


def once(file: Location, compute: Callable[[], T]) -> T:
    """Return what `compute` returns, from the file if it has finished before."""
    if earlier := recall(file):
        return earlier[0]
    result = compute()
    remember(file, result)
    return result


def remember(file: Location, value: Any) -> None:
    content = _packed(value)
    write_whole(file, [xxhash.xxh3_64_digest(content), content])


def recall(file: Location) -> list[Any]:
    """Return a list of the file's value; an empty one if the file is absent or damaged."""
    with suppress(FileNotFoundError):
        content = memoryview(file.read_bytes())
        if xxhash.xxh3_64_digest(content[_HASH_BYTES:]) == content[:_HASH_BYTES]:
            return [_unpacked(content[_HASH_BYTES:])]
    return []


# Stores are shared, so unlike a pickle this can build nothing but our own plain records.
def _packed(value: Any) -> bytes:
    return msgpack.packb(value, default=_extension, strict_types=True)


def _unpacked(content: Any) -> Any:
    return msgpack.unpackb(content, ext_hook=_from_extension, strict_map_key=False)


def _extension(value: Any) -> msgpack.ExtType:
    kind = type(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        scalar = isinstance(value, np.generic)
        parts = [value.dtype.str, list(value.shape), scalar, value.tobytes()]
        return msgpack.ExtType(_ARRAY, _packed(parts))
    if kind is tuple:
        return msgpack.ExtType(_TUPLE, _packed(list(value)))
    fields = {name: getattr(value, name) for name in _fields(kind)}
    return msgpack.ExtType(_RECORD, _packed([kind.__module__, kind.__name__, fields]))


def _from_extension(code: int, content: bytes) -> Any:
    parts = _unpacked(content)
    if code == _ARRAY:
        dtype, shape, scalar, values = parts
        array = np.frombuffer(values, dtype).reshape(shape).copy()
        return array[()] if scalar else array
    if code == _TUPLE:
        return tuple(parts)
    module, name, fields = parts
    kind = getattr(import_module(module), name) if _is_ours(module) else object
    return kind(**{field: fields[field] for field in _fields(kind)})


def _is_ours(module: str) -> bool:
    return module.startswith("cytoscale.") and "__" not in module


def _fields(kind: Any) -> list[str]:
    if _is_ours(kind.__module__) and dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind) if field.init]
    if _is_ours(kind.__module__) and issubclass(kind, tuple):
        return list(kind._fields)
    raise TypeError(f"A task's result cannot hold a {kind.__name__}.")


class _Digest(pickle.Pickler):
    """A hash by value: what is computed and what is recalled differ in identity and layout."""

    @classmethod
    def of(cls, value: Any) -> str:
        digest = xxhash.xxh3_128()
        pickler = cls(SimpleNamespace(write=digest.update))
        pickler.fast = True  # no memo, which goes by identity
        pickler.dump(value)
        return digest.hexdigest()

    def reducer_override(self, value: Any) -> Any:
        if not dataclasses.is_dataclass(type(value)):
            return NotImplemented
        # By its fields alone, whatever it has cached since.
        return type(value), tuple(getattr(value, field.name) for field in dataclasses.fields(value))

    def persistent_id(self, value: Any) -> int | str | None:
        if isinstance(value, set | frozenset):  # whose order differs between processes
            return " ".join(sorted(map(self.of, value)))
        if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
            layout_hash = xxhash.xxh3_64_intdigest(f"{value.dtype.str}{value.shape}".encode())
            return xxhash.xxh3_64_intdigest(np.ravel(value).view(np.uint8).data, seed=layout_hash)
        return None
