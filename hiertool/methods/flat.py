"""The flat baseline: one head, over the leaves."""

from hiertool.config.settings import FlatSettings
from hiertool.training.method import Method
from hiertool.tree import Tree


class Flat(Method):
    name = "flat"
    summary = "One classifier over the leaves: the baseline, and Tree-CNN's trunk."
    settings = FlatSettings

    def head_levels(self, settings: FlatSettings, tree: Tree) -> list[int]:
        return [tree.depth - 1]


FLAT = Flat()
