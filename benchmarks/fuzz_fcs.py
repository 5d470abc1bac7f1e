"""Damage FCS files at random, and keep each case that is neither read nor cleanly refused."""

import argparse
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.fcs.mutations import exercise, mutate, seed_files

MEMORY_BYTES = 2 * 2**30
CASE_SECONDS = 5
MAX_SEED_BYTES = 4 * 2**20
MAX_FAILURES = 20


class TooSlow(Exception):
    """Not a `TimeoutError`, which the reader would report as an unreadable file."""


def interrupt(*_: object) -> None:
    raise TooSlow(f"over {CASE_SECONDS} s")


def real_files(folder: Path) -> list[bytes]:
    paths = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    contents = (path.read_bytes() for path in paths if path.stat().st_size <= MAX_SEED_BYTES)
    return [content for content in contents if content.startswith(b"FCS")]


def fuzz(seconds: float, rng: random.Random, real: list[bytes], folder: Path) -> Counter[str]:
    built, path, outcomes = seed_files(), folder / "case.fcs", Counter[str]()
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and outcomes["failed"] < MAX_FAILURES:
        path.write_bytes(mutate(rng.choice(real if real and rng.random() < 0.2 else built), rng))
        signal.alarm(CASE_SECONDS)
        try:
            outcomes["read" if exercise(path) else "refused"] += 1
        except Exception:
            outcomes["failed"] += 1
            kept = path.rename(folder / f"failure-{outcomes['failed']}.fcs")
            print(kept, traceback.format_exc(), sep="\n")
        finally:
            signal.alarm(0)
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, nargs="?", default=600)
    parser.add_argument("seed", type=int, nargs="?", default=0)
    parser.add_argument("data", type=Path, nargs="?", help="a folder of FCS files to damage too")
    options = parser.parse_args()
    real = real_files(options.data) if options.data else []

    warnings.simplefilter("error")
    signal.signal(signal.SIGALRM, interrupt)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    folder = Path(tempfile.mkdtemp(prefix="fuzz-fcs-"))
    outcomes = fuzz(options.seconds, random.Random(options.seed), real, folder)

    counts = ", ".join(f"{outcomes[name]:,} {name}" for name in ("read", "refused", "failed"))
    print(f"{outcomes.total():,} cases, with {len(real)} real files among the seeds: {counts}")
    if outcomes["failed"]:
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
