"""Errors are worded for the command line. This words them for Python."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any, Literal, TypeVar, cast, get_args, get_origin

from cytoscale.errors import CytoscaleError
from cytoscale.registry import commands

Function = TypeVar("Function", bound=Callable[..., Any])

_COMMAND = re.compile(r"`cytoscale ([a-z]+)([^`]*)`")
# A flag, and what may be its value: quoted words, or a word that ends the clause, or any word.
_FLAG = re.compile(
    r"(?<![^\s(])--(?P<flag>[a-z][a-z-]*)"
    r"(?:(?P<quoted>(?: '[^']*')+)| (?P<word>\w+)(?P<end>(?=[.,]|$))?)?"
)
_NOT_VALUES = {"again", "first", "instead", "too"}
_FUNCTIONS = {"demo", "ingest", "run", "scan"}  # the other commands are methods of a cohort


def with_python_errors(function: Function) -> Function:
    """Have a function's errors name Python's options and methods."""

    @wraps(function)
    def reworded(*arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except CytoscaleError as error:
            error.reword(in_python_terms)
            raise

    return cast(Function, reworded)


def in_python_terms(message: str) -> str:
    """Turn `cytoscale assign --name x` into `cohort.assign(name="x")`, and so for lone flags."""
    return _FLAG.sub(_as_keyword, _COMMAND.sub(_as_call, message))


def _as_call(command: re.Match[str]) -> str:
    verb = command[1]
    positional, *flags = command[2].split(" --")
    arguments = ["..."] if positional.isupper() else []  # placeholders, rather than a store's path
    for flag in flags:
        name, _, value = flag.partition(" ")
        arguments.append(_keyword(name.replace("-", "_"), [value] if value else []))
    owner = "cytoscale" if verb in _FUNCTIONS else "cohort"
    return f"`{owner}.{verb}({', '.join(arguments)})`"


def _as_keyword(found: re.Match[str]) -> str:
    name = found["flag"].replace("-", "_")
    word = found["word"]
    types = _types_of(name)
    if not types:
        return found[0]
    rest = found[0].removeprefix(f"--{found['flag']}")
    if bool in types:
        return f"`{name}=True`{rest}"
    if found["quoted"]:
        return "`" + _keyword(name, re.findall(r"'([^']*)'", found["quoted"])) + "`"
    choices = [choice for t in types if get_origin(t) is Literal for choice in get_args(t)]
    if word in choices or (found["end"] is not None and word not in _NOT_VALUES):
        return f"`{_keyword(name, [word])}`"
    return f"`{name}`{rest}"


def _keyword(name: str, values: list[str]) -> str:
    types = _types_of(name)
    if not values:
        return f"{name}={'True' if bool in types else '...'}"
    quoted = ", ".join(f'"{value}"' for value in values)
    is_list = any(get_origin(each) is list for each in types)
    return f"{name}=[{quoted}]" if is_list else f"{name}={quoted}"


def _types_of(name: str) -> list[Any]:
    """Return every type that an option of this name has or holds, in any command."""
    types = [c.model_fields[name].annotation for c in commands() if name in c.model_fields]
    for each in types:
        if get_origin(each) is not Literal:
            types += get_args(each)
    return types
