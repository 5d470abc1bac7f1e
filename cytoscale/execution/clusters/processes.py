"""Workers as processes of this machine."""

import itertools
import os
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from distributed import Client, Security

from cytoscale.execution.clusters import fleet
from cytoscale.options.cluster import Cluster


@contextmanager
def start(options: Cluster, security: Security) -> Iterator["Processes"]:
    with (
        fleet.run_folder(None, security) as folder,
        fleet.local_scheduler(options, security, host="127.0.0.1") as client,
    ):
        processes = Processes(client, options, folder)
        try:
            yield processes
        finally:
            processes.drop(processes.members())


class Processes:
    """Commands, and not `multiprocessing`, which would run the user's script again in each."""

    hint = "The processes are starting."

    def __init__(self, client: Client, options: Cluster, folder: Path) -> None:
        self.client = client
        self.folder = folder
        self.numbers = itertools.count(1)
        self.command = [sys.executable, "-m", fleet.WORKER, client.scheduler.address]
        self.command += fleet.worker_arguments(options, "127.0.0.1", folder)
        self.command += ["--death-timeout", "60", "--local-directory", str(folder)]
        self.running: dict[str, subprocess.Popen] = {}

    def members(self) -> set[str]:
        return set(self.running)

    def grow(self, count: int) -> None:
        for _ in range(count):
            name = f"process-{next(self.numbers)}"
            with (self.folder / f"{name}.log").open("w") as log:
                self.running[name] = subprocess.Popen(
                    [*self.command, "--name", name],
                    env=os.environ | fleet.WORKER_ENVIRONMENT,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,  # Ctrl-C is the driver's to handle
                )

    def ended(self, absent: Collection[str]) -> dict[str, str]:
        exited = [name for name in absent if self.running[name].poll() is not None]
        return {name: fleet.log_ending(self.folder / f"{name}.log") for name in exited}

    def drop(self, names: Collection[str]) -> None:
        for process in map(self.running.pop, names):
            process.kill()
            process.wait()
