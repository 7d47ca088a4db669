"""Validation of users' values against a model, with plain messages."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from hiertool.errors import InputError, nearest
from hiertool.files import PathLike, describe, read_text
from hiertool.text import yaml


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


Model = TypeVar("Model", bound=BaseModel)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_flags(settings: BaseModel, names: Iterable[str]) -> list[str]:
    """Some settings as they would be typed."""
    flags = []
    for name, value in sorted(settings.model_dump(include=set(names), exclude_none=True).items()):
        if isinstance(value, bool):
            flags.append(flag(name if value else f"no-{name}"))
        else:
            flags += [f"{flag(name)}={item}" for item in (value if isinstance(value, list) else [value])]
    return flags


def validate(model: type[Model], values: Mapping[str, Any], origin: str | None = None) -> Model:
    """Build `model`. A message names the key in the file `origin`, or without one the flag."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        keys = [str(part) for part in problem["loc"] if str(part).replace("_", "").isalnum()]
        where = origin or "Options"
        if keys:
            where = f"{origin}: {'.'.join(keys)}" if origin else flag(keys[0])
        if problem["type"] == "extra_forbidden":
            name = str(problem["loc"][-1])
            where = f"{origin}: '{name}'" if origin else flag(name)
            raise InputError(f"{where} is not a setting here. Nearest: {nearest(name, model.model_fields)}.") from None
        if problem["type"] == "value_error":
            raise InputError(f"{where}: {problem['msg'].removeprefix('Value error, ')}.") from None
        raise InputError(f"{where} is {problem['input']!r}. {problem['msg']}.") from None


def read_mapping(source: PathLike) -> dict[str, Any]:
    """A YAML file of settings. Keys may be spelled like flags, and an empty value is no value."""
    document = yaml.parse(read_text(source), describe(source))
    if not isinstance(document, dict):
        raise InputError(f"{describe(source)} must hold 'key: value' lines, with a space after each colon.")
    values = {key.replace("-", "_"): value for key, value in document.items()}
    if len(values) < len(document):
        raise InputError(f"{describe(source)} has one key twice, spelled with - and with _. Keep one.")
    return {key: value for key, value in values.items() if value is not None}


def check_choice(name: str, value: object, choices: Any) -> None:
    """`choices` is a Literal type. None, for an option that was not given, passes."""
    if value is not None and value not in get_args(choices):
        raise InputError(f"{flag(name)} is {value!r}. Choose from {', '.join(get_args(choices))}.")
