"""Finding the node that a label means, and matching the classes of two trees."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from hiertool.console import notice
from hiertool.errors import InputError, nearest, some
from hiertool.tree.tree import ROOT, SEPARATOR, NamePath, Tree, clean


def split_path(text: str) -> NamePath:
    r"""The names in `a > b > c`. Inside a name, `>` is written `\>`."""
    return tuple(clean(name.replace(r"\>", ">")) for name in re.split(r"(?<!\\)>", text))


def join_path(path: NamePath) -> str:
    return SEPARATOR.join(name.replace(">", r"\>") for name in path)


def without_anchor(label: NamePath) -> NamePath:
    """The names of a label that may be written `> name`, for a node at the top."""
    return label[1:] if len(label) > 1 and not label[0] else label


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

    def namesakes(self, label: NamePath, *, whole_paths: bool = False) -> list[int]:
        """The nodes that a label could mean in another grouping of the same classes: by its path, or else its end.

        With `whole_paths` a single name is first tried as a path from the top, as among nested folders.
        A chain of only children is counted once, at its lowest.
        """
        tree = self.tree
        if label[0] == "":  # written "> name"
            label, whole_paths = label[1:], True
        if label in self.path_to_node and (whole_paths or len(label) > 1):
            return [self.path_to_node[label]]
        if not label:
            return []
        if label[-1] not in self.name_to_nodes and SEPARATOR in label[-1]:  # a learned tree's name for a class
            return self.namesakes(tuple(label[-1].split(SEPARATOR)), whole_paths=True)
        nodes = self.name_to_nodes.get(SEPARATOR.join(label)) or self.name_to_nodes.get(label[-1], [])
        for length in range(2, len(label) + 1):
            nodes = [node for node in nodes if tree.paths[node][-length:] == label[-length:]] or nodes
        nodes = [node for node in nodes if self.agrees(label, node)] or nodes
        return list({(tree.first_leaf[node], tree.leaf_counts[node]): node for node in nodes}.values())

    def agrees(self, label: NamePath, node: int) -> bool:
        """Whether every group that a label names is above the node."""
        label, path = without_anchor(label), self.tree.paths[node]
        if SEPARATOR.join(label) in (path[-1], SEPARATOR.join(path)):  # a learned tree may name a class by its path
            return True
        return is_within(label, path)

    def candidates(self, label: NamePath, *, whole_paths: bool = False) -> list[int]:
        """The nodes that a label could mean. `Parus > major` never means another genus's `major`."""
        return [node for node in self.namesakes(label, whole_paths=whole_paths) if self.agrees(label, node)]

    def explain(self, label: NamePath, candidates: list[int], *, suggest: bool = True) -> str:
        """Why a label with no candidate, or several, means no one node."""
        text, tree = SEPARATOR.join(without_anchor(label)), self.tree
        if not candidates and (others := self.namesakes(label)):
            return f"'{text}' is not in the tree. Nearest: {some(map(tree.text, others))}."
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


def _says_less(label: NamePath, path: NamePath) -> bool:
    """Whether a node's groups do not contradict a label's: it has fewer, or learned ones, named after their members."""
    return is_within(path, label) or all(" + " in group or group == path[-1] for group in path[:-1])


def _is_regrouping(moved: dict[NamePath, int], found: Counter[int], unknown: int, lookup: Labels) -> bool:
    """Whether labels that the tree has under other groups are the same classes, and not others of the same names.

    Namesakes are few, and come among new names. Classes that were regrouped are many, or fill the tree exactly.
    """
    if len(moved) > unknown + 2:
        return True
    fills_tree = not unknown and all(found[node] for node in lookup.tree.leaf_to_node.tolist())
    has_groups = all(name in lookup.name_to_nodes for label in moved for name in without_anchor(label))
    return fills_tree and (len(moved) > 1 or has_groups)


def resolve_labels(
    tree: Tree, labels: Sequence[NamePath], *, whole_paths: bool
) -> tuple[np.ndarray, dict[NamePath, str]]:
    """The node of each of a set's labels, or the root for one that is not in the tree; and why those are not."""
    lookup = Labels(tree)
    found = {label: lookup.namesakes(label, whole_paths=whole_paths) for label in labels}
    nodes = {label: candidates[0] for label, candidates in found.items() if len(candidates) == 1}
    loose = {label: node for label, node in nodes.items() if not lookup.agrees(label, node)}
    # A bare name claims no node of its own: it may be the same class as a whole path from another source.
    claims = Counter(node for node, path in {(n, without_anchor(label)) for label, n in nodes.items()} if len(path) > 1)
    doubtful = {label for label, node in loose.items() if claims[node] > 1}
    moved = {label: n for label, n in loose.items() if label not in doubtful and not _says_less(label, tree.paths[n])}
    if not _is_regrouping(moved, Counter(nodes.values()), len(found) - len(nodes), lookup):
        doubtful |= moved.keys()
    problems: dict[NamePath, str] = {}
    for label, candidates in found.items():
        if label in doubtful or label not in nodes:  # suggestions are slow in a large tree, so only a few get them
            candidates = [node for node in candidates if lookup.agrees(label, node)]
            problems[without_anchor(label)] = lookup.explain(label, candidates, suggest=len(problems) < 10)
            nodes[label] = ROOT
    if renamed := [label for label in loose if label not in doubtful]:
        example = f"'{SEPARATOR.join(without_anchor(renamed[0]))}' is '{tree.text(loose[renamed[0]])}'"
        notice(f"{len(renamed)} labels go by their last name: {example}")
    return np.array([nodes[label] for label in labels], np.int64), problems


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
        found = [node for node in labels.namesakes(path, whole_paths=True) if other.leaf_counts[node] == 1]
        found = found or [node for node in labels.namesakes(path) if other.leaf_counts[node] == 1]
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
        found = labels.namesakes(path, whole_paths=True)
        if len(found) == 1 and (old.paths[found[0]] == path or old.paths[found[0]] not in own.path_to_node):
            matches[node] = found[0]
    return matches
