"""Starting one process for each device."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from hiertool.config.settings import Training
from hiertool.errors import HiertoolError, InputError

PR_SET_PDEATHSIG = 1  # from linux/prctl.h


def must_launch(settings: Training) -> bool:
    """Whether several processes are wanted, and this is not already one of them."""
    if settings.devices == 1 or "WORLD_SIZE" in os.environ:
        return False
    import torch

    gpus = torch.cuda.device_count()
    on_cpu = settings.device == "cpu" or (settings.device == "auto" and not gpus and not torch.mps.is_available())
    if not on_cpu and (gpus < settings.devices or settings.device not in ("auto", "cuda")):
        raise InputError(f"--devices {settings.devices} needs as many CUDA GPUs (there are {gpus}), or --device cpu.")
    return True


def _ending_with_parent() -> Callable[[], object] | None:
    """On Linux, a child that calls this is told when hiertool is killed. Else it would train on, and hold the run."""
    return partial(ctypes.CDLL(None).prctl, PR_SET_PDEATHSIG, int(signal.SIGTERM)) if sys.platform == "linux" else None


def launch(devices: int, arguments: list[str]) -> None:
    """Run a hiertool command under torchrun, and wait for it."""
    from hiertool.data.parallel import cores

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    environment = {"OMP_NUM_THREADS": str(max(1, cores() // devices))} | dict(os.environ)
    command = [*torchrun, f"--nproc-per-node={devices}", "-m", "hiertool", *arguments]
    quiet: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, preexec_fn=_ending_with_parent(), **quiet) as job:
        try:
            job.wait()
        finally:
            job.terminate()  # torchrun then stops its workers
    if job.returncode:
        raise HiertoolError("A process failed; its message is above.")
