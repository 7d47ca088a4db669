"""The cache: a row for each image under a key, in checked shards, bounded in size, and safe to share."""

from hiertool.cache.entries import Arrays, Produce, Rows, arrays, blob, has, key, rows
from hiertool.cache.place import COMPILED, clear, folder, limit_bytes, shard_to_size

__all__ = [
    "COMPILED",
    "Arrays",
    "Produce",
    "Rows",
    "arrays",
    "blob",
    "clear",
    "folder",
    "has",
    "key",
    "limit_bytes",
    "rows",
    "shard_to_size",
]
