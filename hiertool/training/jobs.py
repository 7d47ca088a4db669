"""Creating and resuming the run of one network. Whatever can be refused is refused before the folder exists."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from hiertool.backbones import Request, registry
from hiertool.config.recipe import Recipe
from hiertool.config.settings import FlatSettings, overridden
from hiertool.console import notice
from hiertool.data import preparing
from hiertool.data.decode import survey
from hiertool.data.mirrors import mirror_keeps_class
from hiertool.data.pixels import pixels
from hiertool.data.table import SPLITS, ImageTable
from hiertool.engine import device as devices
from hiertool.engine.processes import Processes
from hiertool.errors import InputError, some
from hiertool.model.building import carry_over, first_trained, new_network, saved_network
from hiertool.model.network import Network
from hiertool.runs import Preprocessing, Run
from hiertool.runs.folder import FOLDS, OTHER_CLASSES
from hiertool.training import folds, race
from hiertool.training import recipe as recipes
from hiertool.training.budget import within_limit
from hiertool.training.method import Method
from hiertool.training.setup import Setup
from hiertool.training.trainer import train
from hiertool.tree import NamePath, Tree
from hiertool.tree.labels import match_nodes
from hiertool.tree.tree import ROOT

MOST_OTHER_CLASSES = 20_000


@dataclass(frozen=True)
class NetworkJob:
    setup: Setup
    settings: FlatSettings  # the method's own, some of which the recipe lacks
    other_classes: Sequence[NamePath] = ()  # leaves of the user's tree that have no images

    def create(self, path: Path) -> Run:
        setup = self.setup

        def fill(run: Run) -> None:
            run.save_tree(setup.tree)
            run.save_images(setup.images, setup.earlier)
            if setup.folds is not None:
                run.save_arrays(FOLDS, folds.to_saved(setup.images, setup.folds, setup.earlier))
            if 0 < len(self.other_classes) <= MOST_OTHER_CLASSES:
                run.save_json(OTHER_CLASSES, self.other_classes)

        return Run.create(
            path,
            fill,
            method=setup.method.name,
            settings=self.settings.model_dump(mode="json") | setup.recipe.model_dump(mode="json"),
            preprocessing=setup.preprocessing,
            taps=[setup.network.layout[tap].name for tap in setup.network.taps[:-1]],
        )

    def complete(self, run: Run, processes: Processes) -> None:
        train(self.setup, run, processes)


def _starting_network(
    settings: FlatSettings, channels: int, tree: Tree, levels: list[int], layers: Sequence[str], earlier: Run | None
) -> Network:
    assert settings.backbone and settings.image_size and settings.heads
    download = bool(settings.pretrained) and not settings.weights and not earlier
    request = Request(settings.image_size, channels, download, settings.weights)
    if earlier and not layers and len(earlier.manifest.taps) == len(levels) - 1:
        layers = earlier.manifest.taps
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        network = new_network(settings.backbone, request, tree, levels, settings.heads, layers)
    if earlier:
        known = carry_over(network, tree, levels, saved_network(earlier), earlier)
        notice(f"Starting from {earlier.path}: {known} classes carried over, {tree.n_leaves - known} new")
        old_to_new = match_nodes(earlier.tree, tree)
        if lost := [earlier.tree.names[node] for node in earlier.tree.leaf_to_node if old_to_new[node] == ROOT]:
            notice(
                f"The new run will not know {len(lost)} of its classes, which have no images here: {some(lost)}. "
                "To keep them, put their images in --data too"
            )
    return network


def _check_before_reading(settings: FlatSettings) -> None:
    """These are quick, and a data set may have to be downloaded."""
    if settings.backbone:
        registry.find(settings.backbone)
    if settings.weights and not Path(settings.weights).is_file():
        raise InputError(f"--weights {settings.weights}: there is no such file.")
    if settings.time_limit and "WORLD_SIZE" in os.environ:
        raise InputError("Under torchrun, each process would fit --time-limit in its own way. Pass --epochs instead.")
    if settings.tensorboard and not find_spec("tensorboard"):
        raise InputError("--tensorboard needs an extra. In hiertool's source folder: pip install '.[tensorboard]'")


def _with_absolute_paths(settings: FlatSettings, sources: list[str], earlier: Run | None) -> FlatSettings:
    weights = str(Path(settings.weights).resolve()) if settings.weights else None
    from_run = str(earlier.path.resolve()) if earlier else None
    return settings.model_copy(update={"data": sources, "weights": weights, "from_run": from_run})


def _with_mirroring(recipe: Recipe, train: ImageTable, preprocessing: Preprocessing) -> Recipe:
    keeps_class, evidence = mirror_keeps_class(train, pixels(train, preprocessing.format))
    choice = "Mirroring is on (--no-flip turns it off)" if keeps_class else "Mirroring is off (--flip turns it on)"
    notice(f"{choice}. {evidence}")
    return overridden(recipe, FlatSettings(flip=keeps_class))


def _describe(setup: Setup) -> None:
    recipe, tree, images = setup.recipe, setup.tree, setup.images
    counts = ", ".join(f"{len(images.part(split)):,} {split}" for split in SPLITS)
    notice(f"{tree.n_leaves:,} classes in levels {' > '.join(tree.levels)}; images: {counts}")
    if setup.folds is not None:
        notice(f"The set is small, so {folds.COUNT} folds of the training images take the place of a validation split")
    for split, name in (("train", "training"), ("test", "test")):
        if len(lacking := np.setdiff1d(tree.leaf_to_node, images.part(split).labels)):
            notice(f"{len(lacking)} classes have no {name} image: {some(map(tree.text, lacking), 10)}")
    if len(setup.network.layout) == 1:
        notice(f"{recipe.backbone} cannot be cut into stages: all heads read its output, and it trains as one stage")
    start = "pretrained" if recipe.pretrained else "from scratch"
    notice(f"{recipe.backbone} ({start}) at {recipe.image_size} px, on {setup.device}")


def new_job(method: Method, settings: FlatSettings, given_tree: Tree | None) -> NetworkJob:
    began, device = time.monotonic(), devices.choose(settings)
    earlier = Run.open(settings.from_run).trunk if settings.from_run else None
    if earlier:
        settings = recipes.inherited(settings, earlier)
    _check_before_reading(settings)

    source, given_tree = preparing.source_for_training(settings, given_tree, earlier.tree if earlier else None)
    tree, listed = preparing.in_used_tree(source, given_tree)
    levels = method.head_levels(settings, tree)
    settings = _with_absolute_paths(settings, source.names, earlier)

    looks = survey(listed.paths)
    value_range = earlier.manifest.preprocessing.value_range if earlier else looks.value_range

    @cache
    def read_images() -> ImageTable:
        """This is slow, so unless the race needs it, it waits until the model's options have passed."""
        return preparing.in_splits(
            preparing.prepared(listed, value_range), settings, earlier.known if earlier else None
        )

    if race.is_open(settings, looks, device):
        settings = race.raced(settings, read_images(), tree, looks, device)
    settings, backbone = recipes.choose_model(settings, looks)
    format = earlier.manifest.preprocessing.format if earlier else recipes.pixel_format(settings, backbone, looks)
    network = _starting_network(settings, format.channels, tree, levels, method.head_layers(settings), earlier)

    images = read_images()
    recipe = recipes.choose_training(settings, backbone, network, len(images.part("train")), device)
    start = first_trained(network.layout, recipe)
    is_light = start > 0 and network.after(start).is_light
    images, fold_numbers = folds.in_folds(
        images, recipe, earlier, is_carved="val" not in listed.splits, is_light=is_light
    )

    training = images.part("train")
    if earlier:
        preprocessing = earlier.manifest.preprocessing
    else:
        preprocessing = recipes.preprocessing(backbone, recipe.image_size, format, lambda: pixels(training, format))
    if recipe.augments and settings.flip is None:
        recipe = _with_mirroring(recipe, training, preprocessing)
    preprocessing = preprocessing.model_copy(update={"mirror": recipes.mirrors(recipe)})

    setup = Setup(method, recipe, tree, levels, preprocessing, network, images, fold_numbers, earlier, device)
    if recipe.time_limit:
        setup = within_limit(setup, began, has_own_epochs=bool(settings.epochs))
    _describe(setup)
    return NetworkJob(setup, settings, sorted(set(given_tree.leaves) - set(tree.paths)) if given_tree else [])


def resumed_job(method: Method, run: Run, changes: FlatSettings) -> NetworkJob:
    recipe, preprocessing = overridden(run.recipe, changes), run.manifest.preprocessing
    device = devices.choose(recipe)
    needed = run.images[run.images.splits != "test"]
    images = preparing.found_again(run.images, recipe, run.tree)
    if len(lost := needed[~np.isin(needed.ids, images.ids)]):
        raise InputError(f"{lost.paths[0]} has changed or gone since the run began. Put it back, or start a new run.")
    images = preparing.prepared(images, preprocessing.value_range, link=False)
    earlier = Run.open(recipe.from_run) if recipe.from_run else None
    network = _starting_network(recipe, preprocessing.channels, run.tree, run.head_levels, run.manifest.taps, earlier)
    fold_numbers = folds.saved_folds(run, images)
    setup = Setup(
        method, recipe, run.tree, run.head_levels, preprocessing, network, images, fold_numbers, earlier, device
    )
    return NetworkJob(setup, recipe)
