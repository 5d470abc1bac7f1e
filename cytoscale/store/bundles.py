"""A dataset as one file of plain arrays and JSON: a result, a template or a model."""

import io
import json
import weakref
import zipfile
import zlib
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import xarray as xr
import xxhash
from numpy.lib import format as npy
from numpy.typing import NDArray

from cytoscale.errors import InputError
from cytoscale.locations import Location, write_whole
from cytoscale.store.large_arrays import SLAB_BYTES, slabs_of, stored_array

FORMAT_VERSION = 2
HEADER = "header.npy"
FASTEST = 1  # of zlib's levels. The others gain little on runs of NaN, and nothing on the rest
TRIAL_BYTES = 2**15  # of an array, to see whether it compresses. A smaller one is left as it is
WORTH_COMPRESSING = 0.8  # of its size. Measured values alone come to about 0.9


def write_bundle(dataset: xr.Dataset, file: BinaryIO, compress: bool = False) -> str:
    """Write a dataset a little at a time. Return a hash of it that no compression changes."""
    header = xr.Variable((), json.dumps(_header_of(dataset)).encode())
    entries = dict(zip(_entry_names(dataset.variables), dataset.variables.values(), strict=True))
    digest = xxhash.xxh3_64()
    with zipfile.ZipFile(file, "w", compresslevel=FASTEST) as archive:
        for name, variable in {HEADER: header, **entries}.items():
            parts = _npy_parts(variable)
            description = next(parts)
            first = next(parts, b"")
            is_deflated = compress and _compresses(first)
            archive.compression = zipfile.ZIP_DEFLATED if is_deflated else zipfile.ZIP_STORED
            with archive.open(name, "w", force_zip64=True) as entry:
                for part in chain([description, first], parts):
                    entry.write(part)
                    digest.update(part)
    return digest.hexdigest()


def _npy_parts(variable: xr.Variable) -> Iterator[bytes]:
    """Yield the description with which an .npy file starts, and then its values."""
    if variable.dtype.kind in "OT" or not variable.ndim:
        variable = xr.Variable(variable.dims, _plain(variable))
    fields = {"descr": variable.dtype.str, "fortran_order": False, "shape": variable.shape}
    description = io.BytesIO()
    npy.write_array_header_1_0(description, fields)
    yield description.getvalue()
    parts = slabs_of(variable.shape, variable.dtype) if variable.ndim else [...]
    for part in parts:
        yield np.asarray(variable[part], variable.dtype).tobytes()


def _compresses(content: bytes) -> bool:
    if len(content) < TRIAL_BYTES:
        return False
    return len(zlib.compress(content[:TRIAL_BYTES], FASTEST)) < WORTH_COMPRESSING * TRIAL_BYTES


def encode_bundle(dataset: xr.Dataset, compress: bool = False) -> bytes:
    content = io.BytesIO()
    write_bundle(dataset, content, compress)
    return content.getvalue()


def read_bundle(file: BinaryIO, path: Location, lazy: Collection[str] = ()) -> xr.Dataset:
    """Return the dataset in a file, which is closed as soon as nothing needs it.

    The `lazy` variables stay in the file, and are read at each use.
    """
    archive = zipfile.ZipFile(file)
    weakref.finalize(archive, file.close)
    header = json.loads(_whole(archive, HEADER).item())
    check_format(header["format"], path)
    dimensions = header["variables"]
    variables = {}
    for name, entry_name in zip(dimensions, _entry_names(dimensions), strict=True):
        read = _unread if name in lazy else _whole
        variables[name] = dimensions[name], read(archive, entry_name)
    return xr.Dataset(variables, attrs=header["attrs"]).set_coords(header["coords"])


def _whole(archive: zipfile.ZipFile, entry_name: str) -> NDArray:
    with archive.open(entry_name) as entry:
        return npy.read_array(entry, allow_pickle=False)


def _unread(archive: zipfile.ZipFile, entry_name: str) -> Any:
    with archive.open(entry_name) as entry:
        npy.read_magic(entry)
        shape, is_transposed, dtype = npy.read_array_header_1_0(entry)
        values = _Values(archive, entry_name, start=entry.tell())
    if is_transposed:  # as release 0.1.0 may have written it
        return _whole(archive, entry_name)
    return stored_array(values.read_at, shape, dtype)


class _Values:
    """An array's bytes, which can only be decompressed from their start.

    This never seeks: Python 3.12.0 to 3.13.1 lose their place if several entries are open.
    """

    def __init__(self, archive: zipfile.ZipFile, entry_name: str, start: int) -> None:
        self._open = partial(archive.open, entry_name)
        self._entry = self._open()
        self._start = start

    def read_at(self, offset: int, length: int) -> bytes:
        position = self._start + offset
        if position < self._entry.tell():
            self._entry = self._open()
        for skipped in range(self._entry.tell(), position, SLAB_BYTES):
            self._entry.read(min(SLAB_BYTES, position - skipped))
        return self._entry.read(length)


def _entry_names(variables: Collection) -> list[str]:
    return [f"arr_{index}.npy" for index in range(len(variables))]


def save_bundle(dataset: xr.Dataset, path: Location) -> None:
    """Write the dataset, replacing the file only once it is complete."""
    if path.suffix != ".npz" and path.exists() and not _is_bundle(path):
        raise InputError(f"{path} is another kind of file, so it is kept. Name a new .npz file.")
    write_whole(path, [encode_bundle(dataset)])


def _is_bundle(path: Location) -> bool:
    try:
        load_bundle(path)
    except InputError:
        return False
    return True


def load_bundle(path: Location) -> xr.Dataset:
    try:
        return decode_bundle(path.read_bytes(), path)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None


def decode_bundle(content: bytes, path: Location) -> xr.Dataset:
    try:
        return read_bundle(io.BytesIO(content), path)
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, RuntimeError):
        raise InputError(
            f"{path} is damaged, or was not written by cytoscale. Save it again with --out."
        ) from None


def check_format(version: int, path: Location) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this cytoscale reads up to {FORMAT_VERSION}. "
            "Upgrade cytoscale."
        )


def fingerprint(content: Any) -> str:
    """Return a hash of a dataset, or of anything that JSON can hold."""
    is_dataset = isinstance(content, xr.Dataset)
    header = _header_of(content) if is_dataset else content
    digest = xxhash.xxh3_128(json.dumps(header, sort_keys=True).encode())
    for variable in content.variables.values() if is_dataset else ():
        digest.update(_plain(variable).tobytes())
    return digest.hexdigest()


def _header_of(dataset: xr.Dataset) -> dict[str, Any]:
    return {
        "format": FORMAT_VERSION,
        "variables": {name: variable.dims for name, variable in dataset.variables.items()},
        "coords": sorted(map(str, dataset.coords)),
        "attrs": dataset.attrs,
    }


def _plain(variable: xr.Variable) -> NDArray:
    array = variable.to_numpy()
    return array.astype(str) if array.dtype.kind in "OT" else array
