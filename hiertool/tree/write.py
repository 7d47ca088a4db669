"""A tree as text: YAML to edit, lines of paths, an outline, and SVG."""

import json
import re
from html import escape
from itertools import accumulate

from hiertool.tree.labels import join_path
from hiertool.tree.tree import ROOT, Tree

PLAIN = re.compile(r"(?!(?:y|n|yes|no|on|off|true|false|null)$)[^\W\d][\w .+/()-]*", re.IGNORECASE)


def _quoted(name: str) -> str:
    """A name that every YAML reader takes as this text."""
    return name if PLAIN.fullmatch(name) else json.dumps(name, ensure_ascii=False)


def to_yaml(tree: Tree, data: str | None = None) -> str:
    lines = [f"data: {_quoted(data)}"] if data else []
    lines.append(f"levels: [{', '.join(map(_quoted, tree.levels))}]")
    heights = tree.heights.tolist()

    def add(node: int, key: str, indent: str) -> None:
        if heights[node] <= 1:
            lines.append(f"{indent}{key}: [{', '.join(_quoted(tree.names[c]) for c in tree.children[node])}]")
            return
        lines.append(f"{indent}{key}:")
        for child in tree.children[node]:
            add(child, _quoted(tree.names[child]), indent + "  ")

    add(ROOT, "tree", "")
    return "\n".join(lines) + "\n"


def to_paths(tree: Tree) -> str:
    return "".join(("\\" if path[0].startswith("#") else "") + join_path(path) + "\n" for path in tree.leaves)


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
