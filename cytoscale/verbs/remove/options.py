"""Options of `remove`."""

from cytoscale.options.base import Computing, option


class Remove(Computing):
    """Delete a result from a store. Results that rest on it become stale."""

    verb = "remove"
    positional = ("store", "result")

    result: str = option(
        ..., "A result as info lists it, such as assign.try; or set-aside, for those samples."
    )
