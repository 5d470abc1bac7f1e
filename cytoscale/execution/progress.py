"""Progress bars, on terminals and in notebooks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn


@contextmanager
def progress_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar that vanishes when done, and yield the function that advances it."""
    console = Console(stderr=True)
    hidden = not label or not (console.is_terminal or console.is_jupyter)
    columns = [*Progress.get_default_columns(), TimeElapsedColumn()]
    with Progress(
        *columns, console=console, transient=True, disable=hidden, redirect_stdout=False
    ) as progress:
        task = progress.add_task(label, total=total)
        yield lambda amount: progress.advance(task, amount)
