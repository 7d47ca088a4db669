"""Batches of rows from arrays: streamed from the cache, or resident on the device if they are read often and fit."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from hiertool.engine.arrays import to_tensor
from hiertool.engine.device import Device

RESIDENT_SHARE = 0.5  # of the memory that a CUDA device has free once the work on it has taken its own
RESIDENT_BYTES = 2**28  # elsewhere; past it the system's page cache does the same job, and gives memory back
UPLOAD_BYTES = 2**26


class Source(Protocol):
    """What a feed needs of an array. The cache's rows offer no more."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


def _row_bytes(array: Source) -> int:
    return math.prod(array.shape[1:]) * np.dtype(array.dtype).itemsize


def _upload(array: Source, rows: np.ndarray, where: torch.device) -> Tensor:
    dtype = to_tensor(np.empty(0, array.dtype)).dtype
    resident = torch.empty((len(rows), *array.shape[1:]), dtype=dtype, device=where)
    chunk = max(1, UPLOAD_BYTES // max(1, _row_bytes(array)))
    for start in range(0, len(rows), chunk):
        resident[start : start + chunk] = to_tensor(array[rows[start : start + chunk]])
    return resident


class Feed:
    """The `rows` of parallel arrays, renumbered from 0. Resident and streamed batches hold the same values.

    A feed takes no memory at first, so that the model comes before the data, and one pass costs no copy of the whole.
    """

    def __init__(self, arrays: Sequence[Source], device: Device, rows: np.ndarray | None = None) -> None:
        self.arrays, self.device = arrays, device
        self.rows = np.arange(len(arrays[0])) if rows is None else rows
        self.resident: list[Tensor] | None = None
        self.passes = 0

    def __len__(self) -> int:
        return len(self.rows)

    def settle(self) -> None:
        """Become resident, if there is room. A second pass does this by itself."""
        if self.resident is not None:
            return
        device = self.device
        room = RESIDENT_SHARE * torch.cuda.mem_get_info(device.where)[0] if device.is_cuda else RESIDENT_BYTES
        if len(self) * sum(map(_row_bytes, self.arrays)) <= room:
            with suppress(torch.OutOfMemoryError):  # the process may be allowed less than the card has free
                self.resident = [_upload(array, self.rows, device.where) for array in self.arrays]

    def _read(self, order: np.ndarray) -> list[Tensor]:
        tensors = [to_tensor(array[self.rows[order]]) for array in self.arrays]
        return [tensor.pin_memory() for tensor in tensors] if self.device.is_cuda else tensors

    def _send(self, tensors: list[Tensor]) -> list[Tensor]:
        return [tensor.to(self.device.where, non_blocking=self.device.is_cuda) for tensor in tensors]

    def batch(self, order: np.ndarray) -> list[Tensor]:
        return self._send(self._read(order))

    def batches(self, order: np.ndarray, size: int) -> Iterator[list[Tensor]]:
        """The rows in `order`, `size` at a time. The last batch may be smaller."""
        if not len(order):
            return
        self.passes += 1
        if self.passes == 2:
            self.settle()
        if self.resident is not None:
            for index in torch.from_numpy(order).to(self.device.where).split(size):
                yield [tensor.index_select(0, index) for tensor in self.resident]
            return
        with ThreadPoolExecutor(1) as pool:  # one batch ahead, which hides a slow disk
            ahead = pool.submit(self._read, order[:size])
            for start in range(size, len(order), size):
                ready = ahead.result()
                ahead = pool.submit(self._read, order[start : start + size])
                yield self._send(ready)
            yield self._send(ahead.result())
