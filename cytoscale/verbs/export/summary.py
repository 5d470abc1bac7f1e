"""What was written, in words."""

import xarray as xr

from cytoscale.wording import counted, listing


def describe(result: xr.Dataset) -> str:
    files = result["file"].to_numpy()
    return f"Wrote {counted(len(files), 'file')} to {result.attrs['folder']}: {listing(files, 3)}."
