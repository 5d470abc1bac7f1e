"""A site's settings for its queue, from dask-jobqueue's configuration (jobqueue.yaml)."""

from collections.abc import Callable
from typing import Any

import dask.config
import dask_jobqueue  # noqa: F401  (importing it loads its defaults)
from dask.utils import parse_bytes

from cytoscale.errors import ClusterError
from cytoscale.options.cluster import Cluster

# Names that dask-jobqueue still reads, and that older sites' files use.
OLD_NAMES = {
    "job-extra-directives": "job-extra",
    "job-script-prologue": "env-extra",
    "worker-extra-args": "extra",
}
SIZES: dict[str, Callable[[Any], int]] = {"cores": int, "memory": parse_bytes}


def setting(options: Cluster, name: str) -> Any:
    """Return what the site has set, or None. dask-jobqueue's own defaults do not count."""
    key = f"jobqueue.{options.kind}.{name}"
    value = dask.config.get(key, None)
    if value == dask.config.get(key, None, config=dask.config.merge(*dask.config.defaults)):
        # The site's files may still spell out the very same value.
        value = value and dask.config.get(key, None, config=dask.config.collect())
    if not value and name in OLD_NAMES:
        return setting(options, OLD_NAMES[name])
    return value or None


def with_site_sizes(options: Cluster) -> Cluster:
    """Take the site's cores and memory where the study names none."""
    sizes = {}
    for name, read in SIZES.items():
        given = setting(options, name)
        if given and name not in options.model_fields_set:
            try:
                sizes[name] = read(given)
            except ValueError:
                raise ClusterError(
                    f"jobqueue.yaml gives {name} as {given!r}, which is no amount. "
                    f"Correct it, or set {name} under [cluster]."
                ) from None
    return options.model_copy(update=sizes)


def scheduler_address(options: Cluster) -> dict[str, str]:
    """Return the scheduler's host or interface, if the study or the site names one."""
    for_scheduler = setting(options, "scheduler-options") or {}
    choices = [
        ("host", options.host),
        ("interface", options.interface),
        ("host", for_scheduler.get("host")),
        ("interface", for_scheduler.get("interface")),
        ("interface", setting(options, "interface")),
    ]
    return next(({key: value} for key, value in choices if value), {})


def overruling_settings(options: Cluster) -> list[str]:
    """Return the site's settings that take the place of the study's own cores or memory."""
    settings_of = {
        "cores": ["resource-spec", "job-cpu", "ncpus"],
        "memory": ["resource-spec", "job-mem", "mem"],
    }
    chosen_sizes = settings_of.keys() & options.model_fields_set
    names = {name for size in chosen_sizes for name in settings_of[size]}
    return sorted(name for name in names if setting(options, name))
