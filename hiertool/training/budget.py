"""--time-limit: cutting a run's epochs, and then its images, to fit a time that is measured on a sample."""

import time
from dataclasses import replace

import numpy as np

from hiertool.config.schedule import Schedule
from hiertool.config.settings import FlatSettings, overridden
from hiertool.console import notice
from hiertool.data import splits
from hiertool.data.pixels import pixels
from hiertool.engine.fit import ALONE
from hiertool.errors import InputError
from hiertool.training import folds
from hiertool.training.setup import Setup
from hiertool.training.trainer import Trainer

SAMPLED_BATCHES = 3
TIMED_IMAGES = 32  # through the frozen stages
INFERENCE_SHARE = 0.35  # of an image's training step, for scoring it
SPARE_SHARE = 0.1  # of the time that is left, for what the sample does not show
FEWEST_EPOCHS = 3  # with less time, fewer images are a smaller loss than fewer epochs


def _seconds_for_an_image(setup: Setup) -> tuple[float, float]:
    """To prepare it once, and to train on it for one epoch. It leaves the network as it is."""
    rows = np.flatnonzero(setup.images.splits == "train")[: SAMPLED_BATCHES * setup.recipe.batch_size]
    recipe = overridden(setup.recipe, FlatSettings(epochs=2, schedule=None, compile=False))
    sample = replace(setup, images=setup.images[rows], folds=None, recipe=recipe)
    began = time.perf_counter()
    pixels(sample.used, setup.preprocessing.format)
    once = (time.perf_counter() - began) / len(rows)

    trainer = Trainer(sample, None, ALONE)
    if trainer.encoder:
        began = time.perf_counter()
        timed = sum(len(outputs[0]) for outputs in trainer.encoder.stream(sample.used[:TIMED_IMAGES]))
        seconds = (time.perf_counter() - began) / timed
        once += seconds * trainer.encoder.share_to_encode(setup.used)
    history = trainer.fit(setup.network.copied(trainer.start), np.arange(len(rows)), rows[:0], "", "Timing")
    return once, 1 / history[-1]["images_per_second"]


def _with_share_of_images(setup: Setup, share: float) -> Setup:
    """Every class keeps an image, and the test split stays whole."""
    images = setup.images
    is_kept = images.splits == "test"
    for split in ("train", "val"):
        part = images.part(split)
        count = max(int(share * len(part)), len(np.unique(part.labels)))
        is_kept |= (images.splits == split) & np.isin(
            images.ids, splits.limited(part, count, setup.recipe.split_seed).ids
        )
    return replace(setup, images=images[is_kept], folds=None if setup.folds is None else setup.folds[is_kept])


def within_limit(setup: Setup, began: float, *, has_own_epochs: bool) -> Setup:
    """`began` is the monotonic time at which the command started on this run."""
    recipe, schedule = setup.recipe, setup.recipe.schedule or Schedule()
    assert recipe.time_limit
    once, step = _seconds_for_an_image(setup)
    spent = time.monotonic() - began
    if spent >= 60 * recipe.time_limit:
        raise InputError(
            f"Reading the images and timing a step took {spent / 60:.2g} minutes, which is past --time-limit "
            f"{recipe.time_limit:g}. Raise it. What was read is in the cache, so the next start is quicker."
        )
    left = (60 * recipe.time_limit - spent) * (1 - SPARE_SHARE)

    trained, used = len(setup.images.part("train")), len(setup.used)
    passes = 1 if setup.folds is None else folds.COUNT  # the folds together, each on all but one, and the whole
    scoring = INFERENCE_SHARE * step * (2 if setup.preprocessing.mirror else 1)
    fixed = used * (once + passes * scoring)
    epoch = passes * trained * step + (used - trained) * scoring
    # Switches that are not given in proportion must stay within the run.
    fewest = max(min(FEWEST_EPOCHS, recipe.epochs), 1 if schedule.epochs else schedule.last_switch)
    epochs = recipe.epochs if has_own_epochs else int(np.clip((left - fixed) / epoch, fewest, recipe.epochs))
    share = left / (fixed + epochs * epoch)
    if epochs == recipe.epochs and share >= 1:
        return setup
    setup = replace(setup, recipe=overridden(recipe, FlatSettings(epochs=epochs)))
    if share < 1:
        setup = _with_share_of_images(setup, share)
    notice(
        f"To fit {recipe.time_limit:g} minutes: {epochs} of {recipe.epochs} epochs, "
        f"on {len(setup.images.part('train')):,} of {trained:,} training images"
    )
    return setup
