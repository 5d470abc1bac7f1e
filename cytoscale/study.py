"""Study files: every stage of a study, with its options, in one TOML file."""

from __future__ import annotations

import logging
import re
import tomllib
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, Unpack, get_args, get_origin

from cytoscale.cohort import Cohort
from cytoscale.data.layers import RAW, REGISTERED
from cytoscale.data.output_files import check_outputs
from cytoscale.errors import CytoscaleError, InputError, raise_problems
from cytoscale.execution import Executor, connect
from cytoscale.execution.clusters import open_cluster
from cytoscale.execution.memory import check_memory
from cytoscale.execution.preflight import check_workers
from cytoscale.inputs.spillover import names_a_table
from cytoscale.inputs.tables import read_text
from cytoscale.locations import AnyPath, Location, absolute
from cytoscale.options import keywords
from cytoscale.options.base import PATH, Computing, Options
from cytoscale.options.cluster import Cluster
from cytoscale.options.commands import Run
from cytoscale.registry import find_verb, stage_options
from cytoscale.runner import run_verb
from cytoscale.signatures import with_options
from cytoscale.store import Store
from cytoscale.verbs.gate.options import Gate, is_gate_file
from cytoscale.verbs.ingest.options import Ingest, StudyInputs
from cytoscale.verbs.remove.options import Remove
from cytoscale.verbs.remove.run import removable
from cytoscale.verbs.report import run as reporter
from cytoscale.verbs.report.options import Report
from cytoscale.verbs.report.run import holds_report
from cytoscale.verbs.report.summary import describe
from cytoscale.wording import listing, suggestion

log = logging.getLogger(__name__)


class StudyFile(NamedTuple):
    store: Location
    cluster: Cluster
    stages: list[Computing]  # in running order


@with_options(Cluster)
def cluster(
    kind: str | None = None, **options: Unpack[keywords.Cluster]
) -> AbstractContextManager[Any]:
    """Start a cluster, on which the verbs within a `with` block run.

    Returns
    -------
    context manager
        It removes the cluster at the end of the block.

    Examples
    --------
    >>> with cytoscale.cluster("threads", workers=2):
    ...     "Verified" in cohort.info(verify=True)
    True
    """
    return open_cluster(Cluster.parse({"kind": kind, **options}))


@with_options(Run)
def run(study: AnyPath, **options: Unpack[keywords.Run]) -> Cohort:
    """Run every stage that a study file names, skipping finished work.

    Returns
    -------
    Cohort
        The study's store, with the results that the study names.

    Examples
    --------
    >>> "quality" in cytoscale.run("drafts/study.toml").info()
    True
    """
    request = Run.parse({"study": study, **options})
    shared = set(Computing.model_fields)
    overrides = request.model_dump(include=shared, exclude_unset=True, exclude_none=True)
    store, where, stages = read_study_file(request.study, overrides, request.base)
    # What would stop the last stage is worth knowing before the first, and before any queue.
    verbs = [find_verb(stage.verb) for stage in stages]
    check_memory(where.worker_bytes, where.cores, verbs)
    reports = [stage for stage in stages if isinstance(stage, Report)]
    for each in reports:
        holds_report(absolute(each.out))
    with open_cluster(where):
        with connect() as executor:
            check_workers(executor, verbs)
        hidden: set[str] = set()
        if verbs[0].name == "ingest":
            # The store is then as a fresh one, whose results appear as they are made.
            hidden.update(Store(store, may_be_new=True).records.keys() - {"ingest"})
        for stage in stages:
            if isinstance(stage, Remove) and not _has_to_remove(Store(store), stage):
                continue
            try:
                run_verb(store, stage, hidden)
            except Exception:
                if stage.verb not in ("ingest", "report"):
                    _report_so_far(store, hidden, reports, stage.verb)
                raise
    if unused := sorted(hidden & Store(store).records.keys()):
        log.warning(
            "The store also holds %s, which this study does not make or use. "
            "`cytoscale remove` deletes a result.",
            listing(unused),
        )
    return Cohort(store, hidden)


def _has_to_remove(store: Store, stage: Remove) -> bool:
    """A study is run again and again, so what it removes may be gone already."""
    return stage.result in ("ingest", *removable(store))


def _report_so_far(path: Location, hidden: set[str], reports: list[Report], stopped: str) -> None:
    """Write up the finished stages, here, as the cluster may be what failed."""
    for options in reports:
        with suppress(CytoscaleError, OSError):  # the stage's own error matters more
            store = Store(path, hidden=hidden)
            check_outputs(store, [options.out])
            written = reporter.run(store, options, Executor(workers=1), stopped)
            log.info("report (up to the error below): %s", describe(written))


