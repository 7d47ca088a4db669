"""B-CNN: a head for each level of the tree, coarse to fine along the backbone, with loss weights that may shift."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hiertool.config.recipe import Recipe
from hiertool.config.schedule import Schedule
from hiertool.config.settings import FlatSettings, Names, option
from hiertool.errors import InputError
from hiertool.training.method import Method
from hiertool.tree import Tree

if TYPE_CHECKING:
    from torch import Tensor

IDLE_WEIGHT = 0.2  # at which a coarse head goes on learning once its loss weight is zero


class BcnnSettings(FlatSettings):
    branch: Names = option([], "Model", "The layer under a coarse head. Repeat for each level, coarse to fine.")


class Bcnn(Method):
    name = "bcnn"
    summary = "B-CNN: a head for each level, coarse to fine along the backbone."
    settings = BcnnSettings

    def head_levels(self, settings: FlatSettings, tree: Tree) -> list[int]:
        if tree.depth == 1:
            raise InputError("A B-CNN needs a tree with groups above the classes. Pass --tree, or use `train flat`.")
        if settings.schedule:
            settings.schedule.check_levels(tree.levels)
        return list(range(tree.depth))

    def head_layers(self, settings: FlatSettings) -> Sequence[str]:
        assert isinstance(settings, BcnnSettings)
        return settings.branch

    def loss_weights(self, recipe: Recipe, heads: int, step: int, steps_per_epoch: int) -> list[float]:
        return (recipe.schedule or Schedule()).weights_at(heads, step, steps_per_epoch, recipe.epochs)

    @staticmethod
    def loss(losses: "Tensor", weights: "Tensor") -> "Tensor":
        """The paper's Equation 1. A coarse head of weight zero adds nothing to the value, but still gets a gradient."""
        idle = (weights[:-1] == 0) * (losses - losses.detach())[:-1]
        return (weights * losses).sum() + IDLE_WEIGHT * idle.sum()


BCNN = Bcnn()
