"""What was removed, in words."""

import xarray as xr

from cytoscale.wording import listing


def describe(result: xr.Dataset) -> str:
    done = f"Removed {result.attrs['removed']}."
    stale = result.attrs["stale"]
    return f"{done} These rested on it, and are now stale: {listing(stale)}." if stale else done
