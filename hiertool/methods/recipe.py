"""The defaults that depend on the backbone, the images and the device. Never on a data set's name."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from torch import Tensor, nn

from hiertool.backbones import Backbone, registry
from hiertool.config.schedule import Schedule
from hiertool.config.settings import ALL_STAGES, FlatSettings
from hiertool.console import notice
from hiertool.data.transform import SMALL_SIDE
from hiertool.engine import muon
from hiertool.engine.device import Device
from hiertool.errors import InputError
from hiertool.methods.network import Network
from hiertool.runs import Preprocessing, Run

Settings = TypeVar("Settings", bound=FlatSettings)
PRETRAINED_BACKBONE = "vit-small"
LABEL_SMOOTHING = 0.1
FRESH_RATE = 2e-3  # AdamW's, for weights that start untrained
RELATIVE_RATE = 0.01
MUON_REACH = 2.4  # from scratch: the peak step, as a share of a layer's length, times the root of the number of steps
LAST_STAGE_UP_TO = 10_000  # images; on a CPU, training it on more takes too long, and its cached input too much disk
MIN_STEPS = 300  # a small set gets more epochs, up to three times the usual


def _filled(settings: Settings, defaults: dict[str, Any]) -> Settings:
    return settings.model_copy(update={key: v for key, v in defaults.items() if getattr(settings, key, 0) is None})


def choose_model(settings: Settings, side: int, grey: bool) -> tuple[Settings, Backbone]:
    """Fill in the backbone and its input, for images of about `side` pixels."""
    small = side <= SMALL_SIDE
    glyphs = small and grey  # digits and the like: photos teach little about them, and a mirror changes them
    if settings.pretrained is False or (glyphs and not settings.pretrained):
        settings = _filled(settings, {"backbone": "compact" if small else "resnet18"})
    name = settings.backbone or PRETRAINED_BACKBONE
    backbone = registry.find(name)
    has_start = backbone.has_weights or bool(settings.weights or settings.from_run)
    if settings.pretrained and not has_start:
        raise InputError(f"The backbone '{name}' has no pretrained weights. Drop --pretrained, or pass --weights FILE.")
    size = max(backbone.min_size, min(backbone.size, side * backbone.stem_stride))
    defaults = {"backbone": name, "pretrained": has_start, "image_size": size, "heads": "pooled", "flip": not glyphs}
    return _filled(settings, defaults | {k: v for k, v in backbone.recipe.items() if k in defaults}), backbone


def input_shape(settings: FlatSettings, backbone: Backbone, side: int, grey: bool) -> tuple[int, int, int]:
    """The side at which images are stored, the side that the network sees, and the channels."""
    size = settings.image_size or backbone.size
    return min(side, size) if side <= SMALL_SIDE else size, size, 1 if grey and backbone.takes_grey else 3


def preprocessing(backbone: Backbone, size: int, pixels: np.ndarray) -> Preprocessing:
    """The backbone's own statistics, or one mean and deviation from a sample of the training pixels."""
    mean, std = backbone.mean, backbone.std
    if mean is None or std is None:
        sample = pixels[:: max(1, pixels.size // 20_000_000)].astype(np.float32) / 255
        mean, std = (round(float(sample.mean()), 5),), (max(round(float(sample.std()), 5), 1e-3),)
    return Preprocessing(decode_size=pixels.shape[1], size=size, channels=pixels.shape[3], mean=mean, std=std)


def mirrors(settings: FlatSettings) -> bool:
    """Whether predictions also look at the mirror image: where training has, and a second pass is cheap."""
    trained_so = settings.flip and settings.augment and settings.train_stages == ALL_STAGES
    return bool(trained_so) and (settings.image_size or 0) <= 2 * SMALL_SIDE


def _normalised_filters(network: Network) -> list[Tensor]:
    """The convolutions' weights, if the stages use BatchNorm. Only a weight's relative change then counts."""
    modules = [module for stage in network.layout for module in stage.module.modules()]
    has_norms = any(isinstance(module, nn.BatchNorm2d) for module in modules)
    return [module.weight.detach() for module in modules if has_norms and isinstance(module, nn.Conv2d)]


def fine_tuning_rate(network: Network) -> float:
    """AdamW's rate for stages that are already trained. Published filters differ tenfold in size."""
    if not (filters := _normalised_filters(network)):
        return 1e-4
    return float(f"{RELATIVE_RATE * np.median([weight.square().mean().sqrt().item() for weight in filters]):.1g}")


def usual_optimiser(settings: FlatSettings, backbone: Backbone, network: Network) -> str:
    """The one that the backbone's own recipe and rates are meant for."""
    suits_muon = not settings.pretrained and "lr" not in backbone.recipe and _normalised_filters(network)
    return backbone.recipe.get("optimizer", "muon" if suits_muon else "adamw")


def _choose_stages(settings: Settings, images: int, device: Device) -> Settings:
    if settings.train_stages is not None:
        if not settings.pretrained and settings.train_stages != ALL_STAGES:
            raise InputError("--train-stages would freeze random weights. Use it with a pretrained backbone.")
        return settings
    earlier = Run.open(settings.from_run).manifest.settings if settings.from_run else {}
    # Features that were learned from scratch on the old classes alone are no base to freeze.
    if settings.pretrained and device.is_cpu and not settings.schedule and earlier.get("train_stages") != ALL_STAGES:
        count = int(images <= LAST_STAGE_UP_TO)
        notice(
            f"With no GPU only the heads{' and the last stage' * count} train. --train-stages sets how many stages do"
        )
        return _filled(settings, {"train_stages": count})
    return _filled(settings, {"train_stages": ALL_STAGES})


def choose_training(settings: Settings, backbone: Backbone, network: Network, images: int, device: Device) -> Settings:
    """Fill in what trains, and how: first from the schedule, then from the backbone's recipe, then by these rules."""
    schedule = settings.schedule or Schedule()
    settings = _filled(settings, {"epochs": schedule.epochs, "lr": schedule.lr.get(1)})
    optimiser = usual_optimiser(settings, backbone, network)
    settings = _filled(settings, {"optimizer": "sgd" if schedule.lr else optimiser})
    if settings.optimizer == optimiser:
        settings = _filled(settings, dict(backbone.recipe))
    settings = _choose_stages(settings, images, device)

    heads_only = settings.train_stages == 0
    if settings.optimizer == "sgd":
        lr, weight_decay = 0.01 if settings.pretrained else 0.05, 5e-4
    elif heads_only:  # with no augmentation, decay is all that holds a head back from overfitting
        lr, weight_decay = FRESH_RATE, 0.5
    else:
        lr, weight_decay = fine_tuning_rate(network) if settings.pretrained else FRESH_RATE, 0.05
    plenty = ((settings.image_size or 0) <= 2 * SMALL_SIDE or images >= 20_000) and not heads_only
    batch_size = settings.batch_size or min(128 if plenty else 64, max(8, images // 16))
    fine_tuning = 10 if settings.train_stages == ALL_STAGES else 5  # cached features are not augmented
    usual = 20 if heads_only else fine_tuning if settings.pretrained else 30
    epochs = max(usual, min(3 * usual, math.ceil(MIN_STEPS * batch_size / images)), schedule.last_switch)
    defaults = {"batch_size": batch_size, "epochs": epochs, "lr": lr, "weight_decay": weight_decay}
    settings = _filled(settings, defaults | {"label_smoothing": LABEL_SMOOTHING})
    if not schedule.epochs and schedule.last_switch > (settings.epochs or 0):
        raise InputError(
            f"The schedule switches at epoch {schedule.last_switch}, after the last of {settings.epochs}. "
            "Raise --epochs, or give the schedule its own 'epochs' so that the switches move in proportion."
        )
    return settings


def rate_scales(task: nn.Module, endings: Mapping[str, float], stage_rate: float | None) -> dict[str, float]:
    """Factors on the learning rate, by name. Over stages that fine-tune at `stage_rate`, heads keep a fresh rate."""
    names = [name for name, _ in task.named_parameters()]
    scales = {name: scale for name in names for ending, scale in endings.items() if name.endswith(ending)}
    return scales | {
        name: FRESH_RATE / stage_rate for name in names if stage_rate and name.startswith("network.heads.")
    }


def muon_scales(task: nn.Module, steps: int, stage_rate: float | None) -> dict[str, float]:
    """Factors on the filters' rate. Muon's steps add up like a random walk, so a longer run takes shorter ones."""
    reach = MUON_REACH / 10 / stage_rate if stage_rate else MUON_REACH / FRESH_RATE
    scale = reach / math.sqrt(max(steps, MIN_STEPS))
    return {name: scale for name, parameter in task.named_parameters() if muon.takes(parameter)}
