"""Which channel of each file a panel row stands for: by antigen first, then by channel."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import IntEnum, auto

from cytoscale.inputs import channel_names, typed_text
from cytoscale.inputs.channel_roles import DescribedChannel
from cytoscale.inputs.panel_sheet import PanelRow
from cytoscale.wording import listing, suggestion


class MatchStrength(IntEnum):
    """The evidence that a channel holds a marker, strongest first."""

    ANTIGEN_AND_CHANNEL = auto()
    ANTIGEN_AND_SIGNAL = auto()
    ANTIGEN = auto()
    OLD_LABEL_AND_CHANNEL = auto()
    OLD_LABEL = auto()
    NAMED_AFTER_CHANNEL = auto()
    CHANNEL = auto()


@dataclass
class WantedMarker:
    """A marker that the panel asks for, with all the rows that name it."""

    name: str
    antigen: str
    in_files: bool  # some file names this antigen
    entries: list[PanelRow] = field(default_factory=list)
    channels: set[str] = field(default_factory=set)
    signals: set[str] = field(default_factory=set)
    old_labels: set[str] = field(default_factory=set)  # antigens that the panel renames

    def fit(self, column: DescribedChannel) -> MatchStrength | None:
        listed = column.channel in self.channels
        same_signal = column.signal in self.signals
        could_move = same_signal or not column.secondary
        if column.key and column.key == self.antigen:
            if listed:
                return MatchStrength.ANTIGEN_AND_CHANNEL
            if could_move:
                return (
                    MatchStrength.ANTIGEN_AND_SIGNAL
                    if same_signal and column.signal
                    else MatchStrength.ANTIGEN
                )
        if column.key in self.old_labels:
            if listed:
                return MatchStrength.OLD_LABEL_AND_CHANNEL
            if could_move and not column.repeated:
                return MatchStrength.OLD_LABEL
        # On a mass cytometer, a bare metal among labelled channels is how "unstained" is written.
        unstained = column.idle and column.metal and column.label and self.in_files
        if not listed or column.labelled or unstained:
            return None
        return (
            MatchStrength.NAMED_AFTER_CHANNEL if self.name == column.name else MatchStrength.CHANNEL
        )


def _other_cd_number(first: str, second: str) -> bool:
    numbers = [re.match(r"cd(\d+)[a-z]*$", key) for key in (first, second)]
    return len({number[1] for number in numbers if number}) == 2


def wanted_markers(
    entries: Sequence[PanelRow], columns: Sequence[DescribedChannel], aliases: Mapping[str, str]
) -> tuple[list[WantedMarker], list[str]]:
    """Gather the rows by marker and find the antigens that each goes by; also return problems."""
    antigens = {column.key for column in columns if column.key}
    unlabelled = {column.name for column in columns if not column.key}
    on_channel = defaultdict(list)
    for column in columns:
        on_channel[column.channel].append(column)

    def antigen_key(text: str) -> str:
        keys = [channel_names.folded(text), channel_names.folded(channel_names.antigen(text))]
        keys = [channel_names.folded(aliases.get(key, key)) for key in keys]
        return next((key for key in keys if key in antigens), keys[0])

    markers: dict[str, WantedMarker] = {}
    problems = []
    for entry in entries:
        channel = channel_names.channel_key(entry.channel)
        there = on_channel.get(channel, [])
        carried = {column.key: column.antigen for column in there if column.labelled}
        spellings = [column.antigen for column in there if column.key and not column.secondary]
        name = entry.marker or (typed_text.commonest(spellings) if spellings else entry.channel)
        key = antigen_key(name)
        # Names that differ only in a sign, such as Lin+ and Lin-, are two markers.
        identity = channel_names.folded(name) + "+" * name.count("+")
        marker = markers.setdefault(identity, WantedMarker(name, key, in_files=key in antigens))
        if marker.entries and _settings(marker.entries[0]) != _settings(entry):
            problems.append(
                f"Row {entry.row}: {name} has other settings than in row {marker.entries[0].row}. "
                "Make them the same."
            )
        marker.entries.append(entry)
        marker.channels.add(channel)
        marker.signals.add(channel_names.split_signal(entry.channel)[1])
        if (entry.marker and marker.in_files) or entry.marker in unlabelled:
            continue
        if len(carried) > 1:
            problems.append(
                f"Row {entry.row}: {entry.channel} carries {listing(sorted(carried.values()))} in "
                "different files. Give one of these as the marker, or join them with aliases."
            )
        marker.old_labels.update(other for other in carried if not _other_cd_number(key, other))
        if entry.channel and not there:
            marker.old_labels.add(antigen_key(entry.channel))
    return list(markers.values()), problems


def _settings(entry: PanelRow) -> tuple[object, ...]:
    return entry.role, entry.marker_class, entry.transform, entry.numbers


def fits(
    markers: Sequence[WantedMarker], column: DescribedChannel
) -> list[tuple[MatchStrength, int]]:
    """Return the evidence for, and index of, each marker that the column might hold."""
    return [(fit, index) for index, marker in enumerate(markers) if (fit := marker.fit(column))]


def match_file(
    markers: Sequence[WantedMarker],
    candidates: Mapping[DescribedChannel, Sequence[tuple[MatchStrength, int]]],
    columns: Sequence[DescribedChannel],
    sample: str,
) -> tuple[dict[int, WantedMarker], list[str]]:
    """Return the marker at each matched position of one file, and what could not be decided."""
    by_fit = defaultdict(list)
    for place, column in enumerate(columns):
        for fit, index in candidates[column]:
            by_fit[fit].append((index, place))
    matched: dict[int, int] = {}
    problems = []
    for fit in sorted(by_fit):
        taken = set(matched.values())
        places, rivals = defaultdict(list), defaultdict(list)
        for index, place in by_fit[fit]:
            if index not in taken and place not in matched:
                places[index].append(place)
                rivals[place].append(index)
        matched |= {place: indices[0] for place, indices in rivals.items()}
        problems += [
            f"Row {markers[index].entries[0].row}: {markers[index].name} fits "
            f"{listing(columns[place].name for place in several)} in {sample}. "
            "List one of these channels, or give each its own marker name."
            for index, several in places.items()
            if len(several) > 1
        ]
        problems += [
            f"Row {markers[several[0]].entries[0].row}: {columns[place].name} in {sample} could be "
            f"{' or '.join(markers[index].name for index in several)}. Keep one of these rows."
            for place, several in rivals.items()
            if len(several) > 1
        ]
    return {place: markers[index] for place, index in matched.items()}, problems


def unused_rows(
    marker: WantedMarker, used: Set[tuple[str, str]], columns: Sequence[DescribedChannel]
) -> list[str]:
    """Explain the rows whose channel gave the marker in no file, though another channel did.

    `used` holds the (marker name, channel key) of every match.
    """
    notes = []
    for entry in marker.entries:
        channel = channel_names.channel_key(entry.channel)
        if entry.channel and (marker.name, channel) not in used:
            there = {c.antigen or "no antigen" for c in columns if c.channel == channel}
            found = f"carries {listing(sorted(there))}" if there else "is in no file"
            notes.append(
                f"Panel row {entry.row}: {entry.channel} {found}, "
                f"so {marker.name} is taken from another channel."
            )
    return notes


def unmatched(marker: WantedMarker, columns: Sequence[DescribedChannel]) -> str:
    """Explain why no file has the marker."""
    entry = marker.entries[0]
    there = {c.antigen or c.name for c in columns if c.channel in marker.channels}
    if there:
        return (
            f"Row {entry.row}: {entry.channel} carries {listing(sorted(there))}, "
            f"not {marker.name}. Correct the row, or add an alias if the files are mislabelled."
        )
    near = suggestion(entry.channel, sorted({column.name for column in columns}))
    near = near or suggestion(marker.name, sorted({column.antigen for column in columns}))
    asked = " or ".join(dict.fromkeys(filter(None, (entry.channel, entry.marker))))
    return f"Row {entry.row}: no file has {asked}.{near or ' Correct or delete the row.'}"
