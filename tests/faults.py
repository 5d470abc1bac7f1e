"""The fault campaign: strike a stage at a random moment, rerun it, and compare every byte.

python -m tests.faults --runs 120     # needs `weed`, and root for the full disk
"""

import argparse
import io
import os
import random
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from functools import cached_property
from pathlib import Path

import xxhash
from distributed import Client, LocalCluster

from cytoscale.cli import main as cytoscale
from cytoscale.locations import each, files_under, location, write_whole
from cytoscale.simulate import Simulation
from tests.s3 import BUCKET, S3Server

STEPS = {
    "ingest": "ingest|{study}/samples.csv|{store}|--panel|{study}/panel.csv",
    "register": "register|{store}",
    "gate": "gate|{store}|CD3+ CD4-|--replace",
    "template": "template|{store}|--components|12",
    "assign": "assign|{store}",
    "compare": "compare|{store}|--by|status",
    "train": "train|{store}|--outcome|status|--folds|2|--epochs|10",
    "predict": "predict|{store}",
    "explain": "explain|{store}",
    "export": "export|{store}|{out}",
    "report": "report|{store}|--out|{out}/report.html",
}
FAULTS = ["kill driver", "kill worker", "kill driver of cluster", "ctrl-c", "full disk"]
FAULTS += ["stop s3", "kill driver on s3"]

# Imports come first, so that a fault meets the work.
DRIVER = """
import importlib, signal, sys, zarr, cytoscale.cli, cytoscale.cohort
signal.signal(signal.SIGINT, signal.default_int_handler)
importlib.import_module(f"cytoscale.verbs.{sys.argv[1]}.run")
if sys.argv[1] == "train":
    import cytoscale.network.training
print(flush=True)
try:
    status = cytoscale.cli.main(sys.argv[1:])
finally:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
print("returned", flush=True)
sys.exit(status)
"""


def contents(folder):
    """Return a hash of every file below a folder."""
    names = [name for name in files_under(folder) if not name.endswith("cytoscale/lock")]
    hashes = each(
        folder, lambda name: xxhash.xxh3_64_hexdigest((folder / name).read_bytes()), names
    )
    return dict(zip(names, hashes, strict=True))


def size(folder):
    return sum(status.st_size for status in files_under(folder).values())


def copy(source, target):
    each(target, lambda n: write_whole(target / n, [(source / n).read_bytes()]), contents(source))


def quietly(command):
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
        assert cytoscale(command) == 0, errors.getvalue()


