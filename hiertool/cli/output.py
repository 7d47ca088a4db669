"""Results on standard output: a table for a terminal or in Markdown, JSON or CSV for a pipe."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any

import typer

from hiertool.cli.options import Format

Row = Mapping[str, Any]
SHARES = (
    "accuracy",
    "probability",
    "confidence",
    "doubt",
    "precision",
    "recall",
    "f1",
    "share",
    "unknown",
    "unfamiliar",
    "familiarity",
    "at_parent",
    "consistency",
    "_sd",
)
SIGNED_SHARES = ("change", "difference", "low", "high")
PIPE_WIDTH = 200
MARKDOWN_MARKS = re.compile(r"[\\|*`~$&<\[\]]|(?<![^\W_])_|_(?![^\W_])")  # an underscore inside a word is plain
_is_markdown = ContextVar("is_markdown", default=False)


def write(pieces: Iterable[str]) -> None:
    """Write as the pieces come. A reader that has seen enough (`| head`) ends the command quietly."""
    try:
        for piece in pieces:
            sys.stdout.write(piece)
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit from None


def cell(key: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:+.2%}" if key in SIGNED_SHARES else f"{value:.2%}" if key.endswith(SHARES) else f"{value:.4g}"
    if isinstance(value, list):
        return ", ".join(cell(key, item) for item in value)
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))  # no escape codes from a file's name


def width() -> int:
    """The columns that a table has. A pipe gets many, and Markdown has no limit."""
    return sys.maxsize if _is_markdown.get() else shutil.get_terminal_size((PIPE_WIDTH, 0)).columns


def _markdown(titles: list[str], numeric: list[bool], lines: list[list[str]], title: str | None) -> str:
    def escaped(text: str) -> str:
        return MARKDOWN_MARKS.sub(r"\\\g<0>", text)

    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(map(escaped, cells)) + " |\n"

    heading = f"**{escaped(title)}**\n\n" if title else ""
    rule = line("---:" if is_numeric else "---" for is_numeric in numeric)
    return heading + line(titles) + rule + "".join(map(line, lines)) + "\n"


def table(rows: Iterable[Row], title: str | None = None, *, header: bool = True) -> None:
    """Columns that are empty in every row are left out."""
    if not (rows := list(rows)):
        return
    keys = [key for key in rows[0] if any(row.get(key) is not None for row in rows)]
    titles = [cell("", key.replace("_", " ")) if header else "" for key in keys]
    numeric = [any(type(row.get(key)) in (int, float) for row in rows) for key in keys]
    lines = [[cell(key, row.get(key)) for key in keys] for row in rows]
    if _is_markdown.get():
        write([_markdown(titles, numeric, lines, title)])
        return

    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    shown = Table(
        title=title and Text(title, "bold"),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        show_header=header,
        collapse_padding=True,
        pad_edge=False,
    )
    for name, is_numeric in zip(titles, numeric):
        shown.add_column(Text(name), justify="right" if is_numeric else "left", overflow="fold")
    for line in lines:
        shown.add_row(*map(Text, line))
    console = Console(width=width())
    with console.capture() as captured:
        console.print(shown)
    write([captured.get()])


def _show(view: Callable[[Any], None], values: Any, format: Format) -> None:
    """Call a view, whose tables come out in this format."""
    before = _is_markdown.set(format == "markdown")
    try:
        view(values)
    finally:
        _is_markdown.reset(before)


def pairs(values: Row, title: str | None = None) -> None:
    table(
        ({"name": key.replace("_", " "), "value": cell(key, value)} for key, value in values.items()),
        title,
        header=False,
    )


def chosen(format: Format | None, piped: Format) -> Format:
    return format or ("table" if sys.stdout.isatty() else piped)


def _json(value: Any, indent: int | None = None) -> str:
    from hiertool.text.tables import json_text

    return json_text(value, indent) + "\n"


def _json_list(rows: Iterable[Row]) -> Iterable[str]:
    yield "["
    yield from (("," if number else "") + "\n" + _json(row)[:-1] for number, row in enumerate(rows))
    yield "\n]\n"


def rows(values: Iterable[Row], format: Format | None, show: Callable[[Any], None] = table) -> None:
    format = chosen(format, "csv")
    if format in ("table", "markdown"):
        _show(show, values, format)
    elif format == "csv":
        from hiertool.text.tables import csv_lines

        write(csv_lines(values))
    else:
        write(map(_json, values) if format == "jsonl" else _json_list(values))


def flattened(value: Any, name: str = "") -> dict[str, Any]:
    """Nested values as one row, with dotted names."""
    if not isinstance(value, dict | list):
        return {name: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for k, item in items for key, leaf in flattened(item, f"{name}.{k}" if name else str(k)).items()}


def summary(
    values: Row, format: Format | None, show: Callable[[Any], None] = pairs, csv_rows: Iterable[Row] | None = None
) -> None:
    format = chosen(format, "json")
    if format in ("table", "markdown"):
        _show(show, values, format)
    elif format == "csv":
        rows([flattened(values)] if csv_rows is None else csv_rows, format)
    else:
        write([_json(values, 2 if format == "json" else None)])
