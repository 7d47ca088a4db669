"""Tables in which each row gives a node and its parent."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from hiertool.console import notice
from hiertool.errors import InputError, some
from hiertool.text import titles
from hiertool.text.sheets import CODE
from hiertool.text.tables import MISSING, ByHand, Column, Table
from hiertool.tree.ranks import holds_names, is_titled
from hiertool.tree.tree import NamePath, check_size, clean

NO_PARENT = MISSING | {"", "null", "Null", "None", "none", "nil"}
ROOT_IDS = {"0", "-1"}
REMEDY = "Name the columns with --columns id=TITLE,parent=TITLE,name=TITLE, or the ranks with --ranks."


class Edges(NamedTuple):
    key: Column  # what the parents refer to: ids, or the names themselves
    parent: Column
    name: Column | None


def _parents(parent: Column, key: Column) -> list[str]:
    """Each row's parent as `key` spells it, or "". A data frame writes 1.0 for 1 in a column that has gaps."""
    keys = set(map(clean, key.names))

    def spelled(cell: str) -> str:
        cell = clean(cell.rpartition("/")[2] if parent.words == "ancestry" else cell)
        if cell in keys:
            return cell
        return "" if cell in NO_PARENT else re.sub(r"^(-?\d+)\.0$", r"\1", cell)

    cell_to_key = {cell: spelled(cell) for cell in ["", *parent.names]}
    return [cell_to_key[cell] for cell in parent.cells]


def _overlap(parent: Column, key: Column) -> float:
    """The share of the parents that have a row of their own, in which they are not their own parent too."""
    parents = _parents(parent, key)
    keys = {clean(cell) for cell, above in zip(key.cells, parents) if clean(cell) != above or key.is_numeric}
    distinct = set(parents) - {""}
    return len(distinct & keys) / max(1, len(distinct - (ROOT_IDS - keys)))


def _is_ids(column: Column) -> bool:
    return bool(titles.ID.fullmatch(column.words)) or column.is_numeric or column.share(CODE.fullmatch) == 1


def _key_for(parent: Column, table: Table) -> Column | None:
    """The column that a parent column refers to: by its cells, or by its title where no parent has a row."""
    own = re.sub(r" ?\b(parent|super) ?", "", parent.words)
    best, found = (0.0, False, False), None
    for column in table.columns:
        if column is parent or not column.sample or titles.PARENT.fullmatch(column.words):
            continue
        is_named = bool(titles.CHILD.fullmatch(column.words)) or column.words in (own, "id")
        is_unique = len(column.names) == sum(map(bool, column.cells))
        score = (_overlap(parent, column), is_named, is_unique)
        if (is_named or is_unique) and score > best and (score[0] >= 0.5 or is_named and score[0] > 0):
            best, found = score, column
    if found or not parent.words.startswith(("parent", "source", "from")):
        return found
    children = [column for column in table.columns if titles.CHILD.fullmatch(column.words)]
    return children[0] if children else table.find("id") if _is_ids(parent) or not parent.sample else None


def _untitled(table: Table) -> tuple[Column, Column] | None:
    """Edges under titles that say nothing: one column's names come again, on other rows, in a column of unique ones."""
    columns = [column for column in table.columns if holds_names(column) and not is_titled(column)]
    for key in [column for column in columns[:4] if len(column.names) == len(table)]:
        for parent in columns[:4]:
            if parent is not key and (overlap := _overlap(parent, key)) > 0 and len(columns) == 2:
                if overlap <= 0.5 and all(parent.cells):
                    raise InputError(
                        f"{table.origin}: some names are in both '{parent.title}' and '{key.title}'. {REMEDY}"
                    )
                return parent, key
    return None


def _from_codes(table: Table) -> tuple[Column, Column] | None:
    """Codes that spell out their parents: 01, 01.1, 01.1.2."""
    for key in table.columns:
        if titles.ID.fullmatch(key.words) and len(key.names) == len(table):
            parents = [re.sub(r"[.\-]?[^.\-]+$", "", code) for code in key.cells]
            if any(parents) and set(parents) <= {"", *key.names}:
                return Column(key.title, parents), key
    return None


