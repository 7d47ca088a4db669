"""The settings that all methods share, with their defaults and help. The command line is generated from them.

None means that the value is chosen to suit the backbone, the images and the device (see `training/recipe.py`).
"""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer, model_validator

from hiertool import presets
from hiertool.config.checked import Model, Strict, read_mapping, validate
from hiertool.config.schedule import Schedule, read_schedule
from hiertool.files import PathLike, describe

Precision = Literal["auto", "fp32", "bf16", "int8"]
SimilarityKind = Literal["rescaled", "raw"]
Linkage = Literal["single", "average"]
HeadKind = Literal["pooled", "dense"]
OptimiserKind = Literal["adamw", "sgd", "muon"]
ALL_STAGES = -1
Stages = Annotated[int, BeforeValidator(lambda value: ALL_STAGES if value == "all" else value), Field(ge=ALL_STAGES)]
FILE_KEYS = ("data", "tree", "schedule", "weights", "trunk", "from_run")


def _as_list(value: object) -> object:
    if value is None or isinstance(value, str | os.PathLike):
        value = [value] if value else []
    if isinstance(value, list | tuple):
        return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in value]
    return value


def _as_typed(names: list[str]) -> str | list[str] | None:
    return names if len(names) > 1 else next(iter(names), None)


Names = Annotated[list[str], BeforeValidator(_as_list)]
Sources = Annotated[Names, PlainSerializer(_as_typed, when_used="json")]


def option(default: Any, panel: str, description: str, **limits: Any) -> Any:
    return Field(default, description=description, json_schema_extra={"panel": panel}, **limits)


class Hardware(Strict):
    device: str = option("auto", "Hardware", "auto, cpu, cuda, cuda:N or mps.")
    precision: Precision = option("auto", "Hardware", "auto is the fastest that agrees with fp32.")


class Data(Strict):
    data: Sources = option([], "Data", "A data set's name, a folder of class folders, or a manifest. May repeat.")
    columns: str | None = option(None, "Data", "A manifest's columns: path=file,label=species,split=subset,group=site.")
    ranks: str | None = option(None, "Data", "A table's rank columns, coarse to fine: family,genus.")


class Training(Data, Hardware):
    """What trunks and branches have in common."""

    limit: int | None = option(None, "Data", "Keep a stratified N images of each split, for trials.", ge=2)
    epochs: int | None = option(None, "Recipe", "Passes over the training images.", ge=1)
    batch_size: int | None = option(None, "Recipe", "Images in a step, over all processes.", ge=2)
    lr: float | None = option(None, "Recipe", "Peak learning rate; rescales a schedule's own rates.", gt=0)
    label_smoothing: float | None = option(None, "Recipe", "Share of each label spread over all classes.", ge=0, lt=1)
    seed: int = option(
        0, "Recipe", "Seed for weights, order and augmentation. `train` takes 0,1,2 too.", ge=0, lt=2**32
    )
    devices: int = option(1, "Hardware", "Processes on this machine, one for each GPU.", ge=1)