def read_study_file(
    path: Location, overrides: dict[str, Any], base: Location | None = None
) -> StudyFile:
    """Read a study file, and check all of its options."""
    folder = base or path.parent
    try:
        study = _fold_keys(tomllib.loads(_plain_spacing(read_text(path))))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. "
            "Put text in straight quotes, and write paths with / rather than \\."
        ) from None

    known = stage_options()
    top_level = ["store", "seed", "cluster", *known]
    problems = [
        f"There is no setting or stage {key!r}.{suggestion(key, top_level)}"
        for key in study
        if key not in top_level
    ]
    if not isinstance(study.get("store"), str):
        problems.append('It names no store. Put store = "study.zarr" above the first table.')
    if not study.keys() & known.keys():
        problems.append(f"It names no stage. Add a table for some of {', '.join(known)}.")
    try:
        where = _cluster_of(study.get("cluster", {}), overrides, folder)
    except InputError as error:
        problems.append(str(error).replace("\n", "\n  "))
    shared = {"seed": study["seed"]} if "seed" in study else {}
    overrides = {name: value for name, value in overrides.items() if name != "scheduler"}

    stages: list[Computing] = []
    for verb, model in known.items():
        # Every study ends with a report, by default beside its file.
        tables = study.get(verb, {} if model is Report else [])
        for table in tables if isinstance(tables, list) else [tables]:
            if not isinstance(table, dict):
                problems.append(f"{verb} must be a table: write [{verb}] on a line of its own.")
                continue
            table = ({"out": str(Report().out)} if model is Report else {}) | table
            table = _gate_table(table, tables, folder) if model is Gate else table
            try:
                given = shared | _from_folder(model, table, folder) | overrides
                stages.append(model.parse(_fold_choices(model, given)))
            except InputError as error:
                problems.append(str(error).replace("\n", "\n  "))
    raise_problems(f"{path} needs correcting:", problems)
    stages = sorted(_with_one_ingest(stages), key=_turn)
    return StudyFile(_resolve(study["store"], folder), where, stages)


def _with_one_ingest(stages: list[Computing]) -> list[Computing]:
    """Join the [ingest] tables, so that the store holds what they list and no more."""
    inputs = [stage for stage in stages if isinstance(stage, Ingest)]
    if not inputs:
        return stages
    first = inputs[0]
    replace = first.replace or "replace" not in first.model_fields_set
    whole = StudyInputs(
        inputs=inputs, replace=replace, workers=first.workers, scheduler=first.scheduler
    )
    return [whole, *(stage for stage in stages if stage.verb != "ingest")]


def _gate_table(table: dict[str, Any], tables: Any, folder: Location) -> dict[str, Any]:
    """Find gate files, and let rules read raw values however often the study has been run."""
    given = table.get("gates", [])
    gates = [
        str(_resolve(text.strip(), folder)) if is_gate_file(str(text)) else text
        for text in (given if isinstance(given, list) else [given])
    ]
    # The table that runs first starts the tree afresh, so that a deleted gate does not linger.
    listed = [t for t in (tables if isinstance(tables, list) else [tables]) if isinstance(t, dict)]
    first = min(listed, key=lambda each: each.get("values") == REGISTERED)
    lists_all = table == first and bool(gates or table.get("rules"))
    return {"values": RAW, "replace": lists_all} | table | {"gates": gates}


def _turn(stage: Computing) -> float:
    """Gates come before registration, unless they read its values."""
    late = isinstance(stage, Gate) and stage.values == REGISTERED
    order = list(stage_options())
    return order.index("register") + 0.5 if late else order.index(stage.verb)


def _cluster_of(table: Any, overrides: dict[str, Any], folder: Location) -> Cluster:
    model = Cluster
    if not isinstance(table, dict):
        raise InputError("cluster must be one table: write [cluster] on a line of its own.")
    if "scheduler" in overrides:
        table = {name: table[name] for name in table.keys() & model.marked("scheduler")}
    table = _fold_choices(model, table)
    if table.get("kind") in model.kinds_taking("folder") and isinstance(folder, Path):
        table = {"folder": "."} | table
    given = {name: value for name, value in overrides.items() if name in model.model_fields}
    return model.parse(_from_folder(model, table, folder) | given)


def _plain_spacing(text: str) -> str:
    """Undo what pasting does to line ends, and to spaces before a line's first quotation mark."""
    lines = re.sub(r"\r\n?", "\n", text)
    return re.sub(r"(?m)^[^\"'\n]+", lambda start: start[0].replace("\xa0", " "), lines)


def _fold_choices(model: type[Options], table: dict[str, Any]) -> dict[str, Any]:
    """Let an option's fixed choices be typed in any case."""
    return table | {
        name: table[name].lower()
        for name, field in model.model_fields.items()
        if isinstance(table.get(name), str)
        and Literal in map(get_origin, (field.annotation, *get_args(field.annotation)))
    }


def _fold_keys(value: Any) -> Any:
    """Let keys be typed in any case, and with - as on the command line."""
    if isinstance(value, dict):
        folded = {key.strip().lower().replace("-", "_"): v for key, v in value.items()}
        # The keys under `volumes` and `rules` are the user's names, and not ours.
        return {
            key: v if key in ("volumes", "rules") else _fold_keys(v) for key, v in folded.items()
        }
    return [_fold_keys(item) for item in value] if isinstance(value, list) else value


def _from_folder(model: type[Options], table: dict, folder: Location) -> dict[str, Any]:
    """Start relative paths from the study file's folder."""
    return table | {
        name: str(_resolve(value, folder))
        for name, value in table.items()
        if name in model.marked(PATH)
        and isinstance(value, str)
        and (name != "compensation" or names_a_table(value.strip()))
    }


def _resolve(path: str, folder: Location) -> Location:
    return absolute(path.replace("\\", "/"), folder.resolve())
