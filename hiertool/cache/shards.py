"""A shard: one file of rows, each with the id that it belongs to and a checksum.

The file holds the rows, their ids, their checksums, a line of JSON with their type and shape, and a trailer.
"""

import json
import struct
import time
import uuid
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from hiertool.cache.place import PARTIAL

INDEX = np.dtype([("id", "<u8"), ("checksum", "<u4")])
TRAILER = struct.Struct("<QQI")  # the bytes of the index and of the JSON, and one checksum of both
FULL_BYTES, FULL_SECONDS = 2**29, 60  # a shard is then closed, so that a stopped command keeps most of its work
MAPPED_FROM_BYTES = 2**22  # a memory map holds a file open, so small shards are read instead


@dataclass(frozen=True)
class Shard:
    path: Path
    index: np.ndarray
    dtype: np.dtype
    shape: tuple[int, ...]

    @classmethod
    def open(cls, path: Path) -> "Shard | None":
        """None if the file is damaged or gone."""
        try:
            with path.open("rb") as file:
                end = file.seek(-TRAILER.size, 2)
                index_bytes, json_bytes, checksum = TRAILER.unpack(file.read())
                file.seek(end - index_bytes - json_bytes)
                footer = file.read(index_bytes + json_bytes)
            if zlib.crc32(footer) != checksum:
                return None
            dtype, shape = json.loads(footer[index_bytes:])
        except (OSError, ValueError, OverflowError):
            return None
        index = np.frombuffer(footer[:index_bytes], INDEX)
        return cls(path, index, np.dtype(dtype), (len(index), *shape))

    @cached_property
    def rows(self) -> np.ndarray:
        if self.path.stat().st_size < MAPPED_FROM_BYTES:
            return np.fromfile(self.path, self.dtype, int(np.prod(self.shape))).reshape(self.shape)
        return np.asarray(np.memmap(self.path, self.dtype, "r", shape=self.shape))

    def is_sound(self, places: np.ndarray) -> bool:
        """Whether the rows at these places are as they were written."""
        try:
            return _checksums(self.rows, places) == self.index["checksum"][places].tolist()
        except (OSError, ValueError):
            return False


def _checksums(rows: np.ndarray, places: np.ndarray) -> list[int]:
    return [zlib.crc32(rows[place : place + 1].data) for place in places.tolist()]


class ShardWriter:
    """Appends rows to shards in one folder. A shard gets its name only once it is whole."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.bytes = folder, 0
        self._begin()

    def _begin(self) -> None:
        self.scratch = self.folder / f"{uuid.uuid4().hex}{PARTIAL}"
        self.indexes: list[np.ndarray] = []
        self.began = time.monotonic()

    def add(self, ids: np.ndarray, rows: np.ndarray) -> None:
        if not len(ids):
            return
        rows = np.ascontiguousarray(rows)
        index = np.empty(len(ids), INDEX)
        index["id"], index["checksum"] = ids, _checksums(rows, np.arange(len(ids)))
        self.folder.mkdir(exist_ok=True)
        # Plain writes: a full disk is then an error, where a writable memory map would be a crash.
        with self.scratch.open("ab") as file:
            file.write(rows.data)
            size = file.tell()
        self.indexes.append(index)
        self.form = rows.dtype.str, rows.shape[1:]
        self.bytes += rows.nbytes
        if size >= FULL_BYTES or time.monotonic() - self.began >= FULL_SECONDS:
            self.close()

    def close(self) -> None:
        if not self.indexes:
            return
        index, form = np.concatenate(self.indexes).tobytes(), json.dumps(self.form).encode()
        with self.scratch.open("ab") as file:
            file.write(index + form + TRAILER.pack(len(index), len(form), zlib.crc32(index + form)))
        self.scratch.rename(self.scratch.with_suffix(""))
        self._begin()

    def discard(self) -> None:
        self.scratch.unlink(missing_ok=True)
