"""Reading a tree from a file of any kind, a preset or nested folders."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hiertool import presets
from hiertool.errors import InputError
from hiertool.files import PathLike, describe, read_text
from hiertool.text import records, sheets, titles, yaml
from hiertool.text.tables import ByHand, Table
from hiertool.tree.documents import Found, from_document
from hiertool.tree.folders import scan
from hiertool.tree.labels import noting_twins
from hiertool.tree.lines import line_paths
from hiertool.tree.tables import class_paths
from hiertool.tree.tree import NamePath, Tree

SUFFIX_TO_KIND = {
    **dict.fromkeys((".yaml", ".yml"), "yaml"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".csv", ".tsv"), "table"),
}


@dataclass(frozen=True)
class TreeFile:
    tree: Tree
    data: str | None = None  # the default for --data


TreeSource = Tree | TreeFile | PathLike


def _is_header(line: str) -> bool:
    cells = [cell for cell in re.split("[,;\t|]", line) if titles.words(cell)]
    return ">" not in line and any(sheets.is_usual_title(cell) or titles.is_field(cell) for cell in cells)


def kind_of(text: str, suffix: str) -> str:
    """`yaml`, `json`, `table` or `lines`: by a file's suffix, or else by how its text looks."""
    if suffix.lower() in SUFFIX_TO_KIND:
        return SUFFIX_TO_KIND[suffix.lower()]
    lines = [line for line in text[:100_000].split("\n")[:200] if line.strip() and not line.startswith("#")] or [""]
    if any(line.startswith("> ") for line in lines) or lines[0].endswith(" leaves)"):
        return "lines"
    if re.match(r'\s*(\{\s*("|$)|\[\s*(["\[{]|$))', lines[0]):
        return "json"
    if re.search(r"^tree:", text, re.M):
        return "yaml"
    is_even = [all(sign in line.strip() for line in lines[-3:]) and len(lines) > 1 for sign in sheets.DELIMITERS]
    if sum(">" in line for line in lines) > (0 if suffix.lower() == ".txt" else len(lines) / 2):
        return "table" if any(is_even) and _is_header(lines[0]) else "lines"
    if re.match(r"---$|[\[{]|.*:( |$)", lines[0].strip()) or lines[0].startswith("- ") and ":" in text:
        return "yaml"
    is_drawn = any(re.match(r"[\s|]*[|`+]-+ ?[^-|:\s]", line) for line in lines)
    return "table" if any(is_even) and not is_drawn else "lines"


def reads_as_paths(text: str, paths: list[NamePath]) -> bool:
    """Whether lines of text would be read as these paths, with no remark."""
    if text.startswith(("```", "\ufeff")) or {kind_of(text, suffix) for suffix in ("", ".txt")} != {"lines"}:
        return False
    try:
        return line_paths(text, "", quiet=True) == (paths, None)
    except InputError:
        return False


def _from_table(table: Table, by_hand: ByHand, optional: bool) -> Found:
    return Found(*class_paths(table, ByHand() if optional and not table.has(by_hand) else by_hand))


def _from_file(source: PathLike, by_hand: ByHand, optional: bool) -> TreeFile:
    origin, suffix = describe(source), Path(source).suffix
    if suffix.lower() in sheets.WORKBOOKS:
        kind, found = "table", _from_table(sheets.from_workbook(source, by_hand), by_hand, optional)
    else:
        text = read_text(source)
        kind = kind_of(text, suffix)
        if kind == "table" or kind == "lines" and by_hand.titles and not optional:
            found = _from_table(sheets.from_csv(text, origin, by_hand), by_hand, optional)
        elif kind == "lines":
            found = Found(*line_paths(text, origin))
        else:
            is_absent = optional and not all(title.casefold() in text.casefold() for title in by_hand.titles)
            document = records.parse_json(text, origin) if kind == "json" else yaml.parse(text, origin)
            found = from_document(document, origin, ByHand() if is_absent else by_hand)
    tree = Tree(found.paths, found.levels)
    if kind in ("table", "lines"):
        noting_twins(tree)
    return TreeFile(tree, found.data and presets.beside(source, found.data))


def read_tree_file(
    name: TreeSource, ranks: str | Sequence[str] | None = None, columns: str | None = None, *, optional: bool = False
) -> TreeFile:
    """Read a file, a preset, a folder, or standard input for `-`.

    `ranks` and `columns` are --ranks and --columns. They are `optional` where they may be meant for a manifest:
    a table that lacks their titles is then read without them.
    """
    if isinstance(name, Tree | TreeFile):
        return TreeFile(name) if isinstance(name, Tree) else name
    source, by_hand = presets.locate(name, "tree"), ByHand.of(columns, ranks)
    if Path(source).is_dir():
        return TreeFile(Tree(sorted(scan(Path(source)).labels)), str(source))
    origin = describe(source)
    try:
        return _from_file(source, by_hand, optional)
    except InputError as error:
        raise InputError(str(error) if origin in str(error) else f"{origin}: {error}") from None


def read_tree(source: TreeSource) -> Tree:
    return read_tree_file(source).tree
