"""Letting the images choose the model, by a short race on a sample of them.

The race is measured in images and not in seconds, and sees neither the tree nor --seed. So every machine, seed and
method runs the same one.
"""

import json
import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from hiertool import cache
from hiertool.backbones import Request
from hiertool.config.settings import FlatSettings, Hardware, filled
from hiertool.console import notice, progress
from hiertool.data import splits
from hiertool.data.decode import Survey
from hiertool.data.pixels import pixels
from hiertool.data.table import ImageTable, joined
from hiertool.engine import inference
from hiertool.engine.device import Device
from hiertool.engine.feed import Feed
from hiertool.engine.fit import ALONE, Plan, fit, one_cycle, steps_per_epoch
from hiertool.model.building import new_network
from hiertool.model.transform import SMALL_SIDE, Normalise
from hiertool.training import means
from hiertool.training import recipe as recipes
from hiertool.training.features import pretrained_model
from hiertool.training.loss import Loss
from hiertool.training.rates import optimiser_for
from hiertool.tree import Tree

VERSION = 1  # raise it when the same images would come to give another result
FROM_IMAGES = 4000  # of training. With fewer, a short race is decided by chance, and pretraining seldom loses
GLYPH_SIDE = 32  # grey images up to here hold nothing that a photo model would know
FROZEN_SHARE, MOST_FROZEN = 1 / 16, 3000  # of the training images, for a frozen backbone to learn from
JUDGING_SHARE, MOST_JUDGING = 1 / 32, 1000
SCRATCH_SHARE, MOST_SCRATCH = 0.75, 40_000  # at 32 px, where seven of them cost what one frozen pass does
SCRATCH_SIDE = 48  # for images that are not small
SCRATCH_BATCH = 32
LONG_ASPECT = 1.2  # images that are typically longer than this may gain from keeping their shape
CLEAR_LEAD = 1.64  # standard errors, by which another model must beat the usual one
# A run that sets any of these has chosen its model.
DECIDING = {
    *("backbone", "pretrained", "weights", "from_run", "image_size", "heads", "branch", "train_stages"),
    *("schedule", "optimizer", "lr"),
}


def is_open(settings: FlatSettings, survey: Survey, device: Device) -> bool:
    """On a GPU the whole pretrained backbone trains, which a race of frozen features says little about."""
    is_chosen = any(value not in (None, []) for value in settings.model_dump(include=DECIDING).values())
    return device.is_cpu and not is_chosen and not (survey.grey and survey.side <= GLYPH_SIDE)


def _in_own_classes(images: ImageTable, tree: Tree) -> tuple[ImageTable, int]:
    """The images that are labelled to a leaf, in order of content, with their classes numbered as they first appear."""
    images = images[tree.is_leaf(images.labels)]
    images = images[np.argsort(images.ids, kind="stable")]
    _, firsts, classes = np.unique(images.labels, return_index=True, return_inverse=True)
    return replace(images, labels=np.argsort(np.argsort(firsts))[classes]), len(firsts)


