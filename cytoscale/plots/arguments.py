"""A clear error for a figure that is handed the wrong result."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import pandas as pd
import xarray as xr

from cytoscale.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")

# What figures take: where it comes from, its type, and variables that tell it from the others.
RESULTS: dict[str, tuple[str, type | tuple[type, ...], set[str]]] = {
    "samples": ("cohort.samples", pd.DataFrame, {"n_cells"}),
    "cube": ("cohort.transformed(...)", xr.DataArray, {"cell", "marker"}),
    "histograms": ("cohort.histograms()", xr.DataArray, {"centre"}),
    "quality": ("cohort.quality()", xr.Dataset, {"flagged_share"}),
    "gate": ('cohort.result("gate")', xr.Dataset, {"saved_count"}),
    "register": ('cohort.result("register")', xr.Dataset, {"distance_before"}),
    "clusters": ('cohort.result("assign"), or a template', xr.Dataset, {"median", "cutoff"}),
    "assign": ('cohort.result("assign")', xr.Dataset, {"template_median"}),
    "compare": ("cohort.compare(...), with all of its rows", xr.Dataset, {"log2_share"}),
    "tests": ("cohort.compare(...)", (pd.DataFrame, xr.Dataset), {"effect", "q"}),
    "train": ('cohort.result("train")', xr.Dataset, {"prediction"}),
    "predict": ("cohort.predict()", (pd.DataFrame, xr.Dataset), {"score"}),
    "explain": ('cohort.result("explain")', xr.Dataset, {"drawn_delta_y"}),
}


def takes(*kinds: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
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
                    source, types, marks = RESULTS[kind]
                    value = getattr(value, "_whole_result", value)
                    if not (isinstance(value, types) and marks <= _names(value)):
                        raise InputError(
                            f"plots.{draw.__name__} cannot draw what it was given as `{name}`. "
                            f"Pass {source}."
                        ) from None
                raise

        return checked

    return decorate


def _names(result: pd.DataFrame | xr.Dataset | xr.DataArray) -> set:
    return {*result.coords, *result.dims} if isinstance(result, xr.DataArray) else set(result)
