"""Trees in YAML and JSON: nested names, node objects, records, lists of paths, and nodes with links."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from hiertool.console import notice
from hiertool.errors import InputError, some
from hiertool.text import titles
from hiertool.text.records import from_records, is_records, transposed
from hiertool.text.sheets import CODE, is_usual_title
from hiertool.text.tables import NUMBER, ByHand
from hiertool.text.yaml import Folded
from hiertool.tree.labels import split_path
from hiertool.tree.objects import is_node, node_paths, with_parents
from hiertool.tree.tables import class_paths
from hiertool.tree.tree import SEPARATOR, NamePath, check_size, clean

OWN_KEYS = {"data", "levels", "tree"}
LIST_TITLE = re.compile(r"((\w+ )?(label|class|category) )?(names|ids)|(fine|coarse) (labels|classes)")


class Found(NamedTuple):
    paths: list[NamePath]
    levels: list[str] | None = None
    data: str | None = None


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | bool)


def _is_children_key(key: str) -> bool:
    return bool(titles.CHILDREN.fullmatch(titles.words(key)))


def _is_about_a_node(value: Any) -> bool:
    """Whether a mapping holds a node's fields, as `{id: 3, children: ...}` does, and not its children's names."""
    if not isinstance(value, dict) or not value:
        return False
    if not all(_is_scalar(below) or titles.is_field(key) or _is_children_key(key) for key, below in value.items()):
        return False
    return any(key == "children" or titles.is_field(key) and _is_scalar(below) for key, below in value.items())


def _check_only_child(name: str, below: str | bool, siblings: dict[str, Any]) -> None:
    """`bird: gull` gives a group one class, but a key with one value is more often a field."""
    if isinstance(below, Folded):
        raise InputError(f"The lines under '{name}' have no dashes, so YAML joins them. Start each with '- '.")
    if isinstance(below, str) and "," in below:
        raise InputError(f"'{name}: {below}' is one name to YAML. Put the list in brackets: {name}: [{below}]")
    is_name = isinstance(below, str) and len(below.split()) <= 3 and not re.search(r"[\d:/]|^(true|false)$", below)
    is_map = len(siblings) > 1 and all(map(_is_scalar, siblings.values()))
    if below != name and (not is_name or is_map or titles.is_field(name) or is_usual_title(name)):
        raise InputError(
            f"'{name}: {below}' may be an id, a note or a parent, and not a group with one class. "
            "Write each group's classes as a list, 'group: [class]', and remove other keys."
        )


def _nested_paths(value: Any, above: NamePath, only_children: Counter[str], is_own: bool) -> Iterator[NamePath]:
    """Nested names. In a file of our own form (`is_own`), a key with a list or mapping under it is always a name."""
    check_size(0, len(above))
    where = f"under '{SEPARATOR.join(above)}'" if above else "at the top"
    if is_node(value) or is_records(value) and all(map(is_node, value)):
        yield from ((*above, *path) for path in node_paths(value if isinstance(value, list) else [value]))
    elif above and not is_own and _is_about_a_node(value):
        for key in filter(_is_children_key, value):
            yield from _nested_paths(None if _is_scalar(value[key]) else value[key], above, only_children, is_own)
    elif isinstance(value, dict):
        for name, below in value.items():
            if _is_scalar(below) and below != "":
                _check_only_child(name, below, value)
                only_children.update({f"{name}:", f": {below}"})
            yield (*above, name)
            yield from _nested_paths(below or None, (*above, name), only_children, is_own)
    elif isinstance(value, list):
        names = Counter(clean(item) for item in value if isinstance(item, str))
        if twice := [name for name, count in names.items() if count > 1]:
            raise InputError(f"'{twice[0]}' is listed twice {where}. Keep one.")
        for item in value:
            if isinstance(item, list):
                raise InputError(f"A list {where} holds another list. Name the group, or quote a name in brackets.")
            if isinstance(item, Folded) and " - " in item:
                raise InputError(f"'{item}' {where} is several lines that YAML joins. End a group's line with a colon.")
            yield from _nested_paths(item, above, only_children, is_own)
    elif value is not None:
        yield (*above, str(value).lower() if isinstance(value, bool) else value)


def _check_groups_are_no_keys(paths: list[NamePath]) -> None:
    """`species` under every group, or `fine_label_names` anywhere, says what its list holds, and is no group."""
    groups = {path[:-1] for path in paths if len(path) > 1}
    for name, count in Counter(group[-1] for group in groups).items():
        is_title = is_usual_title(name) or _is_children_key(name) or titles.NOTE.fullmatch(titles.words(name))
        if is_title and count > 1 or LIST_TITLE.fullmatch(titles.words(name)):
            raise InputError(f"'{name}' looks like a key, not a group. If it is a group, put the whole under 'tree:'.")


def _from_nested(value: Any, *, is_own: bool = False) -> list[NamePath]:
    only_children: Counter[str] = Counter()
    paths = list(_nested_paths(value, (), only_children, is_own))
    if repeated := [text for text, count in only_children.items() if count > 1]:
        raise InputError(f"'{repeated[0]}' comes several times, like a field. Write a group's one class as a list.")
    if not is_own:
        _check_groups_are_no_keys(paths)
    return paths


def _from_lists(mapping: dict[str, list[str]], origin: str) -> list[NamePath]:
    """`name: [names]` is a group and its classes, unless the lists are ids, ancestors, or groups with lists again."""
    members = Counter(name for names in mapping.values() for name in set(names))
    widths = {len(names) for names in mapping.values()}
    has_ids = len(mapping) > 1 and all(NUMBER.fullmatch(key) or CODE.fullmatch(key) for key in mapping)
    if has_ids and len(widths) == 1 and not all(map(NUMBER.fullmatch, members)):
        raise InputError("It maps ids to names, and has no groups. If the keys are groups, put them under 'tree:'.")
    is_shared = len(members) < sum(map(len, mapping.values()))
    filled = [key for key, names in mapping.items() if names]
    if len(members) < len(filled) or is_shared and all(key in mapping[key] for key in filled):
        raise InputError(
            "It seems to map each class to its groups. Write 'group: [classes]', under 'tree:' if it is so."
        )
    inner = [key for key in mapping if members[key] > (key in mapping[key])]
    if inner and not is_shared and len(inner) == len(mapping) - 1:
        edges = [{"parent": key, "child": name} for key, names in mapping.items() for name in names]
        return class_paths(from_records(edges, origin), ByHand())[0]
    if len(inner) > 1 or inner and not is_shared:
        raise InputError(
            f"These are both groups and members of groups: {some(inner)}. Nest each under its parent, or, if they "
            "only share a name, put the whole under 'tree:'."
        )
    return _from_nested(mapping)


def _from_rows(rows: list[list[str]], origin: str, by_hand: ByHand) -> Found:
    """A list of paths, or a table whose first list is its header."""
    if len(rows[0]) > 1 and len(rows) > 1 and sum(map(is_usual_title, rows[0])) > len(rows[0]) / 2:
        return Found(*class_paths(from_records([dict(zip(rows[0], row)) for row in rows[1:]], origin), by_hand))
    if len(set(map(len, rows))) == 1 and len(rows[0]) > 1 and len(rows) > 1:
        firsts, lasts = {row[0] for row in rows}, {row[-1] for row in rows}
        if len(firsts) == len(rows) and (len(lasts) < len(rows) or all(map(NUMBER.fullmatch, firsts))):
            raise InputError("Its lists start with an id, or run from fine to coarse. A path goes coarse to fine.")
        if len(rows[0]) == 2 and len({row[1] for row in rows if row[0] != row[1]} & firsts) > len(firsts) / 3:
            raise InputError(
                "Its pairs may be edges. Write them as records with 'parent' and 'child', or as whole paths."
            )
    return Found(list(map(tuple, rows)))


def _from_links(nodes: list[dict[str, Any]], links: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Records with parents, from a graph whose links all point away from the root, or all towards it."""
    ends = [(link.get("source", link.get("from")), link.get("target", link.get("to"))) for link in links]
    if not all(isinstance(end, str) for pair in ends for end in pair):
        raise InputError("It is a graph of nodes and links, but not every link has a 'source' and a 'target'.")
    for child_to_parent in ({b: a for a, b in ends}, dict(ends)):
        if len(child_to_parent) == len(set(ends)):
            return [node | {"parent_id": child_to_parent.get(str(node.get("id")))} for node in nodes]
    raise InputError("It is a graph of nodes and links in which some nodes have two parents. Keep one for each.")


