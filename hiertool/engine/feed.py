"""Batches of rows from arrays: resident on the device when they fit, else streamed from their memory maps."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from hiertool.engine.arrays import to_tensor
from hiertool.engine.device import Device

RESIDENT_SHARE = 0.35  # of the free memory of a CUDA device
RESIDENT_BYTES = 2**28  # elsewhere; past it the system's page cache does the same job, and gives memory back
UPLOAD_BYTES = 2**26


def _upload(array: np.ndarray, rows: np.ndarray, where: torch.device) -> Tensor:
    resident = torch.empty((len(rows), *array.shape[1:]), dtype=to_tensor(array[:0]).dtype, device=where)
    chunk = max(1, UPLOAD_BYTES // max(1, array[:1].nbytes))
    for start in range(0, len(rows), chunk):
        resident[start : start + chunk] = to_tensor(array[rows[start : start + chunk]])
    return resident


class Feed:
    """The `rows` of parallel arrays, renumbered from 0. Resident and streamed batches hold the same values."""

    def __init__(self, arrays: Sequence[np.ndarray], device: Device, rows: np.ndarray | None = None) -> None:
        self.arrays, self.device = arrays, device
        self.rows = np.arange(len(arrays[0])) if rows is None else rows
        room = RESIDENT_SHARE * torch.cuda.mem_get_info(device.where)[0] if device.is_cuda else RESIDENT_BYTES
        fits = len(self.rows) * sum(array[:1].nbytes for array in arrays) <= room
        self.resident = [_upload(array, self.rows, device.where) for array in arrays] if fits else None

    def __len__(self) -> int:
        return len(self.rows)

    def batches(self, order: np.ndarray, size: int) -> Iterator[list[Tensor]]:
        """The rows in `order`, `size` at a time. The last batch may be smaller."""
        if not len(order):
            return
        if self.resident is not None:
            for index in torch.from_numpy(order).to(self.device.where).split(size):
                yield [tensor.index_select(0, index) for tensor in self.resident]
            return

        def read(start: int) -> list[Tensor]:
            tensors = [to_tensor(array[self.rows[order[start : start + size]]]) for array in self.arrays]
            return [tensor.pin_memory() for tensor in tensors] if self.device.is_cuda else tensors

        with ThreadPoolExecutor(1) as pool:
            ahead = pool.submit(read, 0)
            for start in range(size, len(order) + size, size):
                batch, ahead = ahead.result(), pool.submit(read, start)
                yield [tensor.to(self.device.where, non_blocking=self.device.is_cuda) for tensor in batch]
