"""A finished run as the trunk of a learned tree or a Tree-CNN."""

import os

import numpy as np

from hiertool.config.settings import FlatSettings
from hiertool.data import splits
from hiertool.errors import InputError
from hiertool.files import PathLike
from hiertool.runs import Images, Run
from hiertool.runs.folder import CLASS_MEANS
from hiertool.tree.learn import ClassMeans
from hiertool.workflows.inputs import labelled_for, saved_images


def open_trunk(source: PathLike) -> Run:
    run = Run.open(source)
    if run.manifest.method == "treecnn":
        raise InputError(f"{run.path} is a Tree-CNN, and a trunk is a flat or B-CNN run. Use {run.trunk.path}.")
    return run


def trunk_similarity(trunk: Run, kind: str) -> np.ndarray:
    return ClassMeans(**trunk.arrays(CLASS_MEANS)).similarity(kind)


def trunk_images(trunk: Run, data: str | None, limit: int | None) -> Images:
    """What branches train on: the trunk's split, and any new images in `data` assigned as the trunk's were."""
    settings = FlatSettings.model_construct(**trunk.manifest.settings | {"limit": None})
    if data is None:
        images = saved_images(trunk)
    else:
        images = labelled_for(trunk, data).split(settings, trunk)
        if trunk.manifest.settings["limit"]:
            images = images[np.isin(images.fingerprints, trunk.images.fingerprints)]
    if not any(map(os.path.isfile, images.part("train").paths)):
        raise InputError(f"None of the training images of {trunk.path} is in {images.root}. Pass --data.")
    return splits.limited(images, limit, settings.split_seed) if limit else images
