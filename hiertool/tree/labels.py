"""Finding the node that a label means, and matching the classes of two trees."""

import re
import unicodedata
from collections import defaultdict

import numpy as np

from hiertool.console import notice
from hiertool.errors import InputError, nearest, some
from hiertool.tree.tree import ROOT, SEPARATOR, NamePath, Tree, clean


def split_path(text: str) -> NamePath:
    r"""The names in `a > b > c`. Inside a name, `>` is written `\>`."""
    return tuple(clean(name.replace(r"\>", ">")) for name in re.split(r"(?<!\\)>", text))


def join_path(path: NamePath) -> str:
    return SEPARATOR.join(name.replace(">", r"\>") for name in path)


def is_within(short: NamePath, long: NamePath) -> bool:
    """Whether a path is another with some of its groups left out, so that the two do not disagree."""
    remaining = iter(long)
    return short[-1] == long[-1] and all(name in remaining for name in short)


class Labels:
    """Looks up labels in a tree. A label is a whole path, or the end of one: a bare name at the least."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.path_to_node = {path: node for node, path in enumerate(tree.paths)}
        self.name_to_nodes: dict[str, list[int]] = defaultdict(list)
        for node, name in enumerate(tree.names[1:], 1):
            self.name_to_nodes[name].append(node)

    def candidates(self, label: NamePath, *, whole_paths: bool = False) -> list[int]:
        """The nodes that a label could mean, with a chain of only children counted once, at its lowest.

        With `whole_paths` a single name is first tried as a path from the top, as among nested folders.
        A label whose groups the tree does not have, such as a folder under another taxonomy, goes by its last names.
        """
        tree = self.tree
        if label[0] == "":  # written "> name"
            label, whole_paths = label[1:], True
        if label in self.path_to_node and (whole_paths or len(label) > 1):
            return [self.path_to_node[label]]
        if not label:
            return []
        if label[-1] not in self.name_to_nodes and SEPARATOR in label[-1]:  # a learned tree's name for a class
            return self.candidates(tuple(label[-1].split(SEPARATOR)), whole_paths=True)
        nodes = self.name_to_nodes.get(SEPARATOR.join(label)) or self.name_to_nodes.get(label[-1], [])
        for length in range(2, len(label) + 1):
            nodes = [node for node in nodes if tree.paths[node][-length:] == label[-length:]] or nodes
        return list({(tree.first_leaf[node], tree.leaf_counts[node]): node for node in nodes}.values())

    def explain(self, label: NamePath, candidates: list[int], *, suggest: bool = True) -> str:
        """Why a label with no candidate, or several, means no one node."""
        text, tree = SEPARATOR.join(label), self.tree
        if not candidates:
            return f"'{text}' is not in the tree." + (
                f" Nearest: {nearest(label[-1], self.name_to_nodes)}." if suggest else ""
            )
        paths = (tree.text(node) if tree.depths[node] > 1 else f"> {tree.text(node)}" for node in candidates)
        return f"'{text}' names several nodes: {some(paths)}. Write the whole path."

    def find(self, text: str) -> int:
        if len(found := self.candidates(split_path(text))) != 1:
            raise InputError(self.explain(split_path(text), found))
        return found[0]


def noting_twins(tree: Tree) -> Tree:
    """Point out siblings that look like one name typed in two ways, as happens where names repeat on every row."""
    first: dict[tuple[int, str], str] = {}
    for parent, name in zip(tree.parents.tolist(), tree.names):
        twin = first.setdefault((parent, unicodedata.normalize("NFKC", name).casefold().rstrip(".")), name)
        if twin != name:
            notice(f"'{twin}' and '{name}' are taken as different nodes. If they are one, spell them alike")
    return tree


def find_level(tree: Tree, name: str) -> int:
    if clean(name) not in tree.levels:
        raise InputError(f"The tree has no level '{name}'. Its levels are: {', '.join(tree.levels)}.")
    return tree.levels.index(clean(name))


def match_leaves(classes: Tree, other: Tree) -> tuple[Tree, np.ndarray]:
    """`other` without the leaves that `classes` lacks, and the leaf in it of each leaf of `classes`."""
    labels = Labels(other)
    nodes, missing = [], []
    for path in classes.leaves:
        # A group may share its name with a class, as in a learned tree or `bird > bird`: only leaves count.
        found = [node for node in labels.candidates(path, whole_paths=True) if other.leaf_counts[node] == 1]
        found = found or [node for node in labels.candidates(path) if other.leaf_counts[node] == 1]
        if len(found) == 1:
            nodes.append(int(other.leaf_to_node[other.first_leaf[found[0]]]))
        else:
            missing.append(SEPARATOR.join(path))
    if missing or len(set(nodes)) < len(nodes):
        raise InputError(
            "The tree does not match the run's classes: each must be exactly one of its leaves. "
            f"Missing or ambiguous: {some(missing) or 'two classes share a leaf'}."
        )
    return other.spanning(nodes), np.argsort(np.argsort(nodes))


def translate(nodes: np.ndarray, source: Tree, target: Tree, leaf_to_leaf: np.ndarray) -> np.ndarray:
    """For each node of `source`, the lowest node of `target` that holds all of its leaves. That may be the root."""
    distinct, inverse = np.unique(nodes, return_inverse=True)
    spans = [leaf_to_leaf[start:stop] for start, stop in source.leaf_ranges(distinct)]
    ends = np.array([[span.min(), span.max()] for span in spans], np.int64).reshape(-1, 2)
    found = target.common_ancestor(ends[:, 0], ends[:, 1])
    # A label above an only child must not become that child: it goes to the ancestor of its name, or to the root.
    for row in np.flatnonzero(target.is_leaf(found) & ~source.is_leaf(distinct)):
        found[row] = target.parents[found[row]]
        while found[row] != ROOT and target.names[found[row]] != source.names[distinct[row]]:
            found[row] = target.parents[found[row]]
    return found[inverse]


def match_nodes(new: Tree, old: Tree) -> np.ndarray:
    """For each node of `new`, the node of `old` with its path, or else with its name if it has moved; or the root."""
    labels, own = Labels(old), Labels(new)
    matches = np.full(len(new.names), ROOT)
    for node, path in enumerate(new.paths[1:], 1):
        found = labels.candidates(path, whole_paths=True)
        if len(found) == 1 and (old.paths[found[0]] == path or old.paths[found[0]] not in own.path_to_node):
            matches[node] = found[0]
    return matches
