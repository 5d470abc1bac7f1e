"""What a store remembers of each sample's file, so that it can be written again without it."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from cytoscale.file_keywords import Keywords
from cytoscale.store.bundles import fingerprint
from cytoscale.store.layout import RESULTS

ORIGINS = f"{RESULTS}/ingest.origins.json"
OWN_FIELDS = ("path", "part", "stamp", "listed_in", "repairs")  # that no two files need share


class Origin(NamedTuple):
    """One sample's source. Its lists may be shared with other samples, so must not be changed."""

    path: str
    part: int | str  # an FCS file's data set, or a sample's name in a file of several
    stamp: list[int]  # the file's size and version
    listed_in: str  # the sheet, folder or file that was given to ingest
    keywords: Keywords
    channels: list[list]  # [name, label, range] in the file's order
    columns: list[int]  # each channel's place along the cube's `marker`
    # [channel names, rows] of the matrix that ingest undid, then the method unless it is inversion
    applied: list | None
    repairs: list[str]
    # [keywords, channels] of the file itself, if the fields above describe its unmixed dyes
    raw_header: list | None = None

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Origin":
        origin = cls(**fields)
        raw = origin.raw_header
        return origin._replace(
            keywords=Keywords.of(origin.keywords), raw_header=raw and [Keywords.of(raw[0]), raw[1]]
        )

    def as_json(self) -> dict[str, Any]:
        raw = self.raw_header
        plain = {"keywords": dict(self.keywords), "raw_header": raw and [dict(raw[0]), raw[1]]}
        return self._asdict() | plain

    @property
    def address(self) -> tuple[str, int | str]:
        return self.path, self.part

    def as_measured(self) -> "Origin":
        """Return the origin of the file's own values, with their places in the file as columns."""
        keywords, channels = self.raw_header or (self.keywords, self.channels)
        columns = list(range(len(channels)))
        return self._replace(
            keywords=keywords, channels=channels, columns=columns, applied=None, raw_header=None
        )

    def reads_as(self, other: "Origin") -> bool:
        """Tell whether two origins at one address give the same events."""
        return self.stamp == other.stamp and self.applied == other.applied


def encode_origins(origins: Mapping[str, Origin]) -> bytes:
    """Write out the first of the samples that are alike, and of the others only what differs."""
    first_samples: dict[str, str] = {}
    entries = {}
    for sample, origin in origins.items():
        first = first_samples.setdefault(_kind(origin), sample)
        if first == sample:
            entries[sample] = origin.as_json()
        else:
            entries[sample] = {"like": first, **_differences(origin, origins[first])}
    return json.dumps(entries).encode()


def decode_origins(content: bytes) -> dict[str, Origin]:
    origins: dict[str, Origin] = {}
    for sample, fields in json.loads(content, object_hook=_compacted).items():
        if "like" in fields:
            origins[sample] = _with_differences(origins[fields["like"]], fields)
        else:
            origins[sample] = Origin.from_json(fields)
    return origins


def _compacted(fields: dict[str, Any]) -> dict[str, Any]:
    """Shrink keywords as they are parsed, as there may be many samples that are like no other."""
    if isinstance(fields.get("channels"), list):
        fields["keywords"] = Keywords.of(fields["keywords"])
    return fields


def _kind(origin: Origin) -> str:
    """Return a hash of what samples that are alike have in common."""
    raw = origin.raw_header and [list(origin.raw_header[0]), origin.raw_header[1]]
    return fingerprint(
        [list(origin.keywords), origin.channels, origin.columns, origin.applied, raw]
    )


def _differences(origin: Origin, first: Origin) -> dict[str, Any]:
    own = {name: getattr(origin, name) for name in OWN_FIELDS}
    fields = {name: value for name, value in own.items() if value != getattr(first, name)}
    fields["keywords"] = origin.keywords.changes_from(first.keywords)
    if origin.raw_header and first.raw_header:
        fields["raw_keywords"] = origin.raw_header[0].changes_from(first.raw_header[0])
    return fields


def _with_differences(first: Origin, fields: dict[str, Any]) -> Origin:
    own = {name: fields[name] for name in OWN_FIELDS if name in fields}
    own["keywords"] = first.keywords.changed(fields["keywords"])
    if first.raw_header:
        keywords, channels = first.raw_header
        own["raw_header"] = [keywords.changed(fields["raw_keywords"]), channels]
    return first._replace(**own)
