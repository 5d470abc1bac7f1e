"""Workers as jobs of a batch queue. dask-jobqueue writes, submits and cancels each."""

import asyncio
import itertools
import logging
import os
import re
import resource
import shlex
import socket
import subprocess
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from dask_jobqueue.core import Job
from distributed import Client, Security

from cytoscale.errors import ClusterError
from cytoscale.execution.clusters import fleet, site
from cytoscale.execution.clusters.job_scripts import ENDED, LOOPBACK, job_for
from cytoscale.options.cluster import Cluster

log = logging.getLogger(__name__)

SILENT_SECONDS = 300  # after which a job that has started, and is not connected, counts as lost
ASK_SECONDS = 2, 30  # the least and the most between questions to SLURM


@contextmanager
def start(options: Cluster, security: Security) -> Iterator["Jobs"]:
    parent = (options.folder or Path()).expanduser()
    parent.mkdir(parents=True, exist_ok=True)
    # As `dask scheduler` does. The usual 1,024 open files would serve about 300 workers.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, hard // 2), hard))
    address = site.scheduler_address(options) or {"host": socket.gethostname()}
    if fixed := site.overruling_settings(options):
        log.warning(
            "Jobs ask for the %s in jobqueue.yaml. Check that it covers the cores and memory "
            "under [cluster].",
            " and ".join(fixed),
        )
    with (
        fleet.run_folder(parent, security) as folder,
        fleet.local_scheduler(options, security, **address) as client,
    ):
        jobs = Jobs(client, options, folder)
        try:
            yield jobs
        finally:
            jobs.drop(jobs.members())


class Jobs:
    def __init__(self, client: Client, options: Cluster, folder: Path) -> None:
        self.client = client
        self.options = options
        self.folder = folder
        self.hint = f"The jobs are waiting in the {options.kind} queue, or starting."
        self.jobs: dict[str, Job] = {}
        self.numbers = itertools.count(1)
        self.submitted_at = 0.0  # the last job
        self.asked_at = 0.0  # SLURM, about its queue

    def members(self) -> set[str]:
        return set(self.jobs)

    def grow(self, count: int) -> None:
        for number in itertools.islice(self.numbers, count):
            self._submit(f"job-{number}")

    def _submit(self, name: str) -> None:
        job = job_for(self.options, self.client.scheduler.address, self.folder, name)
        command = str(job.submit_command).split()[0]
        try:
            asyncio.run(job.start())
        except FileNotFoundError:
            raise ClusterError(
                f"There is no `{command}` here. Run the study on a machine that can submit jobs."
            ) from None
        except (RuntimeError, ValueError) as error:
            # Some queues explain on standard output, and some even exit with success.
            printed = re.split(r"\nstdout:\n|\nstderr:\n|output is:\n", str(error))[1:]
            answer = " ".join(" ".join(printed).split())
            raise ClusterError(
                f"`{command}` refused the job: {answer}\nCheck the options under [cluster]."
            ) from None
        self.jobs[name] = job
        self.submitted_at = time.monotonic()

    def ended(self, absent: Collection[str]) -> dict[str, str]:
        gone = self._left_slurm(absent)
        reasons = {}
        # Listed, as NFS goes on denying a file for a while after it was asked for in vain.
        logs = set(self.folder.iterdir()) if absent else set()
        for name in absent:
            path = self.folder / f"{name}.log"
            if path in logs:
                is_silent = time.time() - path.stat().st_mtime > SILENT_SECONDS
                ending = fleet.log_ending(path)
                if ending.endswith(ENDED) or is_silent or name in gone:
                    reasons[name] = ending + self._advice(path)
            elif name in gone:
                reasons[name] = (
                    f"It left no log. It was cancelled, or its node cannot write to "
                    f"{self.folder.parent}: set `folder` under [cluster] to one that is shared."
                )
        return reasons

    def drop(self, names: Collection[str]) -> None:
        jobs = [self.jobs.pop(name) for name in names]
        if not jobs:
            return
        # One command, which outlives a second Ctrl-C, and a queue's short grace after SIGTERM.
        command = [*shlex.split(jobs[0].cancel_command), *(job.job_id for job in jobs)]
        quiet = subprocess.DEVNULL
        subprocess.Popen(command, stdout=quiet, stderr=quiet, start_new_session=True).wait()

    def _advice(self, path: Path) -> str:
        if b"timed out" not in path.read_bytes().lower():
            return ""
        address = self.client.scheduler.address
        why = ", which only this machine can" if address.startswith(LOOPBACK) else ""
        return (
            f"\nIts node must reach {address}{why}. Set `host` or `interface` under [cluster], "
            "or get behind any firewall by running the study as a job."
        )

    def _left_slurm(self, names: Collection[str]) -> set[str]:
        """Only the queue knows of a job that never ran. It is asked less often as time goes by."""
        now = time.monotonic()
        least, most = ASK_SECONDS
        interval = min(max(least, (now - self.submitted_at) / 10), most)
        is_due = now - self.asked_at > interval
        if self.options.kind != "slurm" or not names or not is_due:
            return set()
        self.asked_at = now
        command = ["squeue", "--noheader", "--me", "--all", "--format=%i"]
        # The user's SQUEUE_ variables could hide our jobs.
        unfiltered = {
            key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")
        }
        answer = subprocess.run(command, capture_output=True, text=True, timeout=60, env=unfiltered)
        if answer.returncode:
            return set()
        queued = re.findall(r"\d+", answer.stdout)
        return {name for name in names if self.jobs[name].job_id not in queued}
