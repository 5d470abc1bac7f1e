"""Errors that users can cure."""

from collections.abc import Callable, Sequence

MAX_PROBLEMS_SHOWN = 30


class CytoscaleError(Exception):
    """A fault in what the user supplied. The message names the place, the cause and the cure."""

    @property
    def for_command_line(self) -> str:
        """The message as it was raised."""
        return self.__dict__.get("_as_raised", str(self))

    def reword(self, translate: Callable[[str], str]) -> None:
        self._as_raised = self.for_command_line
        self.args = (translate(self._as_raised),)


class InputError(CytoscaleError):
    """A file, table or option cannot be used as it is."""


class StoreError(CytoscaleError):
    """The store is absent, busy or damaged, or lacks a result that a stage needs."""


class ClusterError(CytoscaleError):
    """A cluster cannot be started or reached, or its workers cannot do the work."""


def raise_problems(summary: str, problems: Sequence[str]) -> None:
    """Raise one `InputError` that lists the problems, if there are any."""
    if problems:
        lines = [*problems[:MAX_PROBLEMS_SHOWN]]
        if len(problems) > MAX_PROBLEMS_SHOWN:
            lines.append(f"and {len(problems) - MAX_PROBLEMS_SHOWN} more.")
        raise InputError("\n  ".join([summary, *lines]))
