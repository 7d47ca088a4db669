"""Spending time on faster kernels, where a run repays it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hiertool import cache


def compile_module(module: torch.nn.Module) -> None:
    """In place, so that no key is renamed. Where compiling fails, the module runs as it is."""
    # Kernels are worth keeping for longer than /tmp does. Importing torch has already filled in its own default.
    if "torchinductor_" in os.environ.get("TORCHINDUCTOR_CACHE_DIR", "torchinductor_"):
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache.folder() / cache.COMPILED)
    module.compile(dynamic=False)
    torch._dynamo.config.suppress_errors = True


@contextmanager
def fixed_shapes() -> Iterator[None]:
    """Let cuDNN search for the fastest kernels, which pays only while every batch has one shape."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before
