"""Choosing the recipe: defaults that depend on the backbone, the images and the device. Never on a data set's name."""

import math
from collections.abc import Callable

import numpy as np
import torch

from hiertool.backbones import Backbone, registry
from hiertool.backbones.stages import start_of_last
from hiertool.cache import Rows
from hiertool.config.checked import flag, validate
from hiertool.config.recipe import Recipe
from hiertool.config.schedule import Schedule
from hiertool.config.settings import ALL_STAGES, FlatSettings, differing, filled, part_of
from hiertool.console import notice
from hiertool.data.decode import PixelFormat, Survey
from hiertool.engine.device import Device
from hiertool.errors import InputError
from hiertool.model.network import Network
from hiertool.model.transform import SMALL_SIDE, Normalise
from hiertool.runs import Preprocessing, Run
from hiertool.training.rates import FRESH_RATE, fine_tuning_rate, usual_optimiser

PRETRAINED_BACKBONE = "vit-small"
LABEL_SMOOTHING = 0.1
# On a CPU, the most images on which the last stage trains. Its cached input takes disk, and a heavy stage takes time.
HEAVY_STAGE_UP_TO, LIGHT_STAGE_UP_TO = 10_000, 60_000
MIN_STEPS = 300  # a small set gets more epochs, to come near this
FEW_FOR_LIGHT_STAGE = 4000  # images
SAMPLED_VALUES = 20_000_000
INITIALISING_IMAGES = 2000


def check_unchanged(settings: FlatSettings, fixed: FlatSettings, earlier: Run) -> None:
    """Refuse another value for a setting that `fixed` sets, since a run made from `earlier` cannot choose it."""
    for key in fixed.model_fields_set.intersection(differing(settings, fixed)):
        raise InputError(f"{flag(key)} is set by {earlier.path}, where it is {dict(fixed)[key]}. Drop the option.")


def inherited(settings: FlatSettings, earlier: Run) -> FlatSettings:
    """With what an earlier run settles, but for what depends on the number of images."""
    old = earlier.recipe
    fixed = FlatSettings(backbone=old.backbone, image_size=old.image_size, heads=old.heads, pad=old.pad)
    check_unchanged(settings, fixed, earlier)
    if not settings.data:
        settings = filled(settings, FlatSettings(data=old.data, columns=old.columns, ranks=old.ranks))
    if old.augments and not old.flip:
        settings = filled(settings, FlatSettings(flip=False))
    if not settings.schedule:
        settings = filled(settings, FlatSettings(train_stages=old.train_stages))
    usual = FlatSettings(
        tree=old.tree,
        split_seed=old.split_seed,
        val_fraction=old.val_fraction,
        balance=old.balance,
        augment=old.augment,
        label_smoothing=old.label_smoothing,
    )
    return filled(filled(settings, fixed), usual)


def _own_recipe(backbone: Backbone) -> FlatSettings:
    return validate(FlatSettings, backbone.recipe, "The backbone's recipe")


def choose_model(settings: FlatSettings, survey: Survey) -> tuple[FlatSettings, Backbone]:
    """Fill in the backbone and its input."""
    small = survey.side <= SMALL_SIDE
    glyphs = small and survey.grey  # digits and the like, which photos teach little about
    if settings.pretrained is False or (glyphs and not settings.pretrained):
        settings = filled(settings, FlatSettings(backbone="compact" if small else "resnet18"))
    name = settings.backbone or PRETRAINED_BACKBONE
    backbone = registry.find(name)
    has_start = backbone.has_weights or bool(settings.weights or settings.from_run)
    if settings.pretrained and not has_start:
        raise InputError(f"The backbone '{name}' has no pretrained weights. Drop --pretrained, or pass --weights FILE.")
    own = _own_recipe(backbone)
    size = max(backbone.min_size, min(backbone.size, survey.side * backbone.stem_stride))
    defaults = FlatSettings(
        backbone=name,
        pretrained=has_start if own.pretrained is None else own.pretrained,
        image_size=own.image_size or size,
        heads=own.heads or "pooled",
        flip=own.flip,
    )
    return filled(settings, defaults), backbone


def pixel_format(settings: FlatSettings, backbone: Backbone, survey: Survey) -> PixelFormat:
    """Small images are stored as they are, and enlarged on the device."""
    assert settings.image_size
    stored = min(survey.side, settings.image_size) if survey.side <= SMALL_SIDE else settings.image_size
    return PixelFormat(stored, 1 if survey.grey and backbone.takes_grey else 3, survey.value_range, bool(settings.pad))


