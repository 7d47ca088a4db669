"""JSON and JSON Lines; and records, from these or from YAML, as a table."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

from hiertool.errors import InputError
from hiertool.text.sheets import is_usual_title
from hiertool.text.tables import Column, Table
from hiertool.text.titles import is_field, words

SEVERAL = "[…]"  # the cell for a list, which is never a name
MAX_KEYS = 1000
PATH_KEYS = re.compile(r"(\w+ )?(path|lineage|hierarchy|breadcrumbs?)|answer")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key '{key}' is written twice in one object")
    return found


def parse_json(text: str, origin: str) -> Any:
    """One document, or a list of those that follow each other, as in JSON Lines. Numbers stay the text typed."""
    decoder = json.JSONDecoder(object_pairs_hook=_unique, parse_int=str, parse_float=str, parse_constant=str)
    documents, start, filled = [], 0, re.compile(r"\S")
    try:
        while match := filled.search(text, start):
            document, start = decoder.raw_decode(text, match.start())
            documents.append(document)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not valid JSON: {error}.") from None
    if not documents:
        raise InputError(f"{origin} is empty.")
    return documents[0] if len(documents) == 1 else documents


def is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def transposed(document: dict[str, Any]) -> list[dict[str, Any]] | None:
    """The records of a table that is stored by columns, or as a header and rows, as data frames are. Or None."""
    header, rows = document.get("columns"), document.get("data")
    if isinstance(header, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows):
        return [dict(zip(map(str, header), row)) for row in rows]
    columns = list(document.values())
    if len(columns) < 2 or not any(map(is_usual_title, document)):
        return None
    if is_records(columns) and all(list(column) == list(columns[0]) for column in columns):  # cells by row number
        columns = [list(column.values()) if "".join(column).isdecimal() else None for column in columns]
    elif not all(is_usual_title(key) or is_field(key) for key in document):  # the lists may be groups' classes
        return None
    if not all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return None
    if any(isinstance(cell, list | dict) for column in columns for cell in column):
        return None
    return [dict(zip(document, row)) for row in zip(*columns)]


def _cell(key: str, value: Any) -> str:
    is_names = isinstance(value, list) and all(isinstance(item, str) for item in value)
    if is_names and (len(value) < 2 or PATH_KEYS.fullmatch(words(key))):
        return " > ".join(item.strip().replace(">", r"\>") for item in value)
    return "" if value is None else str(value).lower() if isinstance(value, bool) else SEVERAL


def _columns(records: Sequence[dict[str, Any]], prefix: str, origin: str) -> list[Column]:
    keys = dict.fromkeys(chain.from_iterable(records))
    if len(keys) > MAX_KEYS:
        raise InputError(f"{origin}: its records have {len(keys):,} different keys. Records must share their keys.")
    columns = []
    for key in keys:
        values = [record.get(key) for record in records]
        if not prefix and dict in set(map(type, values)):
            columns += _columns([value if isinstance(value, dict) else {} for value in values], f"{key}.", origin)
        else:
            cells = [value.strip() if isinstance(value, str) else _cell(key, value) for value in values]
            columns.append(Column(prefix + key, cells))
    return columns


def from_records(records: Sequence[dict[str, Any]], origin: str) -> Table:
    """A column for each key; for each key of an object inside, one called `key.inner`."""
    columns = _columns(records, "", origin)
    for position, column in enumerate(columns):
        column.position = position
    return Table(origin, columns, range(1, len(records) + 1), "record")
