"""The one table that CSV, workbooks and JSON records all become; and rows written as CSV or JSON."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from hiertool.console import notice, visible
from hiertool.errors import InputError, nearest, some
from hiertool.text.titles import words

ROLES = ("path", "label", "split", "group", "id", "parent", "name", "sheet")
FORMULA = re.compile(r"'*[=+\-@\t\r]")  # a cell that starts so is written with a ' before it, and read without
NUMBER = re.compile(r"[-+]?(\d[\d,]*\.?\d*|\.\d+)([eE][-+]?\d+)?%?")
MISSING = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "\\N", "-", "?"}
SAMPLED = 200
Row = dict[str, Any]


@dataclass(frozen=True)
class ByHand:
    """What --columns and --ranks say. An empty title means that no column has the role."""

    role_to_title: Mapping[str, str] = field(default_factory=dict)
    ranks: Sequence[str] = ()

    @classmethod
    def of(cls, columns: str | None, ranks: str | Sequence[str] | None) -> "ByHand":
        role_to_title = {}
        for pair in columns.split(",") if columns else []:
            role, equals, title = (part.strip() for part in pair.partition("="))
            if not equals or role not in ROLES or role in role_to_title:
                raise InputError(
                    f"--columns cannot take '{pair}'. Write ROLE=TITLE, as in path=file_name,label=species, "
                    f"with each of these once at most: {', '.join(ROLES)}."
                )
            role_to_title[role] = title
        titles = ranks.split(",") if isinstance(ranks, str) else ranks or ()
        return cls(role_to_title, [title.strip() for title in titles if title.strip()])

    @property
    def titles(self) -> list[str]:
        return [*(title for role, title in self.role_to_title.items() if title and role != "sheet"), *self.ranks]


@dataclass(eq=False)
class Column:
    title: str
    cells: list[str]  # without padding
    position: int = 0

    @cached_property
    def words(self) -> str:
        return words(self.title)

    @cached_property
    def names(self) -> list[str]:
        """The distinct cells that are not empty, in order."""
        return list(filter(None, dict.fromkeys(self.cells)))

    @cached_property
    def codes(self) -> np.ndarray:
        """Each cell's place among `names`, from 1; 0 where it is empty."""
        name_to_code = {name: code for code, name in enumerate(["", *self.names])}
        return np.fromiter(map(name_to_code.__getitem__, self.cells), np.int64, len(self.cells))

    @cached_property
    def sample(self) -> list[str]:
        """Filled cells, evenly spread."""
        filled = list(filter(None, self.cells))
        return filled[:: len(filled) // SAMPLED + 1]

    def share(self, test: Callable[[str], object]) -> float:
        """How many of the sampled cells that hold a value pass a test, from 0 to 1."""
        values = [cell for cell in self.sample if cell not in MISSING]
        return sum(bool(test(cell)) for cell in values) / max(1, len(values))

    @cached_property
    def is_numeric(self) -> bool:
        return self.share(NUMBER.fullmatch) == 1


@dataclass(frozen=True)
class Table:
    origin: str
    columns: list[Column]
    lines: Sequence[int]  # where each row stands in the file
    unit: str = "line"

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int) -> str:
        return f"{self.origin}, {self.unit} {self.lines[row]}"

    def find(self, title: str) -> Column | None:
        found = [column for column in self.columns if column.title.casefold() == title.casefold()]
        found = found or [column for column in self.columns if column.words and column.words == words(title)]
        if len(found) > 1:
            raise InputError(f"{self.origin}: the header has two columns called '{title}'. Rename one.")
        return found[0] if found else None

    def named(self, title: str) -> Column:
        if column := self.find(title):
            return column
        titles = [column.title for column in self.columns]
        raise InputError(f"{self.origin} has no column '{title}'. Nearest: {nearest(title, titles)}.")

    def given(self, by_hand: ByHand, role: str) -> Column | None:
        title = by_hand.role_to_title.get(role)
        return self.named(title) if title else None

    def has(self, by_hand: ByHand) -> bool:
        return all(map(self.find, by_hand.titles))

    def rows(self, kept: Sequence[int]) -> "Table":
        columns = [Column(c.title, [c.cells[row] for row in kept], c.position) for c in self.columns]
        return Table(self.origin, columns, [self.lines[row] for row in kept], self.unit)

    def report(self, role_to_columns: Mapping[str, Sequence[Column | None]]) -> None:
        """Say what each column became, unless the titles say it all."""
        roles = {role: [c for c in columns if c] for role, columns in role_to_columns.items() if any(columns)}
        used = [column for columns in roles.values() for column in columns]
        unused = [c.title or "(no title)" for c in self.columns if c not in used and (c.title or c.sample)]
        parts = [f"{role}: {', '.join(column.title for column in columns)}" for role, columns in roles.items()]
        if unused or [column.words for column in used] != list(roles):
            parts += [f"unused: {some(unused, 12)}"] if unused else []
            notice(f"Columns of {self.origin}. {'; '.join(parts)}")


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return visible(f"'{value}" if FORMULA.match(value) else value)
    return value


def csv_lines(rows: Iterable[Mapping[str, object]]) -> Iterator[str]:
    """A header from the first row's keys, then one line for each row. Text never acts as a formula or an escape."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    for number, row in enumerate(rows):
        if number == 0:
            writer.writerow(map(_cell, row))
        writer.writerow(map(_cell, row.values()))
        yield buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()


def json_text(value: Any, indent: int | None = None) -> str:
    """JSON that is valid UTF-8 with no raw control character. A file name's undecodable bytes become `\\xe9`."""
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    text = re.sub("[\x7f-\x9f\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)
    return re.sub("[\ud800-\udfff]", lambda match: "\\" + visible(match[0]), text)
