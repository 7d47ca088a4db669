"""From the rows of a CSV file or a workbook to a table: finding the header among titles, notes and totals."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from hiertool.console import notice
from hiertool.errors import InputError, some
from hiertool.files import IMAGE_SUFFIXES, PathLike, is_image
from hiertool.text import titles
from hiertool.text.tables import FORMULA, NUMBER, ByHand, Column, Table

DELIMITERS = ",;\t|"
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
HEAD_ROWS = 30  # the header is among these
CHUNK = 500
SPACED_PATH = re.compile(rf"\S+({'|'.join(map(re.escape, IMAGE_SUFFIXES))}) +\S.*", re.IGNORECASE)
RULE_OR_TYPE = re.compile(r"\[\w\]|:?-{3,}:?|")  # `[t]` and `[f]`, or Markdown's rule, under the header
CODE = re.compile(r"[0-9a-f-]{16,}|\S{0,3}\d{4,}", re.IGNORECASE)
TOTAL = re.compile(r"(grand )?total\b.*|\(?\d+ (rows?|records?)\b.*", re.IGNORECASE)
Line = tuple[int, list[str]]


def _filled(cells: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def is_usual_title(title: str) -> bool:
    patterns = (titles.PATH, titles.RANK, titles.NUMBERED_RANK, titles.PARENT, *titles.LEAF)
    return any(pattern.fullmatch(titles.words(title)) for pattern in patterns)


def _header_index(head: list[Line], wanted: Sequence[str]) -> int:
    """The row that has the `wanted` titles, or else the first that is no heading above a wider table."""
    rows = [_filled(cells) for _, cells in head]
    for index, row in enumerate(rows):
        if wanted and set(map(titles.words, wanted)) <= set(map(titles.words, row)) and len(row) > 1:
            return index
    start = 0
    for index in range(1, len(rows) - 1):
        row, above = rows[index], max(map(len, rows[:index]))
        if len(set(row)) < len(row) or any(map(is_image, row)) or all(map(NUMBER.fullmatch, row)):
            continue
        is_set_apart = head[index][0] > head[index - 1][0] + 1
        is_better = sum(map(is_usual_title, row)) > sum(map(is_usual_title, rows[start]))
        is_wider = len(row) > above
        is_under_heading = is_wider and not start and (above == 1 or is_set_apart)
        if is_under_heading or is_better and (is_wider or is_set_apart and index < 6):
            start = index
    return start


def _is_data(title: str, cells: list[str]) -> bool:
    """Whether the first cell of a column is of a kind with those below it, and so is no title."""
    below = _filled(cells[:200])
    if not title or not below or is_usual_title(title) and not is_image(title):
        return False
    if is_image(title) or title in below:
        return True
    for pattern in (NUMBER, CODE):
        starts = [bool(pattern.fullmatch(cell.split()[0])) for cell in [title, *below]]
        if starts[0] and 2 * sum(starts[1:]) > len(below):
            return True
    shapes = {re.sub(r"\d+", "0", cell) for cell in [title, *below]}
    return len(shapes) == 1 and len(below) > 1


def _columns(body: Iterator[Line], header: list[str], origin: str) -> tuple[list[list[str]], list[int]]:
    """The cells by column, and each row's line. A chunk at a time, so that a million rows are never held as rows."""
    width = len(header)
    columns: list[list[str]] = [[] for _ in header]
    lines: list[int] = []
    while chunk := list(islice(body, CHUNK)):
        rows = []
        for line, cells in chunk:
            if len(cells) != width:
                if cells[0].startswith("# "):
                    continue
                if _filled(cells[width:]):
                    raise InputError(
                        f"{origin}, line {line} has more cells than the header ({some(header, 8)}). Remove any lines "
                        "above the header, and put names that hold the separator in quotes."
                    )
                cells = (cells + [""] * width)[:width]
            if cells != header:  # files that were joined end to end repeat it
                rows.append(cells)
                lines.append(line)
        for column, values in zip(columns, zip(*rows)):
            column += map(str.strip, values)
    return columns, lines


def _without_footer(table: Table) -> Table:
    """Drop a total, or a note that an empty row sets apart from an unbroken table."""
    kept = len(table)
    for row in range(max(1, kept - 5), kept):
        rest = [_filled([column.cells[below] for column in table.columns]) for below in range(row, len(table))]
        is_total = TOTAL.fullmatch(rest[0][0]) and all(map(NUMBER.fullmatch, rest[0][1:]))
        is_set_apart = table.lines[row] - table.lines[row - 1] > 1 and table.lines[row - 1] - table.lines[0] < row
        is_note = is_set_apart and len(rest[0]) == 1
        if len(table.columns) > 1 and (is_total or is_note) and all(len(cells) == 1 for cells in rest[1:]):
            notice(f"{table.where(row)}: '{rest[0][0]}' is taken as a note under the table")
            return table.rows(range(row))
    return table


