"""From what --data lists to a table that is ready for use: labelled in a tree, read, and in splits."""

from dataclasses import replace

import numpy as np

from hiertool.config.settings import Data, FlatSettings
from hiertool.console import notice
from hiertool.data import near, pixels, splits
from hiertool.data.decode import ValueRange
from hiertool.data.identity import content_ids
from hiertool.data.sources import Source, read_source
from hiertool.data.table import NO_ID, ImageTable
from hiertool.errors import InputError, some
from hiertool.tree import Tree
from hiertool.tree.tree import SEPARATOR

NAMED_AT_MOST = 20


def source_of(settings: Data, tree: Tree | None) -> Source:
    if not settings.data:
        raise InputError("Which images? Pass --data, or a --tree whose file has a 'data' line.")
    return read_source(settings.data, tree, columns=settings.columns, ranks=settings.ranks)


def _grown(earlier: Tree, settings: Data) -> Tree:
    """An earlier run's tree, with the new classes that the labels place under one of its nodes."""
    source = source_of(settings, earlier)
    anchored = {label[1:] for label in source.images.label_paths if label[0] == ""}  # written "> name": from the top
    leaves, inner = set(earlier.leaves), set(earlier.paths) - set(earlier.leaves)
    new = [label for label in source.resolve(earlier)[1] if label in anchored or label[:1] in inner]
    new = [label for label in new if not any(label[:depth] in leaves for depth in range(1, len(label)))]
    if not new:
        return earlier
    notice(f"Adding {len(new)} classes to it: {some(map(SEPARATOR.join, new))}")
    added = [f"level{depth}" for depth in range(earlier.depth, max(map(len, new)))]  # the last stays the leaves'
    return Tree([*earlier.leaves, *sorted(new)], [*earlier.levels[:-1], *added, earlier.levels[-1]])


def source_for_training(settings: FlatSettings, tree: Tree | None, earlier: Tree | None) -> tuple[Source, Tree | None]:
    """The source, and the tree for its labels: the given one, an earlier run's, or None if they are their own."""
    if earlier and settings.tree and not tree:
        notice("Using the tree of the earlier run. For another, pass --tree")
        tree = _grown(earlier, settings)
    source = source_of(settings, tree)
    if source.problems:
        raise InputError(source.problems[0])
    return source, tree


def in_used_tree(source: Source, tree: Tree | None) -> tuple[Tree, ImageTable]:
    """The tree without the leaves that have no images, and the images labelled with its nodes."""
    whole = tree or source.own_tree()
    images = source.labelled(whole)
    used = whole.spanning(images.labels.tolist())
    path_to_node = {path: node for node, path in enumerate(used.paths)}
    if empty := [path[-1] for path in whole.leaves if path not in path_to_node]:
        notice(f"Left out of the tree, as they have no images of their own: {some(empty)}")
    if used.n_leaves < 2:
        raise InputError(f"{some(source.names)} has images of only one class. A classifier needs at least two.")
    whole_to_used = np.array([path_to_node.get(path, 0) for path in whole.paths])
    return used, images.in_tree(used, whole_to_used[images.labels])


def sketched(images: ImageTable, value_range: ValueRange | None) -> tuple[ImageTable, np.ndarray, dict[int, str]]:
    """The readable images with their ids; their sketches; and by row, why each of the others cannot be read."""
    if (images.ids == NO_ID).any():
        images = replace(images, ids=content_ids(images.paths))
    sketches, row_to_reason = pixels.sketches(images, value_range)
    readable = np.flatnonzero(sketches.found)
    return images[readable], sketches[readable], row_to_reason


def prepared(images: ImageTable, value_range: ValueRange | None, *, link: bool = True) -> ImageTable:
    """The readable images, with their ids, signatures and (if `link`) units. The others are named."""
    readable, sketches, row_to_reason = sketched(images, value_range)
    for row, reason in list(row_to_reason.items())[:NAMED_AT_MOST]:
        notice(f"Left out {images[row : row + 1].paths[0]}: {reason}")
    if len(row_to_reason) > NAMED_AT_MOST:
        notice(f"Left out {len(row_to_reason) - NAMED_AT_MOST} more unreadable files; `hiertool data check` lists them")
    return near.linked(readable, sketches) if link and len(readable) else readable


def in_splits(images: ImageTable, settings: FlatSettings, earlier: ImageTable | None) -> ImageTable:
    """Prepared images, each with its split, and no more than --limit in one."""
    if not len(images):
        raise InputError(f"None of the images in {images.root} can be read.")
    images = splits.assign(images, settings.val_fraction, settings.split_seed, earlier)
    if not len(images.part("train")):
        raise InputError(f"{images.root} has no training images that can be read: all are in val or test.")
    return splits.limited(images, settings.limit, settings.split_seed) if settings.limit else images


def found_again(images: ImageTable, settings: Data, tree: Tree) -> ImageTable:
    """Saved images, found by their content: where they were, or else anywhere in `settings.data`.

    Those that have changed or gone are left out.
    """
    is_there = content_ids(images.paths) == images.ids
    if is_there.all():
        return images
    try:
        paths = source_of(settings, tree).images.paths
    except InputError as error:
        if is_there.any():
            return images[is_there]
        raise InputError(f"The images are no longer in {images.root}. Pass --data. {error}") from None
    id_to_path = dict(zip(content_ids(paths).tolist(), paths))
    files = images.files.copy()
    for row in np.flatnonzero(~is_there):
        files[row] = id_to_path.get(int(images.ids[row]), "")
    return replace(images, files=files)[files != ""]
