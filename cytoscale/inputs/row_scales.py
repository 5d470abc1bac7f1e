"""A marker's transform, from the panel and from what each of its files has been through."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from typing import NamedTuple

from cytoscale.inputs import transforms
from cytoscale.inputs.panel_sheet import LOGICLE, NUMBERS, PanelRow
from cytoscale.inputs.recorded_panel import Recorded
from cytoscale.wording import listing

# No instrument's values take a cofactor this small, so it is meant for values that are small too.
MAX_DELIBERATE_COFACTOR = 1.0

_SCALES = {
    None: "linear",
    transforms.TRANSFORMED_RANGE: "already transformed",
    transforms.DISPLAY_RANGE: "already on a display scale of up to 4,096",
}


class Feed(NamedTuple):
    """What is known of one sample's channel."""

    sample: str
    default: transforms.DefaultScale
    transformed_top: float | None
    recorded: Recorded | None


def choose(feeds: Sequence[Feed], entry: PanelRow, is_stain: bool) -> tuple[dict[str, object], str]:
    """Return the row's transform and numbers, and anything that the user should be told of them."""
    tops = {feed.transformed_top for feed in feeds if feed.transformed_top}
    cofactor = statistics.median_high(feed.default.cofactor for feed in feeds)
    top = statistics.median_high(feed.default.top for feed in feeds)
    transform = "arcsinh" if is_stain and cofactor and not tops else "none"
    numbers = {"cofactor": cofactor or transforms.MASS_COFACTOR, "logicle_t": top}
    numbers |= transforms.LOGICLE_DEFAULTS
    remark = ""

    exported = Counter(
        (feed.recorded.transform, tuple(feed.recorded.numbers.items()))
        for feed in feeds
        if feed.recorded
    )
    if exported:
        transform, recorded_numbers = max(sorted(exported), key=exported.__getitem__)
        numbers |= recorded_numbers
        if len(exported) > 1 and not entry.transform:
            remark = "exported with different transforms, of which the commonest is used."
    transform = entry.transform or transform
    numbers |= entry.numbers

    if tops == {transforms.TRANSFORMED_RANGE} and _is_for_linear_values(transform, numbers):
        remark = f"already transformed, so the panel's {transform} is not applied."
        transform = "none"
    elif transforms.DISPLAY_RANGE in tops and transform != "none":
        remark = f"seems to be transformed already. If so, change the panel's {transform} to none."
    used = {"arcsinh": ["cofactor"], "logicle": LOGICLE, "none": []}[transform]
    settings = {name: numbers[name] if name in used else math.nan for name in NUMBERS}
    return {"transform": transform, **settings}, remark


def _is_for_linear_values(transform: str, numbers: dict[str, float]) -> bool:
    if transform == "logicle":
        return numbers["logicle_t"] > transforms.TRANSFORMED_RANGE
    return transform == "arcsinh" and numbers["cofactor"] > MAX_DELIBERATE_COFACTOR


def conflict(feeds: Sequence[Feed], tiny: Set[str]) -> str:
    """Say how the samples differ in scale; return "" if they do not."""
    samples = defaultdict(list)
    for feed in feeds:
        # A file that had too few events to be judged fits either scale.
        if feed.transformed_top or (feed.default.cofactor and feed.sample not in tiny):
            samples[_SCALES.get(feed.transformed_top, "already transformed")].append(feed.sample)
    if len(samples) < 2:
        return ""
    scales = [f"{scale} in {listing(sorted(group), 3)}" for scale, group in sorted(samples.items())]
    return (
        f"{', but '.join(scales)}. A file does not say how to undo its transform. "
        "Use the files from before it, or transform them all alike, or leave some out."
    )
