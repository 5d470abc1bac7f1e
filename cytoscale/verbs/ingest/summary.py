"""What was read, in words, and as tables."""

import pandas as pd
import xarray as xr

from cytoscale.data.store_summary import describe_contents


def describe(result: xr.Dataset) -> str:
    return describe_contents(result)


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    samples = result[[*result.attrs["sheet"], "n_cells", "checksum"]].reset_coords().to_dataframe()
    panel = result["marker"].reset_coords().to_dataframe()
    return {
        "sample_summary": samples.reset_index(),
        "channels": panel.dropna(axis=1, how="all").reset_index(),
    }
