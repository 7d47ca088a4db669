"""The cache: named arrays under a key, memory-mapped, bounded in size, and safe to share between processes.

An entry is built in `KEY.partial` under its lock and then renamed, so one that exists is whole.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from hiertool.errors import InputError

VERSION = 1  # raise it when the same key would come to mean other contents
DEFAULT_LIMIT_GB = 20
SLACK = 0.01  # share of the bound that a process may add between trims
COMPILED = "compiled"  # a folder beside the entries, which torch.compile manages
ENTRY_NAME = re.compile(r"[a-z]+-[0-9a-f]{32}(\.partial)?")
Arrays = dict[str, np.ndarray]
_folder_to_untrimmed_bytes: dict[Path, int] = {}


def folder() -> Path:
    return Path(os.environ.get("HIERTOOL_CACHE") or "~/.cache/hiertool/cache").expanduser()


def limit_bytes() -> int:
    text = os.environ.get("HIERTOOL_CACHE_GB") or DEFAULT_LIMIT_GB
    try:
        return int(float(text) * 1e9)
    except (ValueError, OverflowError):
        raise InputError(f"HIERTOOL_CACHE_GB is '{text}'. Set it to a number of gigabytes.") from None


def key(kind: str, *parts: Any) -> str:
    """Name an entry by everything that decides its contents: arrays, and values with a stable repr."""
    digest = hashlib.sha256(str(VERSION).encode())
    for part in parts:
        digest.update(np.ascontiguousarray(part).tobytes() if isinstance(part, np.ndarray) else ascii(part).encode())
        digest.update(b"\0")
    return f"{kind}-{digest.hexdigest()[:32]}"


def _lock(name: str) -> FileLock:
    return FileLock(folder() / "locks" / name.removesuffix(".partial"))


def _open(entry: Path) -> Arrays:
    arrays: Arrays = {}
    for number, (name, (dtype, shape)) in enumerate(json.loads((entry / "index.json").read_text()).items()):
        empty = 0 in shape
        arrays[name] = np.empty(shape, dtype) if empty else np.memmap(entry / str(number), dtype, "r", 0, tuple(shape))
    os.utime(entry)
    return arrays


def _build(entries: list[Path], chunks: Iterable[Iterable[Mapping[str, np.ndarray]]]) -> None:
    scratches = [entry.with_suffix(".partial") for entry in entries]
    indexes: list[dict[str, tuple[str, list[int]]]] = [{} for _ in entries]
    try:
        for scratch in scratches:
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
        for chunk in chunks:
            for scratch, index, arrays in zip(scratches, indexes, chunk):
                for number, (name, array) in enumerate(arrays.items()):
                    index.setdefault(name, (array.dtype.str, [0, *array.shape[1:]]))[1][0] += len(array)
                    # Plain writes: a full disk is then an error, where a writable memory map would be a crash.
                    with (scratch / str(number)).open("ab") as file:
                        file.write(np.ascontiguousarray(array).data)
        for scratch, index, entry in zip(scratches, indexes, entries):
            (scratch / "index.json").write_text(json.dumps(index))
            scratch.rename(entry)
    finally:
        for scratch in scratches:
            shutil.rmtree(scratch, ignore_errors=True)


def _trim_now_and_then(added: int, limit: int, keep: list[str]) -> None:
    """Trimming lists every entry, so doing it after each of a thousand small branches would take quadratic time."""
    untrimmed = _folder_to_untrimmed_bytes.get(folder(), limit) + added
    if is_due := untrimmed >= SLACK * limit:
        trim(limit, keep)
    _folder_to_untrimmed_bytes[folder()] = 0 if is_due else untrimmed


def fetch_all(
    keys: list[str], produce: Callable[[list[int]], Iterable[Iterable[Mapping[str, np.ndarray]]]]
) -> list[Arrays]:
    """The entries under `keys`, building the missing ones in one pass.

    `produce` gets the positions of the missing keys. It yields chunks of rows, each with arrays for every one of them.
    """
    (folder() / "locks").mkdir(parents=True, exist_ok=True)
    limit = limit_bytes()
    with ExitStack() as held:
        for name in sorted(set(keys)):  # one order for everyone, so no deadlock
            held.enter_context(_lock(name))
        missing = [i for i, name in enumerate(keys) if keys.index(name) == i and not (folder() / name).exists()]
        if missing:
            _build([folder() / keys[i] for i in missing], produce(missing))
        entries = [_open(folder() / name) for name in keys]
        if missing:
            _trim_now_and_then(sum(array.nbytes for i in missing for array in entries[i].values()), limit, keys)
        return entries


def fetch(name: str, produce: Callable[[], Iterable[Mapping[str, np.ndarray]]]) -> Arrays:
    """The entry under one key. If it is missing, `produce` yields its rows in chunks."""
    return fetch_all([name], lambda _: ([chunk] for chunk in produce()))[0]


def entry_to_size() -> dict[Path, int]:
    """Bytes of each entry, least recently used first. Files that are not the cache's own are not listed."""
    found = []
    for entry in folder().glob("*-*"):
        with suppress(OSError):  # another process may be removing it
            if ENTRY_NAME.fullmatch(entry.name):
                found.append((entry.stat().st_mtime, entry, sum(file.stat().st_size for file in entry.iterdir())))
    return {entry: size for _, entry, size in sorted(found)}


def drop(name: str) -> bool:
    """Remove an entry or a scratch folder, unless a command is building it. Arrays that are open stay readable."""
    entry = folder() / name
    with suppress(Timeout, OSError), _lock(name).acquire(blocking=False):
        scratch = entry.with_suffix(".partial")
        if scratch != entry:  # rename first, so that a kill leaves no half of an entry
            shutil.rmtree(scratch, ignore_errors=True)
            entry.rename(scratch)
        shutil.rmtree(scratch)
        return True
    return False


def trim(limit: int, keep: Iterable[str] = ()) -> None:
    """Remove abandoned scratch folders, and the least recently used entries until `limit` bytes remain."""
    sizes = entry_to_size()
    total = sum(sizes.values())
    for entry, size in sizes.items():
        if (total > limit or entry.suffix) and entry.stem not in keep and drop(entry.name):
            total -= size
