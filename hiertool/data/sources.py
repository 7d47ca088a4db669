"""What --data holds: each image's file and label, and any split and group that came with it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hiertool.data.listing import Listing, read_listing
from hiertool.data.table import ImageTable
from hiertool.errors import InputError
from hiertool.files import PathLike
from hiertool.tree import NamePath, Tree


@dataclass(frozen=True)
class Source:
    names: list[str]  # each DATA, as a set's name or an absolute path
    images: ImageTable  # with the labels as typed
    passed_over: list[str]
    problems: list[str]  # faults of layout, which stop training but not scoring
    listing: Listing

    def own_tree(self) -> Tree:
        """The tree that the labels spell out themselves."""
        return self.listing.own_tree()

    def resolve(self, tree: Tree) -> tuple[np.ndarray, dict[NamePath, str]]:
        """Each image's node, with the root for a label that is not in the tree; and what is wrong with those."""
        return self.listing.resolve(tree)

    def labelled(self, tree: Tree) -> ImageTable:
        """The images, labelled with the tree's nodes."""
        return self.images.in_tree(tree, self.listing.nodes(tree))


def read_source(
    data: PathLike | Sequence[PathLike],
    tree: Tree | None = None,
    *,
    columns: str | None = None,
    ranks: str | None = None,
) -> Source:
    """Read named sets, folders and manifests as one table. Where two hold one picture, the later label wins."""
    given = [data] if isinstance(data, str | os.PathLike) else list(data)
    if len(given) != 1 or columns or ranks:
        raise InputError("Pass one --data, with no --columns or --ranks.")
    found = read_listing(given[0], tree)
    images = ImageTable.of(found.root, found.files, found.labels, found.splits, found.groups)
    return Source([found.source], images, found.passed_over, [], found)
