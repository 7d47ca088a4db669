"""Running an ONNX model on the processor, without torch. This is the only module that loads ONNX Runtime."""

import math
import os
import platform
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

ONE_AT_A_TIME = "one_image_at_a_time"  # a metadata key: this model's rounding depends on its whole batch
VALUES_PER_CALL = 224 * 224 * 3  # more input than this falls out of a core's cache
MOST_SHARING_THREADS = 8  # one image has too little work for more
# Settings by which torch's libraries use fewer instructions than the processor has.
CAPS = ("ATEN_CPU_CAPABILITY", "ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS")


def thread_count() -> int:
    """The cores that this process may use, or fewer if OMP_NUM_THREADS says so."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(asked)) if asked.isdecimal() and int(asked) > 0 else cores


@cache
def _processor_name() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def processor_kind() -> str:
    """All that decides which runtime is the fastest here: the processor, its instruction sets, threads and caps."""
    extensions = np.show_config(mode="dicts").get("SIMD Extensions", {}).get("found", [])
    caps = [f"{name}={os.environ[name]}" for name in CAPS if os.environ.get(name)]
    return ", ".join([_processor_name(), *extensions, f"{thread_count()} threads", *caps])


def _onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # otherwise it reports to its maker as it loads
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for Windows, and for a program that had loaded it already
    return onnxruntime


class Session:
    """A model whose inputs and outputs all have a row for each image. An image's result never depends on the others.

    Each thread takes whole images. That keeps its work in its own core's cache, and no thread waits for another.
    With `few`, the threads share each image instead, which answers for a single one sooner.
    """

    def __init__(self, model: bytes | Path, *, few: bool = False) -> None:
        onnxruntime = _onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = min(thread_count(), MOST_SHARING_THREADS) if few else 1
        options.add_session_config_entry("session.force_spinning_stop", "1")  # between calls, leave the cores to others
        options.log_severity_level = 4  # errors are raised, so they need not be printed too
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self.input_names = [found.name for found in self._session.get_inputs()]
        self.output_names: list[str] = [found.name for found in self._session.get_outputs()]
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.threads = 1 if few else thread_count()

    def _rows_per_call(self, first_input: np.ndarray) -> int:
        if ONE_AT_A_TIME in self.metadata:
            return 1
        fitting = VALUES_PER_CALL // math.prod(first_input.shape[1:])
        return max(1, min(fitting, math.ceil(len(first_input) / self.threads)))

    def __call__(self, *inputs: np.ndarray) -> list[np.ndarray]:
        step = self._rows_per_call(inputs[0])

        def run(start: int) -> list[np.ndarray]:
            rows = [np.ascontiguousarray(array[start : start + step]) for array in inputs]
            return self._session.run(None, dict(zip(self.input_names, rows)))

        with ThreadPoolExecutor(self.threads) as pool:
            results = list(pool.map(run, range(0, len(inputs[0]), step)))
        return [np.concatenate(parts) for parts in zip(*results)]
