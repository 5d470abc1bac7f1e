"""A clear error for a figure that is handed the wrong result."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import NamedTuple, ParamSpec, TypeVar

import pandas as pd
import xarray as xr

from cytoscale.errors import InputError
from cytoscale.python_terms import with_python_errors

P = ParamSpec("P")
T = TypeVar("T")


class Argument(NamedTuple):
    """A kind of result that figures take."""

    source: str  # how the user gets one
    types: type | tuple[type, ...]
    variables: set[str]  # those that tell it from other results


def takes(*kinds: Argument) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Declare a figure's first arguments.

    They are judged only once drawing has failed, so any part of a result that suffices is accepted.
    """

    def decorate(draw: Callable[P, T]) -> Callable[P, T]:
        @wraps(draw)
        def checked(*arguments: P.args, **options: P.kwargs) -> T:
            given = inspect.signature(draw).bind(*arguments, **options).arguments
            try:
                return draw(*arguments, **options)
            except (InputError, AttributeError, LookupError, TypeError, ValueError):
                for kind, (name, value) in zip(kinds, given.items(), strict=False):
                    source, types, variables = kind
                    value = getattr(value, "_whole_result", value)
                    if not (isinstance(value, types) and variables <= _names(value)):
                        raise InputError(
                            f"plots.{draw.__name__} cannot draw what it was given as `{name}`. "
                            f"Pass {source}."
                        ) from None
                raise

        return with_python_errors(checked)

    return decorate


def _names(result: pd.DataFrame | xr.Dataset | xr.DataArray) -> set:
    return {*result.coords, *result.dims} if isinstance(result, xr.DataArray) else set(result)
