"""A template in words."""

import xarray as xr

from cytoscale.data.values import in_gate
from cytoscale.wording import counted, listing


def describe(result: xr.Dataset) -> str:
    values = result.attrs["values"]
    return (
        f"Found {counted(result.sizes['cluster'], 'cluster')}, "
        f"made of {counted(result.sizes['component'], 'Gaussian')}, "
        f"in {values['kind']} values of {listing(values['markers'], 60)}{in_gate(values)}."
    )
