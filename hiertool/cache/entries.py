"""Finding rows in the cache by key and id, and computing those that it lacks."""

import errno
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from filelock import FileLock

from hiertool.cache import place
from hiertool.cache.shards import Shard, ShardWriter
from hiertool.console import notice
from hiertool.errors import InputError

VERSION = 2  # raise it when the same key would come to mean other contents
LARGE_ROW_BYTES = 2**14
Arrays = dict[str, np.ndarray]
# Given the positions of the missing ids, it yields some of those positions at a time, with their rows for every key.
Produce = Callable[[np.ndarray], Iterable[tuple[np.ndarray, Sequence[np.ndarray]]]]


def key(kind: str, *parts: object) -> str:
    """Name an entry by everything that decides its contents: arrays, and values with a stable repr."""
    assert kind.isalpha() and kind.islower(), "trimming knows the cache's own entries by the form of their names"
    digest = hashlib.sha256(str(VERSION).encode())
    for part in parts:
        digest.update(np.ascontiguousarray(part).tobytes() if isinstance(part, np.ndarray) else ascii(part).encode())
        digest.update(b"\0")
    return f"{kind}-{digest.hexdigest()[:32]}"


@dataclass(frozen=True)
class Rows:
    """A row for each id, read from the shards on demand. Index it with a slice or an array, like an ndarray."""

    shards: list[Shard]
    row_to_shard: np.ndarray  # -1 where the row could not be made
    row_to_place: np.ndarray

    def __len__(self) -> int:
        return len(self.row_to_shard)

    @property
    def found(self) -> np.ndarray:
        return self.row_to_shard >= 0

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.shards[0].shape[1:]) if self.shards else (len(self),)

    @property
    def dtype(self) -> np.dtype:
        return self.shards[0].dtype if self.shards else np.dtype(np.uint8)

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        numbers, places = self.row_to_shard[rows], self.row_to_place[rows]
        result = np.empty((len(places), *self.shape[1:]), self.dtype)
        result[numbers < 0] = 0
        is_large = result[:1].nbytes >= LARGE_ROW_BYTES
        for number in np.unique(numbers[numbers >= 0]):
            source, targets = self.shards[number].rows, np.flatnonzero(numbers == number)
            if is_large:  # one by one, which saves copying them twice
                for target in targets:
                    result[target] = source[places[target]]
            else:
                result[targets] = source[places[targets]]
        return result


def _find(name: str, ids: np.ndarray) -> Rows:
    """The sound rows that the cache holds. A damaged shard is removed."""
    distinct, inverse = np.unique(ids, return_inverse=True)
    shards: list[Shard] = []
    numbers, places = np.full(len(distinct), -1), np.zeros(len(distinct), np.int64)
    for path in sorted((place.folder() / name).glob("*")) if len(ids) else []:
        if path.suffix == place.PARTIAL:
            continue
        if shard := Shard.open(path):
            wanted = np.searchsorted(distinct, shard.index["id"]).clip(max=len(distinct) - 1)
            useful = np.flatnonzero((distinct[wanted] == shard.index["id"]) & (numbers[wanted] < 0))
            if not len(useful):
                continue
            if shard.is_sound(useful):
                numbers[wanted[useful]], places[wanted[useful]] = len(shards), useful
                shards.append(shard)
                with suppress(OSError):  # the mark of its last use
                    os.utime(path)
                continue
        with suppress(OSError):
            path.unlink()
            notice(f"A file in the cache was damaged, so its {name.partition('-')[0]} will be made again")
    return Rows(shards, numbers[inverse], places[inverse])


@contextmanager
def _building(names: Sequence[str], ids: np.ndarray) -> Iterator[None]:
    """Make commands that want the same rows take turns, so that the rows are computed once."""
    kind = names[0].partition("-")[0]
    lock = FileLock(place.folder() / "locks" / f"{kind}-{key(kind, *names, ids)[-3:]}")
    try:
        (place.folder() / "locks").mkdir(parents=True, exist_ok=True)
        held = lock.acquire()
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InputError(
            f"Cannot write to the cache in {place.folder()}: {error.strerror}. "
            "Set HIERTOOL_CACHE to a folder that you can write to."
        ) from None
    with held:
        yield


def _build(names: Sequence[str], ids: np.ndarray, known: list[Rows], produce: Produce) -> int:
    """Write the rows that `known` lacks. Return how many bytes that took."""
    have = [entry.found for entry in known]
    lacking = np.flatnonzero(~np.all(have, axis=0))
    _, firsts = np.unique(ids[lacking], return_index=True)
    writers = [ShardWriter(place.folder() / name) for name in names]
    try:
        for positions, outputs in produce(lacking[np.sort(firsts)]) if len(lacking) else ():
            for writer, found, output in zip(writers, have, outputs):
                new = ~found[positions]
                writer.add(ids[positions[new]], output if new.all() else output[new])
        for writer in writers:
            writer.close()
    finally:
        for writer in writers:
            writer.discard()
    return sum(writer.bytes for writer in writers)


def rows(names: Sequence[str], ids: np.ndarray, produce: Produce) -> list[Rows]:
    """For each key, a row for each id. Those that are missing are computed in one pass."""
    entries = [_find(name, ids) for name in names]
    if all(entry.found.all() for entry in entries):
        return entries
    with _building(names, ids):
        # Another command may have made them while this one waited.
        added = _build(names, ids, [_completed(name, ids, entry) for name, entry in zip(names, entries)], produce)
    entries = [_completed(name, ids, entry) for name, entry in zip(names, entries)]
    place.trim_now_and_then(added, {shard.path for entry in entries for shard in entry.shards})
    return entries


def _completed(name: str, ids: np.ndarray, known: Rows) -> Rows:
    """`known`, with any rows that have appeared since. Those already checked are not read again."""
    missing = ~known.found
    new = _find(name, ids[missing])
    numbers, places = known.row_to_shard.copy(), known.row_to_place.copy()
    numbers[missing] = np.where(new.found, new.row_to_shard + len(known.shards), -1)
    places[missing] = new.row_to_place
    return Rows(known.shards + new.shards, numbers, places)


def blob(name: str, produce: Callable[[], bytes]) -> bytes:
    """One value that belongs to no single image."""

    def as_row(positions: np.ndarray) -> list[tuple[np.ndarray, list[np.ndarray]]]:
        return [(positions, [np.frombuffer(produce(), np.uint8)[None]])]

    (entry,) = rows([name], np.ones(1, np.uint64), as_row)
    return entry.shards[0].rows[0].tobytes()


def arrays(name: str, produce: Callable[[], Arrays]) -> Arrays:
    return safetensors.numpy.load(blob(name, lambda: safetensors.numpy.save(produce())))


def has(name: str) -> bool:
    return any(path.suffix != place.PARTIAL for path in (place.folder() / name).glob("*"))
