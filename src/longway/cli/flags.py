"""A command-line flag for each field of a settings model."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any, TypeVar, get_args, get_type_hints

import typer
from pydantic import BaseModel

Command = TypeVar("Command", bound=Callable[..., None])


def with_flags(
    model: type[BaseModel], *, but: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Replace a command's `**settings` by the fields of `model`. An absent flag is None."""

    def decorate(command: Command) -> Command:
        hints = get_type_hints(command, include_extras=True)
        parameters = [
            parameter.replace(annotation=hints[name])
            for name, parameter in inspect.signature(command).parameters.items()
            if parameter.kind is not parameter.VAR_KEYWORD
        ]
        for name, field in model.model_fields.items():
            if name not in but:
                repeatable = tuple[str, ...] in get_args(field.annotation)
                kind: Any = list[str] if repeatable else field.annotation
                default = (
                    "" if field.default is None else f" Default: {str(field.default).lower()}."
                )
                option = typer.Option(
                    help=f"{field.description}{default}".replace("`", ""),
                    show_default=False,
                    metavar="<str>" if repeatable else None,
                )
                parameters.append(
                    inspect.Parameter(
                        name,
                        inspect.Parameter.KEYWORD_ONLY,
                        default=None,
                        annotation=Annotated[kind | None, option],
                    )
                )
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def passed(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings whose flags are on the command line."""
    return {name: value for name, value in settings.items() if value is not None and value != []}
