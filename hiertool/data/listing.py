"""A source as lists, for `workflows`."""

import numpy as np

from hiertool.data.sources import Source, read_source
from hiertool.files import PathLike
from hiertool.tree import Tree


class Listing:
    def __init__(self, found: Source) -> None:
        images = found.images
        self.found, self.source, self.root, self.passed_over = found, found.names[0], images.root, found.passed_over
        self.files, self.splits, self.groups = images.files.tolist(), images.splits.tolist(), images.groups.tolist()
        self.labels = [images.label_paths[label] for label in images.labels]
        self.own_tree, self.resolve = found.own_tree, found.resolve

    def nodes(self, tree: Tree) -> np.ndarray:
        return self.found.labelled(tree).labels


def read_listing(data: PathLike, tree: Tree | None = None) -> Listing:
    return Listing(read_source(data, tree))
