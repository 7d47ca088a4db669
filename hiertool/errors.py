"""The errors that hiertool explains to its user."""

import difflib
from collections.abc import Iterable


class HiertoolError(Exception):
    """The work started and could not finish."""

    exit_code = 1


class InputError(HiertoolError):
    """Bad input. The message names the bad value and the remedy."""

    exit_code = 2


def nearest(name: str, valid: Iterable[str], count: int = 4) -> str:
    """The valid names that are most like `name`, ready for a message."""
    by_folded = {candidate.casefold(): candidate for candidate in valid}
    for cutoff in (0.6, 0.0):
        if matches := difflib.get_close_matches(name.casefold(), by_folded, count, cutoff):
            return ", ".join(by_folded[match] for match in matches)
    return "none"


def some(items: Iterable[object], count: int = 5) -> str:
    """The first few items, and how many more there are."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:count]) + (f" and {len(texts) - count} more" if len(texts) > count else "")
