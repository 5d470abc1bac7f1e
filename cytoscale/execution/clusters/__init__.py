"""Starting the cluster that `[cluster]` describes, and removing it whatever happens."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

from cytoscale.errors import ClusterError
from cytoscale.execution.connection import (
    CHOSEN_PLACE,
    Place,
    current_client,
    existing_cluster,
    quiet_dask,
)
from cytoscale.options.cluster import Cluster


@contextmanager
def open_cluster(options: Cluster) -> Iterator[Any]:
    """Run all work in the block on this cluster. Yield its Dask client; None for threads."""
    with ExitStack() as stack:
        if options.address:
            stack.enter_context(_signals_as_interrupts())
            place = stack.enter_context(
                existing_cluster(options.address, options.wait, set_as_default=True)
            )
        elif options.kind == "threads":
            place = Place(threads=options.workers)
        elif options.kind is None:
            outer = CHOSEN_PLACE.get() or Place(current_client())
            place = outer if outer.client else Place(threads=options.workers or outer.threads)
        else:
            place = _start(options, stack)
        token = CHOSEN_PLACE.set(place)
        stack.callback(CHOSEN_PLACE.reset, token)
        yield place.client


def _start(options: Cluster, stack: ExitStack) -> Place:
    from distributed import Security

    from cytoscale.execution.clusters.supervisor import supervised

    # Each of these has `start(options, security)`, which yields a `Fleet`.
    name = options.kind if options.kind in ("processes", "kubernetes") else "jobqueue"
    try:
        module = import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as error:
        package = "dask-jobqueue" if name == "jobqueue" else "dask-kubernetes"
        raise ClusterError(
            f"A {options.kind} cluster needs the extra {name!r} ({error}). "
            f"Install it with: pip install {package}"
        ) from None
    stack.enter_context(_signals_as_interrupts())
    stack.enter_context(quiet_dask())
    fleet = stack.enter_context(module.start(options, Security.temporary()))
    return stack.enter_context(supervised(fleet, options))


@contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """Left to themselves, these end the process untidily; a Pod's first process ignores them."""
    if threading.current_thread() is not threading.main_thread():
        yield  # only the main thread may handle signals
        return
    wanted = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    with ExitStack() as stack:
        for number in wanted:
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield
