"""The parts that time whole verbs."""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from unittest.mock import patch

import numpy as np
from harness import Cost, heading, row, table, total

from speed import peers
from speed.cohorts import Shape
from speed.study import VERBS, Bench, Study

USUAL = Shape(24, 20_000)
SHAPES = {
    "usual": USUAL,
    "many": Shape(2000, 5000, batches=40),
    "large": Shape(20, 2_000_000),
    "uneven": Shape(
        48, [300, 20_000, 1000, 2_000_000, 50, 100_000, 5000, 400_000, 700, *[3000] * 14]
    ),
    "narrow": USUAL._replace(markers=8),
    "wide": USUAL._replace(markers=50),
}
WHOLE_STUDY = ("ingest", "register", "template", "assign", "train", "predict", "explain", "report")
CHAIN = WHOLE_STUDY[:4]
FURTHER = ("clean", "annotate", "embed", "compare")
CHAIN_ROUNDS = 3


def shape(name: str, bench: Bench) -> None:
    """Every verb on one shape. The API and the peers run on the usual one, or if thorough."""
    with bench.study(SHAPES[name]) as study:
        heading(f"Every verb: {study.shape}")
        if bench.thorough or name == "usual":
            _beside_peers(study)
            return
        table("Verb", "Command", "Cores busy", "× reading")
        baseline = study.reading()
        for verb in VERBS:
            cost = study.command(verb)
            figures = f"{cost.cpu / cost.seconds:.1f}", f"{cost.seconds / baseline:.1f}"
            row(_label(study, verb), cost, *figures)
        print(f"\nReading every file with NumPy and taking arcsinh, on one core: {baseline:.2f} s.")


def _beside_peers(study: Study) -> None:
    calls = [study.api(verb) for verb in VERBS]
    study.start_again()
    table("Verb", "Command", "API call", "Peer or baseline", "Its process", "Its call")
    for verb, call in zip(VERBS, calls, strict=True):
        cost, peer = study.command(verb), study.peer(verb)
        own = f"{[*_steps(peer).values()][-1]:.2f} s" if isinstance(peer, Cost) else ""
        row(_label(study, verb), cost, call, peers.NAMES.get(verb, ""), peer, own)
    print("\nCalls leave out starting Python, and a peer's call also its reading of the files.")


def _label(study: Study, verb: str) -> str:
    partly = verb == "export" and study.exported_files < study.shape.files
    return f"`{verb}`" + f", {study.exported_files} files" * partly


def _steps(peer: Cost) -> dict[str, float]:
    return json.loads(peer.printed.splitlines()[-1])


def small(bench: Bench) -> None:
    """Every verb on 12 files of 1,000 cells, as first run after installing and from then on."""
    with bench.study(Shape(12, 1000, batches=3)) as study:

        def every_verb(run: Callable[..., Cost]) -> list[Cost]:
            study.start_again()
            return [run(study, verb) for verb in VERBS]

        heading(f"The smallest shape: {study.shape}")
        with _nothing_cached(study):
            columns = [every_verb(run) for run in (Study.command, Study.command, Study.api)]
    table("Verb", "First command, which compiles", "Command", "API call")
    for verb, *costs in zip(VERBS, *columns, strict=True):
        row(f"`{verb}`", *costs)


def drafted(bench: Bench) -> None:
    """The study that `scan` drafts, as first run after installing and from then on."""
    with bench.study(USUAL) as study, _nothing_cached(study):
        heading(f"The drafted study: {study.shape}")
        table("First run", "Second", "Third", "Fourth")
        row(*(study.drafted() for _ in range(4)))


def _nothing_cached(study: Study) -> AbstractContextManager:
    """Hide compiled loops and matplotlib's list of fonts."""
    empty = str(study.folder / "caches")
    return patch.dict(os.environ, NUMBA_CACHE_DIR=empty, MPLCONFIGDIR=empty)


def cohort(bench: Bench) -> None:
    """100 million cells from FCS files to the report, and then through the further stages."""
    with bench.study(Shape(300, 333_334, batches=10)) as study:
        heading(f"A whole study: {study.shape}")
        table("Verb", "Command", "Cores busy")
        *analyses, report = _in_turn(study, WHOLE_STUDY)
        row("These eight", total([*analyses, report]), "")
        further = _in_turn(study, [*FURTHER, "report"])
        row("All twelve, with the second report alone", total(analyses + further), "")


def _in_turn(study: Study, verbs: Sequence[str]) -> list[Cost]:
    costs = []
    for verb in verbs:
        costs.append(cost := study.command(verb))
        row(f"`{verb}`", cost, f"{cost.cpu / cost.seconds:.1f}")
        study.delete_files()  # to spare the disk
    return costs


def chain(bench: Bench) -> None:
    """Registering, clustering and counting 4.8 million cells, beside three peers chained."""
    with bench.study(Shape(24, 200_000)) as study:
        heading(f"Beside FlowIO, CytoNormPy and FlowSOM: {study.shape}")
        table(*(f"`{verb}`" for verb in CHAIN), "All")
        rounds = []
        for _ in range(CHAIN_ROUNDS):
            study.start_again()
            rounds.append([study.command(verb) for verb in CHAIN])
            row(*rounds[-1], total(rounds[-1]))
        peer = study.peer("chain")
    print(f"\nThe peers, in one process: {peer}.")
    if isinstance(peer, Cost):
        middle = sorted(rounds, key=total)[CHAIN_ROUNDS // 2]
        ours, steps = total(middle), _steps(peer)
        print(", ".join(f"{name} {seconds:.0f} s" for name, seconds in steps.items()))
        print(
            f"The median round is {peer.seconds / ours.seconds:.1f}× as fast, in "
            f"{ours.gigabytes / peer.gigabytes:.0%} of the memory. Its `register` is "
            f"{steps['CytoNormPy'] / middle[1].seconds:.1f}× as fast as CytoNormPy."
        )


def files(bench: Bench) -> None:
    """Each verb on 1,000 and on 10,000 small files, and the size of their stores."""
    columns, sizes = [], []
    for n_files in (1000, 10_000):
        with bench.study(Shape(n_files, 300, batches=n_files // 50)) as study:
            costs = []
            for verb in VERBS:
                costs.append(study.command(verb))
                if verb in ("ingest", "embed", "info"):
                    ratios = _size(study.output / "store") / _size(study.files)
                    sizes.append([f"{n_files:,}", f"`{verb}`", *(f"{r:.2f}×" for r in ratios)])
            columns.append([*costs, study.drafted()])
    heading("From 1,000 to 10,000 files of 300 cells")
    table("Verb", "1,000 files", "10,000 files", "Time", "Memory")
    for verb, few, many in zip([*VERBS, "run"], *columns, strict=True):
        row(f"`{verb}`", few, many, *(f"{many[n] / few[n]:.2f}×" for n in (0, 1)))
    print()
    table("Files", "After", "The store's bytes, over the files'", "Its blocks on disk")
    for line in sizes:
        row(*line)


def _size(folder: Path) -> np.ndarray:
    """Return the bytes in a folder's files, and those that they and the folders take on disk."""
    entries = [(path.is_file(), path.stat()) for path in folder.rglob("*")]
    return np.sum([[is_file * own.st_size, 512 * own.st_blocks] for is_file, own in entries], 0)


def scaling(bench: Bench) -> None:
    """Each verb with ten times the cells in a file, and with ten times the files and batches."""
    base = Shape(40, 25_000)
    columns = []
    for grown in (base, base._replace(cells=250_000), base._replace(files=400, batches=40)):
        with bench.study(grown) as study:
            columns.append([study.command(verb) for verb in VERBS])
    heading(f"Ten times the size, from {base.scaled(bench.scale)}")
    table("Verb", "Command", "10× cells: time", "memory", "10× files: time", "memory")
    for verb, first, *others in zip(VERBS, *columns, strict=True):
        row(f"`{verb}`", first, *(f"{c[n] / first[n]:.2f}×" for c in others for n in (0, 1)))
