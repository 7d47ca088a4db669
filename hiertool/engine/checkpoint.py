"""The state from which a stopped `fit` goes on, written while the next epoch trains."""

import json
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from hiertool import files
from hiertool.console import notice
from hiertool.engine.step import MODULE

BEST = "best/"
FIRST_FORMAT_MODULE = "task/"  # files with no checksum have this for MODULE


def snapshot(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Contiguous copies on the host: safetensors refuses channels-last and shared tensors."""
    return {name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format) for name, tensor in state.items()}


def _checksum(history: str, tensors: dict[str, Tensor]) -> str:
    total = zlib.crc32(history.encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), total)
        total = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, total)
    return str(total)


@dataclass
class Checkpoint:
    history: list[dict[str, Any]] = field(default_factory=list)
    state: dict[str, Tensor] = field(default_factory=dict)  # a step's
    best: dict[str, Tensor] = field(default_factory=dict)  # the module's, at the highest score so far

    @classmethod
    def read(cls, path: Path | None) -> "Checkpoint":
        """An empty one where there is no file, or a damaged one."""
        if path is None or not path.exists():
            return cls()
        try:
            return cls._parse(path)
        except (safetensors.SafetensorError, KeyError, ValueError):
            notice(f"{path} is damaged, so training starts again from epoch 1")
            return cls()

    @classmethod
    def _parse(cls, path: Path) -> "Checkpoint":
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            # Copies, so that the file is no longer mapped: Windows could not replace it.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        is_first_format = any(name.startswith(FIRST_FORMAT_MODULE) for name in tensors) and "checksum" not in metadata
        if not is_first_format and metadata["checksum"] != _checksum(metadata["history"], tensors):
            raise ValueError("wrong checksum")
        checkpoint = cls(json.loads(metadata["history"]))
        for name, tensor in tensors.items():
            if name.startswith(BEST):
                checkpoint.best[name.removeprefix(BEST)] = tensor
            elif name.startswith(FIRST_FORMAT_MODULE):
                checkpoint.state[MODULE + name.removeprefix(FIRST_FORMAT_MODULE)] = tensor
            else:
                checkpoint.state[name] = tensor
        return checkpoint

    def write(self, path: Path) -> None:
        tensors = self.state | {BEST + name: tensor for name, tensor in self.best.items()}
        history = json.dumps(self.history)
        metadata = {"history": history, "checksum": _checksum(history, tensors)}
        files.write(path, safetensors.torch.save(tensors, metadata))


class Writer(ThreadPoolExecutor):
    """Writes one checkpoint at a time in the background. A failure surfaces at the next `wait`."""

    def __init__(self) -> None:
        super().__init__(1)
        self.pending: Future[None] | None = None

    def wait(self) -> None:
        if self.pending:
            self.pending.result()

    def write(self, checkpoint: Checkpoint, path: Path) -> None:
        self.wait()
        self.pending = self.submit(checkpoint.write, path)
