"""The root document, which lists a store's arrays and results.

It is kept twice. Zarr's readers use `zarr.json`, which they may also rewrite; cytoscale trusts its
own copy, the catalogue.
"""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from cytoscale.errors import InputError, StoreError
from cytoscale.locations import Location, files_under
from cytoscale.store.bundles import FORMAT_VERSION, check_format, decode_bundle
from cytoscale.store.damage import file_hash
from cytoscale.store.layout import CATALOGUE, METADATA, RAW_ARRAY, bundle_of
from cytoscale.store.origins import ORIGINS
from cytoscale.store.records import INGEST, Record
from cytoscale.store.sheet import coordinates_attribute

OWN_ATTRIBUTES = ("cytoscale", "coordinates")
Document = dict[str, Any]


class Additions(NamedTuple):
    """What other programs have added to the root."""

    attributes: Document
    arrays: dict[str, Document]


class Root(NamedTuple):
    """The root group's metadata. Writing it is what makes a result exist."""

    records: dict[str, Record]
    arrays: dict[str, Document]  # each array's Zarr metadata
    coordinates: str

    @classmethod
    def read(cls, store: Location) -> "Root":
        root = _parsed(store / CATALOGUE) or _parsed(store / METADATA) or _rebuilt(store)
        if not root and (store / METADATA).is_file():
            raise StoreError(
                f"{store / METADATA} is damaged, or belongs to another program's Zarr data. "
                "Check the path, or ingest into a new store."
            )
        return root or cls({}, {}, "")

    @property
    def is_interim(self) -> bool:
        """Tell whether some arrays are hidden, as they are while a result is published."""
        return any(
            name not in self.arrays for record in self.records.values() for name in record.arrays
        )

    def encoded(self, added: Additions | None = None) -> bytes:
        added = added or Additions({}, {})
        results = {result: record._asdict() for result, record in self.records.items()}
        document = {
            "zarr_format": 3,
            "node_type": "group",
            "attributes": {
                "cytoscale": {"format": FORMAT_VERSION, "results": results},
                "coordinates": self.coordinates,
                **added.attributes,
            },
            "consolidated_metadata": {
                "kind": "inline",
                "must_understand": False,
                "metadata": dict(sorted((added.arrays | self.arrays).items())),
            },
        }
        return json.dumps(document).encode()

    def additions(self, store: Location) -> Additions:
        document = read_document(store / METADATA)
        attributes = document.get("attributes", {})
        listed = (document.get("consolidated_metadata") or {}).get("metadata", {})
        return Additions(
            {name: value for name, value in attributes.items() if name not in OWN_ATTRIBUTES},
            {
                name: metadata
                for name, metadata in listed.items()
                if name not in self.arrays and not _is_our_cell_array(metadata)
            },
        )

    def is_taken(self, store: Location, name: str) -> bool:
        """Tell whether another program has put something in the store under this name."""
        if name in self.arrays or _is_our_cell_array(read_document(store / name / METADATA)):
            return False
        return any(file.st_size for file in files_under(store / name).values())


def read_document(path: Location) -> Document:
    """Return a file of Zarr metadata; nothing if it is absent or damaged."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        document = json.loads(path.read_bytes())
        if isinstance(document, dict) and "node_type" in document:
            if ours := document.get("attributes", {}).get("cytoscale"):
                check_format(ours.get("format", 0), path)
            return document
    return {}


def _is_our_cell_array(metadata: Document) -> bool:
    """Recognise an array that has lost its record by its checksum, which few writers add."""
    codecs = [codec["name"] for codec in metadata.get("codecs", [])]
    return codecs in (["bytes", "zstd", "crc32c"], ["bytes", "crc32c"])


def _parsed(path: Location) -> Root | None:
    document = read_document(path)
    with suppress(KeyError, TypeError):
        results = document["attributes"]["cytoscale"]["results"]
        return Root(
            {result: Record(**record) for result, record in results.items()},
            document["consolidated_metadata"]["metadata"],
            document["attributes"]["coordinates"],
        )
    return None


def _rebuilt(store: Location) -> Root | None:
    """With both copies lost, recover the cells. Every other result can be computed again."""
    with suppress(FileNotFoundError, NotADirectoryError, InputError):
        files = {path: (store / path).read_bytes() for path in (bundle_of(INGEST), ORIGINS)}
        contents = decode_bundle(files[bundle_of(INGEST)], store)
        names = [RAW_ARRAY, *map(str, contents.coords), "n_cells"]
        arrays = {name: read_document(store / name / METADATA) for name in names}
        hashes = {path: file_hash(content) for path, content in files.items()}
        record = Record("", {}, {}, names, "", {}, hashes)
        if all(arrays.values()):
            return Root({INGEST: record}, arrays, coordinates_attribute(contents))
    return None
