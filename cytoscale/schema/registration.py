"""Options of batch registration."""

from typing import Literal

from cytoscale.schema.base import Computing, option


class Register(Computing):
    """Remove the differences between batches from every cell."""

    verb = "register"

    method: Literal["quantile"] = option(
        "quantile", "How to correct: quantile maps, channel-wide and then per population."
    )
    anchor: Literal["controls", "consensus"] | None = option(
        None,
        "What stands for a batch: its control samples, or a consensus of its other samples. "
        "Default: controls if the sheet marks any.",
    )
    markers: list[str] | None = option(
        None, "Markers to correct. Default: the modelled markers that every sample has."
    )
