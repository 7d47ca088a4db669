"""Trees in plain text: `a > b > c` lines, with or without ids, and outlines."""

import re
from collections import Counter
from collections.abc import Sequence

from hiertool.console import notice
from hiertool.errors import InputError
from hiertool.tree.labels import split_path
from hiertool.tree.tree import NamePath, check_size

MARKED_ID = re.compile(r"(\S+?)(?: +[-–:=|] +| *\t\s*|[:.)] +)(\S.*)")  # `3 - Galley`, `ref://c/9 : Galley`
SPACED_ID = re.compile(r"(\S*\d\S*) +(\S.*)")
TRAILING_NUMBER = re.compile(r"(.*\S)\s+(\d+)")
OUTLINED = re.compile(r"([\s│├└─|`+*•\-–—]*[\s─\-–—]|#+ |)(.*)")
SHOWN_HEADING = re.compile(r"(.*) \([\d,]+ leaves\)")  # the first line of `tree show`


def other_separator(names: Sequence[str]) -> str | None:
    """The sign, such as `/`, with which most of these names spell paths that share their starts."""
    for separator in ("/", "\\", "|", "::", "»", "›", "→", ";", ":", " - ", "."):
        starts = [name.strip(separator).partition(separator) for name in set(names)]
        tops = Counter(top for top, found, _ in starts if found)
        if 2 * tops.total() >= len(starts) and len(tops) < tops.total():
            return separator
    return None


def _counts_up(numbers: Sequence[str]) -> bool:
    return len(numbers) > 2 and set(numbers) in ({str(n + start) for n in range(len(numbers))} for start in (0, 1))


def _split_ids(lines: list[str]) -> tuple[list[str], list[str]] | None:
    """The id before each line, and the rest. It takes a different one on every line, and a digit or `/` in most."""
    for pattern in (MARKED_ID, SPACED_ID):
        matches = [match for match in map(pattern.fullmatch, lines) if match and ">" not in match[1] + match[2][0]]
        ids, rests = [match[1] for match in matches], [match[2] for match in matches]
        if len(set(ids)) < len(lines) or len(lines) < 2:
            continue
        tops = {rest.partition(">")[0].strip() for rest in rests}
        shares_tops = len(tops) < len(rests) and any(">" in rest for rest in rests)
        if shares_tops:
            return ids, rests
        if len(set(rests)) < len(rests) and not _is_numbered(ids):
            continue
        is_marked = pattern is MARKED_ID and 2 * sum(bool(re.search(r"[\d/]", key)) for key in ids) > len(ids)
        if is_marked or _counts_up(ids) or _is_numbered(ids) or all(re.fullmatch(r"\w?\d{5,}", key) for key in ids):
            return ids, rests
    return None


def _is_numbered(ids: Sequence[str]) -> bool:
    """Whether the ids are 1, 1.1, 1.2, 2 and so on."""
    known = {key.rstrip(".") for key in ids}
    return any("." in key for key in known) and all(key.rpartition(".")[0] in known for key in known if "." in key)


def _from_outline(lines: list[tuple[int, str]], origin: str) -> list[NamePath] | None:
    """Depth by indents, dashes, bullets or the lines that `tree` draws. None if no line has any."""
    parts = [OUTLINED.fullmatch(line.expandtabs(4)) for _, line in lines]
    marked = [(len(match[1]), match[2].rstrip(":").strip()) for match in parts if match]
    if len({width for width, _ in marked}) == 1:
        has_bullets = all(match and match[1].strip() for match in parts)
        return [(name,) for _, name in marked] if has_bullets else None
    widths: list[int] = []
    paths: list[NamePath] = [()]
    for (number, _), (width, name) in zip(lines, marked):
        closed = [above for above in widths if above >= width]
        if closed and closed[0] != width:
            raise InputError(f"{origin}, line {number}: its indent matches no line above it. Indent siblings alike.")
        widths = [*widths[: len(widths) - len(closed)], width]
        check_size(0, len(widths))
        paths.append((*paths[-1][: len(widths) - 1], name))
    return paths[1:]


