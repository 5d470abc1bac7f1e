"""Options of the `[cluster]` table: where a study's work runs."""

import datetime
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ByteSize, Field, field_validator

from cytoscale.errors import raise_problems
from cytoscale.options.base import PATH, Options, option

WITH_PARTITIONS = ("slurm", "pbs", "sge", "lsf", "oar", "moab")
QUEUES = (*WITH_PARTITIONS, "htcondor")
STARTED = ("processes", *QUEUES, "kubernetes")
# Further marks on an option are the kinds of cluster that take it.
KINDS = ("threads", "scheduler", *STARTED)

# A queue reads these from a script's header, where nothing can be quoted safely.
WORD = r"^[A-Za-z0-9_][A-Za-z0-9_.,:@/+-]*$"
ONE_LINE = r"^[^\x00-\x1f]*$"
RESOURCE = r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$"
Line = Annotated[str, Field(pattern=ONE_LINE)]
# What SLURM and dask-jobqueue call some options.
OTHER_NAMES = {
    "partition": "queue",
    "project": "account",
    "time": "walltime",
    "cpus_per_task": "cores",
    "jobs": "workers",
    "job_extra_directives": "directives",
    "job_script_prologue": "prologue",
}


class Cluster(Options):
    """Choose where the work runs. A cluster that is started for it is removed at the end."""

    verb = "cluster"

    kind: Literal[KINDS] | None = option(  # type: ignore[valid-type]
        None,
        f"One of threads, processes, scheduler, kubernetes, or a queue: {', '.join(QUEUES)}. "
        "Default: the scheduler named here or in DASK_SCHEDULER_ADDRESS, "
        "or else the current Dask client, or else threads.",
    )
    workers: int | None = option(
        None,
        "Threads, processes, jobs or Pods. Default: one per core on this machine, or 4 elsewhere.",
        ge=1,
        le=1024,
    )
    scheduler: str | None = option(None, "Address, such as tls://host:8786.", "scheduler")
    min_workers: int | None = option(
        None, "Scale with the work, between this many and `workers`.", *STARTED, ge=0
    )
    idle: float = option(120, "Seconds for which a spare worker is kept.", *STARTED, gt=0)
    wait: float | None = option(
        None,
        "Seconds to go on without any worker before giving up. "
        "Default: no limit, but 120 for a scheduler given by address.",
        "scheduler",
        *STARTED,
        gt=0,
    )
    cores: int = option(1, "Cores, and so threads, of each worker.", *STARTED, ge=1, le=1024)
    memory: ByteSize | None = option(
        None,
        'Memory of each worker, such as "8GB". '
        "Default: no limit on this machine, or 4GiB a core elsewhere.",
        *STARTED,
    )
    dashboard: str = option(
        "127.0.0.1:0",
        "Address of Dask's dashboard, which has no login. Port 0 is any free one.",
        *STARTED,
        pattern=r"^[A-Za-z0-9.-]+:\d{1,5}$",
    )

    queue: str | None = option(None, "Queue or partition.", *WITH_PARTITIONS, pattern=WORD)
    account: str | None = option(None, "Account or project to charge.", *QUEUES, pattern=WORD)
    walltime: str = option(
        "04:00:00",
        "Time limit of a job, as HH:MM:SS.",
        *QUEUES,
        pattern=r"^(\d+-)?\d+:[0-5]\d:[0-5]\d$",
    )
    directives: list[Line] | None = option(
        None, 'Further lines for the job\'s header, such as "--qos=long".', *QUEUES
    )
    prologue: list[Line] | None = option(
        None, 'Shell commands to run before the worker, such as "module load python".', *QUEUES
    )
    python: str | None = option(
        None,
        "Python on the nodes. Default: the one that runs the study.",
        *QUEUES,
        pattern=ONE_LINE,
    )
    host: str | None = option(
        None, "This machine, as the nodes reach it. Default: its name.", *QUEUES, pattern=WORD
    )
    interface: str | None = option(
        None, "Network interface to use on every machine, such as ib0.", *QUEUES, pattern=WORD
    )
    folder: Path | None = option(
        None,
        "Folder that the nodes share, for the jobs' logs and TLS key. Default: the study file's.",
        PATH,
        *QUEUES,
    )

    image: str | None = option(
        None, "Image with this version of cytoscale.", "kubernetes", pattern=WORD
    )
    namespace: str | None = option(
        None, "Default: that of the current context.", "kubernetes", pattern=RESOURCE
    )
    secret: str | None = option(
        None,
        "Secret whose keys, such as AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL, become the workers' "
        "environment.",
        "kubernetes",
        pattern=RESOURCE,
    )
    volumes: (
        dict[Annotated[str, Field(pattern=RESOURCE)], Annotated[str, Field(pattern="^/")]] | None
    ) = option(
        None, 'Volume claims and where to mount them, such as { cohort = "/data" }.', "kubernetes"
    )
    service_account: str | None = option(
        None, "Service account of the Pods.", "kubernetes", pattern=RESOURCE
    )
    user: int = option(
        1000,
        "User and group id of the Pods, which must be able to write the store.",
        "kubernetes",
        ge=1,
    )

    @field_validator("memory", mode="before")
    @classmethod
    def _as_kubernetes_writes_it(cls, given: Any) -> Any:
        return f"{given}B" if str(given).endswith("i") else given

    @field_validator("walltime", mode="before")
    @classmethod
    def _without_quotes(cls, given: Any) -> Any:
        return str(given) if isinstance(given, datetime.time) else given

    @field_validator("directives", "prologue", mode="before")
    @classmethod
    def _as_one_text(cls, given: Any) -> Any:
        return given.strip().splitlines() if isinstance(given, str) else given

    @field_validator("directives")
    @classmethod
    def _as_pasted(cls, lines: list[str] | None) -> list[str] | None:
        """With its prefix twice, a line would be a comment, and be dropped without a word."""
        return lines and [re.sub(r"^\s*(#([A-Z]+|\$)\s+)?", "", line) for line in lines]

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        options = super().parse(given)
        raise_problems("Cannot run cluster with these options:", options._conflicts())
        return options

    @classmethod
    def kinds_taking(cls, name: str) -> list[str]:
        return [kind for kind in KINDS if name in cls.marked(kind)] or [*KINDS]

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        name = problem["loc"][0]
        if name in OTHER_NAMES:
            return f"There is no option {name!r}. Use {OTHER_NAMES[name]!r}."
        if problem["type"] != "string_pattern_mismatch":
            return super()._explain(problem)
        meaning = cls.model_fields[name].description
        return f"{name} is {problem['input']!r}, which has not the right form. {meaning}"

    @property
    def address(self) -> str | None:
        """The existing scheduler to run on. Dask's operator gives its own to a DaskJob's runner."""
        if self.kind not in (None, "scheduler"):
            return None
        return self.scheduler or os.environ.get("DASK_SCHEDULER_ADDRESS")

    @property
    def worker_bytes(self) -> int:
        """Each worker's memory; 0 for no limit."""
        elsewhere = self.kind in (*QUEUES, "kubernetes")
        return int(self.memory or elsewhere * self.cores * 4 * 2**30)

    @property
    def seconds(self) -> int:
        """A job's time limit."""
        days, _, clock = self.walltime.rpartition("-")
        hours, minutes, seconds = map(int, clock.split(":"))
        return ((int(days or 0) * 24 + hours) * 60 + minutes) * 60 + seconds

    def _conflicts(self) -> list[str]:
        kind = self.kind or ("scheduler" if self.address else "threads")
        problems = [
            f"{name} is not for kind {kind!r}. Leave it out, or set kind to "
            f"{' or '.join(self.kinds_taking(name))}."
            for name in self.model_dump(exclude_defaults=True)
            if kind not in self.kinds_taking(name)
        ]
        rules = {
            "scheduler is required: the address to connect to.": (
                kind == "scheduler" and not self.address
            ),
            "image is required. deploy/Dockerfile builds one.": (
                kind == "kubernetes" and not self.image
            ),
            "min_workers needs workers, the most to scale to, and cannot exceed it.": (
                self.min_workers is not None and self.min_workers > (self.workers or -1)
            ),
            'memory is too small to start a worker. Give it with a unit, such as "8GB".': (
                self.memory is not None and self.memory < 200e6
            ),
            "Jobs sent away by a directive could not be cancelled. Set SLURM_CLUSTERS instead.": (
                kind == "slurm"
                and any(
                    re.search(r"(^|\s)(-M|--clusters?\b[= ])", d) for d in self.directives or []
                )
            ),
            "folder has a line break or another control character. Name another.": (
                not re.fullmatch(ONE_LINE, str(self.folder))
            ),
        }
        return problems + [problem for problem, broken in rules.items() if broken]
