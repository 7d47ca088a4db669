"""A tree as text: YAML to edit, lines of paths, an outline, and SVG."""

import json
import re
from html import escape
from itertools import accumulate

from hiertool.text.tables import json_text
from hiertool.tree.labels import join_path
from hiertool.tree.read import reads_as_paths
from hiertool.tree.tree import ROOT, Tree

PLAIN = re.compile(r"(?!(?:y|n|yes|no|on|off|true|false|null)$)[^\W\d][\w .+/()-]*", re.IGNORECASE)
UNPRINTABLE = re.compile("[\x7f-\xa0\u2028\u2029\ufeff\ufffe\uffff]")
LONGEST_KEY = 250  # YAML looks no further than 1,024 bytes for a key's colon


def _quoted(name: str) -> str:
    """A name that every YAML reader takes as this text."""
    if PLAIN.fullmatch(name) and name == name.rstrip():
        return name
    return UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(name, ensure_ascii=False))


def to_yaml(tree: Tree, data: str | None = None) -> str:
    lines = [f"data: {_quoted(data)}"] if data else []
    lines.append(f"levels: [{', '.join(map(_quoted, tree.levels))}]")
    heights = tree.heights.tolist()

    def add(node: int, key: str, indent: str) -> None:
        if len(key) > LONGEST_KEY:
            lines.append(f"{indent}? {key}")
            key = ""
        if heights[node] <= 1:
            lines.append(f"{indent}{key}: [{', '.join(_quoted(tree.names[c]) for c in tree.children[node])}]")
            return
        lines.append(f"{indent}{key}:")
        for child in tree.children[node]:
            add(child, _quoted(tree.names[child]), indent + "  ")

    add(ROOT, "tree", "")
    return "\n".join(lines) + "\n"


def to_paths(tree: Tree) -> str:
    """A line for each leaf. If the names could pass for ids, an outline or another format, each starts with `> `."""
    lines = [join_path(path) for path in tree.leaves]
    plain = "".join(f"\\{line}\n" if line.startswith("#") else f"{line}\n" for line in lines)
    return plain if reads_as_paths(plain, tree.leaves) else "".join(f"> {line}\n" for line in lines)


def to_json(tree: Tree, data: str | None = None) -> str:
    """The same document as `to_yaml` gives."""
    below: list[dict[str, dict | None]] = [{} for _ in tree.names]
    for node, parent in enumerate(tree.parents[1:].tolist(), 1):
        below[parent][tree.names[node]] = below[node] if tree.heights[node] else None
    document = {"levels": tree.levels, "tree": below[ROOT]}
    return json_text({"data": data} | document if data else document, indent=2) + "\n"


def to_dict(tree: Tree) -> dict[str, list]:
    return {"levels": list(tree.levels), "leaves": [list(path) for path in tree.leaves]}


def to_outline(tree: Tree) -> str:
    lines = [f"{' > '.join(tree.levels)} ({tree.n_leaves:,} leaves)"]
    indents = [""]
    for node, parent in enumerate(tree.parents[1:].tolist(), 1):
        last = tree.children[parent][-1] == node
        lines.append(f"{indents[parent]}{'└── ' if last else '├── '}{tree.names[node]}")
        indents.append(indents[parent] + ("    " if last else "│   "))
    return "\n".join(lines) + "\n"


def to_svg(tree: Tree) -> str:
    """Left to right: a row for each leaf, and a column for each level, as wide as its longest name."""
    row, letter, gap = 18, 7.5, 36
    widths = [len(level) for level in tree.levels]
    for name, depth in zip(tree.names[1:], tree.depths[1:].tolist()):
        widths[depth - 1] = max(widths[depth - 1], len(name))
    lefts = list(accumulate((width * letter + gap for width in widths), initial=gap))
    ys = (row * (tree.first_leaf + tree.leaf_counts / 2 + 1.5)).tolist()
    texts = [f'<text x="{x}" y="{row}" font-weight="bold">{escape(name)}</text>' for x, name in zip(lefts, tree.levels)]
    lines = []
    for node, (parent, depth) in enumerate(zip(tree.parents[1:].tolist(), tree.depths[1:].tolist()), 1):
        left = lefts[depth - 1]
        start = lefts[depth - 2] + len(tree.names[parent]) * letter + 4 if parent != ROOT else gap / 4
        lines.append(f"M{start} {ys[parent]}H{left - gap / 2}V{ys[node]}H{left - 4}")
        texts.append(f'<text x="{left}" y="{ys[node] + 4}">{escape(tree.names[node])}</text>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{lefts[-1]}" height="{row * (tree.n_leaves + 2)}" '
        'font-family="monospace" font-size="12">\n<rect width="100%" height="100%" fill="white"/>\n'
        f'<path fill="none" stroke="#999" d="{"".join(lines)}"/>\n' + "\n".join(texts) + "\n</svg>\n"
    )