class Campaign(ExitStack):
    """Undisturbed states of one study, before and after each stage, to strike copies of."""

    def __init__(self, study, folder, verbs=tuple(STEPS), s3=None):
        super().__init__()
        self.study, self.folder, self.s3, self.before, self.after = study, folder, s3, {}, {}
        self.seconds, self.growth = {}, {}
        for verb in verbs:
            self.before[verb] = folder / f"before {verb}"
            copy(folder / "whole/store", self.before[verb] / "store")
            start = time.monotonic()
            quietly(self.command(verb, folder / "whole"))
            # Too long at first, and put right by the first run that ends before its fault.
            self.seconds |= {(verb, fault): 4 * (time.monotonic() - start) for fault in FAULTS}
            self.growth[verb] = size(folder / "whole") - size(self.before[verb])
            self.after[verb] = contents(folder / "whole")
            shutil.rmtree(folder / "whole/out", ignore_errors=True)

    def command(self, verb, place):
        words = {"study": self.study, "store": place / "store", "out": place / "out"}
        return [word.format(**words) for word in STEPS[verb].split("|")]

    @cached_property
    def cluster(self):
        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
        return self.enter_context(LocalCluster(n_workers=2, threads_per_worker=1, **loopback))

    def run(self, verb, fault, seed):
        """Strike until the fault lands within the run. Return how the struck run ended."""
        rng = random.Random(f"{verb} {fault} {seed}")
        for attempt in range(30):
            with self._place(f"{verb}-{fault}-{seed}-{attempt}", fault) as place:
                if ending := self._case(verb, fault, place, rng):
                    return ending
        raise AssertionError(f"{fault} never landed in {verb}")

    def _case(self, verb, fault, place, rng):
        copy(self.before[verb], place)
        command, writes_store = self.command(verb, place), verb not in ("export", "report")
        if earlier := writes_store and verb != "ingest" and rng.random() < 0.5:
            quietly([*command, "--seed", "1"])
        if fault in ("kill worker", "kill driver of cluster"):
            command += ["--scheduler", self.cluster.scheduler_address]
            self.worker_ids = self._started_workers()
        ending = self._strike(fault, command, place, rng)
        if earlier or not writes_store:
            quietly(["info", str(place / "store"), "--verify"])
        quietly(command)
        found, wanted = contents(place), self.after[verb]
        differing = {name for name in found | wanted if found.get(name) != wanted.get(name)}
        assert not differing, f"{verb} after {fault}: {sorted(differing)}"
        return ending

    def _started_workers(self):
        """A nanny gives up on a worker that is killed while it starts, so wait for both."""
        with Client(self.cluster, set_as_default=False) as client:
            for _ in range(600):
                found = client.run(os.getpid, on_error="ignore")
                if len(found) == 2:
                    return list(found.values())
                time.sleep(0.2)
        raise AssertionError("a worker was not replaced")

    def _strike(self, fault, command, place, rng):
        verb = command[0]
        if fault == "full disk":
            room = int(self.growth[verb] * rng.random())
            with (place / "ballast").open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, max(1, shutil.disk_usage(place).free - room))
        with tempfile.TemporaryFile("w+") as errors:
            driver = subprocess.Popen(
                [sys.executable, "-c", DRIVER, *command], stdout=subprocess.PIPE, stderr=errors
            )
            driver.stdout.readline()
            start, delay = time.monotonic(), 0.005 + rng.random() * self.seconds[verb, fault]
            if struck := not select.select([driver.stdout], [], [], delay)[0]:
                self._inject(fault, driver, rng)
            else:
                self.seconds[verb, fault] = time.monotonic() - start
            returned = b"returned" in driver.communicate(timeout=600)[0]
            errors.seek(0)
            said = errors.read()
        assert "Traceback" not in said, said
        if fault == "full disk":
            (place / "ballast").unlink()
            assert not driver.returncode or "space" in said, said
        if fault in ("kill worker", "stop s3"):
            return struck and ("stopped" if driver.returncode else "rode it out")
        return "stopped" if driver.returncode in (1, 130) or not returned else ""

    def _inject(self, fault, driver, rng):
        if fault == "kill worker":
            os.kill(rng.choice(self.worker_ids), signal.SIGKILL)
        elif fault == "stop s3":
            self.s3.stop()
            time.sleep(rng.choice([0, 20]))  # within the retries, or past them
            self.s3.start()
        elif fault != "full disk":
            driver.send_signal(signal.SIGINT if fault == "ctrl-c" else signal.SIGKILL)

    @contextmanager
    def _place(self, name, fault):
        if "s3" in fault:
            yield location(f"s3://{BUCKET}/{self.folder.name}/{name}")
            return
        place = self.folder / name
        place.mkdir()
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, place)
            if fault == "full disk":
                subprocess.run(
                    ["mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", place], check=True
                )
                stack.callback(subprocess.run, ["umount", place], check=True)
            yield place


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=120)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--faults", nargs="+", default=FAULTS, choices=FAULTS)
    options = parser.parse_args()
    pairs = [(verb, fault) for verb in STEPS for fault in options.faults]
    random.Random(options.seed).shuffle(pairs)
    endings = Counter()
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        study = Simulation(samples=12, cells=[3_000, 70_000, 9_000], markers=8, batches=2)
        server = S3Server(folder / "s3")
        server.start()
        stack.callback(server.stop)
        os.environ.update(server.environment)
        campaign = stack.enter_context(
            Campaign(study.write(folder / "in").parent, folder, s3=server)
        )
        for number in range(options.runs):
            verb, fault = pairs[number % len(pairs)]
            start = time.monotonic()
            try:
                ending = campaign.run(verb, fault, options.seed * 10_000 + number)
            except AssertionError as error:
                ending = "FAILED"
                print(error)
            endings[fault, ending] += 1
            print(
                number + 1,
                verb,
                fault,
                ending,
                f"{time.monotonic() - start:.0f} s",
                sep="\t",
                flush=True,
            )
    for (fault, ending), count in sorted(endings.items()):
        print(f"{fault:<24}{ending:<12}{count}")
    return any(ending == "FAILED" for _, ending in endings)


if __name__ == "__main__":
    sys.exit(main())
