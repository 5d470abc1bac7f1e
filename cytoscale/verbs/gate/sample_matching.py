"""Which of a gate file's samples is which of a store's."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

from cytoscale.errors import InputError, raise_problems
from cytoscale.store import Store
from cytoscale.wording import listing

log = logging.getLogger(__name__)

ACQUISITION = ("$BTIM", "$ETIM", "$DATE")  # the surest first; dates get anonymised


class Identity(NamedTuple):
    name: str  # a node's name, or a sample's id
    path: list[str]  # of its file, last part first
    keywords: Mapping[str, str]
    events: int | None  # a workspace may not say

    @classmethod
    def of(cls, name: str, path: str, keywords: Mapping[str, str], events: object) -> "Identity":
        parts = re.split(r"[/\\]", path.casefold())[::-1]
        stated = {key.upper(): value.strip().casefold() for key, value in keywords.items()}
        count = int(str(events)) if str(events).isdecimal() else None
        return cls(name.strip().casefold(), parts, stated, count)

    def differs_in_events(self, other: "Identity") -> bool:
        return other.events not in (None, self.events)

    @property
    def names(self) -> set[str]:
        found = (self.name, self.path[0], self.keywords.get("$FIL", ""))
        return {name.removesuffix(".fcs") for name in found} - {""}


def match_samples(store: Store, entries: list[Any]) -> dict[str, Any]:
    """Return the workspace's element for each sample that it has, naming those that it lacks."""
    in_workspace = list(map(_identity, entries))
    in_store = _identities(store)
    by_name = defaultdict(set)
    for index, identity in enumerate(in_workspace):
        for name in identity.names:
            by_name[name].add(index)
    pairs = defaultdict(list)
    for sample, stored in in_store.items():
        for index in sorted({index for name in stored.names for index in by_name[name]}):
            pairs[_likeness(stored, in_workspace[index])].append((sample, index))

    matched: dict[str, int] = {}
    for likeness in sorted(filter(None, pairs), reverse=True):
        taken = set(matched.values())
        free = [
            (sample, index)
            for sample, index in pairs[likeness]
            if sample not in matched and index not in taken
        ]
        samples = Counter(sample for sample, _ in free)
        indices = Counter(index for _, index in free)
        unclear = {sample for sample, index in free if samples[sample] > 1 or indices[index] > 1}
        raise_problems(
            "These samples cannot be told apart by name, folder or keywords. Give the files and "
            "their samples in FlowJo names of their own.",
            sorted(unclear),
        )
        matched |= dict(free)
    _report(
        in_store, in_workspace, matched, [entry.find("SampleNode").get("name") for entry in entries]
    )
    return {sample: entries[matched[sample]] for sample in sorted(matched)}


def match_files(store: Store, files: Iterable[str]) -> dict[str, list[str]]:
    """Return the samples that each file name may mean. A renamed file is known by its $FIL."""
    by_file = defaultdict(list)
    by_any_name = defaultdict(list)
    for sample, stored in _identities(store).items():
        by_file[stored.path[0].removesuffix(".fcs")].append(sample)
        for name in stored.names:
            by_any_name[name].append(sample)
    stems = {file: file.casefold().removesuffix(".fcs") for file in files}
    return {file: by_file[stem] or by_any_name[stem] for file, stem in stems.items()}


def _identities(store: Store) -> dict[str, Identity]:
    return {
        sample: Identity.of(sample, origin.path, origin.keywords, store.n_cells[sample])
        for sample, origin in sorted(store.origins.items())
    }


def _identity(entry: Any) -> Identity:
    node = entry.find("SampleNode")
    keywords = {
        keyword.get("name", ""): keyword.get("value", "")
        for keyword in entry.iterfind("Keywords/Keyword")
    }
    path = unquote("".join(entry.xpath("DataSet/@uri")))
    return Identity.of(node.get("name", ""), path, keywords, node.get("count"))


def _likeness(stored: Identity, other: Identity) -> tuple[int, ...]:
    """Return the evidence that two samples of one name are one acquisition, or () if not."""
    agreements = [
        stored.keywords[key] == other.keywords[key]
        for key in ACQUISITION
        if stored.keywords.get(key) and other.keywords.get(key)
    ]
    file = stored.path[0]
    same_file = file in (other.path[0], other.name) or file == f"{other.name}.fcs"
    # Instruments reuse names such as A1.fcs and Tube_001, and $FIL outlives a renaming.
    if agreements and not agreements[0]:
        return ()
    is_confirmed = all(agreements) if agreements else same_file
    if stored.differs_in_events(other) and not is_confirmed:
        return ()
    folders = [a == b for a, b in zip(stored.path, other.path, strict=False)]
    n_shared_parts = [*folders, False].index(False)
    return (
        all(agreements),
        not stored.differs_in_events(other),
        same_file,
        n_shared_parts,
        len(stored.names & other.names),
    )


def _report(
    in_store: dict[str, Identity],
    in_workspace: list[Identity],
    matched: dict[str, int],
    names: list[str],
) -> None:
    taken = set(matched.values())
    unused = listing(name for index, name in enumerate(names) if index not in taken)
    if not matched:
        raise InputError(
            f"None of its samples ({unused}) is one of the store's ({listing(in_store)}). "
            "A sample must have its file's name or $FIL, and be the same acquisition by $BTIM and "
            "$DATE."
        )
    if lacking := [sample for sample in in_store if sample not in matched]:
        log.warning(
            "Not in the workspace, and so not gated by it: %s.%s",
            listing(lacking, 20),
            f" It has no match for its own {unused}." if unused else "",
        )
    elif unused:
        log.warning("In the workspace, but not in the store: %s.", unused)
    resized = [
        sample
        for sample, index in matched.items()
        if in_store[sample].differs_in_events(in_workspace[index])
    ]
    if resized:
        log.warning("FlowJo saw another number of events in %s.", listing(resized))
