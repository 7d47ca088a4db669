"""Working through many files on several threads, in order."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

ITEMS_AHEAD = 256
Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(
    work: Callable[[Item], Result], items: Iterable[Item], chunk: int, threads: int | None = None
) -> Iterator[list[Result]]:
    """Results in order, `chunk` at a time, from threads that start at once and stay a bounded way ahead."""
    threads = threads or min(cores(), 16)
    pool, remaining = ThreadPoolExecutor(threads), iter(items)
    ahead: deque[Future[list[Result]]] = deque()

    def fill() -> None:
        while len(ahead) < max(2 * threads, ITEMS_AHEAD // chunk) and (batch := list(islice(remaining, chunk))):
            ahead.append(pool.submit(list, map(work, batch)))

    def results() -> Iterator[list[Result]]:
        try:
            while ahead:
                yield ahead.popleft().result()
                fill()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    fill()
    return results()
