"""All that training one network needs, checked and in memory."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hiertool.config.recipe import Recipe
from hiertool.data.table import ImageTable
from hiertool.engine.device import Device
from hiertool.model.network import Network
from hiertool.model.opening import design_of
from hiertool.model.top import Design
from hiertool.runs import Preprocessing, Run
from hiertool.scoring.calibration import Calibration
from hiertool.training.method import Method
from hiertool.tree import Tree


@dataclass(frozen=True)
class Setup:
    method: Method
    recipe: Recipe
    tree: Tree
    levels: list[int]  # those that have a head
    preprocessing: Preprocessing
    network: Network
    images: ImageTable
    folds: np.ndarray | None  # each image's, where folds take the place of a validation split
    earlier: Run | None
    device: Device

    @cached_property
    def watched_split(self) -> str:
        """The one scored after each epoch. With no validation at all, the test split draws the curves."""
        return "val" if self.folds is not None or "val" in self.images.splits else "test"

    @cached_property
    def is_used(self) -> np.ndarray:
        return np.isin(self.images.splits, ["train", self.watched_split])

    @cached_property
    def used(self) -> ImageTable:
        return self.images[self.is_used]

    def design(self, network: Network) -> Design:
        """The top of a network like this one, before calibration."""
        return design_of(network, self.recipe, self.tree, self.levels, Calibration.none(len(self.levels)).weights)
