"""What a job asks of each kind of queue. dask-jobqueue writes the script."""

import math
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from dask_jobqueue import htcondor, lsf, moab, oar, pbs, sge, slurm
from dask_jobqueue.core import Job

from cytoscale.execution.clusters import fleet, site
from cytoscale.options.cluster import Cluster

ENDED = "The job has ended."
LOOPBACK = "tls://127."
SHELL = "/bin/bash"
MIB = 2**20
# Any of the names under which Grid Engine's sites ration memory.
SGE_MEMORY = r"(mem\w*|rss|h_data|ram\w*|virtual_free|\bvf)="


class LSFJob(lsf.LSFJob):
    job_id_regexp = r"Job <(?P<job_id>\d+)>"  # a site's hooks may print other numbers first

    async def _submit_job(self, script: str) -> str:
        """Keep the reason for a refusal, which the original sends to /dev/null."""
        if not self.use_stdin:
            return await super()._submit_job(script)
        with Path(script).open() as lines:
            return await self._call(shlex.split(self.submit_command), stdin=lines)


class HTCondorJob(htcondor.HTCondorJob):
    executable = SHELL  # `source` and `module` are beyond some systems' /bin/sh

    def job_script(self) -> str:
        """Keep HTCondor from reading a path's `$(...)` as one of its macros."""
        return re.sub(
            "(?m)^Arguments = .*",
            lambda line: line[0].replace("$", "$(DOLLAR)"),
            super().job_script(),
        )


JOBS = {
    "slurm": slurm.SLURMJob,
    "pbs": pbs.PBSJob,
    "moab": moab.MoabJob,
    "sge": sge.SGEJob,
    "lsf": LSFJob,
    "oar": oar.OARJob,
    "htcondor": HTCondorJob,
}
# Each job keeps its own log, so the queue's would be an empty file in the user's folder.
NO_LOG = {
    "slurm": ["--output=/dev/null"],
    "pbs": ["-o /dev/null", "-e /dev/null"],
    "moab": ["-o /dev/null", "-e /dev/null"],
    "sge": ["-o /dev/null"],
    "lsf": ["-o /dev/null"],
    "oar": ["--stdout /dev/null", "--stderr /dev/null"],
}


def job_for(options: Cluster, address: str, folder: Path, name: str) -> Job:
    """Describe a job. dask-jobqueue quotes nothing, so all that the shell will read is quoted.

    Where it is given None, it takes the site's setting. It would drop the site's lists for ours,
    so those are joined here.
    """
    options = site.with_site_sizes(options)
    prologue = [
        f"exec >>{shlex.quote(str(folder / name))}.log 2>&1",
        f"trap 'echo {ENDED}' EXIT",
        *(site.setting(options, "job-script-prologue") or []),
        *(options.prologue or []),
        *(f"export {key}={value}" for key, value in fleet.WORKER_ENVIRONMENT.items()),
    ]
    if options.kind == "htcondor":
        # Its lines would be joined into one, where a comment swallows all that follows.
        script = folder / f"{name}.sh"
        script.write_text("\n".join(prologue) + "\n")
        prologue = [f"source {shlex.quote(str(script))}"]
        request = _htcondor_request(options)
    else:
        request = _request(options)
    return JOBS[str(options.kind)](
        address,
        name=name,
        job_name="cytoscale",
        cores=options.cores,
        memory=options.worker_bytes,
        processes=1,
        interface=options.interface,
        python=_python(options),
        job_script_prologue=prologue,
        worker_extra_args=_worker_arguments(options, address, folder),
        **request,
    )


def _python(options: Cluster) -> str:
    if options.python:
        return shlex.quote(str(Path(options.python).expanduser()))
    return site.setting(options, "python") or shlex.quote(sys.executable)


def _worker_arguments(options: Cluster, address: str, folder: Path) -> list[str]:
    arguments = [*fleet.HTTP_ON_LOOPBACK, *fleet.tls_arguments(folder)]
    interface = options.interface or site.setting(options, "interface")
    if address.startswith(LOOPBACK) and not interface:
        arguments += ["--host", "127.0.0.1"]  # no other machine can be part of this cluster
    # Ours come last and so prevail: no site's setting may turn off TLS or open a dashboard.
    return [*(site.setting(options, "worker-extra-args") or []), *map(shlex.quote, arguments)]


def _request(options: Cluster) -> dict[str, Any]:
    """Return the header's arguments, for every queue but HTCondor."""
    given = [*(site.setting(options, "job-extra-directives") or []), *(options.directives or [])]
    skipped = site.setting(options, "job-directives-skip") or []
    needed = _directives(options, given)
    ours = [line for line in needed if not any(pattern in line for pattern in skipped)]
    account_key = "account" if options.kind in ("slurm", "pbs", "moab") else "project"
    request = {
        account_key: options.account,
        "queue": options.queue,
        "walltime": _walltime(options),
        "job_extra_directives": [*ours, *given],
    }
    if options.kind == "moab" and not site.setting(options, "resource-spec"):
        # Left alone it would get `select=`, which is PBS Pro's way to ask.
        memory = math.ceil(options.worker_bytes / MIB)
        request["resource_spec"] = f"nodes=1:ppn={options.cores},mem={memory}mb"
    return request


def _directives(options: Cluster, given: list[str]) -> list[str]:
    """Return what a job needs beyond dask-jobqueue's header, and has not been given."""
    lines = [] if site.setting(options, "log-directory") else [*NO_LOG[str(options.kind)]]
    if options.kind in ("pbs", "moab", "sge"):
        # Unasked, these pass on no environment, and may run the script under csh.
        lines += ["-V", f"-S {SHELL}"]
    if options.kind == "sge":
        asked = " ".join([*given, site.setting(options, "resource-spec") or ""])
        if options.cores > 1 and "-pe" not in asked.split():
            lines.append(f"-pe smp {options.cores}")
        if not re.search(SGE_MEMORY, asked):
            # It counts for each slot. h_vmem would also cap address space that is never used.
            lines.append(f"-l mem_free={math.ceil(options.worker_bytes / options.cores / MIB)}M")
    return lines


def _htcondor_request(options: Cluster) -> dict[str, Any]:
    running = "(JobStatus == 2)"
    ours = {
        "getenv": "True",
        "transfer_executable": "False",
        "periodic_remove": f"{running} && (time() - EnteredCurrentStatus > {options.seconds})",
    }
    skipped = site.setting(options, "job-directives-skip") or []
    directives = {key: value for key, value in ours.items() if key not in skipped}
    directives |= site.setting(options, "job-extra-directives") or {}
    if options.account:
        directives["accounting_group"] = options.account
    for line in options.directives or []:
        key, _, value = line.partition("=")
        if key.strip():
            directives[key.strip()] = value.strip()
    return {
        "job_extra_directives": directives,
        "job_directives_skip": [key for key in skipped if key not in ours],  # it fails on ours
        "disk": site.setting(options, "disk") or "1GB",
    }


def _walltime(options: Cluster) -> str:
    site_walltime = site.setting(options, "walltime")
    if site_walltime and "walltime" not in options.model_fields_set:
        return site_walltime
    if options.kind == "lsf":
        hours, minutes = divmod(math.ceil(options.seconds / 60), 60)
        return f"{hours:02}:{minutes:02}"
    hours, seconds = divmod(options.seconds, 3600)
    return f"{hours:02}:{seconds // 60:02}:{seconds % 60:02}"
