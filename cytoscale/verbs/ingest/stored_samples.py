"""The samples that a store already holds, by the files that an input may list them under."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

from cytoscale.data.source_files import channels_of
from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.fcs import Channel, Spillover
from cytoscale.fcs.spillover import spillover_in
from cytoscale.inputs.sources import Address, Source
from cytoscale.locations import location
from cytoscale.store import Store
from cytoscale.store.set_aside import StoredSample
from cytoscale.verbs.ingest.moved_studies import Relocation, find_moves


@dataclass(frozen=True)
class _Remembered:
    """The header of a file that is gone, so that an input can go on listing it."""

    path: str
    keywords: Mapping[str, str]
    channels: list[Channel]
    n_events: int
    repairs: list[str]
    data_sets: int = 1

    def read(self, start: int, stop: int) -> NoReturn:
        raise InputError(
            f"{self.path} is gone, and is needed because its compensation has changed or the "
            "store's copy is damaged. Restore the file, or the compensation it had. To go on "
            "without it, delete its row; for a folder, ingest once with --replace."
        )

    def spillover(self) -> Spillover | None:
        return spillover_in(self.path, self.keywords, self.channels)


class StoredSamples:
    """A store's samples, with their paths followed to where the study has moved."""

    def __init__(self, store: Store, inputs: Sequence[str], executor: Executor) -> None:
        moves = find_moves(store, inputs, executor)
        self._moves = [move for move in moves if move.is_certain]
        self.cube = {name: self._followed(stored) for name, stored in store.stored_samples.items()}
        self.set_aside = {turn: self._followed(stored) for turn, stored in store.set_aside.items()}
        self.by_address: dict[Address, StoredSample] = {
            (stored.placeholder_path, 1): stored for stored in self.set_aside.values()
        }
        # Of several samples from one path, the latest wins.
        for stored in [*store.set_aside.values(), *store.stored_samples.values()]:
            for path in _places(stored.origin.path, moves):
                self.by_address[path, stored.origin.part] = stored

    def follow(self, path: str) -> str:
        """Return a path's place in the moved study, unless it did not move with it."""
        for place in _places(path, self._moves)[1:]:
            if location(place).parent.exists() or not location(path).exists():
                return place
        return path

    def headers(self) -> dict[Address, Source]:
        """Return the headers of FCS files by path and data set, in case the files are gone."""
        return {
            (path, part): _Remembered(
                path,
                stored.origin.as_measured().keywords,
                channels_of(stored.origin.as_measured()),
                stored.n_cells,
                stored.origin.repairs,
            )
            for (path, part), stored in self.by_address.items()
            if isinstance(part, int)
        }

    def _followed(self, stored: StoredSample) -> StoredSample:
        origin = stored.origin._replace(
            path=self.follow(stored.origin.path), listed_in=self.follow(stored.origin.listed_in)
        )
        return stored._replace(origin=origin)


def _places(path: str, moves: Sequence[Relocation]) -> list[str]:
    """Return a path, then each other place that it may have moved to."""
    return list(dict.fromkeys([path, *(move.follow(path) for move in moves)]))