class FlatSettings(Training):
    tree: str | None = option(None, "Data", "A tree file, a preset, a folder, or - for standard input.")
    split_seed: int = option(0, "Data", "Seed for carving splits and for --limit.", ge=0)
    val_fraction: float = option(
        0.1, "Data", "Share carved out for validation. With none, the last epoch is kept, uncalibrated.", ge=0, le=0.5
    )
    backbone: str | None = option(None, "Model", "A registered backbone or any timm name.")
    pretrained: bool | None = option(None, "Model", "Start from the backbone's published weights, if it has them.")
    weights: str | None = option(None, "Model", "Start the backbone from this .safetensors or .pth file.")
    from_run: str | None = option(None, "Model", "Start from an earlier run, carrying its head rows over by node.")
    image_size: int | None = option(None, "Model", "Side of the square that the network sees.", ge=8, le=2048)
    pad: bool | None = option(
        None, "Model", "Keep each image's shape and pad it to a square, instead of stretching it."
    )
    heads: HeadKind | None = option(None, "Model", "Cheap pooled heads, or the paper's dense ones.")
    train_stages: Stages | None = option(
        None, "Model", "How many last stages of a pretrained backbone train: 0 (heads only), 1, 2, ... or all."
    )
    time_limit: float | None = option(
        None, "Recipe", "Minutes. Cuts the epochs, and then the images, to fit. For Tree-CNN, the trunk's.", gt=0
    )
    schedule: Schedule | None = option(None, "Recipe", "A file of loss weights and learning rates by epoch.")
    optimizer: OptimiserKind | None = option(
        None, "Recipe", "sgd has Nesterov momentum 0.9. muon takes the convolutions, and leaves the rest to adamw."
    )
    weight_decay: float | None = option(None, "Recipe", "Weight decay on matrices and filters.", ge=0)
    balance: float = option(0.0, "Recipe", "0 treats images alike, 1 treats classes alike (long tails).", ge=0, le=1)
    augment: bool = option(True, "Recipe", "Crop or shift the training images, when every stage trains.")
    flip: bool | None = option(None, "Recipe", "Mirror images too. The default does where that keeps the class.")
    compile: bool | None = option(None, "Hardware", "Use torch.compile. The default does in long CUDA runs.")
    tensorboard: bool = option(False, "Recipe", "Also log each epoch to the run's tensorboard/ folder.")

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        if self.weights and (self.pretrained is False or self.from_run):
            raise ValueError("--weights goes with neither --no-pretrained nor --from-run")
        return self


def _comparable(key: str, value: object) -> object:
    """A path means the same however it is spelled."""
    if isinstance(value, list):
        return [_comparable(key, item) for item in value]
    return Path(value).resolve() if key in FILE_KEYS and isinstance(value, str) else value


def differing(given: BaseModel, saved: BaseModel) -> list[str]:
    """The settings that were given with another value than a run saved."""
    theirs = saved.model_dump()
    ours = given.model_dump(include=given.model_fields_set & theirs.keys())
    return [key for key, value in ours.items() if _comparable(key, value) != _comparable(key, theirs[key])]


def filled(settings: Model, defaults: BaseModel) -> Model:
    """`settings`, with what `defaults` sets wherever they are still open."""
    taken = {key for key, value in settings if key in settings.model_fields_set and value not in (None, [])}
    wanted = (defaults.model_fields_set & type(settings).model_fields.keys()) - taken
    return settings.model_copy(update={key: value for key, value in defaults if key in wanted})


def overridden(settings: Model, changes: BaseModel) -> Model:
    """`settings`, with all that `changes` sets."""
    return settings.model_copy(update={key: value for key, value in changes if key in changes.model_fields_set})


def part_of(settings: BaseModel, model: type[Model]) -> Model:
    """Those of the given settings that `model` has."""
    return model.model_validate(settings.model_dump(include=settings.model_fields_set & model.model_fields.keys()))


def read_config(name: PathLike, model: type[Model]) -> dict[str, Any]:
    """The values that a config file sets, with its paths made relative to the working folder."""
    source = presets.locate(name, "config")
    values = read_mapping(source)
    if "branch" not in model.model_fields:
        values.pop("branch", None)  # one file serves both `train flat` and `train bcnn`
    for key in values.keys() & FILE_KEYS:
        if isinstance(values[key], str):
            values[key] = presets.beside(source, values[key])
        elif isinstance(values[key], list):
            values[key] = [presets.beside(source, item) if isinstance(item, str) else item for item in values[key]]
    if isinstance(values.get("schedule"), str):
        values["schedule"] = read_schedule(values["schedule"])
    return validate(model, values, describe(source)).model_dump(exclude_unset=True)


def resolve(model: type[Model], options: dict[str, Any], config: PathLike | None = None) -> Model:
    """Defaults, then the config file, then the options that are not None."""
    given = {key: os.fspath(v) if isinstance(v, os.PathLike) else v for key, v in options.items() if v is not None}
    if isinstance(given.get("schedule"), str):
        given["schedule"] = read_schedule(given["schedule"])
    return validate(model, (read_config(config, model) if config else {}) | given)
