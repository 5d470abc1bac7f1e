"""Which of a sample's channels each step of the clean-up can read."""

import re
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cytoscale.inputs import channel_names, transforms
from cytoscale.inputs.channel_roles import describe
from cytoscale.inputs.earlier_processing import marked_transforms
from cytoscale.inputs.matrices import SATURATED
from cytoscale.inputs.viability import is_labelled_stain, is_spare_detector, is_unlabelled
from cytoscale.kernels import beads
from cytoscale.store import Store
from cytoscale.store.sheet import NAMED_STAINS

# Natural cisplatin is brightest at 195. The others are sold as single isotopes.
VIABILITY_METALS = ["Pt195", "Pt198", "Pt194", "Pt196", "Rh103"]
AXIS_LENGTH = 9  # in arcsinh units: the four decades of a usual axis in FlowJo
PULSE_FIT = ("center", "offset", "width", "residual")
LENGTH = re.compile(r"(event|cell).?length", re.I)
FORWARD = re.compile(r"(?<![a-z])(fsc|forward)|^fs(?![a-z])", re.I)
DNA_DYE = re.compile(r"hoechst|draq", re.I)
LIVE_CELL_DYE = re.compile(r"calcein|fda|diacetate|syto[-_ ]?\d", re.I)


class Trust(Enum):
    NAMED = auto()  # by the panel or the files' labels
    LIKELY = auto()  # unlabelled platinum, or a channel whose bright cells look dead
    POSSIBLE = auto()  # named after a dye that has other uses. It is cut only by hand


class Stain(NamedTuple):
    """A channel that may tell dead cells from live."""

    column: int
    trust: Trust


class Channels(NamedTuple):
    """Columns of the cube. Workers get this."""

    names: list[str]
    is_mass: bool  # or at least it has no scatter, and may have what a mass cytometer records
    has_metals: bool
    cofactors: NDArray[np.float32]
    transformed: dict[int, float]  # those that came so, with the arcsinh units in one of theirs
    voltages: dict[int, str]
    tops: dict[int, float]
    markers: list[int]
    barcodes: list[int]
    viability: list[Stain]  # the likeliest first
    unlabelled: list[int]  # detectors that may hold any stain
    forward: dict[str, int]  # by signal: A, H or W
    side: dict[str, int]
    dna: list[int]
    beads: list[list[int]]  # for each kind of bead that could be told
    pulse_fit: list[int]
    length: list[int]  # one, or none
    saturated: list[int]  # the same

    def scatter(self) -> list[int]:
        """Return the forward and the side scatter, as far as there are any."""
        return first_of(self.forward, "AH") + first_of(self.side, "AH")

    def measured(self, events: NDArray[np.float32]) -> NDArray[np.float32]:
        """Put values that came transformed back on a linear scale, in place."""
        for column, units in self.transformed.items():
            events[:, column] = transforms.MASS_COFACTOR * np.sinh(units * events[:, column])
        return events


def first_of(scatter: Mapping[str, int], signals: str) -> list[int]:
    """Return the column of the first of these signals that a detector has, or none."""
    return [scatter[signal] for signal in signals if signal in scatter][:1]


def channels_of(store: Store) -> dict[str, Channels]:
    """Return the channels of each sample that has events."""
    panel = _described(store)
    varies = (store.contents["highest"] > store.contents["lowest"]).to_numpy()
    n_columns = max(len(origin.columns) for origin in store.origins.values())
    voltage_keywords = [f"$P{number}V" for number in range(1, n_columns + 1)]

    @cache
    def of_layout(has: tuple[bool, ...]) -> Channels:
        return _channels(panel, panel[list(has)])

    @cache  # so that samples that were measured alike share one record
    def of_settings(has: tuple, columns: tuple, voltages: tuple, tops: tuple) -> Channels:
        return of_layout(has)._replace(
            voltages=dict(zip(columns, voltages, strict=True)),
            tops=dict(zip(columns, tops, strict=True)),
        )

    found = {}
    rows = zip(store.origins.items(), store.n_cells, varies, strict=True)
    for (sample, origin), n_cells, row in rows:
        if not n_cells:
            continue
        row = row if row.any() else np.isin(panel.index, origin.columns)  # a single event
        columns = tuple(origin.columns)
        voltages = tuple(origin.keywords.get(name, "") for name in voltage_keywords[: len(columns)])
        tops = tuple(top for *_, top in origin.channels)
        found[sample] = of_settings(tuple(row.tolist()), columns, voltages, tops)
    return found


def _described(store: Store) -> pd.DataFrame:
    panel = store.panel.reset_index()
    highest = store.contents["highest"].to_pandas().max().to_numpy()
    is_stain = ~panel["role"].isin(["scatter", "time", "other"])
    as_given = panel["transform"] == "none"
    metals = panel["channel"].map(channel_names.metal)
    units = np.where(highest <= transforms.TRANSFORMED_RANGE, 1, AXIS_LENGTH / _axis_tops(store))
    transformed = is_stain & as_given & np.isfinite(units)
    usual = np.where(
        transformed | (metals != ""), transforms.MASS_COFACTOR, transforms.CONVENTIONAL_COFACTOR
    )
    # A panel that lists Cisplatin without a role makes it a marker, but it is still that stain.
    names = tuple(zip(panel["channel"], panel["marker"], strict=True))
    by_name = pd.Series([channel.role for channel in describe(names, {}, set())])
    is_for_cleaning = ~is_unlabelled(panel) & by_name.isin(["viability", "dna", "bead"])
    roles = by_name.where(is_for_cleaning & (panel["role"] == "marker"), panel["role"])
    # The step removes the bright cells, which with these dyes would be the live ones.
    marks_live = (roles == "viability") & panel["marker"].map(LIVE_CELL_DYE.search).notna()
    return panel.assign(
        role=roles.mask(marks_live, "other"),
        is_named=panel["marker"].isin(store.contents.attrs.get(NAMED_STAINS, [])) & ~marks_live,
        metal=metals,
        units=np.where(transformed, units, np.nan),
        cofactor=panel["cofactor"].where(panel["transform"] == "arcsinh", usual),
    )


