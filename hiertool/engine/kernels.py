"""Settings under which kernels run faster. Each is put back afterwards."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import ThreadpoolController

from hiertool import cache


@contextmanager
def compiler_cache() -> Iterator[None]:
    """Keep compiled kernels in hiertool's cache, which outlasts /tmp. The environment is put back afterwards."""
    before = dict(os.environ)
    # A folder that the user has named stays. Importing torch's compiler fills in a default, which is known by its name.
    if "torchinductor_" in os.environ.get("TORCHINDUCTOR_CACHE_DIR", "torchinductor_"):
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache.folder() / cache.COMPILED)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def numpy_on_one_thread() -> Iterator[None]:
    """For work that takes turns with torch. NumPy's threads spin after each product, on the cores that torch needs."""
    import scipy.linalg  # noqa: F401  (it has threads of its own, which can only be limited once it has loaded)

    # Only the copies that NumPy and SciPy bring with them, since any other may be torch's too.
    with ThreadpoolController().select(prefix="libscipy_openblas").limit(limits=1):
        yield


@contextmanager
def fixed_shapes() -> Iterator[None]:
    """Let cuDNN search for the fastest kernels, which pays only while every batch has one shape."""
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before
