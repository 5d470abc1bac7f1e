"""What the keywords say of each channel: its name, its storage and its scale."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cytoscale.fcs.keywords import bad_keyword, real_number, required_count, whole_number
from cytoscale.fcs.source import Refusal

MAX_CHANNELS = 4096  # far beyond any instrument; bounds the work that a damaged header can ask for
MAX_VALUE_WIDTH = 64  # bits of an integer, or characters of an ASCII value
DEFAULT_RANGE = 262144.0  # 18 bits, as on most digital flow cytometers
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FLOAT32_DECADES = 38  # float32 ends at 3.4e38
_FLOAT_BITS = {"F": 32, "D": 64}


@dataclass(frozen=True)
class Channel:
    """A channel's unique name ($PnN), its label ($PnS) and the top of its range after scaling."""

    name: str
    label: str
    range: float


class StoredChannel(NamedTuple):
    """How one channel's values are stored, and how they reach their linear scale."""

    kind: str  # as in $DATATYPE: I, F, D or A
    bits: int  # 0 for ASCII values of no fixed width
    stored_range: float
    gain: float = 1.0
    decades: float = 0.0
    log_zero: float = 1.0

    @property
    def width(self) -> int:
        """The bytes that one value takes."""
        return math.ceil(self.bits / 8)

    @property
    def mask(self) -> int:
        """The bits of an integer that its range needs. Instruments put flags in the others."""
        range_bits = (math.ceil(self.stored_range) - 1).bit_length()
        return (1 << min(range_bits, self.bits)) - 1

    @property
    def is_scaled(self) -> bool:
        return self.decades != 0 or self.gain != 1

    @property
    def scaled_range(self) -> float:
        if self.decades:
            return self.log_zero * 10**self.decades
        return min(self.stored_range / self.gain, _FLOAT32_MAX)


def parse_channels(
    keywords: Mapping[str, str], repairs: list[str]
) -> tuple[tuple[Channel, ...], tuple[StoredChannel, ...]]:
    count = required_count(keywords, "$PAR")
    if not 0 < count <= MAX_CHANNELS:
        raise Refusal(f"$PAR is {count:,}, but a file must have 1 to {MAX_CHANNELS:,} channels")
    prefixes = [f"$P{number}" for number in range(1, count + 1)]
    columns = tuple(_stored_channel(keywords, prefix, repairs) for prefix in prefixes)
    names = _unique_names([keywords.get(prefix + "N", "") for prefix in prefixes], repairs)
    channels = tuple(
        Channel(name, keywords.get(prefix + "S", ""), column.scaled_range)
        for name, prefix, column in zip(names, prefixes, columns, strict=True)
    )
    return _shared(channels, columns)


@lru_cache(maxsize=256)
def _shared(channels: tuple, columns: tuple) -> tuple[tuple, tuple]:
    """Return the first of equal descriptions, so that a study's files do not each hold one."""
    return channels, columns


def _unique_names(stated: Sequence[str], repairs: list[str]) -> list[str]:
    # Every repeat is renamed, the first too, so that the ambiguous name selects nothing.
    uses = Counter(stated)
    taken = set(stated)
    names = []
    for number, name in enumerate(stated, 1):
        if not name or uses[name] > 1:
            repairs.append(f"{'repeated' if name else 'missing'} $PnN; named by channel number")
            name = f"{name}_{number}" if name else f"P{number}"
            while name in taken:
                name += "_"
            taken.add(name)
        names.append(name)
    return names


def _stored_channel(keywords: Mapping[str, str], prefix: str, repairs: list[str]) -> StoredChannel:
    kind, bits = _storage(keywords, prefix)
    is_time = "time" in (
        keywords.get(prefix + "N", "").lower(),
        keywords.get(prefix + "TYPE", "").lower(),
    )
    amplification = amplification_of(keywords.get(prefix + "E") or "0,0")
    is_linear = amplification is not None and amplification[0] == 0
    stored_range = real_number(keywords.get(prefix + "R", "")) or 0.0

    if not (is_linear or is_time or kind in _FLOAT_BITS):
        if amplification is None:
            raise bad_keyword(keywords, prefix + "E", "decades and an offset, such as 4,1")
        if stored_range <= 0:
            raise bad_keyword(keywords, prefix + "R", "a positive number on a log channel")
        return StoredChannel(kind, bits, stored_range, 1.0, *amplification)

    if stored_range <= 0:
        repairs.append("missing or unusable $PnR; assumed a range")
        stored_range = 2.0**bits if kind == "I" else DEFAULT_RANGE
    # flowCore undoes logarithmic amplification, but leaves the number of steps in $PnR.
    rewritten_range = real_number(keywords.get(f"FLOWCORE_{prefix}RMAX", "")) or 0.0
    if kind in _FLOAT_BITS and rewritten_range > 2 * stored_range:
        stored_range = rewritten_range
    if not is_linear:
        repairs.append("a harmless fault in the header ($PnE), which is ignored")
    if is_time or not is_linear:
        return StoredChannel(kind, bits, stored_range)
    gain = real_number(keywords.get(prefix + "G") or "1")
    if gain is None or gain < 0:
        raise bad_keyword(keywords, prefix + "G", "a positive number")
    return StoredChannel(kind, bits, stored_range, gain or 1.0)


def _storage(keywords: Mapping[str, str], prefix: str) -> tuple[str, int]:
    kind_key = prefix + "DATATYPE" if keywords.get(prefix + "DATATYPE") else "$DATATYPE"
    kind = keywords.get(kind_key, "").upper()
    if kind not in ("I", "F", "D", "A"):
        raise bad_keyword(keywords, kind_key, "I, F, D or A")
    stated = keywords.get(prefix + "B", "")
    if kind == "A" and stated == "*":
        return kind, 0
    size = whole_number(stated)
    if kind in _FLOAT_BITS and size != _FLOAT_BITS[kind]:
        raise bad_keyword(keywords, prefix + "B", f"{_FLOAT_BITS[kind]} when {kind_key} is {kind}")
    if not size or size > MAX_VALUE_WIDTH:
        raise bad_keyword(keywords, prefix + "B", f"a whole number from 1 to {MAX_VALUE_WIDTH}")
    return kind, size * 8 if kind == "A" else size


def amplification_of(text: str) -> tuple[float, float] | None:
    """Return the decades and the value at zero, unless they are junk or overflow float32."""
    first, _, second = text.partition(",")
    decades, log_zero = real_number(first), real_number(second or "0")
    if decades is None or log_zero is None or decades < 0 or log_zero < 0:
        return None
    log_zero = log_zero or 1.0
    top_decade = decades + max(math.log10(log_zero), 0)
    return (decades, log_zero) if top_decade <= _FLOAT32_DECADES else None