def _contents(document: dict[str, Any]) -> Any:
    """What a wrapper such as `{version: 2, categories: [...]}` holds; any other mapping, as it is."""
    links: Any = document.get("links", document.get("edges"))
    if is_records(document.get("nodes")) and is_records(links):
        return _from_links(document["nodes"], links)
    if is_records(document.get("categories")) and document.keys() & {"images", "annotations"}:
        return document["categories"]
    notes = [key for key, value in document.items() if _is_scalar(value) or titles.is_field(key)]
    keys = [key for key in document if key not in notes]
    usual = [key for key in keys if titles.CONTENTS.fullmatch(titles.words(key))]
    has_notes = any(_is_scalar(document[key]) and titles.is_field(key) for key in notes)
    if len(keys) == 1 and document[keys[0]] and (usual or has_notes) and not is_node(document):
        notice(f"Reading the tree under '{keys[0]}'" + (f". Unused: {some(notes)}" if notes else ""))
        return document[keys[0]]
    if len(keys) > 1 and any(is_records(document[key]) for key in usual) and not is_node(document):
        raise InputError(f"It has several parts ({some(keys)}). Keep only the one that holds the tree.")
    return document


def _keyed_records(document: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Records under their ids or names: `{gull: {family: Laridae}, ...}`."""
    values = list(document.values())
    if len(values) < 2 or not is_records(values) or any(isinstance(v, dict) for row in values for v in row.values()):
        return None
    shared = [key for key in values[0] if all(key in row for row in values)]
    if not any(_is_scalar(row[key]) for key in shared for row in values):
        return None
    has_names = any(titles.preference(key, titles.NAME) < len(titles.NAME) for key in shared)
    if not has_names and any(_is_children_key(key) and not _is_scalar(row[key]) for row in values for key in row):
        return None
    return [{"id" if has_names else "name": key} | row for key, row in document.items()]


def _from_own_form(document: dict[str, Any]) -> Found | None:
    """`data`, `levels` and `tree`, or what `tree show --format json` prints; with nothing else but notes."""
    own = {key.casefold(): value for key, value in document.items()}
    own = {key: value for key, value in own.items() if key in OWN_KEYS or not titles.is_field(key)}
    levels, data = own.get("levels"), own.get("data")
    if own.keys() == {"levels", "leaves"} and _is_names(levels) and all(map(_is_names, own["leaves"] or [None])):
        return Found(list(map(tuple, own["leaves"])), levels)
    if "tree" not in own:
        return None
    if others := own.keys() - OWN_KEYS:
        if _is_names(levels) and levels or isinstance(data, str):
            raise InputError(f"Beside 'tree' there may be 'data' and 'levels', but not {some(sorted(others))}.")
        notice(f"The keys {some(document)} are not only data, levels and tree, so they are all taken as groups")
        return None
    if not _is_names(levels or []) or not isinstance(data or "", str):
        raise InputError("'levels' must be a list of names, as in [family, genus], and 'data' one name or path.")
    return Found(own["tree"], levels, data)


def _from_value(value: Any, origin: str, by_hand: ByHand, *, is_own: bool) -> Found:
    if value is None or _is_scalar(value):
        raise InputError("A tree is 'group: [class, class]' lines, with a space after each colon.")
    if isinstance(value, dict) and not is_own:
        value = _keyed_records(value) or value
    records = [value] if is_node(value, by_hand) else value
    if is_records(records) and any(sum(map(_is_scalar, row.values())) > 1 or is_node(row, by_hand) for row in records):
        rows = with_parents(records)
        if rows is None:
            return Found(list(node_paths(records, by_hand)))
        return Found(*class_paths(from_records(rows, origin), by_hand))
    if not is_own and value and isinstance(value, list) and all(map(_is_names, value)):
        return _from_rows(value, origin, by_hand)
    if not is_own and _is_names(value) and any(SEPARATOR in name for name in value):
        return Found(list(map(split_path, value)))
    if not is_own and isinstance(value, dict) and all(map(_is_names, value.values())):
        return Found(_from_lists(value, origin))
    return Found(_from_nested(value, is_own=is_own))


def from_document(document: Any, origin: str, by_hand: ByHand) -> Found:
    if isinstance(document, dict):
        own = _from_own_form(document)
        if own and "tree" not in map(str.casefold, document):
            return own
        if own:
            found = _from_value(own.paths, origin, by_hand, is_own=True)
            return Found(found.paths, own.levels or found.levels, own.data)
        document = transposed(document) or _contents(document)
    return _from_value(document, origin, by_hand, is_own=False)
