"""Notices and progress. Both go to standard error, and only from the first process of a job."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

LOG_EVERY_SECONDS = 30
# Control characters, line breaks, and the surrogates that stand for a file name's undecodable bytes.
UNSHOWABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def _escape(match: re.Match[str]) -> str:
    if "\udc80" <= match[0] <= "\udcff":
        return f"\\x{ord(match[0]) - 0xDC00:x}"
    return ascii(match[0])[1:-1]


def visible(text: str) -> str:
    r"""Text that a terminal shows and never obeys: `\x1b` for an escape, `\xe9` for a byte that is not UTF-8."""
    return UNSHOWABLE.sub(_escape, text)


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def notice(message: str) -> None:
    if is_first_process():
        print(visible(message), file=sys.stderr, flush=True)


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield `advance(steps)`. A terminal gets a bar with the time left; a log gets a line now and then."""
    if sys.stderr.isatty() and is_first_process():
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

        columns = TextColumn(visible(title), markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(title, total=total)
            yield lambda steps: bar.advance(task, steps)
        return

    start = logged = time.monotonic()
    done = 0

    def advance(steps: int) -> None:
        nonlocal done, logged
        done += steps
        if (now := time.monotonic()) - logged > LOG_EVERY_SECONDS:
            logged = now
            notice(f"{title}: {done}/{total}, {timedelta(seconds=round((now - start) * (total / done - 1)))} left")

    yield advance
