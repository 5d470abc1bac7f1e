"""The time to build each stage's graphs, and their tasks, for 10,000 samples and 10 billion cells.

The stages really run, on that many samples of a few cells each. Every graph over blocks is also
built, with the same work, for the full counts of cells. That graph is not run, and
its building is timed in CPU seconds.
"""

import argparse
import pickle
import time
from collections import Counter

import numpy as np
import pandas as pd
from harness import workspace

from cytoscale.execution import Executor
from cytoscale.registry import find_verb
from cytoscale.simulate import Simulation
from cytoscale.store import Store
from cytoscale.store.arrays import blocks_of
from cytoscale.store.checkpoints import Checkpoints
from cytoscale.verbs.assign.options import Assign
from cytoscale.verbs.compare.options import Compare
from cytoscale.verbs.explain.options import Explain
from cytoscale.verbs.export.options import Export
from cytoscale.verbs.gate.options import Gate
from cytoscale.verbs.ingest.options import Ingest
from cytoscale.verbs.predict.options import Predict
from cytoscale.verbs.register.options import Register
from cytoscale.verbs.template.options import Template
from cytoscale.verbs.train.options import Train

cost = Counter()


class Planner(Executor):
    def _run(self, label, graph, outputs):
        cost.update(graphs=1, tasks=len(graph.tasks))
        cost["largest"] = max(cost["largest"], len(graph.tasks))
        start = time.thread_time()
        pickle.dumps(graph.tasks)
        cost["pickling"] += time.thread_time() - start
        return [{}]


class Doubled(Executor):
    """Plans each call at full size, and then runs it as it is."""

    def __init__(self, full_counts, scratch):
        super().__init__(1)
        self.__dict__.update(full_counts=full_counts, scratch=scratch)

    def resuming(self, draft):
        return self

    def without_checkpoints(self):
        return self

    def total(self, label, work, blocks):
        self._plan(lambda planner: planner.total(label, work, self._in_full(blocks)))
        return super().total(label, work, blocks)

    def per_sample(self, label, work, blocks, *more, **options):
        self._plan(
            lambda planner: planner.per_sample(label, work, self._in_full(blocks), *more, **options)
        )
        return super().per_sample(label, work, blocks, *more, **options)

    def stream_per_sample(self, label, work, blocks, combine, finish, receive):
        in_full = self._in_full(blocks)
        self._plan(lambda planner: planner.per_sample(label, work, in_full, combine, finish))
        super().stream_per_sample(label, work, blocks, combine, finish, receive)

    def map(self, label, work, items):
        self._plan(lambda planner: planner.map(label, work, items))
        return super().map(label, work, items)

    def _in_full(self, blocks):
        return blocks_of(self.full_counts, {block.sample for block in blocks})

    def _plan(self, build):
        start = time.thread_time()
        build(Planner(1, checkpoints=Checkpoints(self.scratch / "planned")))
        cost["seconds"] += time.thread_time() - start


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--samples", type=int, default=10_000)
    arguments.add_argument("--cells", type=int, default=1_000_000, help="in a sample, on average")
    given = arguments.parse_args()
    simulation = Simulation(given.samples, cells=20, markers=8, controls=False)
    sizes = np.random.default_rng(0).lognormal(0, 0.7, given.samples)
    counts = pd.Series(np.ceil(given.cells * sizes / sizes.mean()), simulation.sheet.index, int)
    print(f"{len(counts):,} samples, {counts.sum():,} cells ({counts.min():,} to {counts.max():,})")
    with workspace(None, simulation) as (data, scratch):
        for options in [
            Ingest(input=data / "samples.csv", panel=data / "panel.csv"),
            Gate(gates=["CD3+"]),
            Register(),
            Template(components=8, cells=10_000),
            Assign(),
            Compare(by="status"),
            Train(outcome="status", epochs=1, folds=2),
            Predict(),
            Explain(repeats=1),
            Export(dir=scratch / "exported"),
        ]:
            cost.clear()
            store = Store(scratch / "store", may_be_new=True)
            find_verb(options.verb).load("run").run(store, options, Doubled(counts, scratch))
            print(
                f"{options.verb}: {cost['tasks']:,} tasks in {cost['graphs']} graphs, the largest "
                f"{cost['largest']:,}; built in {cost['seconds'] - cost['pickling']:.2f} s, "
                f"pickled in {cost['pickling']:.2f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
