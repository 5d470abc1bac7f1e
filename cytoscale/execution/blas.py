"""One thread for each numerical library while cytoscale works, and the user's number after."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController


class _BlasLimit:
    """BLAS has one limit for the whole process, so only the last task to finish lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._before: dict[str, tuple[Any, int]] = {}

    def hold(self, libraries: ThreadpoolController) -> None:
        with self._lock:
            self._holders += 1
            for library in libraries.lib_controllers:
                self._before.setdefault(library.filepath, (library, library.num_threads))
                library.set_num_threads(1)

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders:
                return
            for library, n_threads in reversed(self._before.values()):
                library.set_num_threads(n_threads)
            self._before.clear()


_BLAS = _BlasLimit()


@contextmanager
def one_thread() -> Iterator[None]:
    """Dask supplies the parallelism, and results then cannot depend on the number of cores."""
    libraries = _loaded_libraries(len(sys.modules))
    _BLAS.hold(libraries.select(user_api="blas"))
    try:
        with libraries.select(user_api="openmp").limit(limits=1):  # a limit of this thread's own
            yield
    finally:
        _BLAS.release()


@lru_cache(maxsize=1)
def _loaded_libraries(_n_modules: int) -> ThreadpoolController:
    """Finding them is slow, and only an import can add one."""
    return ThreadpoolController()
