"""YAML in which every scalar stays the text that was typed.

PyYAML's own loader reads `no` as False and `010` as 8, drops a repeated key, and expands aliases without bound,
so this builds the document from its parser's events instead.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from hiertool.errors import InputError

MAX_NESTING = 150
MAX_VALUES = 3_000_000  # after expanding aliases
NULLS = {"", "~", "null", "Null", "NULL"}
LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
STRAY_SPACE = re.compile(r"(?:^|[:-]| )\xa0")  # where a space was meant as syntax, YAML takes this as part of a name
RETYPE_SPACE = "has a non-breaking space, as pasted from a web page. Type a plain one, or put the name in quotes"


class Folded(str):
    """Text that was typed on several lines with no quotes, which YAML joins with spaces."""


@dataclass(slots=True)
class _Collection:
    value: Any
    anchor: str | None = None
    size: int = 1
    key: str | None = None  # in a mapping: the key that waits for its value
    key_to_line: dict[str, int] = field(default_factory=dict)

    def add(self, value: Any, size: int, line: int) -> None:
        self.size += size
        if self.size > MAX_VALUES:
            raise ValueError(f"it expands to more than {MAX_VALUES:,} values. Write it out without aliases")
        if isinstance(self.value, list):
            self.value.append(value)
        elif self.key is not None:
            self.value[self.key], self.key = value, None
        elif not isinstance(value, str):
            raise ValueError("a key must be a name. Put names with brackets or braces in quotes")
        elif value in self.key_to_line:
            raise ValueError(f"'{value}' is written twice, on lines {self.key_to_line[value]} and {line}. Keep one")
        else:
            self.key, self.key_to_line[value] = value, line


def _build(text: str) -> list[Any]:
    stack = [_Collection([])]
    anchors: dict[str | None, tuple[Any, int]] = {}
    for event in yaml.parse(text, LOADER):
        line = event.start_mark.line + 1  # type: ignore[union-attr]
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            plain, is_value = not event.style, stack[-1].key is not None
            if event.tag:
                raise ValueError(f"line {line} has the YAML tag {event.tag}. Put a name that starts with ! in quotes")
            if plain and event.value == "<<":
                raise ValueError(f"line {line} has a merge key (<<). Write the entries out")
            if plain and STRAY_SPACE.search(event.value):
                raise ValueError(f"line {line} {RETYPE_SPACE}")
            value = None if plain and event.value in (NULLS if is_value else {""}) else event.value
            if plain and value and event.end_mark.line >= line:  # type: ignore[union-attr]
                value = Folded(value)
            size, anchor = 1, event.anchor
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(stack) > MAX_NESTING:
                raise ValueError(f"line {line} is nested more than {MAX_NESTING} deep")
            stack.append(_Collection({} if isinstance(event, yaml.MappingStartEvent) else [], event.anchor))
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            closed = stack.pop()
            value, size, anchor = closed.value, closed.size, closed.anchor
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise ValueError(f"the alias *{event.anchor} on line {line} is undefined or contains itself (a cycle)")
            (value, size), anchor = anchors[event.anchor], None
        else:
            continue
        anchors[anchor] = value, size
        stack[-1].add(value, size, line)
    return [document for document in stack[0].value if document is not None]


def parse(text: str, origin: str) -> Any:
    """Dicts, lists, strings, and None for an empty value."""
    try:
        documents = _build(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        typed = "".join(text.split("\n")[line : line + 1])
        hint = " Indent with spaces, not tabs." if "\t" in typed else f" It {RETYPE_SPACE}." if "\xa0" in typed else ""
        raise InputError(f"{origin} is not valid YAML: {error.problem}, on line {line + 1}.{hint}") from None
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{origin}: {error}.") from None
    if len(documents) != 1:
        raise InputError(
            f"{origin} holds several YAML documents (---). Keep one." if documents else f"{origin} is empty."
        )
    return documents[0]
