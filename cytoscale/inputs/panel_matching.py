"""Which channel of each file a panel row means: by antigen first, then by channel."""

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
    panel_rows: list[PanelRow] = field(default_factory=list)
    channel_keys: set[str] = field(default_factory=set)
    signals: set[str] = field(default_factory=set)
    old_labels: set[str] = field(default_factory=set)  # antigens that the panel renames

    def match_strength(self, channel: DescribedChannel) -> MatchStrength | None:
        listed = channel.channel_key in self.channel_keys
        same_signal = channel.signal in self.signals
        could_move = same_signal or not channel.secondary
        if channel.antigen_key and channel.antigen_key == self.antigen:
            if listed:
                return MatchStrength.ANTIGEN_AND_CHANNEL
            if could_move:
                if same_signal and channel.signal:
                    return MatchStrength.ANTIGEN_AND_SIGNAL
                return MatchStrength.ANTIGEN
        if channel.antigen_key in self.old_labels:
            if listed:
                return MatchStrength.OLD_LABEL_AND_CHANNEL
            if could_move and not channel.repeated:
                return MatchStrength.OLD_LABEL
        # On a mass cytometer, a bare metal among labelled channels is how "unstained" is written.
        unstained = channel.unused and channel.metal and channel.label and self.in_files
        if not listed or channel.labelled or unstained:
            return None
        if self.name == channel.name:
            return MatchStrength.NAMED_AFTER_CHANNEL
        return MatchStrength.CHANNEL


def _other_cd_number(first: str, second: str) -> bool:
    numbers = [re.match(r"cd(\d+)[a-z]*$", key) for key in (first, second)]
    return len({number[1] for number in numbers if number}) == 2


def wanted_markers(
    panel_rows: Sequence[PanelRow], channels: Sequence[DescribedChannel], aliases: Mapping[str, str]
) -> tuple[list[WantedMarker], list[str]]:
    """Gather the rows by marker and find the antigens that each goes by; also return problems."""
    antigens = {channel.antigen_key for channel in channels if channel.antigen_key}
    unlabelled = {channel.name for channel in channels if not channel.antigen_key}
    on_channel = defaultdict(list)
    for channel in channels:
        on_channel[channel.channel_key].append(channel)

    def antigen_key(text: str) -> str:
        keys = [channel_names.folded(text), channel_names.folded(channel_names.antigen(text))]
        keys = [channel_names.folded(aliases.get(key, key)) for key in keys]
        return next((key for key in keys if key in antigens), keys[0])

    markers: dict[str, WantedMarker] = {}
    problems = []
    for panel_row in panel_rows:
        channel_key = channel_names.channel_key(panel_row.channel)
        on_this_channel = on_channel.get(channel_key, [])
        carried = {
            channel.antigen_key: channel.antigen for channel in on_this_channel if channel.labelled
        }
        spellings = [
            channel.antigen
            for channel in on_this_channel
            if channel.antigen_key and not channel.secondary
        ]
        name = panel_row.marker or (
            typed_text.commonest(spellings) if spellings else panel_row.channel
        )
        key = antigen_key(name)
        # Names that differ only in a sign, such as Lin+ and Lin-, are two markers.
        identity = channel_names.folded(name) + "+" * name.count("+")
        marker = markers.setdefault(identity, WantedMarker(name, key, in_files=key in antigens))
        if marker.panel_rows and _settings(marker.panel_rows[0]) != _settings(panel_row):
            problems.append(
                f"Row {panel_row.row}: {name} has other settings than in row "
                f"{marker.panel_rows[0].row}. Make them the same."
            )
        marker.panel_rows.append(panel_row)
        marker.channel_keys.add(channel_key)
        marker.signals.add(channel_names.split_signal(panel_row.channel)[1])
        if (panel_row.marker and marker.in_files) or panel_row.marker in unlabelled:
            continue
        if len(carried) > 1:
            problems.append(
                f"Row {panel_row.row}: {panel_row.channel} carries "
                f"{listing(sorted(carried.values()))} in different files. "
                "Give one of these as the marker, or join them with aliases."
            )
        marker.old_labels.update(other for other in carried if not _other_cd_number(key, other))
        if panel_row.channel and not on_this_channel:
            marker.old_labels.add(antigen_key(panel_row.channel))
    return list(markers.values()), problems


