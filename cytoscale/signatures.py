"""Python signatures and docstrings, derived from the options."""

import inspect
import textwrap
from collections.abc import Callable
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import ByteSize

from cytoscale.locations import S3Path
from cytoscale.options.base import Options, describe_option
from cytoscale.python_terms import Function, with_python_errors

_SPELLINGS = {NoneType: "None", Path: "AnyPath", S3Path: "AnyPath", ByteSize: "str | int"}


def with_options(model: type[Options]) -> Callable[[Function], Function]:
    """Give a function that takes `**options` the signature and the parameters' help of a verb."""

    def decorate(function: Function) -> Function:
        *own, _ = inspect.signature(function).parameters.values()
        named = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=inspect.Parameter.empty if field.is_required() else field.default,
                annotation=field.annotation,
            )
            for name, field in model.own_first().items()
            if name not in {parameter.name for parameter in own}
        ]
        function.__signature__ = inspect.Signature([*own, *named])  # type: ignore[attr-defined]
        summary, _, rest = (inspect.getdoc(function) or "").partition("\n\nReturns\n")
        function.__doc__ = f"{summary}\n\n{_parameters(model)}\n\nReturns\n{rest}"
        return with_python_errors(function)

    return decorate


def _parameters(model: type[Options]) -> str:
    lines = ["Parameters", "----------"]
    for name, field in model.own_first().items():
        lines.append(f"{name} : {type_text(field.annotation)}")
        lines.append(textwrap.indent(textwrap.fill(describe_option(field), 84), "    "))
    return "\n".join(lines)


def type_text(annotation: Any) -> str:
    """Spell the type that a caller may pass for an option."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return type_text(arguments[0])
    if origin in (Union, UnionType):
        return " | ".join(dict.fromkeys(map(type_text, arguments)))
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    if origin is Callable:
        return "Callable"
    if origin:
        return f"{origin.__name__}[{', '.join(map(type_text, arguments))}]"
    return _SPELLINGS.get(annotation, annotation.__name__)
