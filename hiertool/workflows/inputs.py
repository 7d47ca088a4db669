"""From --data and --tree to a tree and a table of images in splits."""

from dataclasses import dataclass, replace

import numpy as np

from hiertool.config.settings import FlatSettings
from hiertool.console import notice
from hiertool.data import splits, store
from hiertool.data.listing import Listing, read_listing
from hiertool.errors import InputError, some
from hiertool.files import PathLike
from hiertool.runs import Images, Run
from hiertool.runs.images import full_paths
from hiertool.tree import Tree
from hiertool.tree.read import TreeSource, read_tree_file


@dataclass(frozen=True)
class Inputs:
    """A listing whose labels have been found in the tree. No image has been opened yet."""

    listing: Listing
    tree: Tree
    nodes: np.ndarray

    @classmethod
    def read(cls, data: PathLike | None, tree: Tree | None) -> "Inputs":
        """Leaves with no images are left out of the tree."""
        if data is None:
            raise InputError("Which images? Pass --data, or a --tree whose file has a 'data' line.")
        listing = read_listing(data, tree)
        whole = tree or listing.own_tree()
        nodes = listing.nodes(whole)
        used = whole.spanning(nodes.tolist())
        path_to_node = {path: node for node, path in enumerate(used.paths)}
        if empty := [path[-1] for path in whole.leaves if path not in path_to_node]:
            notice(f"Left out of the tree, as they have no images of their own: {some(empty)}")
        if used.n_leaves < 2:
            raise InputError(f"{listing.source} has images of only one class. A classifier needs at least two.")
        return cls(listing, used, np.array([path_to_node.get(path, 0) for path in whole.paths])[nodes])

    def images(self) -> Images:
        """With the splits that the data gives, if any."""
        listing = self.listing
        fingerprints = store.fingerprints(full_paths(listing.root, listing.files))
        return Images(
            listing.root, np.array(listing.files, object), self.nodes, np.array(listing.splits, "U5"), fingerprints
        )

    def split(self, settings: FlatSettings, earlier: Run | None = None) -> Images:
        usage = earlier.usage if earlier else None
        images = splits.assign(self.images(), self.listing.groups, settings.val_fraction, settings.split_seed, usage)
        if not len(images.part("train")):
            raise InputError(f"{self.listing.source} has no training images: all are in val or test.")
        return splits.limited(images, settings.limit, settings.split_seed) if settings.limit else images


def tree_and_data(tree: TreeSource | None, data: str | None) -> tuple[Tree | None, str | None]:
    """Read --tree, whose file may give the default for --data."""
    if tree is None:
        return None, data
    file = read_tree_file(tree)
    return file.tree, data or file.data


def saved_images(run: Run, split: str | None = None, data: PathLike | None = None) -> Images:
    """A run's own images as they are on disk now. `data` says where they are, if they have moved."""
    images = run.images.part(split) if split else run.images
    source = run.trunk.manifest.settings["data"]
    if data or not images.root.is_dir():
        try:
            images = replace(images, root=read_listing(data or source, run.trunk.tree).root)
        except InputError:
            if data:
                raise
            raise InputError(f"The images of {run.path} are no longer in {images.root}. Pass --data.") from None
    return store.refreshed(images)


def labelled_for(run: Run, data: PathLike) -> Inputs:
    """Other data, labelled with the nodes of the tree that a run's network was trained on."""
    listing = read_listing(data, run.trunk.tree)
    return Inputs(listing, run.trunk.tree, listing.nodes(run.trunk.tree))