@dataclass(frozen=True)
class Track:
    """What the entrants share. Each gives whether it is right for each of the `judging` images."""

    training: ImageTable
    judging: ImageTable
    classes: int
    survey: Survey
    hardware: Hardware
    device: Device

    def _sample(self, count: float) -> ImageTable:
        return splits.limited(self.training, int(count), 0)

    def frozen(self, pads: list[bool]) -> list[np.ndarray]:
        """The usual backbone, with the nearest class mean for a classifier. Stretched features stay in the cache."""
        sample = self._sample(min(FROZEN_SHARE * len(self.training), MOST_FROZEN))
        images = joined(sample, self.judging)
        learned, judged = np.split(np.arange(len(images)), [len(sample)])
        model = pretrained_model(images, self.survey, recipes.PRETRAINED_BACKBONE, self.hardware)
        hits = []
        for pad in pads:
            if pad:  # through the same encoder, since converting another takes seconds
                padded = pixels(images, model.preprocessing.format._replace(pad=True))
                outputs = [model(padded[start : start + 64]) for start in range(0, len(images), 64)]
            else:
                outputs = list(model.stream(images))
            embeddings = np.concatenate([batch.embeddings[-1] for batch in outputs])
            fitted = means.fitted_means(embeddings, learned, images.labels, self.classes)
            hits.append(means.closeness(fitted, embeddings, judged).argmax(1) == self.judging.labels)
        return hits

    def scratch(self, entrant: FlatSettings) -> np.ndarray:
        """One pass, over as many images as the time allows."""
        settings, backbone = recipes.choose_model(entrant, self.survey)
        assert settings.backbone and settings.image_size
        size = settings.image_size
        sample = self._sample(min(SCRATCH_SHARE * len(self.training), MOST_SCRATCH) * min(1, (32 / size) ** 2))
        format = recipes.pixel_format(settings, backbone, self.survey)
        decoded = pixels(sample, format)
        normalise = Normalise(recipes.preprocessing(backbone, size, format, lambda: decoded))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            tree = Tree([str(number)] for number in range(self.classes))
            network = new_network(settings.backbone, Request(size, format.channels), tree, [0], "pooled")
        recipes.initialise(backbone, network, normalise, decoded, np.arange(len(sample)))

        recipe = recipes.choose_training(settings, backbone, network, len(sample), self.device)
        allowed = np.stack([sample.labels, sample.labels + 1], axis=1)[:, None]
        loss = Loss(network, allowed, smoothing=recipe.label_smoothing, balance=0, transform=normalise)
        steps = steps_per_epoch(len(sample), SCRATCH_BATCH)
        optimiser = optimiser_for(loss, recipe, backbone, steps)
        plan = Plan(1, SCRATCH_BATCH, 0, optimiser, lambda step: [recipe.lr * one_cycle(step, steps), 1.0])
        with progress("Trying a network from scratch", steps) as advance:
            fit(loss, Feed([decoded, allowed], self.device), plan, advance=advance)
        feed = Feed([pixels(self.judging, format)], self.device)
        (logits,) = inference.collect(lambda batch: loss.logits([batch]), feed, 128, ALONE)
        return logits.argmax(1) == self.judging.labels


def _title(entrant: FlatSettings) -> str:
    start = "frozen" if entrant.pretrained else f"from scratch at {entrant.image_size} px"
    return f"{entrant.backbone} {start}" + (", padded" if entrant.pad else "")


def winner(hits: list[np.ndarray]) -> int:
    """The first, unless others are clearly ahead of it; then the best of those."""
    ahead = [0]
    for number, own in enumerate(hits[1:], 1):
        gained, lost = (own & ~hits[0]).sum(), (~own & hits[0]).sum()
        if gained - lost > CLEAR_LEAD * math.sqrt(gained + lost):
            ahead.append(number)
    return max(ahead, key=lambda number: hits[number].sum())


def raced(settings: FlatSettings, images: ImageTable, tree: Tree, survey: Survey, device: Device) -> FlatSettings:
    """`settings` with the winner's model, for images that are in their splits. Too few images leave it as it is."""
    images, classes = _in_own_classes(images[images.splits != "test"], tree)
    training = images.part("train")
    if len(training) < FROM_IMAGES or not len(images.part("val")):
        return settings
    judging = splits.limited(images.part("val"), int(min(JUDGING_SHARE * len(training), MOST_JUDGING)), 0)
    hardware = Hardware(device=settings.device, precision=settings.precision)
    track = Track(training, judging, classes, survey, hardware, device)

    pads = [False, True] if settings.pad is None and survey.aspect > LONG_ASPECT else [bool(settings.pad)]
    entrants = [FlatSettings(backbone=recipes.PRETRAINED_BACKBONE, pretrained=True, pad=pad) for pad in pads]
    side = int(np.clip(survey.side, 16, GLYPH_SIDE)) if survey.side <= SMALL_SIDE else SCRATCH_SIDE

    def run() -> bytes:
        hits = track.frozen(pads)
        pad = pads[winner(hits)]
        if settings.precision != "int8":  # which is for frozen stages
            hits.append(track.scratch(FlatSettings(backbone="compact", pretrained=False, image_size=side, pad=pad)))
        return json.dumps([pad, winner(hits), [float(own.mean()) for own in hits]]).encode()

    key = cache.key("entrants", VERSION, images.ids, images.labels, images.splits, pads, settings.precision)
    pad, best, scores = json.loads(cache.blob(key, run))
    entrants.append(FlatSettings(backbone="compact", pretrained=False, image_size=side, pad=pad))
    results = "; ".join(f"{_title(entrant)} {score:.1%}" for entrant, score in zip(entrants, scores))
    reason = "is clearly ahead" if best else "stays, since no other is clearly ahead"
    notice(f"A short race, judged on {len(judging):,} validation images: {results}")
    notice(f"{_title(entrants[best])} {reason}. To choose yourself, pass --backbone")
    return filled(settings, entrants[best])