def _name_for(key: Column, parent: Column, table: Table) -> Column | None:
    """The column of names, where the keys are ids."""
    others = [c for c in table.columns if c not in (key, parent) and c.sample and not titles.PARENT.fullmatch(c.words)]
    places = {column: titles.preference(column.title, titles.NAME) for column in others}
    if not _is_ids(key):
        return table.find("name") if titles.CHILD.fullmatch(key.words) else None
    others = [c for c in others if places[c] < len(titles.NAME) or 2 * len(c.names) > len(table)]
    best = min(map(places.__getitem__, others), default=0)
    names = [column for column in others if places[column] == best and (best < len(titles.NAME) or holds_names(column))]
    names = names or [column for column in others if column.words.startswith("description")]
    if len(names) > 1:
        raise InputError(f"{table.origin}: the names may be in {some(column.title for column in names)}. {REMEDY}")
    if not names and any(not _is_ids(column) for column in others) and key.is_numeric:
        raise InputError(f"{table.origin} has ids and parents, but no column that is plainly the names. {REMEDY}")
    return names[0] if names else None


def find_edges(table: Table, by_hand: ByHand) -> Edges | None:
    given_key, given_parent, name = (table.given(by_hand, role) for role in ("id", "parent", "name"))
    parents = [given_parent] if given_parent else [c for c in table.columns if titles.PARENT.fullmatch(c.words)]
    pairs = [(parent, given_key or _key_for(parent, table) or (given_parent and name)) for parent in parents]
    found = sorted(((parent, key) for parent, key in pairs if key), key=lambda pair: not _is_ids(pair[1]))
    if given_parent and not found:
        raise InputError(f"{table.origin}: no column holds the parents that '{given_parent.title}' gives. {REMEDY}")
    pair = found[0] if found else _from_codes(table) or _untitled(table)
    if pair is None:
        return None
    parent, key = pair
    name = name or _name_for(key, parent, table)
    return Edges(key, parent, None if name is key else name)


def _synonyms(table: Table, key: Column) -> set[int]:
    """The rows of a checklist that only point to an accepted name."""
    pointers = [column for column in table.columns if re.fullmatch(r"accepted .*id", column.words)]
    return {row for column in pointers for row, cell in enumerate(column.cells) if cell not in ("", key.cells[row])}


def edge_paths(table: Table, edges: Edges) -> list[NamePath]:
    """Each row's path. Parents that are names need no row of their own."""
    keys, parents = list(map(clean, edges.key.cells)), _parents(edges.parent, edges.key)
    names, synonyms = (edges.name or edges.key).cells, _synonyms(table, edges.key)
    key_to_row: dict[str, int] = {}
    parent_to_keys = defaultdict(list)
    for row, key in enumerate(keys):
        if not key or not names[row]:
            raise InputError(
                f"{table.where(row)} has no {edges.name.title if key and edges.name else edges.key.title}."
            )
        if row in synonyms:
            continue
        first = key_to_row.setdefault(key, row)
        if first == row:
            parent_to_keys["" if parents[row] == key else parents[row]].append(key)
        elif (parents[first], names[first]) != (parents[row], names[row]):
            raise InputError(
                f"{table.origin}: '{key}' has two parents or names, on {table.unit}s {table.lines[first]} and "
                f"{table.lines[row]}. Where a name stands in two places, use ranks, or id, parent_id and name."
            )
    tops = [key for key in parent_to_keys if key not in key_to_row]
    if edges.name and len(tops) > 1 and (lost := sorted(set(tops) - ROOT_IDS - {""})):
        raise InputError(f"{table.origin}: these parents have no row, and so no name: {some(lost)}. Add their rows.")

    key_to_path: dict[str, NamePath] = {key: (key,) if key and not edges.name else () for key in tops}
    stack = tops
    while stack:
        above = stack.pop()
        check_size(0, len(key_to_path[above]))
        for key in parent_to_keys.get(above, ()):
            key_to_path[key] = (*key_to_path[above], clean(names[key_to_row[key]]))
            stack.append(key)
    if cycle := [key for key in key_to_row if key not in key_to_path]:
        raise InputError(f"{table.origin}: these are in or under a cycle of parents: {some(cycle)}.")
    if twice := [path[-1] for path, count in Counter(key_to_path.values()).items() if path and count > 1]:
        if 4 * len(set(key_to_path.values())) < 3 * len(key_to_path):
            raise InputError(f"{table.origin}: many siblings have one name, such as '{twice[0]}'. {REMEDY}")
        notice(f"{table.origin}: siblings that have one name are one node: {some(twice)}")
    return [key_to_path.get(key, ()) for key in keys]
