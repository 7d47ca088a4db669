"""Where the cache is, and keeping it within its bound. It holds a folder for each key, and shards in those."""

import os
import re
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from hiertool.errors import InputError

DEFAULT_LIMIT_GB = 20
SLACK = 0.01  # share of the bound that a process may add between trims
COMPILED = "compiled"  # a folder beside the entries, which torch.compile manages
ENTRY_NAME = re.compile(r"[a-z]+-[0-9a-f]{32}")
PARTIAL = ".partial"  # the suffix of a shard that is being written
ABANDONED_AFTER_SECONDS = 3600
_folder_to_untrimmed_bytes: dict[Path, int] = {}


def folder() -> Path:
    return Path(os.environ.get("HIERTOOL_CACHE") or "~/.cache/hiertool/cache").expanduser()


def limit_bytes() -> int:
    text = os.environ.get("HIERTOOL_CACHE_GB") or DEFAULT_LIMIT_GB
    try:
        return int(float(text) * 1e9)
    except (ValueError, OverflowError):
        raise InputError(f"HIERTOOL_CACHE_GB is '{text}'. Set it to a number of gigabytes.") from None


def shard_to_size() -> dict[Path, int]:
    """Bytes of each shard, least recently used first. Files that are not the cache's own are not listed."""
    found = []
    for shard in folder().glob("*-*/*"):
        with suppress(OSError):  # another process may be removing it
            if ENTRY_NAME.fullmatch(shard.parent.name):
                status = shard.stat()
                found.append((status.st_mtime, shard, status.st_size))
    return {shard: size for _, shard, size in sorted(found)}


def trim(limit: int, keep: Collection[Path] = ()) -> None:
    """Remove abandoned scratch files, and the least recently used shards until `limit` bytes remain."""
    sizes = shard_to_size()
    total = sum(sizes.values())
    for shard, size in sizes.items():
        with suppress(OSError):  # it has gone already, or on Windows is in use
            if shard.suffix == PARTIAL:
                is_due = time.time() - shard.stat().st_mtime > ABANDONED_AFTER_SECONDS
            else:
                is_due = total > limit and shard not in keep
            if is_due:
                shard.unlink()
                total -= size
                shard.parent.rmdir()  # only if that was its last shard


def trim_now_and_then(added: int, keep: Collection[Path]) -> None:
    """Trimming lists every shard, so doing it after each of a thousand small branches would take quadratic time."""
    limit = limit_bytes()
    untrimmed = _folder_to_untrimmed_bytes.get(folder(), limit) + added
    if untrimmed >= SLACK * limit:
        trim(limit, keep)
        untrimmed = 0
    _folder_to_untrimmed_bytes[folder()] = untrimmed


def clear() -> None:
    trim(-1)
    shutil.rmtree(folder() / COMPILED, ignore_errors=True)
