"""Python signatures and docstrings, derived from the options."""

import inspect
from collections.abc import Callable

from cytoscale.schema.base import Options


def with_options(model: type[Options]) -> Callable[[Callable], Callable]:
    """Give a function that takes `**options` the signature and the help of a verb."""

    def decorate(function: Callable) -> Callable:
        own = list(inspect.signature(function).parameters.values())[:-1]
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
        lines = [f"{name}: {field.description}" for name, field in model.own_first().items()]
        function.__doc__ = "\n".join([model.__doc__ or "", "", *lines])
        return function

    return decorate