def _settings(panel_row: PanelRow) -> tuple[object, ...]:
    return panel_row.role, panel_row.marker_class, panel_row.transform, panel_row.numbers


def candidate_markers(
    markers: Sequence[WantedMarker], channel: DescribedChannel
) -> list[tuple[MatchStrength, int]]:
    """Return the evidence for, and index of, each marker that the channel might measure."""
    strengths = [marker.match_strength(channel) for marker in markers]
    return [(strength, index) for index, strength in enumerate(strengths) if strength]


def match_file(
    markers: Sequence[WantedMarker],
    candidates: Mapping[DescribedChannel, Sequence[tuple[MatchStrength, int]]],
    channels: Sequence[DescribedChannel],
    sample: str,
) -> tuple[dict[int, WantedMarker], list[str]]:
    """Return the marker at each matched position of one file, and what could not be decided."""
    by_strength = defaultdict(list)
    for place, channel in enumerate(channels):
        for strength, index in candidates[channel]:
            by_strength[strength].append((index, place))
    matched: dict[int, int] = {}
    problems = []
    for strength in sorted(by_strength):
        taken = set(matched.values())
        places_of = defaultdict(list)
        markers_at = defaultdict(list)
        for index, place in by_strength[strength]:
            if index not in taken and place not in matched:
                places_of[index].append(place)
                markers_at[place].append(index)
        matched |= {place: indices[0] for place, indices in markers_at.items()}
        problems += [
            f"Row {markers[index].panel_rows[0].row}: {markers[index].name} fits "
            f"{listing(channels[place].name for place in several)} in {sample}. "
            "List one of these channels, or give each its own marker name."
            for index, several in places_of.items()
            if len(several) > 1
        ]
        problems += [
            f"Row {markers[several[0]].panel_rows[0].row}: "
            f"{channels[place].name} in {sample} could be "
            f"{' or '.join(markers[index].name for index in several)}. Keep one of these rows."
            for place, several in markers_at.items()
            if len(several) > 1
        ]
    return {place: markers[index] for place, index in matched.items()}, problems


def unused_rows(
    marker: WantedMarker, used: Set[tuple[str, str]], channels: Sequence[DescribedChannel]
) -> list[str]:
    """Explain the rows whose channel gave the marker in no file, though another channel did.

    `used` holds the (marker name, channel key) of every match.
    """
    notes = []
    for panel_row in marker.panel_rows:
        channel_key = channel_names.channel_key(panel_row.channel)
        if panel_row.channel and (marker.name, channel_key) not in used:
            antigens = {
                channel.antigen or "no antigen"
                for channel in channels
                if channel.channel_key == channel_key
            }
            found = f"carries {listing(sorted(antigens))}" if antigens else "is in no file"
            notes.append(
                f"Panel row {panel_row.row}: {panel_row.channel} {found}, "
                f"so {marker.name} is taken from another channel."
            )
    return notes


def unmatched(marker: WantedMarker, channels: Sequence[DescribedChannel]) -> str:
    """Explain why no file has the marker."""
    panel_row = marker.panel_rows[0]
    antigens = {
        channel.antigen or channel.name
        for channel in channels
        if channel.channel_key in marker.channel_keys
    }
    if antigens:
        return (
            f"Row {panel_row.row}: {panel_row.channel} carries {listing(sorted(antigens))}, "
            f"not {marker.name}. Correct the row, or add an alias if the files are mislabelled."
        )
    near = suggestion(panel_row.channel, sorted({channel.name for channel in channels}))
    near = near or suggestion(marker.name, sorted({channel.antigen for channel in channels}))
    asked = " or ".join(dict.fromkeys(filter(None, (panel_row.channel, panel_row.marker))))
    return f"Row {panel_row.row}: no file has {asked}.{near or ' Correct or delete the row.'}"
