"""One tidy CSV file per table of each current result."""

import pandas as pd

from cytoscale.errors import InputError
from cytoscale.execution import Executor
from cytoscale.locations import Location
from cytoscale.schema import STAGES, Export
from cytoscale.sheets import write_table
from cytoscale.stages import stage
from cytoscale.stages.columns import current_results, current_variables
from cytoscale.stages.export.folder import Folder
from cytoscale.stages.export.paths import without_folders
from cytoscale.stages.info import provenance
from cytoscale.store import Store


def write(
    store: Store, options: Export, samples: list[str], folder: Folder, executor: Executor
) -> list[Location]:
    if options.gate:
        raise InputError("Tables hold results as they were made. Give --gate to those stages.")
    verbs = sorted({"quality", *(model.verb for model in STAGES)})
    tables: dict[str, pd.DataFrame] = {}
    results: dict[str, str] = {}
    for result in [
        *current_results(store, options.name, verbs).values(),
        *current_variables(store),
    ]:
        module = stage(result.partition(".")[0])
        if hasattr(module, "tables"):
            for stem, table in module.tables(store.load(result)).items():
                tables[f"{stem}.csv"] = table
                results[f"{stem}.csv"] = result
    tables["sample_summary.csv"] = without_folders(tables["sample_summary.csv"])
    tables["provenance.csv"] = provenance(store)
    results["provenance.csv"] = "ingest"
    claims = folder.claim(results=results)
    for name, claim in claims.items():
        table = tables[name]
        with claim.writing() as path:
            write_table(table[table["sample"].isin(samples)] if "sample" in table else table, path)
    return [claim.path for claim in claims.values()]
