"""Running graphs: the same ones on local threads and on a distributed cluster."""

import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import dask.threaded
from dask.task_spec import DataNode, TaskRef

from cytoscale.execution.graphs import (
    Combine,
    Graph,
    add,
    plan_per_sample,
    plan_total,
    plan_total_of_runs,
)
from cytoscale.execution.progress import progress_bar
from cytoscale.store import Block, Draft
from cytoscale.store.checkpoints import Checkpoints

T = TypeVar("T")
Finished = Callable[[Any, Any], None]  # is told a task's key and its result


def _unchanged(_: str, result: T) -> T:
    return result


@dataclass(frozen=True)
class Executor:
    """Maps functions over blocks or items. Each `label` names a progress bar; "" shows none.

    Functions must be safe to repeat, and must pickle by name: use module-level ones, with
    `functools.partial` for what all tasks share. With `checkpoints`, what tasks
    return is kept, and a rerun is spared them.
    """

    workers: int
    client: Any = None  # a distributed.Client
    checkpoints: Checkpoints | None = None
    shows_progress: bool = True

    def resuming(self, draft: Draft) -> "Executor":
        """Return an executor that keeps its progress in a draft, and takes up what is there."""
        return replace(self, checkpoints=Checkpoints(draft.store / draft.place / "progress"))

    def without_checkpoints(self) -> "Executor":
        """For steps that are quicker to repeat than to save."""
        return replace(self, checkpoints=None)

    @contextmanager
    def meanwhile(self, work: Callable[["Executor"], T]) -> Iterator[Future[T]]:
        """Do `work` on a thread of its own, for a core that the caller's next steps leave idle."""
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(work, replace(self, checkpoints=None, shows_progress=False))
            if self.workers == 1:
                future.result()
            yield future

    def total(self, label: str, work: Callable[[Block], T], blocks: Sequence[Block]) -> T:
        """Return the sum of `work` over the blocks."""
        graph = self._graph(label, work, _as_text(blocks))
        return self._run(label, graph, [plan_total(graph, work, blocks)])[0]

    def total_of_runs(
        self, label: str, work: Callable[[list[Block]], T], blocks: Sequence[Block]
    ) -> T:
        """Like `total`, but `work` gets all of a task's blocks, and so makes its sums only once."""
        graph = self._graph(label, work, _as_text(blocks))
        return self._run(label, graph, [plan_total_of_runs(graph, work, blocks)])[0]

    def per_sample(
        self,
        label: str,
        work: Callable[[Block], Any],
        blocks: Sequence[Block],
        combine: Combine = add,
        finish: Callable[[str, Any], Any] = _unchanged,
    ) -> dict[str, Any]:
        """Combine `work` over each sample's blocks, then apply `finish(sample, combined)`.

        Samples with no cells have no blocks, and so no entry.
        """
        graph = self._graph(label, work, combine, finish, _as_text(blocks))
        parts = self._run(label, graph, plan_per_sample(graph, work, combine, finish, blocks))
        return {sample: result for part in parts for sample, result in part.items()}

    def stream_per_sample(
        self,
        label: str,
        work: Callable[[Block], Any],
        blocks: Sequence[Block],
        combine: Combine,
        finish: Callable[[str, Any], Any],
        receive: Callable[[str, Any], None],
    ) -> None:
        """Like `per_sample`, for results that are too large to hold all at once.

        Each goes to `receive(sample, result)` in this thread, in any order, and is then let go.
        """
        graph = self._graph(label, work, combine, finish, _as_text(blocks))
        outputs = plan_per_sample(graph, work, combine, finish, blocks)
        if not outputs:
            return
        # Threads hold whatever they are asked for until the end, so they are asked for ticks alone.
        output_keys = {graph.ticked(0, output).key for output in outputs}

        def finished(key: Any, part: Any) -> None:
            advance(graph.ticks.get(key, 0))
            if key in output_keys:
                for sample, result in part.items():
                    receive(sample, result)

        with progress_bar(label, sum(graph.ticks.values())) as advance:
            if self.client is None:
                self._on_threads(graph, list(graph.ticks), finished)
            else:
                self._on_cluster(graph, list(graph.ticks), finished, streamed=output_keys)

    def map(self, label: str, work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Return `work` of each item, one task each. Items may come from `keep`."""
        graph = self._graph(label, work, items)
        shared_work = graph.data(work)
        # In a DataNode, Dask does not search an item for keys and tasks.
        nodes = [item if isinstance(item, TaskRef) else DataNode(None, item) for item in items]
        outputs = [graph.work(1, _call, shared_work, node) for node in nodes]
        return self._run(label, graph, outputs)

    def keep(self, items: Sequence[Any]) -> list[Any]:
        """Place items on the workers once, for many calls of `map`."""
        if self.client is None:
            return list(items)
        # Unlike scattered data, a task's result is rebuilt if its worker is lost.
        return [self.client.submit(partial(_unchanged, "", item), pure=False) for item in items]

    def _graph(self, label: str, *work: Any) -> Graph:
        folder = self.checkpoints.next_folder(*work) if self.checkpoints else None
        return Graph(label, folder)

    def _run(self, label: str, graph: Graph, outputs: Sequence[TaskRef]) -> list[Any]:
        if not outputs:
            return []
        keys = [output.key for output in outputs]
        run = self._on_threads if self.client is None else self._on_cluster
        title = label if self.shows_progress else ""
        with progress_bar(title, sum(graph.ticks.values())) as advance:
            results = run(
                graph, [*keys, *graph.ticks], lambda key, _: advance(graph.ticks.get(key, 0))
            )
        return list(results[: len(keys)])

    def _on_threads(self, graph: Graph, keys: list, finished: Finished) -> Sequence:
        # Libraries change the warnings filters for a moment, and on threads may fail to undo that.
        # Leaving the pool waits for running tasks, so that none writes after a failure.
        with warnings.catch_warnings(), ThreadPoolExecutor(self.workers) as pool:
            # Of Dask's five hooks, the fourth is called after each task.
            callbacks = [(None, None, None, lambda key, result, *_: finished(key, result), None)]
            return dask.threaded.get(graph.tasks, keys, pool=pool, callbacks=callbacks)

    def _on_cluster(
        self, graph: Graph, keys: list, finished: Finished, streamed: Collection = ()
    ) -> Sequence:
        """Return the results of `keys`. Only those that are `streamed` reach `finished`."""
        from distributed import as_completed

        futures = self.client.get(graph.tasks, [*keys, *streamed], sync=False)
        held = set(futures)  # cancelling a released one upsets the scheduler
        try:
            for future in as_completed(futures, loop=self.client.loop):
                if future.status != "finished":
                    future.result()  # raises the task's error
                if future.key in streamed:
                    finished(future.key, future.result())
                    future.release()
                    held.remove(future)
                else:
                    finished(future.key, None)
            return self.client.gather(futures[: len(keys)])
        finally:
            self.client.cancel(list(held))


def _as_text(blocks: Sequence[Block]) -> str:
    """One text is far quicker to digest than 100,000 records."""
    return repr(list(map(tuple, blocks)))


def _call(work: Callable[[Any], T], item: Any) -> T:
    return work(item)
