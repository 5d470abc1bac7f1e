"""A registration in words, and as a table."""

import pandas as pd
import xarray as xr

from cytoscale.verbs.register import evidence
from cytoscale.wording import counted, listing


def describe(result: xr.Dataset) -> str:
    about = result.attrs
    by = result["anchor"].to_series()
    done = "Registered" if about["applied"] else "Changed nothing. Tried registering"
    target = f" to {about['reference']}" if about["reference"] else ""
    lines = [f"{done} {counted(result.sizes['marker'], 'marker')}{target} by {about['method']}."]
    lines += [
        f"Anchored by {material or 'nothing'}: {listing(group.index.map(lambda b: b or 'all'))}."
        for material, group in by.groupby(by)
    ]
    return "\n  ".join(lines + evidence.findings(result))


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    columns = ["anchor", "corrected", "unstained", *evidence.MEASURES, "beyond_control"]
    columns = [name for name in columns if name in result]  # 0.1.0 wrote fewer
    table = result[columns].to_dataframe(["cells", "batch", "marker"]).reset_index()
    # A marker that a batch lacks has no distance, but its row says that it was left alone.
    is_measured = table.groupby(["cells", "batch"])["distance_before"].transform("count") > 0
    return {"registration": table[is_measured]}
