"""Starting one process for each device."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from functools import partial

from hiertool.errors import HiertoolError, InputError

PR_SET_PDEATHSIG = 1  # from linux/prctl.h


def must_launch(devices: int, device: str) -> bool:
    """Whether several processes are wanted, and this is not already one of them."""
    if devices == 1 or "WORLD_SIZE" in os.environ:
        return False
    if device == "cpu":
        return True
    from hiertool.engine.device import usable_devices

    names = usable_devices()
    if device == "auto" and names == ["cpu"]:
        return True
    gpus = [name for name in names if name.startswith("cuda")]
    if device not in ("auto", "cuda") or len(gpus) < devices:
        raise InputError(f"--devices {devices} needs as many CUDA GPUs (there are {len(gpus)}), or --device cpu.")
    return True


def _ending_with_parent() -> Callable[[], object] | None:
    """On Linux, a child that calls this is told when hiertool is killed. Else it would train on, and hold the run."""
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, PR_SET_PDEATHSIG, int(signal.SIGTERM))


def _environment(devices: int) -> dict[str, str]:
    """The user's own variables win over these."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    defaults = {"OMP_NUM_THREADS": str(max(1, cores // devices))}
    if sys.platform == "win32":
        defaults["USE_LIBUV"] = "0"  # torch for Windows is built without it
    return defaults | dict(os.environ)


def launch(devices: int, arguments: list[str]) -> None:
    """Run a hiertool command under torchrun, and wait for it."""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    with subprocess.Popen(
        [*torchrun, f"--nproc-per-node={devices}", "-m", "hiertool", *arguments],
        env=_environment(devices),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        preexec_fn=_ending_with_parent(),
    ) as job:
        try:
            job.wait()
        finally:
            job.terminate()  # torchrun then stops its workers
    if job.returncode:
        raise HiertoolError("A process failed; its message is above.")
