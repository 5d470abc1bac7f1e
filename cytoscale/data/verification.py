"""`info --verify`: read every chunk and file of a store, and check it."""

from functools import partial

from cytoscale.errors import StoreError
from cytoscale.execution import Executor
from cytoscale.execution.preflight import check_files, check_workers
from cytoscale.store import Block, CellArray, Store, fingerprint
from cytoscale.store.damage import Damage, damaged_chunks, damaged_files, foreign_chunks
from cytoscale.store.event_hashes import events_hash
from cytoscale.store.layout import METADATA
from cytoscale.store.records import command
from cytoscale.wording import listing


def verify(store: Store, executor: Executor) -> str:
    """Return what was checked, or raise an error that names all that is damaged."""
    # To a worker that cannot see the store, every chunk would be missing.
    check_workers(executor, [])
    check_files(executor, [store.path / METADATA], "the store")
    blocks = store.blocks()
    problems = []
    n_files = 0
    for result, record in store.records.items():
        damage = damaged_files(store.path, record.files)
        label = f"Checking {result}"
        n_files += len(record.files)
        for array in store.cell_arrays(result):
            if result == "ingest":
                damage += _damaged_events(store, executor, label, array)
            else:
                damage += executor.total(label, partial(damaged_chunks, array), blocks)
            n_files += sum(len(array.keys(block)) for block in blocks)
        if damage:
            faults = [
                f"{path} {fault} (sample {sample!r})" if sample else f"{path} {fault}"
                for path, fault, sample in damage
            ]
            problems.append(f"{listing(faults)}. Run {command(result)} again as before.")
    store.check_unchanged()
    if problems:
        raise StoreError("\n  ".join([f"{store.path} is damaged:", *problems]))
    return f"Verified: all {n_files:,} chunks and files match their checksums."


def _damaged_events(store: Store, executor: Executor, label: str, cube: CellArray) -> list[Damage]:
    """Also check that each sample has its own events, which a chunk's checksum cannot tell."""
    columns = {sample: origin.columns for sample, origin in store.origins.items()}
    checked = executor.per_sample(label, partial(_hashed, cube, columns), store.blocks())
    recorded = store.checksums
    all_damage = []
    for sample, (damage, hashes) in checked.items():
        all_damage += damage
        if not damage and fingerprint(hashes) != recorded[sample]:
            all_damage.append(foreign_chunks(cube, sample, recorded.index.get_loc(sample)))
    return all_damage


def _hashed(
    cube: CellArray, columns: dict[str, list[int]], block: Block
) -> tuple[list[Damage], list[str]]:
    try:
        return [], [events_hash(cube.read(block).take(columns[block.sample], axis=1))]
    except StoreError:
        return damaged_chunks(cube, block), []
