"""The command line, derived from the verbs' options."""

import argparse
import gc
import io
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic.fields import FieldInfo

import cytoscale
from cytoscale.errors import CytoscaleError
from cytoscale.options.base import Computing, Options, describe_option
from cytoscale.options.commands import Info
from cytoscale.options.file_steps import FileStep
from cytoscale.registry import commands, stage_options


def start() -> NoReturn:
    """Run the command line as the whole of a process."""
    # Collecting garbage among the imports, and again at exit, would add 0.3 s to each command.
    gc.set_threshold(50_000)
    status = main(prepare=_spare_dask_arrays)
    gc.freeze()
    sys.exit(status)


def _spare_dask_arrays() -> None:
    """Xarray imports `dask.array` at first use, in 0.3 s, and no command gives it such arrays."""
    import xarray

    sys.modules["dask.array"] = None  # type: ignore[assignment]
    xarray.Variable("any", [0])
    del sys.modules["dask.array"]


def main(arguments: Sequence[str] | None = None, prepare: Callable[[], None] = lambda: None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # ΔY must print on any terminal
    try:
        given = _parse(arguments)
        prepare()
        with _messages():
            _dispatch(given.pop("model_"), given)
    except CytoscaleError as error:
        print(f"Error: {error.for_command_line}", file=sys.stderr)
        return 1
    except OSError as error:
        print(f"Error: {error}. Check the path, its permissions and free space.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped. Finished work is kept: run this again to go on.", file=sys.stderr)
        return 130
    return 0


def _parse(arguments: Sequence[str] | None) -> dict[str, Any]:
    parser = build_parser()
    parsed, rest = parser.parse_known_args(arguments)
    # argparse gives up on a list that may be empty as soon as it meets an option.
    last = parsed.model_.positional[-1]
    is_list = _how_many(parsed.model_.model_fields.get(last)) == "*"
    if is_list and not any(text.startswith("-") for text in rest):
        return vars(parsed) | {last: [*getattr(parsed, last, []), *rest]}
    return vars(parser.parse_args(arguments))


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cytoscale", description=cytoscale.__doc__)
    parser.add_argument("--version", action="version", version=version("cytoscale"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for model in commands():
        command = subparsers.add_parser(
            model.verb,
            help=model.__doc__,
            description=model.__doc__,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )
        command.set_defaults(model_=model)
        for name in model.positional:
            field = model.model_fields.get(name)
            command.add_argument(
                name,
                metavar=name.upper(),
                nargs=_how_many(field),
                help=describe_option(field).replace("%", "%%") if field else "The cohort's store.",
            )
        for name, field in model.own_first().items():
            if name not in model.positional and get_origin(field.annotation) is not dict:
                command.add_argument(f"--{name.replace('_', '-')}", **_flag(field))
    return parser


def _how_many(field: FieldInfo | None) -> str | None:
    if field is None or field.is_required():
        return None
    return "*" if get_origin(field.annotation) is list else "?"


def _flag(field: FieldInfo) -> dict[str, Any]:
    """Return how argparse takes an option. Values stay text, for the schema to check."""
    flag = {"help": describe_option(field).replace("%", "%%"), "required": field.is_required()}
    for kind in (field.annotation, *get_args(field.annotation)):
        if kind is bool:
            return flag | {"action": "store_true"}
        if get_origin(kind) is Literal:
            return flag | {"metavar": "|".join(get_args(kind))}
        if get_origin(kind) is list:
            return flag | {"nargs": "+", "action": "extend"}
    return flag


def _dispatch(model: type[Options], given: dict[str, Any]) -> None:
    if model is Info:
        print(cytoscale.open(given.pop("store")).info(**given))
    elif issubclass(model, FileStep):
        from cytoscale.runner import run_file_step

        run_file_step(model.parse(given))
    elif issubclass(model, Computing) and model.verb in stage_options():
        from cytoscale.runner import run_verb

        run_verb(given.pop("store"), model.parse(given))
    else:
        getattr(cytoscale, model.verb)(**given)


@contextmanager
def _messages() -> Iterator[None]:
    """Send results to standard output and warnings to standard error."""
    logger = logging.getLogger("cytoscale")
    results = logging.StreamHandler(sys.stdout)
    results.addFilter(lambda record: record.levelno < logging.WARNING)
    warnings = logging.StreamHandler(sys.stderr)
    warnings.setLevel(logging.WARNING)
    warnings.setFormatter(logging.Formatter("Note: %(message)s"))
    before = logger.handlers, logger.level, logger.propagate
    logger.handlers = [results, warnings]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, level, logger.propagate = before
        logger.setLevel(level)
