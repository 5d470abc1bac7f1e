"""One tidy CSV file per table of each current result."""

from collections.abc import Iterable

import pandas as pd

from cytoscale.data.cell_columns import current_results, current_variables
from cytoscale.data.cluster_names import load_result
from cytoscale.data.store_summary import provenance
from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.inputs.tables import write_table_in_parts
from cytoscale.locations import Location
from cytoscale.registry import verbs
from cytoscale.store import Store
from cytoscale.verbs.export.file_names import without_folders
from cytoscale.verbs.export.folder import Folder
from cytoscale.verbs.export.options import Export


def write(
    store: Store, options: Export, samples: list[str], folder: Folder, executor: Executor
) -> list[Location]:
    if options.gate:
        raise InputError("Tables hold results as they were made. Give --gate to those stages.")
    current = current_results(store, options.name, sorted(verbs()))
    tables: dict[str, Iterable[pd.DataFrame]] = {}  # each as runs of its rows
    results: dict[str, str] = {}
    for result in [*current.values(), *current_variables(store)]:
        module = verbs()[result.partition(".")[0]].load("summary")
        if hasattr(module, "tables"):
            for stem, table in module.tables(load_result(store, result)).items():
                tables[f"{stem}.csv"] = [table] if isinstance(table, pd.DataFrame) else table
                results[f"{stem}.csv"] = result
    tables["sample_summary.csv"] = map(without_folders, tables["sample_summary.csv"])
    tables["provenance.csv"] = [provenance(store)]
    results["provenance.csv"] = "ingest"
    claims = folder.claim(results=results)
    for name, claim in claims.items():
        parts = (
            part[part["sample"].isin(samples)] if "sample" in part else part
            for part in tables[name]
        )
        with claim.writing() as path:
            write_table_in_parts(parts, path)
    return [claim.path for claim in claims.values()]
