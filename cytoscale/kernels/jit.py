"""The one way in which loops are compiled."""

import atexit
import logging
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

log = logging.getLogger(__name__)

# Reordering sums and fusing multiplications lets loops vectorise; NaN and infinity keep their
# meaning.
_compiled: Any = partial(
    numba.njit,
    error_model="numpy",
    fastmath={"reassoc", "contract", "nsz", "arcp"},
    no_cfunc_wrapper=True,
)
# For a part of a loop. Python cannot call it.
inlined = _compiled(forceinline=True, no_cpython_wrapper=True)


class _QuickCache(FunctionCache):
    """Numba's own cache first loads the whole compiler, which takes a third of a second."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def jit(function: Callable[..., Any]) -> Any:
    """Compile a loop. Leave allocation to the caller: each NumPy function is slow to compile."""
    loop = _compiled(nogil=True)(function)  # so that Dask's threads run side by side
    try:
        loop._cache = _QuickCache(function)
    except RuntimeError:  # numba can write neither beside the code nor in the home folder
        _cache_until_exit()
        loop._cache = _QuickCache(function)
    return loop


def _cache_until_exit() -> None:
    """Give numba a private folder, which also serves other libraries that insist on a cache."""
    folder = tempfile.mkdtemp(prefix="cytoscale-numba-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    numba.config.CACHE_DIR = folder  # type: ignore[attr-defined]
    log.warning(
        "Compiled code cannot be kept, as neither the install nor your home folder is writable. "
        "To start faster, set NUMBA_CACHE_DIR to a folder that you can write to."
    )
