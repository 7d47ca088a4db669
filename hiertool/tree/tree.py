"""The label tree: an immutable parent array with names."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from hiertool.errors import InputError

MAX_NODES = 1_000_000
MAX_DEPTH = 64
ROOT = 0
SEPARATOR = " > "
CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
NamePath = tuple[str, ...]


def clean(name: str) -> str:
    """The one spelling of a name: composed Unicode, with no padding."""
    return unicodedata.normalize("NFC", name).strip()


def check_size(nodes: int, depth: int) -> None:
    if nodes > MAX_NODES or depth > MAX_DEPTH:
        limit = f"{MAX_NODES:,} nodes" if nodes > MAX_NODES else f"{MAX_DEPTH} levels"
        raise InputError(f"The tree has more than {limit}, which is the limit. Use the part that your images need.")


class Tree:
    """Nodes are numbered depth first from the nameless root, so the leaves under a node are one range.

    Leaves are numbered in the same order. Levels count from 0, coarse to fine. A leaf above a level is carried down,
    so the nodes of a level partition the leaves; a node's place in that list is its *column* in the level's head.
    """

    def __init__(self, paths: Iterable[Sequence[str]], levels: Sequence[str] | None = None) -> None:
        """Build from paths of names, which may repeat and may end at inner nodes. Siblings keep their order."""
        root: dict[str, dict] = {}
        count = 0
        for path in paths:
            children = root
            for name in map(clean, path):
                if name not in children:
                    if not name or CONTROL.search(name):
                        fault = "a tab, line break or undecodable character in a name" if name else "an empty name"
                        raise InputError(f"The path {SEPARATOR.join(path)!r} has {fault}. Correct it.")
                    children[name] = {}
                    count += 1
                children = children[name]
            check_size(count, len(path))
        if not root:
            raise InputError("The tree has no classes.")

        names, parents, depths, starts, leaves = list[str](), [], [], [], list[int]()
        stack = [("", -1, 0, root)]
        while stack:
            name, parent, depth, children = stack.pop()
            node = len(names)
            names.append(name)
            parents.append(parent)
            depths.append(depth)
            starts.append(len(leaves))
            if not children:
                leaves.append(node)
            stack.extend((child, node, depth + 1, below) for child, below in reversed(children.items()))
        sizes, heights = [0] * len(names), [0] * len(names)
        for node in range(len(names) - 1, ROOT, -1):
            sizes[node] = sizes[node] or 1
            sizes[parents[node]] += sizes[node]
            heights[parents[node]] = max(heights[parents[node]], heights[node] + 1)

        self.names: tuple[str, ...] = tuple(names)
        self.parents, self.depths, self.heights = np.array(parents), np.array(depths), np.array(heights)
        self.leaf_to_node = np.array(leaves)
        self.first_leaf, self.leaf_counts = np.array(starts), np.array(sizes)
        for array in (self.parents, self.depths, self.heights, self.leaf_to_node, self.first_leaf, self.leaf_counts):
            array.flags.writeable = False
        self.depth: int = heights[ROOT]
        default = [*(f"level{number}" for number in range(1, self.depth)), "class"]
        self.levels: tuple[str, ...] = tuple(map(clean, levels or default))
        if len(self.levels) != self.depth or len(set(self.levels) - {""}) != self.depth:
            raise InputError(
                f"The tree is {self.depth} deep, so 'levels' needs {self.depth} different names, "
                f"not [{', '.join(self.levels)}]."
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and (self.levels, self.paths) == (other.levels, other.paths)

    def __repr__(self) -> str:
        return f"Tree({self.n_leaves} leaves; levels {', '.join(self.levels)})"

    @property
    def n_leaves(self) -> int:
        return len(self.leaf_to_node)

    @cached_property
    def paths(self) -> list[NamePath]:
        """Each node's names from the top. The root's path is empty."""
        paths: list[NamePath] = [()]
        for name, parent in zip(self.names[1:], self.parents[1:].tolist()):
            paths.append((*paths[parent], name))
        return paths

    @property
    def leaves(self) -> list[NamePath]:
        return [self.paths[node] for node in self.leaf_to_node.tolist()]

    @cached_property
    def children(self) -> list[list[int]]:
        children: list[list[int]] = [[] for _ in self.names]
        for node, parent in enumerate(self.parents[1:].tolist(), 1):
            children[parent].append(node)
        return children

    def text(self, node: int) -> str:
        return SEPARATOR.join(self.paths[node])

    @cached_property
    def leaf_to_ancestors(self) -> np.ndarray:
        """(leaves, depth): each leaf's node at every level."""
        table = np.empty((self.n_leaves, self.depth), np.int64)
        nodes = self.leaf_to_node
        for level in reversed(range(self.depth)):
            nodes = table[:, level] = np.where(self.depths[nodes] > level + 1, self.parents[nodes], nodes)
        return table

    @cached_property
    def leaf_to_columns(self) -> np.ndarray:
        """(leaves, depth): each leaf's column at every level."""
        changes = np.diff(self.leaf_to_ancestors, axis=0, prepend=self.leaf_to_ancestors[:1]) != 0
        return changes.cumsum(axis=0)

    def level_nodes(self, level: int) -> np.ndarray:
        """The node in each column of a level."""
        return np.unique(self.leaf_to_ancestors[:, level])

    def leaf_ranges(self, nodes: np.ndarray) -> np.ndarray:
        """(..., 2): the first leaf under each node, and one past the last."""
        return np.stack([self.first_leaf[nodes], self.first_leaf[nodes] + self.leaf_counts[nodes]], axis=-1)

    def column_ranges(self, nodes: np.ndarray) -> np.ndarray:
        """(nodes, depth, 2): the columns of each level that a label allows."""
        start, stop = self.leaf_ranges(nodes).T
        return np.stack([self.leaf_to_columns[start], self.leaf_to_columns[stop - 1] + 1], axis=-1)

    def is_leaf(self, nodes: np.ndarray) -> np.ndarray:
        return self.heights[nodes] == 0

    def known_levels(self, nodes: np.ndarray) -> np.ndarray:
        """(nodes, depth): whether a label settles each level. A parent never stands for its only child."""
        return (np.arange(self.depth) < self.depths[nodes, None]) | self.is_leaf(nodes)[:, None]

    def common_ancestor(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The lowest node above both leaves, for arrays of leaves that broadcast."""
        above = self.leaf_to_ancestors[a]
        return np.where(above == self.leaf_to_ancestors[b], above, ROOT).max(axis=-1)

    def distance(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self.heights[self.common_ancestor(a, b)]

    def spanning(self, nodes: Iterable[int]) -> "Tree":
        """The tree of these nodes and their ancestors alone."""
        paths = [self.paths[node] for node in sorted(set(nodes))]
        return Tree(paths, self.levels[: max(map(len, paths), default=0)])

    def down_to(self, level: int) -> "Tree":
        """The tree whose leaves are the columns of `level`."""
        return self.spanning(self.level_nodes(level).tolist())
