"""Starting one process for each device.

They meet through a file. torchrun's meeting point needs libuv, which torch for Windows lacks.
"""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from hiertool.errors import HiertoolError, InputError

PR_SET_PDEATHSIG = 1  # from linux/prctl.h
MEETING_FILE = "HIERTOOL_MEETING_FILE"  # the variable that tells a process where to meet the others
POLL_SECONDS = 0.05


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
    if device not in ("auto", "cuda") or any(f"cuda:{index}" not in names for index in range(devices)):
        raise InputError(
            f"--devices {devices} needs as many CUDA GPUs, from cuda:0 on, or --device cpu. "
            f"This machine can use: {', '.join(names)}."
        )
    return True


def _ending_with_parent() -> Callable[[], object] | None:
    """On Linux, a child that calls this is told when hiertool is killed. Else it would train on, and hold the run."""
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, PR_SET_PDEATHSIG, int(signal.SIGTERM))


def _environment(index: int, devices: int, meeting_file: Path) -> dict[str, str]:
    """What torchrun would set. A number of threads that the user has chosen stays."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    job = {"RANK": index, "LOCAL_RANK": index, "WORLD_SIZE": devices, "LOCAL_WORLD_SIZE": devices}
    variables = {"OMP_NUM_THREADS": max(1, cores // devices), **os.environ, **job, MEETING_FILE: meeting_file}
    return {name: str(value) for name, value in variables.items()}


def _wait(workers: list[subprocess.Popen[bytes]]) -> None:
    """Until all have finished, or one has failed: the others would wait for it."""
    while True:
        codes = [worker.poll() for worker in workers]
        for index, code in enumerate(codes):
            if code and code < 0:
                raise HiertoolError(f"Process {index} was ended by signal {-code}. Was the computer out of memory?")
        if any(codes):
            raise HiertoolError("A process failed; its message is above.")
        if None not in codes:
            return
        time.sleep(POLL_SECONDS)


def launch(devices: int, arguments: list[str]) -> None:
    """Run a hiertool command in a process for each device, and wait for them all."""
    workers: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryDirectory(prefix="hiertool-") as folder:
        try:
            for index in range(devices):
                worker = subprocess.Popen(
                    [sys.executable, "-m", "hiertool", *arguments],
                    env=_environment(index, devices, Path(folder, "meeting")),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    preexec_fn=_ending_with_parent(),
                    start_new_session=True,  # Ctrl-C is for this process, which then stops them
                )
                workers.append(worker)
            _wait(workers)
        finally:
            for worker in workers:
                worker.kill()  # safe at any moment, since every file is written whole or not at all
                worker.wait()