def _check_are_names(names: list[str], origin: str) -> None:
    """Lines with no paths and no indents are a flat list of classes, unless they are plainly something else."""
    first = names[0]
    numbers = [match[2] for match in map(TRAILING_NUMBER.fullmatch, names) if match]
    words = [name.split() for name in names]
    fault = None
    if first.startswith(("(", "#NEXUS")) and names[-1].endswith(";"):
        fault = "is a Newick tree, whose inner nodes need not have names"
    elif first.startswith(("<", "@prefix", "format-version:", "digraph")):
        fault = "is markup, such as XML, RDF or OBO"
    elif all(len(pair) == 2 and all(word[-1].isdigit() for word in pair) for pair in words):
        fault = "holds pairs of ids, with no names and no header to say which is the parent"
    elif all(len(pair) == 2 for pair in words) and {pair[0] for pair in words} & {pair[1] for pair in words}:
        if any(len({pair[side] for pair in words}) == len(words) for side in (0, 1)):
            fault = "holds pairs of names, with no header to say which is the parent"
    elif len(numbers) == len(names) and len({name.rsplit(None, 1)[0] for name in names}) == len(names) > 2:
        fault = "has a number after each name, which may be an id, a count or a parent"
    elif separator := other_separator(names):
        fault = f"holds paths with '{separator}'"
    elif sum(name.endswith(":") or bool(re.fullmatch(r"\[.*\]", name)) for name in names) > 1:
        fault = "has headings with no indents under them"
    if fault:
        raise InputError(f"{origin} {fault}. Write each class as 'a > b > c', or save a table with a header.")


def _check_are_not_rows(texts: list[str], origin: str) -> None:
    """A separator on every line marks a table's cells, unless it is in the name of the one node at the top."""
    tops = {text.partition(">")[0].strip() for text in texts}
    if len(tops) == 1:
        texts = [text.partition(">")[2] for text in texts if ">" in text]
    for sign in ",;|":
        if len(texts) > 2 and all(sign in text for text in texts):
            raise InputError(
                f"{origin} has '{sign}' on every line, like a table with no header. Add one, or give the column of "
                "paths by number, as in --ranks 2. If each line is one path, start it with '> '."
            )


def line_paths(text: str, origin: str, *, quiet: bool = False) -> tuple[list[NamePath], list[str] | None]:
    """The paths, and any names of levels. A line that starts with `> ` says that all are paths, to the letter."""
    lines = [(number, line.rstrip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if any(line.startswith("## ") for _, line in lines) and not any(">" in line for _, line in lines):
        raise InputError(f"{origin} has Markdown headings. Indent each class under its group, or write 'a > b > c'.")
    lines = [(number, line) for number, line in lines if not re.match(r"\s*#( |$)", line)]
    if not lines:
        raise InputError(f"{origin} is empty.")
    if (heading := SHOWN_HEADING.fullmatch(lines[0][1])) and len(lines) > 1 and "── " in lines[1][1]:
        return _from_outline(lines[1:], origin) or [], list(split_path(heading[1]))
    texts = [line.strip() for _, line in lines]
    if not any(line.startswith("> ") for line in texts):
        has_paths = any(re.search(r"(?<!\\)>", line) for line in texts)
        if not has_paths and (outline := _from_outline(lines, origin)) and not _split_ids(texts):
            return outline, None
        if found := _split_ids(texts):
            if not quiet:
                notice(f"{origin}: each line starts with an id, such as {found[0][0]}, which is left out")
            ids, texts = found
            if _is_numbered(ids) and not has_paths:
                depths = [" " * key.rstrip(".").count(".") + name for key, name in zip(ids, texts)]
                return _from_outline([(number, line) for (number, _), line in zip(lines, depths)], origin) or [], None
            if not has_paths and all(re.fullmatch(r"\S*\d\S*", line) for line in texts):
                _check_are_names([line.strip() for _, line in lines], origin)
        if texts[0].startswith("<") or not has_paths:
            _check_are_names(texts, origin)
        elif all(re.match(r"[-*•] ", line) for line in texts):
            texts = [line[2:] for line in texts]
        elif all("->" in line or "=>" in line or ">>" in line for line in texts if ">" in line):
            texts = [re.sub(r"-+>|=>|>>", ">", line) for line in texts]
        if has_paths:
            _check_are_not_rows(texts, origin)
    return [split_path(re.sub(r"^(> |\\(?=#))", "", line)) for line in texts], None