def _axis_tops(store: Store) -> NDArray[np.float64]:
    """Return the top of each channel whose values are places on FlowJo's axes; NaN for others."""
    tops = np.full(len(store.panel), np.nan)
    for origin in store.origins.values():
        marked = marked_transforms(origin.keywords)
        for column, (name, *_) in zip(origin.columns, origin.channels, strict=True):
            if marked.get(name, 0) > transforms.TRANSFORMED_RANGE:
                tops[column] = marked[name]
    return tops


def _channels(whole: pd.DataFrame, panel: pd.DataFrame) -> Channels:
    """`panel` is the part of the `whole` one that a sample has."""
    scatter = panel[panel["role"] == "scatter"]
    is_forward = scatter["channel"].map(FORWARD.search).notna()
    spare = panel[~panel["modelled"]]
    dna = panel[panel["role"] == "dna"]
    is_dye = (dna["marker"] + dna["channel"]).map(DNA_DYE.search).notna() & (dna["metal"] == "")
    is_mass = scatter.empty and not is_dye.any()
    is_marker = panel["modelled"] & (panel["role"] == "marker")
    has_dye = is_marker | is_spare_detector(panel)
    has_metals = bool((panel["metal"] != "").any())
    return Channels(
        names=whole["marker"].tolist(),
        is_mass=is_mass,
        has_metals=has_metals,
        cofactors=whole["cofactor"].to_numpy(np.float32),
        transformed=panel["units"].dropna().to_dict(),
        voltages={},
        tops={},
        markers=list(panel.index[is_marker]),
        barcodes=list(panel.index[panel["role"] == "barcode"]),
        viability=_viability(panel, is_mass, has_metals),
        unlabelled=list(panel.index[has_dye & is_unlabelled(panel)]),
        forward=_signals(scatter[is_forward]),
        side=_signals(scatter[~is_forward]),
        dna=list(dna.index) if is_mass else [],
        beads=list(_bead_sets(panel)),
        pulse_fit=list(spare.index[spare["channel"].str.lower().isin(PULSE_FIT)]),
        length=list(spare.index[spare["channel"].map(LENGTH.fullmatch).notna()][:1]),
        saturated=list(spare.index[spare["channel"] == SATURATED][:1]),
    )


def _signals(scatter: pd.DataFrame) -> dict[str, int]:
    """Return the area, height and width of the first detector. An unmarked signal is the area."""
    signals: dict[str, dict[str, int]] = {}
    for column, name in scatter["channel"].items():
        detector, signal = channel_names.split_signal(re.sub(r"(?<=SC)(?=[AHW]$)", "-", name))
        kind = "H" if "peak" in signal.lower() else "W" if "tof" in signal.lower() else ""
        kind = kind or next((letter for letter in "AHW" if letter in signal), "A")
        signals.setdefault(channel_names.folded(detector), {}).setdefault(kind, column)
    return next(iter(signals.values()), {})


def _viability(panel: pd.DataFrame, is_mass: bool, has_metals: bool) -> list[Stain]:
    """Return the stains that the user's panel names, or else the files' labels, or else guesses."""
    for is_named in (panel["is_named"], is_labelled_stain(panel)):
        if is_named.any():
            return [Stain(column, Trust.NAMED) for column in _likeliest_first(panel[is_named])]
    stains = panel[panel["role"] == "viability"]
    has_dna = (panel["role"] == "dna").any()
    if is_mass and not has_dna:  # rhodium is then the stain for DNA
        stains = stains[stains["metal"] != "Rh103"]
    dyes = [] if is_mass else _likeliest_first(panel[panel["role"] == "dna"])
    trust = Trust.LIKELY if has_metals else Trust.POSSIBLE
    return [Stain(column, trust) for column in _likeliest_first(stains) + dyes]


def _likeliest_first(stains: pd.DataFrame) -> list[int]:
    def rank(column: int) -> tuple[int, int]:
        metal = stains["metal"][column]
        signal = channel_names.split_signal(stains["channel"][column])[1]
        place = VIABILITY_METALS.index(metal) if metal in VIABILITY_METALS else 0
        return place, channel_names.signal_rank(signal)

    return sorted(stains.index, key=rank)


def _bead_sets(panel: pd.DataFrame) -> Iterator[list[int]]:
    """Antibodies share the beads' masses, but no cell is bright in three or more of them."""
    masses = pd.to_numeric(panel["metal"].str.extract(r"(\d+)")[0])
    is_bead = panel["role"] == "bead"
    for wanted in beads.MASSES.values():
        present = masses.isin(wanted)
        if present.sum() >= 3 and (is_bead.any() or (panel["role"] == "dna").any()):
            yield list(panel.index[present])
    if is_bead.any():
        yield list(panel.index[is_bead][:1])
