"""Reading a tree from YAML, JSON, a table, `a > b > c` lines or nested folders."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hiertool import presets
from hiertool.console import notice
from hiertool.errors import InputError, some
from hiertool.files import PathLike, describe, read_text
from hiertool.text import tables, yaml
from hiertool.tree.folders import scan
from hiertool.tree.labels import noting_twins, split_path
from hiertool.tree.tree import SEPARATOR, NamePath, Tree, check_size, clean


@dataclass(frozen=True)
class TreeFile:
    tree: Tree
    data: str | None = None  # the default for --data


TreeSource = Tree | TreeFile | PathLike


def _nested_paths(value: Any, above: NamePath = ()) -> Iterator[NamePath]:
    check_size(0, len(above))
    if isinstance(value, dict) and isinstance(value.get("name"), str) and value.keys() <= {"name", "children"}:
        value = {value["name"]: value.get("children")}
    if isinstance(value, dict):
        for name, below in value.items():
            yield (*above, name)
            yield from _nested_paths(below, (*above, name))
    elif isinstance(value, list):
        names = Counter(clean(item) for item in value if isinstance(item, str))
        where = f"under '{SEPARATOR.join(above)}'" if above else "at the top"
        if twice := [name for name, count in names.items() if count > 1]:
            raise InputError(f"'{twice[0]}' is listed twice {where}. Keep one.")
        for item in value:
            if isinstance(item, list):
                raise InputError(f"A list {where} holds another list. Name the group, or quote a name in brackets.")
            yield from _nested_paths(item, above)
    elif value is not None:
        yield (*above, json.dumps(value) if isinstance(value, bool) else value)


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


def _from_document(document: Any) -> TreeFile:
    if document is None or isinstance(document, str | bool):
        raise InputError("A tree is 'group: [class, class]' lines, with a space after each colon.")
    if isinstance(document, list) and all(map(_is_names, document)):
        return TreeFile(Tree(document))
    is_shown = isinstance(document, dict) and document.keys() == {"levels", "leaves"}  # `tree show --format json`
    if is_shown and _is_names(document["levels"]) and all(map(_is_names, document["leaves"] or [None])):
        return TreeFile(Tree(document["leaves"], document["levels"]))
    if isinstance(document, list) or document.keys() - {"data", "levels", "tree"}:
        if isinstance(document, dict) and "tree" in map(str.casefold, document):
            notice(f"The keys {some(document)} are not only data, levels and tree, so they are all taken as groups")
        return TreeFile(Tree(_nested_paths(document)))
    data, levels = document.get("data"), document.get("levels")
    if not _is_names(levels or []) or not isinstance(data or "", str):
        raise InputError("'levels' must be a list of names, as in [family, genus], and 'data' one name or path.")
    return TreeFile(Tree(_nested_paths(document.get("tree")), levels), data)


def _parse_json(text: str) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
            raise InputError(f"The key '{twice[0]}' is written twice. Keep one.")
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=unique, parse_int=str, parse_float=str, parse_constant=str)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"It is not valid JSON: {error}.") from None


def _from_edges(table: tables.Table, parent: int, child: int) -> Tree:
    name = table.column("name")
    child_to_parent: dict[str, tuple[str, int]] = {}
    parent_to_children, key_to_name = defaultdict(list), {}
    for line, cells in table.rows:
        above, key = clean(cells[parent]), clean(cells[child])
        if not key:
            raise InputError(f"Line {line} has no {table.header[child]}.")
        if key not in child_to_parent:
            child_to_parent[key], key_to_name[key] = (above, line), key if name is None else cells[name]
            parent_to_children[above].append(key)
        elif child_to_parent[key][0] != above:
            raise InputError(
                f"'{key}' has two parents, on lines {child_to_parent[key][1]} and {line}. "
                "For a name that stands in two places, use rank columns, or id, parent_id and name."
            )
    tops = [key for key in parent_to_children if key not in child_to_parent]
    stack: list[tuple[str, NamePath]] = [(key, (key,) if key else ()) for key in reversed(tops)]
    paths = []
    while stack:
        key, path = stack.pop()
        check_size(0, len(path))
        paths.append(path)
        child_to_parent.pop(key, None)
        stack += [(below, (*path, key_to_name[below])) for below in reversed(parent_to_children[key])]
    if child_to_parent:
        raise InputError(f"These are in or under a cycle of parents: {some(child_to_parent)}.")
    return Tree(paths)


def _from_table(table: tables.Table, ranks: Sequence[str]) -> Tree:
    parent = table.column("parent", "parent_id", "parent id")
    child = table.column("child", "child_id", "id", "name")
    if parent is not None and child is not None and not ranks:
        return _from_edges(table, parent, child)
    columns = table.rank_columns(ranks, taken=[table.column(name) for name in tables.MANIFEST_COLUMNS])
    if not columns:
        raise InputError("It has no rank columns. Name them with `tree build --ranks`.")
    paths = table.rank_paths(columns)
    titles = [table.header[column] for column in columns]
    if len(columns) == 1 and any(">" in path[0] for path in paths):
        return Tree(split_path(path[0]) for path in paths)
    if any(path[0] == titles[0] for path in paths):
        raise InputError(f"Its first row ({', '.join(titles)}) is data. Add a header row that names the ranks.")
    if not ranks:
        tables.check_coarse_to_fine(paths, titles)
    return Tree(paths, titles[: max(map(len, paths))])


def _from_lines(text: str) -> Tree:
    lines = [line.strip() for line in text.split("\n")]
    lines = [line for line in lines if line and not line.startswith("# ")]
    if not any(">" in line for line in lines) and re.search(r"^[ \t]+\S", text, re.M) and re.search(r"^\S", text, re.M):
        raise InputError("Indented lines are not read as a tree. Write each class as 'a > b > c', or use YAML.")
    return Tree(split_path(line[1:] if line.startswith("\\#") else line) for line in lines)


def _guess_suffix(text: str, suffix: str) -> str:
    """The format of text that comes with no telling name."""
    lines = [line.strip() for line in text.split("\n") if line.strip() and not line.startswith("#")] or [""]
    if re.match(r'\{\s*("|$)|\[\s*(["\[{]|$)', lines[0]):
        return ".json"
    if re.search(r"^tree:", text, re.M):
        return ".yaml"
    if sum(">" in line for line in lines) > (0 if suffix == ".txt" else len(lines) / 2):
        return ".txt"
    if re.match(r"---|- |[\[{]|.*:( |$)", lines[0]):
        return ".yaml"
    return ".csv" if all(set(line) & set(tables.DELIMITERS) for line in lines[-3:]) else ".txt"


def read_tree_file(name: TreeSource, ranks: Sequence[str] = ()) -> TreeFile:
    """Read a file, a preset, a folder, or standard input for `-`. `ranks` picks and orders a table's columns."""
    if isinstance(name, Tree | TreeFile):
        return TreeFile(name) if isinstance(name, Tree) else name
    source = presets.locate(name, "tree")
    if Path(source).is_dir():
        return TreeFile(Tree(sorted(scan(Path(source)).labels)), str(source))
    text, origin = read_text(source), describe(source)
    suffix = Path(source).suffix.lower()
    if suffix not in (".yaml", ".yml", ".json", ".csv", ".tsv"):
        suffix = _guess_suffix(text, suffix)
    try:
        if suffix in (".csv", ".tsv"):
            return TreeFile(noting_twins(_from_table(tables.parse(text, origin), ranks)))
        if suffix == ".txt":
            return TreeFile(noting_twins(_from_lines(text)))
        found = _from_document(_parse_json(text) if suffix == ".json" else yaml.parse(text, origin))
    except InputError as error:
        raise InputError(str(error) if str(error).startswith(origin) else f"{origin}: {error}") from None
    return TreeFile(found.tree, found.data and presets.beside(source, found.data))


def read_tree(source: TreeSource) -> Tree:
    return read_tree_file(source).tree
