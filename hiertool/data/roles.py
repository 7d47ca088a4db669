"""Which of a manifest's columns give the split, the groups and the labels."""

import re
from collections.abc import Sequence

import numpy as np

from hiertool.errors import InputError, some
from hiertool.text import titles
from hiertool.text.tables import MISSING, ByHand, Column, Table
from hiertool.tree import Tree
from hiertool.tree.labels import split_path
from hiertool.tree.ranks import find_ranks, holds_names, is_leaf_title, is_titled, series
from hiertool.tree.tables import given_ranks, path_column, without_rare_ranks
from hiertool.tree.tree import SEPARATOR, clean

SKIP = "skip"
MAX_SPLIT_NAMES = 12
MIN_GROUPS = 3  # one for each split
TRUE, FALSE = {"1", "1.0", "true", "yes", "y", "t"}, {"0", "0.0", "false", "no", "n", "f"}


def _split_of(cell: str) -> str:
    return SKIP if cell.casefold() == SKIP else "" if "/" in cell or "." in cell else titles.split_in(cell)


def _is_flag(column: Column) -> bool:
    return len(column.names) <= 4 and {name.casefold() for name in column.names} <= TRUE | FALSE


def _is_split(column: Column) -> bool:
    if column.words == "split" or titles.SPLIT_FLAG.fullmatch(column.words) and _is_flag(column):
        return True
    if is_leaf_title(column) or len(column.names) > MAX_SPLIT_NAMES:
        return False
    splits = set(map(_split_of, column.names))
    if titles.SPLIT.fullmatch(column.words):
        is_numbered = column.is_numeric and 1 < len(column.names) <= 3  # which number is the test set, nobody can tell
        return is_numbered or bool(splits - {""})
    is_plain = all(name.casefold() in titles.NAME_TO_SPLIT for name in column.names)
    return len(splits - {""}) > 1 or is_plain and bool(splits)


def split_column(table: Table, free: Sequence[Column], by_hand: ByHand) -> Column | None:
    if "split" in by_hand.role_to_title:
        return table.given(by_hand, "split")
    found = list(filter(_is_split, free))
    found = [column for column in found if column.words == "split"] or found
    if len(found) > 1:
        titled = some(f"'{column.title}'" for column in found)
        raise InputError(f"{table.origin}: {titled} all give splits. Pick one with --columns split=TITLE.")
    return found[0] if found else None


def splits_of(table: Table, column: Column) -> list[str]:
    """Each row's `train`, `val`, `test`, `skip` or ""."""
    name_to_split = {name: _split_of(name) for name in column.names}
    if (split := titles.split_in(column.title)) and _is_flag(column):  # `is_valid`, `is_training_image`
        other = "test" if split == "train" else "train"
        name_to_split = {name: split if name.casefold() in TRUE else other for name in column.names}
    for name, split in name_to_split.items():
        if not split and name not in MISSING:
            raise InputError(
                f"{table.where(column.cells.index(name))}: the split '{name}' is not train, val, test or skip. "
                f"Correct it, or leave '{column.title}' unused with --columns split="
            )
    return [name_to_split.get(cell, "") for cell in column.cells]


def group_columns(table: Table, free: Sequence[Column], by_hand: ByHand) -> list[Column]:
    if "group" in by_hand.role_to_title:
        return list(filter(None, [table.given(by_hand, "group")]))
    return [column for column in free if titles.GROUP.fullmatch(column.words) and column.sample]


def _linked(columns: Sequence[list[str]]) -> list[str]:
    """Rows that share a value in any column are one group, which is named after a value of the first that has one."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    names, rows, values = [""], [], []
    for cells in columns:
        column = Column("", cells)
        rows.append(np.flatnonzero(column.codes))
        values.append(column.codes[rows[-1]] + len(names) - 1)
        names += column.names
    ends = np.concatenate(rows) + len(names), np.concatenate(values)
    size = len(names) + len(columns[0])
    _, parts = connected_components(coo_array((np.ones(len(ends[0]), bool), ends), (size, size)), directed=False)
    part_to_name: dict[int, str] = {}
    for part, name in zip(parts.tolist(), names):
        part_to_name.setdefault(part, name)
    return [part_to_name.get(part, "") for part in parts[len(names) :].tolist()]


def groups_of(columns: Sequence[Column]) -> tuple[list[str], list[Column]]:
    """Each row's group, and the columns that gave them. The widest is left out if it would leave too few to split."""
    columns = sorted(columns, key=lambda column: len(column.names))
    spelled = []
    for column in columns:
        name_to_group = {name: clean(name).casefold() for name in column.names if name not in MISSING}
        spelled.append([name_to_group.get(cell, "") for cell in column.cells])
    for start in range(len(columns) - 1):
        groups = _linked(spelled[start:])
        if len(set(groups) - {""}) >= MIN_GROUPS:
            return groups, columns[start:]
    return (spelled[-1], columns[-1:]) if columns else ([], [])


