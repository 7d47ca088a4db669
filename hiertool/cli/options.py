"""Options that several commands share, and options generated from the settings classes."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from hiertool.config.checked import flag
from hiertool.config.settings import Data

Format = Literal["table", "json", "jsonl", "csv", "markdown"]
FormatOption = Annotated[
    Format | None, typer.Option("--format", help="Default: table on a terminal, else json or csv.")
]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or - to read its name from a pipe.")]
OtherData = Annotated[
    list[str] | None, typer.Option(help="Other images to score, or the run's own if they have moved. May repeat.")
]
Columns = Annotated[str | None, typer.Option(help=Data.model_fields["columns"].description)]
Ranks = Annotated[str | None, typer.Option(help=Data.model_fields["ranks"].description)]
Split = Annotated[Literal["train", "val", "test"] | None, typer.Option(help="Which images to score. Default: test.")]
OtherTree = Annotated[str | None, typer.Option(help="Score against another tree over the same classes.")]
Config = Annotated[str | None, typer.Option(help="A YAML file of settings, or a preset. Options override it.")]
Target = Annotated[float | None, typer.Option(help="Back off up the tree, to keep this share of answers right.")]
MinConfidence = Annotated[
    float | None, typer.Option(metavar="P", help="An answer's probability must exceed this. Default: 0.5.")
]
UnseenShare = Annotated[
    float | None,
    typer.Option(
        metavar="SHARE",
        help="Expect this share of images from classes never trained on. 0 lets unfamiliar ones pass. Default: 0.1.",
    ),
]
Rank = Annotated[
    Literal["probability", "distance"], typer.Option(help="Rank classes by probability, or by expected tree distance.")
]
Command = Callable[..., None]


def given(**options: Any) -> dict[str, Any]:
    """The options that were typed, so that each default stays with the command."""
    return {name: value for name, value in options.items() if value is not None and value != []}


def _parameter(name: str, field: FieldInfo, is_text: bool) -> inspect.Parameter:
    annotation = field.annotation
    kind: Any = annotation if get_origin(annotation) in (None, Literal, list) else get_args(annotation)[0]
    if is_text or (kind not in (int, float, bool) and get_origin(kind) not in (Literal, list)):
        kind = str  # parsed by the settings class
    default = field.default not in (None, []) and str(field.default).lower()
    names = f"{flag(name)}/--no-{flag(name)[2:]}" if kind is bool else flag(name)
    extra: Any = field.json_schema_extra
    option = typer.Option(names, help=field.description, show_default=default, rich_help_panel=extra["panel"])
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


def with_settings(model: type[BaseModel], as_text: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command an option for each setting of `model`. Those that were typed arrive in its `**options`."""
    fields = model.model_fields

    def decorate(command: Command) -> Command:
        @wraps(command)
        def wrapper(**options: Any) -> None:
            settings = given(**{name: options.pop(name) for name in fields})
            command(**options, **settings)

        own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        parameters = [*own, *(_parameter(name, field, name in as_text) for name, field in fields.items())]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate
