"""What runs on the driver's host: copy a cohort to a bucket, draft its study, and run it.

python driver.py DATA URL [COPY]     # COPY: a folder to fetch the finished store into

After each stage it prints the totals so far as a line of JSON, and waits for a line in answer.
"""

import json
import logging
import os
import sys
import time

from distributed import Client

import cytoscale
from cytoscale.locations import each, files_under, location, write_whole


def copy(source, target):
    def copy_file(name):
        write_whole(target / name, [(source / name).read_bytes()])

    each(target, copy_file, files_under(source))


def scheduler_totals(dask_scheduler):
    events = [event for _, event in dask_scheduler.get_events("all")]
    removals = [event for event in events if event.get("action") == "remove-worker"]
    return {
        "tasks": dask_scheduler.n_tasks,
        "scheduler_cpu": time.process_time(),
        "interrupted": [str(key) for event in removals for key in event["processing-tasks"]],
    }


class Reporter(logging.Handler):
    """The runner logs once at the end of each stage, with the verb first."""

    def __init__(self, client):
        super().__init__()
        self.client = client

    def emit(self, record):
        self.report(record.args[0])

    def report(self, stage, **more):
        totals = self.client.run_on_scheduler(scheduler_totals)
        print(json.dumps({"stage": stage, **totals, **more}), flush=True)
        sys.stdin.readline()


def main(data, url, fetched=None):
    folder = location(url)
    with Client(os.environ["DASK_SCHEDULER_ADDRESS"], set_as_default=False) as client:
        client.wait_for_workers(2, timeout=240)
        reporter = Reporter(client)
        runner = logging.getLogger("cytoscale.runner")
        runner.setLevel(logging.INFO)
        runner.addHandler(reporter)
        reporter.report("start")
        copy(location(data), folder / "files")
        reporter.report("upload")
        cytoscale.scan(folder / "files/samples.csv", out=folder / "drafts")
        reporter.report("scan")
        cohort = cytoscale.run(folder / "drafts/study.toml")
        if fetched:
            copy(cohort.path, location(fetched))
        stored = sum(status.st_size for status in files_under(cohort.path).values())
        cells = int(cohort.samples["n_cells"].sum())
        reporter.report("end", cells=cells, stored=stored)


if __name__ == "__main__":
    main(*sys.argv[1:])
