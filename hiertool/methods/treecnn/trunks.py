"""A finished run as the trunk of a learned tree or a Tree-CNN."""

from collections.abc import Sequence

import numpy as np

from hiertool.config.settings import FlatSettings, Training, overridden
from hiertool.data import preparing, splits
from hiertool.data.table import ImageTable
from hiertool.errors import InputError
from hiertool.files import PathLike
from hiertool.runs import Run
from hiertool.runs.folder import CLASS_MEANS
from hiertool.tree.learn import ClassMeans, Group, grouped_tree
from hiertool.tree.read import TreeFile


def open_trunk(source: PathLike) -> Run:
    run = Run.open(source)
    if run.trunk is not run:
        raise InputError(f"{run.path} is a Tree-CNN, and a trunk is a flat or B-CNN run. Use {run.trunk.path}.")
    return run


def trunk_similarity(trunk: Run, kind: str) -> np.ndarray:
    return ClassMeans(**trunk.arrays(CLASS_MEANS)).similarity(kind)


def learned_file(trunk: Run, similarity: np.ndarray, partitions: Sequence[list[Group]]) -> TreeFile:
    """The tree of these groups. Its file names the trunk's data, if that is one source."""
    data = trunk.recipe.data
    return TreeFile(grouped_tree(trunk.tree, similarity, partitions), data[0] if len(data) == 1 else None)


def trunk_images(trunk: Run, settings: Training) -> ImageTable:
    """What branches train on: the trunk's split, and any new images in --data assigned as the trunk's were."""
    recipe, value_range = trunk.recipe, trunk.manifest.preprocessing.value_range
    if settings.data:
        images = preparing.prepared(preparing.source_of(settings, trunk.tree).labelled(trunk.tree), value_range)
        images = preparing.in_splits(images, overridden(recipe, FlatSettings(limit=None)), trunk.known)
        if recipe.limit:
            images = images[np.isin(images.ids, trunk.images.ids)]
    else:
        images = preparing.prepared(preparing.found_again(trunk.images, recipe, trunk.tree), value_range, link=False)
    if not len(images.part("train")):
        raise InputError(f"None of the training images of {trunk.path} is in {images.root}. Pass --data.")
    return splits.limited(images, settings.limit, recipe.split_seed) if settings.limit else images