def initialise(backbone: Backbone, network: Network, normalise: Normalise, pixels: Rows, rows: np.ndarray) -> None:
    """Let a backbone that trains from scratch set its first stage from a sample of these `rows`."""
    if backbone.initialise:
        sample = torch.tensor(pixels[rows[:: max(1, len(rows) // INITIALISING_IMAGES)]])
        backbone.initialise(network.stages[0], normalise(sample))


def preprocessing(backbone: Backbone, size: int, format: PixelFormat, pixels: Callable[[], Rows]) -> Preprocessing:
    """The backbone's own statistics, or one mean and deviation from a sample of the training pixels."""
    mean, std = backbone.mean, backbone.std
    if mean is None or std is None:
        rows = pixels()
        sample = rows[:: max(1, math.prod(rows.shape) // SAMPLED_VALUES)].astype("float32") / 255
        mean, std = (round(float(sample.mean()), 5),), (max(round(float(sample.std()), 5), 1e-3),)
    return Preprocessing(
        decode_size=format.size,
        size=size,
        channels=format.channels,
        mean=mean,
        std=std,
        value_range=format.value_range,
        pad=format.pad,
    )


def mirrors(recipe: Recipe) -> bool:
    """Whether predictions also look at the mirror image: where training has, and a second pass is cheap."""
    return recipe.flip and recipe.augments and recipe.image_size <= 2 * SMALL_SIDE


def has_light_last_stage(network: Network) -> bool:
    return network.after(start_of_last(network.layout, 1)).is_light


def _trained_stages(settings: FlatSettings, network: Network, images: int, device: Device) -> int:
    if settings.train_stages is not None:
        if not settings.pretrained and settings.train_stages != ALL_STAGES:
            raise InputError("--train-stages would freeze random weights. Use it with a pretrained backbone.")
        return settings.train_stages
    if not settings.pretrained or not device.is_cpu or settings.schedule:
        return ALL_STAGES
    if images <= (LIGHT_STAGE_UP_TO if has_light_last_stage(network) else HEAVY_STAGE_UP_TO):
        notice("With no GPU only the heads and the last stage train. --train-stages sets how many stages do")
        return 1
    notice("With no GPU only the heads train. --train-stages sets how many stages do")
    return 0


def _pace(settings: FlatSettings, network: Network, images: int, stages: int) -> tuple[int, int, int]:
    """The largest batch, the usual number of epochs, and the most that a small set gets."""
    if stages == 0:
        return 64, 20, 60
    if stages == 1 and images < FEW_FOR_LIGHT_STAGE and has_light_last_stage(network):
        return 32, 4, 15  # as many steps as batches of 64 would get, for half the work
    batch = 128 if (settings.image_size or 0) <= 2 * SMALL_SIDE or images >= 20_000 else 64
    if not settings.pretrained:
        return batch, 30, 90
    return (batch, 10, 30) if stages == ALL_STAGES else (batch, 5, 15)  # cached features are not augmented


def choose_training(
    settings: FlatSettings, backbone: Backbone, network: Network, images: int, device: Device
) -> Recipe:
    """Fill in what trains, and how: first from the schedule, then from the backbone's recipe, then by these rules."""
    schedule = settings.schedule or Schedule()
    optimiser = usual_optimiser(bool(settings.pretrained), backbone, network)
    scheduled = FlatSettings(
        epochs=schedule.epochs, lr=schedule.lr.get(1), optimizer="sgd" if schedule.lr else optimiser
    )
    settings = filled(settings, scheduled)
    if settings.optimizer == optimiser:
        settings = filled(settings, _own_recipe(backbone))
    stages = _trained_stages(settings, network, images, device)

    if settings.optimizer == "sgd":
        lr, weight_decay = 0.01 if settings.pretrained else 0.05, 5e-4
    elif stages == 0:  # with no augmentation, decay is all that holds a head back from overfitting
        lr, weight_decay = FRESH_RATE, 0.5
    else:
        lr, weight_decay = fine_tuning_rate(network, stages) if settings.pretrained else FRESH_RATE, 0.05
    largest_batch, fewest_epochs, most_epochs = _pace(settings, network, images, stages)
    batch_size = settings.batch_size or min(largest_batch, max(8, images // 16))
    epochs = int(np.clip(math.ceil(MIN_STEPS * batch_size / images), fewest_epochs, most_epochs))
    defaults = FlatSettings(
        train_stages=stages,
        batch_size=batch_size,
        epochs=max(epochs, schedule.last_switch),
        lr=lr,
        weight_decay=weight_decay,
        label_smoothing=LABEL_SMOOTHING,
        pad=False,
        flip=False,  # until the images show that it keeps their class
    )
    recipe = part_of(filled(settings, defaults), Recipe)
    if not schedule.epochs and schedule.last_switch > recipe.epochs:
        raise InputError(
            f"The schedule switches at epoch {schedule.last_switch}, after the last of {recipe.epochs}. "
            "Raise --epochs, or give the schedule its own 'epochs' so that the switches move in proportion."
        )
    if recipe.precision == "int8" and stages == ALL_STAGES:
        raise InputError("--precision int8 is for frozen stages, and here all of them train. Drop it.")
    return recipe
