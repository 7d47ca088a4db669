"""The processes of a job that `launch` or torchrun started."""

import atexit
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from typing import Any, TypeVar

import torch
from torch import distributed

from hiertool.engine.device import Device
from hiertool.engine.launch import MEETING_FILE
from hiertool.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")


def _leave() -> None:
    if not hasattr(sys, "last_value"):  # after a crash, an orderly exit would wait for peers that wait for this one
        distributed.destroy_process_group()


def _start_group(device: Device) -> None:
    # Imported later, this module's default arguments would keep the group alive for ever. The group's threads would
    # then outlive the interpreter, which can abort a process that has finished its work.
    import_module("torch.distributed.nn")
    # The others wait while one process decodes the images or trains a large branch.
    options: dict[str, Any] = {"backend": "gloo", "timeout": timedelta(hours=12)}
    if device.is_cuda:
        torch.cuda.set_device(device.where)  # NCCL sends objects through the current GPU
        if distributed.is_nccl_available():  # Windows has none
            options |= {"backend": "nccl", "device_id": device.where}
    if MEETING_FILE in os.environ:
        index, count = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        options |= {"store": distributed.FileStore(os.environ[MEETING_FILE], count), "rank": index, "world_size": count}
    distributed.init_process_group(**options)
    atexit.register(_leave)


@dataclass(frozen=True)
class Processes:
    """`Processes()` is one process on its own, and then nothing here communicates."""

    index: int = 0
    count: int = 1

    @classmethod
    def join(cls, device: Device) -> "Processes":
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls()
        if device.where.type == "mps":
            raise InputError("Several processes cannot share Apple's GPU. Use one process, or --device cpu.")
        sharing = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1
        if device.is_cuda and sharing and device.where.index != int(os.environ["LOCAL_RANK"]):
            raise InputError(f"Each process needs a GPU of its own, not --device {device.where}. Use --device cuda.")
        if not distributed.is_initialized():
            _start_group(device)
        return cls(distributed.get_rank(), distributed.get_world_size())

    def gather(self, own: Result) -> list[Result]:
        """Every process's value, in their order, in every process."""
        values: list[Any] = [own] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, own)
        return values

    def first(self, work: Callable[[], Result]) -> Result:
        """Do `work` in the first process alone. The others wait, and get its result."""
        results: list[Any] = [work() if self.index == 0 else None]
        if self.count > 1:
            distributed.broadcast_object_list(results)  # gathering would set aside room for a copy from each
            distributed.barrier()
        return results[0]

    def divide(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Do `work` on each item in one process only. All get all the results, in order."""
        shares = self.gather([work(item) for item in items[self.index :: self.count]])
        return [shares[index % self.count][index // self.count] for index in range(len(items))]
