"""Every training setting, with its default and its help text. The command line is generated from these classes.

None means that the value is chosen to suit the backbone, the images and the device (see `methods/recipe.py`).
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from hiertool import presets
from hiertool.config.checked import Model, Strict, read_mapping, validate
from hiertool.config.schedule import Schedule, read_schedule
from hiertool.files import PathLike, describe

Precision = Literal["auto", "fp32", "bf16"]
SimilarityKind = Literal["rescaled", "raw"]
Linkage = Literal["single", "average"]
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
ALL_STAGES = -1
Stages = Annotated[int, BeforeValidator(lambda value: ALL_STAGES if value == "all" else value), Field(ge=ALL_STAGES)]
FILE_KEYS = ("data", "tree", "schedule", "weights", "trunk", "from_run")


def option(default: Any, panel: str, description: str, **limits: Any) -> Any:
    return Field(default, description=description, json_schema_extra={"panel": panel}, **limits)


class Hardware(Strict):
    device: str = option("auto", "Hardware", "auto, cpu, cuda, cuda:N or mps.")
    precision: Precision = option("auto", "Hardware", "auto is bf16 where the hardware has it.")


class Training(Hardware):
    """What trunks and branches have in common."""

    data: str | None = option(None, "Data", "A data set's name, a folder of class folders, or a CSV manifest.")
    limit: int | None = option(None, "Data", "Keep a stratified N images of each split, for trials.", ge=2)
    epochs: int | None = option(None, "Recipe", "Passes over the training images.", ge=1)
    batch_size: int | None = option(None, "Recipe", "Images in a step, over all processes.", ge=2)
    lr: float | None = option(None, "Recipe", "Peak learning rate; rescales a schedule's own rates.", gt=0)
    label_smoothing: float | None = option(None, "Recipe", "Share of each label spread over all classes.", ge=0, lt=1)
    seed: int = option(0, "Recipe", "Seed for weights, order and augmentation.", ge=0, lt=2**32)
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
    heads: Literal["pooled", "dense"] | None = option(None, "Model", "Cheap pooled heads, or the paper's dense ones.")
    train_stages: Stages | None = option(
        None, "Model", "How many last stages of a pretrained backbone train: 0 (heads only), 1, 2, ... or all."
    )
    schedule: Schedule | None = option(None, "Recipe", "A file of loss weights and learning rates by epoch.")
    optimizer: Literal["adamw", "sgd", "muon"] | None = option(
        None, "Recipe", "sgd has Nesterov momentum 0.9. muon takes the convolutions, and leaves the rest to adamw."
    )
    weight_decay: float | None = option(None, "Recipe", "Weight decay on matrices and filters.", ge=0)
    balance: float = option(0.0, "Recipe", "0 treats images alike, 1 treats classes alike (long tails).", ge=0, le=1)
    augment: bool = option(True, "Recipe", "Crop or shift the training images, when every stage trains.")
    flip: bool | None = option(None, "Recipe", "Mirror images too. The default does, except small grey ones.")
    compile: bool | None = option(None, "Hardware", "Use torch.compile. The default does in long CUDA runs.")

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        if self.weights and (self.pretrained is False or self.from_run):
            raise ValueError("--weights goes with neither --no-pretrained nor --from-run")
        return self


class BcnnSettings(FlatSettings):
    branch: Names = option([], "Model", "The layer under a coarse head. Repeat for each level, coarse to fine.")


class BranchSettings(Training):
    """How Tree-CNN groups classes and trains its branches. With a given trunk, the recipe is the branches'."""

    trunk: str | None = option(None, "Branches", "A finished flat or B-CNN run, or - for standard input.")
    similarity: SimilarityKind = option("rescaled", "Branches", "raw is the paper's Equation 1 to the letter.")
    linkage: Linkage = option("single", "Branches", "average avoids chaining.")
    branch: str | None = option(None, "Branches", "The last shared layer, in place of Equation 2.")
    alpha: float = option(0.5, "Branches", "Equation 2: stages for each unit of summed similarity.", ge=0)
    beta: float = option(0.0, "Branches", "Equation 2: the constant term.")
    min_layers: int = option(0, "Branches", "Equation 2: a branch retrains more stages than this.", ge=0)
    max_layers: int = option(3, "Branches", "Equation 2: and at most this many, the classifier included.", ge=1)
    branch_epochs: int | None = option(None, "Branches", "Epochs for each branch; by default fewer if large.", ge=1)
    branch_lr: float | None = option(None, "Branches", "Peak learning rate of the branches.", gt=0)

    @model_validator(mode="after")
    def _layer_range(self) -> Self:
        if self.min_layers >= self.max_layers:
            raise ValueError("--min-layers must be less than --max-layers")
        return self


class TreeCnnSettings(FlatSettings, BranchSettings):
    threshold: float | None = option(None, "Branches", "Group classes that are more similar than this.", ge=0, le=1)
    keep_all_branches: bool = option(False, "Branches", "Keep even those that validation shows to be worse.")


def differing(given: BaseModel, saved: Mapping[str, Any]) -> list[str]:
    """The settings that were given with another value than a run saved."""

    def plain(key: str, value: Any) -> Any:
        return Path(value).resolve() if key in FILE_KEYS and isinstance(value, str) else value

    values = given.model_dump(mode="json", include=given.model_fields_set)
    return [key for key, value in values.items() if plain(key, value) != plain(key, saved.get(key))]


def read_config(name: PathLike, model: type[Model]) -> dict[str, Any]:
    """The values that a config file sets, with its paths made relative to the working folder."""
    source = presets.locate(name, "config")
    values = read_mapping(source)
    if model is FlatSettings:
        values.pop("branch", None)  # one file serves both `train flat` and `train bcnn`
    for key in FILE_KEYS:
        if isinstance(values.get(key), str):
            values[key] = presets.beside(source, values[key])
    if isinstance(values.get("schedule"), str):
        values["schedule"] = read_schedule(values["schedule"])
    return validate(model, values, describe(source)).model_dump(exclude_unset=True)


def resolve(model: type[Model], options: dict[str, Any], config: PathLike | None = None) -> Model:
    """Defaults, then the config file, then the options that are not None."""
    given = {key: os.fspath(v) if isinstance(v, os.PathLike) else v for key, v in options.items() if v is not None}
    if isinstance(given.get("schedule"), str):
        given["schedule"] = read_schedule(given["schedule"])
    return validate(model, (read_config(config, model) if config else {}) | given)
