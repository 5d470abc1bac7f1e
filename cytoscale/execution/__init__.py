"""Dask graphs over blocks of cells, run on this machine's threads or on a cluster."""

from cytoscale.execution.executor import Executor, connect
from cytoscale.execution.graphs import add

__all__ = ["Executor", "add", "connect"]