def _one_hot(table: Table, free: Sequence[Column]) -> tuple[Column, list[Column]] | None:
    """A column of labels, from a column of 0 and 1 for each class."""
    flags = [column for column in free if column.sample and _is_flag(column)]
    if len(flags) < 2:
        return None
    marks = np.array([np.array([False, *(name.casefold() in TRUE for name in c.names)])[c.codes] for c in flags])
    if len(wrong := np.flatnonzero(marks.sum(axis=0) != 1)):
        if any(holds_names(column) for column in free) and len(flags) < 3:
            return None
        raise InputError(
            f"{table.where(wrong[0])} marks {marks[:, wrong[0]].sum()} of the columns {some(c.title for c in flags)}, "
            "but an image has one label. Give a 'label' column, or name another with --columns label=TITLE."
        )
    return Column("classes", [flags[index].title for index in marks.argmax(axis=0).tolist()]), flags


def _in_tree(column: Column, names: set[str]) -> float:
    return column.share(lambda cell: clean(cell) in names or split_path(cell)[-1] in names)


def _label_column(table: Table, free: Sequence[Column], tree: Tree | None) -> Column | None:
    """The column called `label`, or the one that holds the tree's classes."""
    label = next((column for column in free if column.words == "label"), None)
    if tree:
        leaves = {path[-1].rpartition(SEPARATOR)[2] for path in tree.leaves}
        if label and _in_tree(label, leaves | set(tree.names)) >= 0.5:
            return label
        likely = [c for c in free if not c.is_numeric or is_titled(c) or _is_class_ids(c)]
        found = [column for column in likely if _in_tree(column, leaves) >= 0.5]
        if found:
            return max(found, key=lambda c: (len(leaves.intersection(c.names)), is_leaf_title(c), c.position))
    if label and label.is_numeric:  # a class's name says more than its number
        for column in free:
            if is_titled(column) and not column.is_numeric and (column.codes == label.codes).all():
                return column
    return label


def _is_class_ids(column: Column) -> bool:
    return column.words.endswith((" id", " index")) and is_titled(Column(column.words.rpartition(" ")[0], []))


def _level_columns(table: Table, free: Sequence[Column], tree: Tree) -> list[Column]:
    """The tree's levels that are columns, if the last is one and holds no group: `class` is also a Linnaean rank."""
    found = [column for column in map(table.find, tree.levels) if column and column in free]
    inner = set(tree.names[1:]) - {path[-1] for path in tree.leaves}
    if (
        len(found) < 2
        or found[-1] is not table.find(tree.levels[-1])
        or inner.intersection(map(clean, found[-1].names))
    ):
        return []
    return found


def label_columns(
    table: Table, free: Sequence[Column], by_hand: ByHand, tree: Tree | None
) -> tuple[list[Column], list[Column]]:
    """The ranks that spell each row's label, coarse to fine; and the table's columns that they come from."""
    ranks = given_ranks(table, by_hand) if by_hand.ranks else []
    label = table.given(by_hand, "label")
    if tree and not ranks and not label:
        ranks = _level_columns(table, free, tree)
    if ranks:
        return ranks, ranks
    label = label or _label_column(table, free, tree)
    if label and (not label.names or any(re.search(r"(^| )\\?> ", name) for name in label.names)):
        return [label], [label]
    if not label and (whole := path_column(free)):
        return [whole], [whole]
    if not label and not any(map(is_titled, free)) and (one_hot := _one_hot(table, free)):
        return [one_hot[0]], one_hot[1]
    if tree and label:  # a rank that the tree does not have would only contradict it
        names = {name for text in tree.names for name in text.split(SEPARATOR)}
        in_series = series(free)
        free = [c for c in free if c is label or _in_tree(c, names) >= 0.5 or c in in_series and label not in in_series]
    ranks = without_rare_ranks(find_ranks(table, free, label, per_image=True))
    if not ranks:  # the labels may be numbers
        others = [column for column in free if column.sample and not titles.is_field(column.title)]
        ranks = list(filter(_is_class_ids, free)) or [c for c in others if c.share(lambda cell: "." in cell) < 0.5]
        if len(ranks) != 1:
            raise InputError(
                f"{table.origin} has no column that is plainly the labels. Its columns are: "
                f"{some((c.title for c in table.columns), 12)}. Name it with --columns label=TITLE, or --ranks."
            )
    return ranks, ranks
