"""Where the report is, in words."""

import xarray as xr


def describe(result: xr.Dataset) -> str:
    return f"Open {result.attrs['out']} in a browser."
