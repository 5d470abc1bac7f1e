"""A file's keywords, held so that those of 10,000 files take little room."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any


class Keywords(Mapping[str, str]):
    """Files of one instrument have the same names and mostly the same values, and share them."""

    __slots__ = ("_places", "_values")

    def __init__(self, names: Iterable[str], values: Iterable[str]) -> None:
        self._places = _places_of(tuple(names))
        self._values = tuple(map(sys.intern, values))

    @classmethod
    def of(cls, keywords: Mapping[str, str]) -> "Keywords":
        return keywords if isinstance(keywords, cls) else cls(keywords, keywords.values())

    def __getitem__(self, name: str) -> str:
        return self._values[self._places[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._values)

    # Mapping's own versions of these two are slow for a name that is absent.
    def __contains__(self, name: object) -> bool:
        return name in self._places

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._places else default

    def __or__(self, added: Mapping[str, str]) -> dict[str, str]:
        return {**self, **added}

    def __reduce__(self) -> tuple:
        return Keywords, (tuple(self._places), self._values)

    def changes_from(self, other: "Keywords") -> dict[str, str]:
        """Return the keywords that differ from those of another file with the same names."""
        rows = zip(self._places, self._values, other._values, strict=True)
        return {name: own for name, own, others in rows if own != others}

    def changed(self, changes: Mapping[str, str]) -> "Keywords":
        """Return a copy in which some of the keywords have other values."""
        values = list(self._values)
        for name, value in changes.items():
            values[self._places[name]] = value
        return Keywords(self._places, values)


@lru_cache(maxsize=256)
def _places_of(names: tuple[str, ...]) -> dict[str, int]:
    return {sys.intern(name): place for place, name in enumerate(names)}
