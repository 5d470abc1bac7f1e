"""The one way in which loops are compiled."""

import atexit
import logging
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numba

log = logging.getLogger(__name__)

# Reordering sums and fusing multiplications lets loops vectorise; NaN and infinity keep their
# meaning.
_compiled: Any = partial(
    numba.njit,
    error_model="numpy",
    fastmath={"reassoc", "contract", "nsz", "arcp"},
    no_cfunc_wrapper=True,
)
# `nogil` lets Dask's threads run side by side, and `cache` pays for compilation once.
_cached = _compiled(nogil=True, cache=True)

# For a part of a loop. Python cannot call it.
inlined = _compiled(forceinline=True, no_cpython_wrapper=True)


def jit(function: Callable[..., Any]) -> Any:
    """Compile a loop. Leave allocation to the caller: each NumPy function is slow to compile."""
    try:
        return _cached(function)
    except RuntimeError:  # numba can write neither beside the code nor in the home folder
        _cache_until_exit()
        return _cached(function)


def _cache_until_exit() -> None:
    """Give numba a private folder, which also serves other libraries that insist on a cache."""
    folder = tempfile.mkdtemp(prefix="cytoscale-numba-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    numba.config.CACHE_DIR = folder  # type: ignore[attr-defined]
    log.warning(
        "Compiled code cannot be kept, as neither the install nor your home folder is writable. "
        "To start faster, set NUMBA_CACHE_DIR to a folder that you can write to."
    )
