"""What processes, jobs and Pods have in common: each runs one worker, over TLS."""

import logging
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Protocol

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Security
from distributed.gc import disable_gc_diagnosis

from cytoscale.errors import ClusterError
from cytoscale.options.cluster import Cluster

log = logging.getLogger(__name__)

WORKER = "distributed.cli.dask_worker"
HTTP_ON_LOOPBACK = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
WORKER_ENVIRONMENT = {
    # A task's memory is not Dask's to spill, so a paused worker would never resume.
    "DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE": "False",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
LOG_LINES = 6  # from the end of a failed worker's log, in a message
DEFAULT_WORKERS = 4  # on a queue or on Kubernetes


class Fleet(Protocol):
    """A scheduler, and the workers that were asked for. Each goes by its Dask name."""

    client: Client
    hint: str  # what to do when none comes

    def members(self) -> set[str]: ...

    def grow(self, count: int) -> None:
        """Ask for more workers, or raise `ClusterError` with the reason for a refusal."""

    def ended(self, absent: Collection[str]) -> dict[str, str]:
        """Of members that are not connected, return those that never will be, and why."""

    def drop(self, names: Collection[str]) -> None: ...


def bounds(options: Cluster) -> tuple[int, int]:
    """Return the fewest and the most workers."""
    default = max(1, CPU_COUNT // options.cores) if options.kind == "processes" else DEFAULT_WORKERS
    most = options.workers or default
    fewest = most if options.min_workers is None else options.min_workers
    return fewest, most


def tls_arguments(folder: Any) -> list[str]:
    """The one certificate is its own authority, and serves every role."""
    certificate = f"{folder}/tls.crt"
    key = f"{folder}/tls.key"
    return ["--tls-ca-file", certificate, "--tls-cert", certificate, "--tls-key", key]


def tls_files(security: Security) -> dict[str, str]:
    tls = security.get_tls_config_for_role("worker")
    return {"tls.crt": tls["cert"], "tls.key": tls["key"]}


def worker_arguments(options: Cluster, host: str, keys: Any) -> list[str]:
    sizes = ["--nthreads", str(options.cores), "--memory-limit", str(options.worker_bytes)]
    return [*sizes, "--no-nanny", "--host", host, *HTTP_ON_LOOPBACK, *tls_arguments(keys)]


@contextmanager
def local_scheduler(options: Cluster, security: Security, **address: Any) -> Iterator[Client]:
    """Run a scheduler in this process, and yield its client."""
    with ExitStack() as stack:
        try:
            cluster = LocalCluster(
                n_workers=0,
                security=security,
                dashboard_address=options.dashboard,
                silence_logs=False,
                **address,
            )
        except RuntimeError as error:
            raise ClusterError(
                f"Cannot start a scheduler on this machine: {error.__cause__ or error}. "
                "Check host, interface and dashboard under [cluster]."
            ) from None
        stack.enter_context(cluster)
        # Its callback on every garbage collection would swallow Ctrl-C and SIGTERM.
        disable_gc_diagnosis(force=True)
        if "dashboard" in options.model_fields_set:
            # Dask's own link names the scheduler's host, where the dashboard may not listen.
            server = cluster.scheduler.http_server
            log.info("The dashboard is at http://%s:%d/status", server.address, server.port)
        yield stack.enter_context(Client(cluster))


@contextmanager
def run_folder(parent: Path | None, security: Security) -> Iterator[Path]:
    """Yield a private folder with the TLS files, for logs. Those outlast a cluster's failure."""
    folder = Path(tempfile.mkdtemp(prefix="cytoscale-workers-", dir=parent)).absolute()
    keep_logs = False
    try:
        for name, text in tls_files(security).items():
            (folder / name).touch(mode=0o600)
            (folder / name).write_text(text)
        yield folder
    except ClusterError:
        keep_logs = any(folder.glob("*.log"))
        if keep_logs:
            log.warning("The workers' logs are in %s.", folder)
        raise
    finally:
        for name in tls_files(security):
            (folder / name).unlink(missing_ok=True)
        if not keep_logs:
            shutil.rmtree(folder, ignore_errors=True)


def log_ending(path: Path) -> str:
    lines = path.read_text(errors="replace").strip().splitlines()[-LOG_LINES:]
    return "\n    ".join(["Its log ends:", *lines])