def table_of(rows: Iterable[Line], origin: str, by_hand: ByHand) -> Table:
    """A table from numbered rows. With no header, the columns go by their numbers, which the user must give."""
    filled = (row for row in rows if "".join(row[1]).strip())
    head = list(islice(filled, HEAD_ROWS))
    is_numbered = bool(by_hand.titles) and all(map(str.isdecimal, by_hand.titles))
    head = head[_header_index(head, [] if is_numbered else by_hand.titles) :]
    if len(head) > 2 and all(RULE_OR_TYPE.fullmatch(cell.strip()) for cell in head[1][1]):
        del head[1]
    if len(head) < 2:
        raise InputError(f"{origin} needs a header row and at least one row below it.")
    cells, lines = _columns(chain(head[1:], filled), head[0][1], origin)
    header = [" ".join(title.split()) for title in head[0][1]]
    usual = sum(map(is_usual_title, header))
    is_edge = len(header) == 2 and not usual and header[1] in cells[0]
    is_data = is_edge or any(map(_is_data, header, cells))
    if is_numbered and (is_data or not set(by_hand.titles) <= set(header)):
        if is_data or not usual:
            cells, lines = [[first, *column] for first, column in zip(header, cells)], [head[0][0], *lines]
        header = [str(number) for number in range(1, len(header) + 1)]
    elif is_data and len(header) == 1 and is_image(header[0]):
        raise InputError(f"{origin} lists files with no labels. Add a column of labels, or pass their folder.")
    elif is_data and not by_hand.titles and usual < 2:
        raise InputError(
            f"{origin} has no header: its first row ({some(header, 6)}) is data. Add a row that names the columns, "
            "or give them by number: --ranks 2,3, --columns parent=1,id=2 or --columns path=1,label=2."
        )
    if not lines:
        raise InputError(f"{origin} needs a header row and at least one row below it.")
    columns = [Column(title, column, position) for position, (title, column) in enumerate(zip(header, cells))]
    return _without_footer(Table(origin, columns, lines))


def _takes_in_rows(cells: list[str], delimiter: str, width: int) -> bool:
    """A note may have several lines, but not ones that look like the table's rows."""
    inner = [part for cell in cells for part in cell.split("\n")[1:]]
    whole = inner[:-1] or (inner if len(cells) != width else [])
    return width > 1 and bool(whole) and all(part.count(delimiter) >= width - 1 for part in whole)


def _split(text: str, delimiter: str, origin: str) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line, width = 1, 0
    try:
        for cells in reader:
            if reader.line_num > line and _takes_in_rows(cells, delimiter, width):
                raise csv.Error("a cell takes in the lines below it")
            yield line, cells
            line, width = reader.line_num + 1, len(cells) or width
    except csv.Error as error:
        raise InputError(f"{origin}, line {line}: {error}. Look for a quote that is not closed.") from None


def from_csv(text: str, origin: str, by_hand: ByHand) -> Table:
    """Cells may be separated by commas, semicolons, tabs or bars; and by spaces, in a list of files or of pairs."""
    text = re.sub(r"\A(?:(?:\"?sep=.\"?|# .*|)\n)+", lambda match: "\n" * match[0].count("\n"), text)
    sample = text[:20_000]

    def evenness(delimiter: str) -> tuple[int, int]:
        rows = csv.reader(io.StringIO(sample), delimiter=delimiter, skipinitialspace=True)
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    delimiter = max(DELIMITERS, key=evenness)
    is_spaced = len(by_hand.titles) > 1 or any(map(SPACED_PATH.fullmatch, sample.split("\n")[:2]))
    if delimiter not in sample and is_spaced:
        delimiter = " "
    table = table_of(_split(text, delimiter, origin), origin, by_hand)
    if re.search(r"'[=+\-@]", text):
        for column in table.columns:
            column.cells = [cell[1:] if cell[:1] == "'" and FORMULA.match(cell) else cell for cell in column.cells]
    return table


def _text(value: object) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _sheets(path: PathLike) -> dict[str, list[list[str]]]:
    """The rows of each visible sheet. A cell that is merged downwards stands in each of its rows."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    name_to_rows = {}
    try:
        with CalamineWorkbook.from_path(path) as book:
            for about in book.sheets_metadata:
                if about.visible == SheetVisibleEnum.Visible and about.typ == SheetTypeEnum.WorkSheet:
                    sheet = book.get_sheet_by_name(about.name, load_merged_cells=True)
                    rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
                    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
                        for row in rows[top + 1 : bottom + 1]:
                            row[left : left + 1] = rows[top][left : left + 1]
                    name_to_rows[about.name] = rows
    except (CalamineError, OSError) as error:
        raise InputError(f"Cannot read {path} as a workbook ({error}). Save it again, with no password.") from None
    return {name: rows for name, rows in name_to_rows.items() if len(rows) > 1}


def from_workbook(path: PathLike, by_hand: ByHand) -> Table:
    """The one sheet that holds a table, or the one that `--columns sheet=NAME` picks."""
    sheets = _sheets(path)
    names = list(sheets)
    if wanted := by_hand.role_to_title.get("sheet"):
        names = [name for name in names if name.casefold() == wanted.casefold()]
    elif len(names) > 1:
        heads = {name: [_filled(row) for row in rows[:HEAD_ROWS]] for name, rows in sheets.items()}
        wide = [name for name in names if sum(len(row) > 1 for row in heads[name]) > 1]
        names = [name for name in wide if any(map(is_usual_title, chain(*heads[name])))] or wide
    if len(names) != 1:
        raise InputError(
            f"{Path(path)} has these sheets with rows: {some(sheets, 8) or 'none'}. Pick one with --columns sheet=NAME."
        )
    origin = f"{path}" if len(sheets) == 1 else f"{path}, sheet '{names[0]}'"
    return table_of(enumerate(sheets[names[0]], 1), origin, by_hand)
