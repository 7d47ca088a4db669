"""Node objects: mappings with a name, perhaps children, and any other fields."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from hiertool.console import notice
from hiertool.errors import InputError, some
from hiertool.text import titles
from hiertool.text.records import is_records
from hiertool.text.tables import ByHand
from hiertool.tree.tree import NamePath, check_size

Node = dict[str, Any]
NO_CHOICE = ByHand()


def _is_usual(key: str) -> bool:
    return bool(titles.CHILDREN.fullmatch(titles.words(key)))


def _is_parent(key: str) -> bool:
    return titles.words(key).startswith("parent")


def _name_keys(node: Node, by_hand: ByHand) -> list[str]:
    """The keys that are likeliest to hold a node's name."""
    keys = [key for key, value in node.items() if isinstance(value, str) and not _is_parent(key)]
    if given := by_hand.role_to_title.get("name"):
        return [key for key in keys if key.casefold() == given.casefold()]
    best = min((titles.preference(key, titles.NAME) for key in keys), default=0)
    keys = [key for key in keys if titles.preference(key, titles.NAME) == best]
    if best < len(titles.NAME):
        return keys
    return [key for key in keys if not titles.is_field(key)] or [key for key in keys if key.casefold() == "id"]


def _children_keys(node: Node) -> list[str]:
    """The keys that may hold children: a usual one with a list, or any with a list of objects that is no note."""
    return [
        key
        for key, value in node.items()
        if value
        and (isinstance(value, list | dict) if _is_usual(key) else is_records(value) and not titles.is_field(key))
    ]


def is_node(value: Any, by_hand: ByHand = NO_CHOICE) -> bool:
    """Whether a mapping has a name under a usual key, or under any key and beside a usual list of children."""
    if not isinstance(value, dict) or not (keys := _name_keys(value, by_hand)):
        return False
    if "name" in by_hand.role_to_title or titles.preference(keys[0], titles.NAME) < len(titles.NAME):
        return True
    return any(is_records(value[key]) and key.casefold() != "categories" for key in _children_keys(value))


def with_parents(records: list[Node]) -> list[Node] | None:
    """Records that are a table, with any lists of their children's ids turned into parents. None if they nest."""
    if any(_is_parent(key) for key in records[0]) and len(records) > 1:
        return records
    lists = [(record, record[key]) for record in records for key in _children_keys(record)]
    if not lists:
        return records
    if not all(isinstance(children, list) and all(isinstance(c, str) for c in children) for _, children in lists):
        return None
    listed = {child for _, children in lists for child in children}
    for key in records[0]:
        if all(isinstance(record.get(key), str) for record in records) and listed <= {
            record[key] for record in records
        }:
            parents: dict[str, str] = {}
            for record, children in lists:
                for child in children:
                    if parents.setdefault(child, record[key]) != record[key]:
                        raise InputError(
                            f"'{child}' has two parents: '{parents[child]}' and '{record[key]}'. Keep one."
                        )
            own = [{k: value for k, value in record.items() if not _is_usual(k)} for record in records]
            return [record | {f"parent_{key}": parents.get(record[key])} for record in own]
    if any(listed & {str(record.get(key)) for record in records} for key in records[0] if titles.is_field(key)):
        raise InputError("Its records list their children by id, but some of those ids have no record. Add them.")
    return None


class _Walk:
    """Goes down through node objects, and keeps what it takes to tell afterwards whether they were such."""

    def __init__(self, by_hand: ByHand, ignored: set[str]) -> None:
        self.by_hand = by_hand
        self.ids: Counter[str] = Counter()
        self.followed: Counter[str] = Counter()  # the keys taken as children
        self.passed = set(ignored)  # unusual ones that stand beside a usual one
        self.ignored = ignored
        self.strangers: Counter[str] = Counter()  # the names found under unusual ones

    def name(self, node: Node, above: NamePath) -> str:
        keys = _name_keys(node, self.by_hand)
        if len(keys) != 1:
            raise InputError(
                f"A node {f'under {above[-1]!r} ' if above else ''}has the keys {some(node, 8)}, and none is plainly "
                "its name. Say which with --columns name=KEY."
            )
        return node[keys[0]]

    def paths(self, nodes: Any, above: NamePath, holder: Node, via: str = "children") -> Iterator[NamePath]:
        check_size(0, len(above))
        if isinstance(nodes, dict):  # one node, or nodes under their names
            is_one = is_node(nodes, self.by_hand)
            nodes = [nodes] if is_one else [{"name": key} | self._fields(value) for key, value in nodes.items()]
        for node in nodes:
            if not isinstance(node, dict | str):
                raise InputError(f"The children of '{above[-1]}' must be names or objects, not {node!r:.40}.")
            node = {"name": node} if isinstance(node, str) else node
            path = (*above, self.name(node, above) if len(node) > 1 or "name" not in node else str(node["name"]))
            self._note(node, holder, path, via)
            yield path
            keys = [key for key in _children_keys(node) if key not in self.ignored]
            if usual := list(filter(_is_usual, keys)):
                self.passed |= set(keys) - set(usual)
            elif len(keys) > 1:
                raise InputError(
                    f"'{path[-1]}' has lists under {some(keys)}. Call the one with its children 'children'."
                )
            for key in usual or keys:
                self.followed[key] += 1
                yield from self.paths(node[key], path, node, key)

    def _fields(self, value: Any) -> Node:
        if isinstance(value, dict) and (is_node(value) or any(map(_is_usual, value))):
            return value
        return {"children": value} if isinstance(value, list | dict) else {}

    def _note(self, node: Node, holder: Node, path: NamePath, via: str) -> None:
        if isinstance(node.get("id"), str) and not node["id"].isdecimal() and node["id"] != path[-1]:
            self.ids[node["id"]] += 1
        if not _is_usual(via):
            self.strangers[path[-1]] += 1
        for key in filter(_is_parent, node):
            if holder and isinstance(node[key], str) and node[key] and node[key] not in holder.values():
                raise InputError(f"'{path[-1]}' is listed under '{path[-2]}', but its '{key}' is '{node[key]}'.")

    def check(self) -> None:
        if twice := [key for key, count in self.ids.items() if count > 1]:
            raise InputError(f"The node with the id '{twice[0]}' stands in several places. Keep each node in one.")
        unusual = [key for key in self.followed if not _is_usual(key)]
        is_mixed = 0 < len(unusual) < len(self.followed)
        if is_mixed or 2 * len(self.strangers) <= self.strangers.total() > 0:
            raise InputError(
                f"The lists under '{unusual[0]}' may be children, or only more about a node. "
                "Call them 'children', or remove them."
            )
        if self.passed:
            notice(f"Not taken as children: {some(sorted(self.passed))}")


def node_paths(nodes: list[Node], by_hand: ByHand = NO_CHOICE) -> list[NamePath]:
    walk = _Walk(by_hand, set())
    paths = list(walk.paths(nodes, (), {}))
    if walk.passed & walk.followed.keys():  # a key that is not the children of one node is not those of any
        walk = _Walk(by_hand, walk.passed)
        paths = list(walk.paths(nodes, (), {}))
    walk.check()
    return paths
