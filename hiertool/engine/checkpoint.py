"""The state from which a stopped `fit` goes on, written while the next epoch trains."""

import json
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from hiertool import files

BEST = "best/"


def snapshot(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Contiguous copies on the host: safetensors refuses channels-last and shared tensors."""
    return {name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format) for name, tensor in state.items()}


@dataclass
class Checkpoint:
    history: list[dict[str, Any]] = field(default_factory=list)
    state: dict[str, Tensor] = field(default_factory=dict)
    best: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path | None) -> "Checkpoint":
        if path is None or not path.exists():
            return cls()
        with safetensors.safe_open(path, "pt") as file:
            checkpoint = cls(json.loads(file.metadata()["history"]))
            for name in file.keys():  # noqa: SIM118
                part = checkpoint.best if name.startswith(BEST) else checkpoint.state
                part[name.removeprefix(BEST)] = file.get_tensor(name).clone()
        return checkpoint

    def write(self, path: Path) -> None:
        tensors = self.state | {BEST + name: tensor for name, tensor in self.best.items()}
        files.write(path, safetensors.torch.save(tensors, {"history": json.dumps(self.history)}))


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
