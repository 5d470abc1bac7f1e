"""Graphs planned from cell counts. Their shape, and so the order of every sum, is the same
wherever they run."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from itertools import count
from typing import Any

from dask.task_spec import DataNode, Task, TaskRef

from cytoscale.execution.blas import one_thread
from cytoscale.execution.memory import reuse_freed_memory
from cytoscale.locations import Location
from cytoscale.store import BLOCK_CELLS, Block, by_sample
from cytoscale.store.checkpoints import once, recall

Key = tuple[str, int]
Combine = Callable[[Any, Any], Any]

FAN_IN = 4  # results that one task combines
# A large cohort's tasks take about a second each; a small one still spreads over the cores.
FEWEST_TASK_CELLS = BLOCK_CELLS // 4
MOST_TASK_CELLS = BLOCK_CELLS * 8
WANTED_TASKS = 32
MOST_TASKS = 5_000  # roughly; beyond that, tasks grow instead, to spare the scheduler
# What is known of part of a sample can be far larger than the finished result, as sorted values
# are. So the parts are saved only if the sample takes more than a few seconds.
MOST_UNSAVED_CELLS = MOST_TASK_CELLS * 8


def add(first: Any, second: Any) -> Any:
    """Add two numbers or arrays, or two tuples of them field by field. Lists are joined."""
    if first is None:
        return second
    if isinstance(first, tuple):
        make = getattr(type(first), "_make", tuple)  # a NamedTuple keeps its type
        return make(map(add, first, second))
    return first + second


class Graph:
    """A Dask graph under construction."""

    def __init__(self, name: str, checkpoints: Location | None = None) -> None:
        self.name = name.lower().replace(" ", "_")
        self.token = uuid.uuid4().hex
        self.tasks: dict[Key, Any] = {}
        self.ticks: dict[Key, int] = {}  # tasks that finish with a piece of work, and its size
        self._folder = checkpoints  # where finished work is kept
        self._shared_folder = checkpoints and self.data(checkpoints)
        self._file_numbers = count()

    def data(self, value: Any) -> TaskRef:
        """Add a value that tasks share, which therefore travels to each worker once."""
        key = self._key("data")
        self.tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def task(self, function: Callable[..., Any], *arguments: Any, kind: str = "combine") -> TaskRef:
        key = self._key(kind)
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def work(
        self, size: int, function: Callable[..., Any], *arguments: Any, is_saved: bool = True
    ) -> TaskRef:
        """Add a task that does numerical work, and that counts `size` towards progress."""
        if self._folder and is_saved:
            arguments = (self._shared_folder, next(self._file_numbers), function, *arguments)
            function = _once
        return self.ticked(size, self.task(_on_one_thread, function, *arguments, kind=self.name))

    def saved_as_one(self, size: int, plan: Callable[[], TaskRef]) -> TaskRef:
        """Plan unsaved work of this size, and save its result. If that is saved, plan nothing."""
        if not self._folder:
            return plan()
        number = next(self._file_numbers)
        if earlier := recall(self._folder / str(number)):
            return self.ticked(size, self.task(_same, self.data(earlier[0])))
        return self.task(_once, self._shared_folder, number, _same, plan())

    def ticked(self, size: int, result: TaskRef) -> TaskRef:
        """Count `size` towards progress once a result is there."""
        tick = self.task(_forget, result, kind="tick")
        self.ticks[tick.key] = size  # type: ignore[index]
        return result

    def reduction(self, combine: Combine, parts: Sequence[TaskRef]) -> TaskRef:
        """Combine results as a tree, so that few of them are in memory at once."""
        while len(parts) > 1:
            starts = range(0, len(parts), FAN_IN)
            parts = [self.task(_fold, combine, *parts[at : at + FAN_IN]) for at in starts]
        return parts[0]

    def _key(self, kind: str) -> Key:
        return f"{kind}-{self.token}", len(self.tasks)


def plan_total(graph: Graph, work: Callable[[Block], Any], blocks: Sequence[Block]) -> TaskRef:
    """Plan the sum of `work` over all blocks."""
    shared_work = graph.data(work)
    packs = pack([[block] for block in blocks], _task_cells(blocks))
    parts = [_plan_blocks(graph, shared_work, add, group) for group in packs]
    return graph.reduction(add, parts)


def plan_total_of_runs(
    graph: Graph, work: Callable[[list[Block]], Any], blocks: Sequence[Block]
) -> TaskRef:
    """Plan the sum of `work` over runs of blocks. Its sums are large, so the tasks are too."""
    shared_work = graph.data(work)
    runs = pack([[block] for block in blocks], max(_task_cells(blocks), 2 * BLOCK_CELLS))
    parts = [graph.work(_count_cells(run), _call_on, shared_work, run) for run in runs]
    return graph.reduction(add, parts)


def plan_per_sample(
    graph: Graph,
    work: Callable[[Block], Any],
    combine: Combine,
    finish: Callable[[str, Any], Any],
    blocks: Sequence[Block],
) -> list[TaskRef]:
    """Plan tasks that each return {sample: finished result}.

    Small samples share a task, and large ones are spread over several.
    """
    shared_work = graph.data(work)
    shared_finish = graph.data(finish)
    limit = _task_cells(blocks)

    def plan_in_pieces(group: list[Block], are_saved: bool) -> TaskRef:
        pieces = pack([[block] for block in group], limit)
        parts = [_plan_blocks(graph, shared_work, combine, piece, are_saved) for piece in pieces]
        whole = graph.reduction(combine, parts)
        return graph.task(_finished, shared_finish, group[0].sample, whole)

    outputs = []
    for group in pack(by_sample(blocks).values(), limit):
        size = _count_cells(group)
        if size <= limit:
            output = graph.work(size, _whole_samples, shared_work, combine, shared_finish, group)
        elif size <= MOST_UNSAVED_CELLS:
            output = graph.saved_as_one(size, partial(plan_in_pieces, group, are_saved=False))
        else:
            output = plan_in_pieces(group, are_saved=True)
        outputs.append(output)
    return outputs


def _plan_blocks(
    graph: Graph, work: TaskRef, combine: Combine, blocks: list[Block], is_saved: bool = True
) -> TaskRef:
    return graph.work(_count_cells(blocks), _over_blocks, work, combine, blocks, is_saved=is_saved)


def _count_cells(blocks: Iterable[Block]) -> int:
    return sum(block.n_cells for block in blocks)


def _task_cells(blocks: Sequence[Block]) -> int:
    usual = min(max(_count_cells(blocks) // WANTED_TASKS, FEWEST_TASK_CELLS), MOST_TASK_CELLS)
    return max(usual, _count_cells(blocks) // MOST_TASKS)


def pack(groups: Iterable[list[Block]], limit: int) -> list[list[Block]]:
    """Join neighbouring groups while they stay within `limit` cells."""
    packs: list[list[Block]] = []
    filled = limit
    for group in groups:
        filled += _count_cells(group)
        if filled > limit:
            packs.append([])
            filled = _count_cells(group)
        packs[-1] += group
    return packs


def _on_one_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    reuse_freed_memory()
    with one_thread():
        return function(*arguments)


def _once(checkpoints: Location, number: int, function: Callable[..., Any], *arguments: Any) -> Any:
    return once(checkpoints / str(number), partial(function, *arguments))


def _same(result: Any) -> Any:
    return result


def _forget(_: Any) -> None:
    """Mark a task as finished without holding its result."""


def _fold(combine: Combine, *parts: Any) -> Any:
    return reduce(combine, parts)


def _call_on(work: Callable[[list[Block]], Any], blocks: list[Block]) -> Any:
    return work(blocks)


def _over_blocks(work: Callable[[Block], Any], combine: Combine, blocks: Iterable[Block]) -> Any:
    return reduce(combine, map(work, blocks))


def _finished(finish: Callable[[str, Any], Any], sample: str, result: Any) -> dict[str, Any]:
    return {sample: finish(sample, result)}


def _whole_samples(
    work: Callable[[Block], Any], combine: Combine, finish: Callable, blocks: list[Block]
) -> dict[str, Any]:
    return {
        sample: finish(sample, _over_blocks(work, combine, group))
        for sample, group in by_sample(blocks).items()
    }
