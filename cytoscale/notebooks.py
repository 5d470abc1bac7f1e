"""Datasets that show their summary in a notebook, and are otherwise plain xarray or pandas."""

import json
from functools import partial
from html import escape
from typing import Any

import pandas as pd
import xarray as xr


class Dataset(xr.Dataset):
    """A verb's dataset. Selections from it show no summary, which would be wrong for them."""

    __slots__ = ("_summary",)
    _summary: str

    def _repr_html_(self) -> str:
        return _paragraph(getattr(self, "_summary", "")) + super()._repr_html_()

    def to_netcdf(self, *arguments: Any, **options: Any) -> Any:
        """Save with the attributes as JSON, but for plain text: netCDF cannot nest them."""
        flat = {k: v if isinstance(v, str) else json.dumps(v) for k, v in self.attrs.items()}
        return xr.Dataset.to_netcdf(self.assign_attrs(flat), *arguments, **options)


def summarised(dataset: xr.Dataset, summary: str) -> Dataset:
    result = Dataset(dataset.data_vars, dataset.coords, dataset.attrs)
    result._summary = summary
    return result


def table_of(result: Dataset, table: pd.DataFrame) -> pd.DataFrame:
    """Return a table of a result, which shows the result's summary above its rows."""
    table.__dict__["_whole_result"] = result  # for figures that need more than the rows
    table.__dict__["_repr_html_"] = partial(_table_html, result._summary, table)
    return table


def _table_html(summary: str, table: pd.DataFrame) -> str:
    return _paragraph(summary) + (pd.DataFrame._repr_html_(table) or "")


def _paragraph(summary: str) -> str:
    return summary and f'<p style="white-space: pre-wrap">{escape(summary)}</p>'
