"""CSV and TSV tables, to and from spreadsheets."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hiertool.console import notice
from hiertool.errors import InputError, nearest

DELIMITERS = ",;\t|"
NOT_A_RANK = re.compile(
    r"|#|no\.?|index|unnamed: \d+|(.*[ _])?id|notes?|comments?|remarks?|description|count|url|date|time|price|"
    r"(common|vernacular)[ _]?name|author(ity|ship)?|photographer|licen[cs]e|lat(itude)?|lon(gitude)?|width|height"
)
LINNAEAN = (
    *("domain", "kingdom", "phylum", "class", "order", "suborder"),
    *("family", "subfamily", "tribe", "genus", "species", "subspecies"),
)
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
MANIFEST_COLUMNS = ("path", "split")
PLACEHOLDERS = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "-", "?"}
NAME_THE_RANKS = "name the ranks with `tree build --ranks` and pass the result as --tree"
Row = dict[str, Any]
Line = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    """`rows` pairs each line number with its stripped cells, one for each column of `header`."""

    origin: str
    header: list[str]
    rows: list[Line]

    def column(self, *names: str) -> int | None:
        folded = [title.casefold() for title in self.header]
        return next((folded.index(name.casefold()) for name in names if name.casefold() in folded), None)

    def rank_columns(self, ranks: Sequence[str] = (), taken: Sequence[int | None] = ()) -> list[int]:
        """The columns named in `ranks`; without it, all that are not `taken` and are not ids or notes."""
        for rank in ranks:
            if self.column(rank) is None:
                raise InputError(f"{self.origin} has no column '{rank}'. Nearest: {nearest(rank, self.header)}.")
        if ranks:
            return [column for column in map(self.column, ranks) if column is not None]
        free = [column for column in range(len(self.header)) if column not in taken]
        columns = [column for column in free if not NOT_A_RANK.fullmatch(self.header[column].casefold())]
        if skipped := [self.header[column] for column in free if column not in columns and self.header[column]]:
            notice(f"{self.origin}: not taken as ranks: {', '.join(skipped)}")
        for line, cells in self.rows:
            if columns and any(cells[c] and not self.header[c] for c in free if c > columns[0]):
                raise InputError(f"{self.origin}, line {line}: a cell has no column title. Name its column.")
        titles = [self.header[column].casefold() for column in columns]
        if set(titles) <= set(LINNAEAN):  # these have an order of their own
            return [column for _, column in sorted(zip(map(LINNAEAN.index, titles), columns))]
        return columns

    def rank_paths(self, columns: Sequence[int]) -> list[tuple[str, ...]]:
        """Each row's names, coarse to fine. A row may stop early, but may not skip a rank."""
        paths = []
        for line, cells in self.rows:
            names = [cells[column] for column in columns]
            while names and not names[-1]:
                names.pop()
            if not names or "" in names:
                rank = self.header[columns[names.index("") if names else 0]]
                titles = ", ".join(self.header[column] for column in columns)
                raise InputError(
                    f"{self.origin}, line {line}: '{rank}' is empty, but only a row's last ranks may be. Fill merged "
                    f"cells down, or write a name such as 'unplaced'. If the ranks, coarse to fine, are not {titles}, "
                    f"{NAME_THE_RANKS}."
                )
            paths.append(tuple(names))
        parents = Counter(path[-1] for path in set(paths) if path[-1] in PLACEHOLDERS)
        if repeated := [name for name, count in parents.items() if count > 1]:
            raise InputError(f"{self.origin}: '{repeated[0]}' looks like a missing rank, not a name. Leave it empty.")
        return paths


def check_coarse_to_fine(paths: Sequence[tuple[str, ...]], titles: Sequence[str]) -> None:
    """Refuse columns that were taken as ranks, but where one has fewer names than the one before it."""
    for rank in range(1, len(titles)):
        pairs = {path[rank - 1 : rank + 1] for path in paths if len(path) > rank}
        coarse, fine = {pair[0] for pair in pairs}, {pair[1] for pair in pairs}
        is_above = max(2, len(fine)) < len(coarse) == len(pairs)
        cuts_across = max(4, 2 * len(fine)) <= len(coarse)  # as a shop or a camera does
        if (is_above or cuts_across) and all(len(path) > rank for path in paths):
            raise InputError(
                f"Column '{titles[rank]}' is coarser than '{titles[rank - 1]}' before it, but ranks go coarse to fine. "
                f"Remove or reorder columns, or {NAME_THE_RANKS}."
            )


def _split(text: str, delimiter: str, origin: str) -> list[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{origin}, line {reader.line_num}: {error}. Look for a quote that is not closed.") from None
    return [(line, cells) for line, cells in rows if any(cells)]


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _is_title(row: Line, following: Line) -> bool:
    """One cell, or a short row that an empty one sets apart."""
    return _filled(row[1]) == 1 or (following[0] > row[0] + 1 and len(row[1]) < _filled(following[1]))


def parse(text: str, origin: str) -> Table:
    """Read a table. Title lines and `#` comments above the header, and empty rows, are passed over."""
    text = re.sub(r"\A(?:(?:sep=.|# .*|)\n)+", lambda match: "\n" * match[0].count("\n"), text)
    sample = text[:20_000]

    def evenness(delimiter: str) -> int:
        widths = Counter(len(cells) for _, cells in _split(sample, delimiter, origin) if len(cells) > 1)
        return max(widths.values(), default=0)

    rows = _split(text, max(DELIMITERS, key=evenness), origin)
    start = next((index for index in range(len(rows) - 1) if not _is_title(*rows[index : index + 2])), 0)
    if len(rows) < start + 2:
        raise InputError(f"{origin} needs a header row and at least one row below it.")
    line, header = rows[start]
    if twice := [title for title, count in Counter(map(str.casefold, header)).items() if title and count > 1]:
        raise InputError(f"{origin}, line {line}: the header has two columns called '{twice[0]}'. Rename one.")
    body = []
    for number, cells in rows[start + 1 :]:
        if any(cells[len(header) :]):
            raise InputError(
                f"{origin}, line {number} has more cells than the header on line {line}. "
                "Remove any lines above the header, and put names that hold the separator in quotes."
            )
        if any("\n" in cell and not NOT_A_RANK.fullmatch(title.casefold()) for title, cell in zip(header, cells)):
            raise InputError(
                f"{origin}, line {number}: a cell holds a line break. Look for a quote that is not closed."
            )
        if cells != header:  # files that were joined end to end repeat it
            body.append((number, (cells + [""] * len(header))[: len(header)]))
    return Table(origin, header, body)


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    is_formula = isinstance(value, str) and value.startswith(FORMULA_STARTS)
    return f"'{value}" if is_formula else value


def csv_lines(rows: Iterable[Mapping[str, object]]) -> Iterator[str]:
    """A header from the first row's keys, then a line for each row. Text never opens as a formula in a spreadsheet."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    for number, row in enumerate(rows):
        writer.writerows([map(_cell, row)] * (number == 0) + [map(_cell, row.values())])
        yield buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()
