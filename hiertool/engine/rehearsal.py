"""Trial steps before training, which settle how the real ones run: in how many parts, compiled or not, replayed or not.

They leave no trace in the weights, the optimiser or the random numbers.
"""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from hiertool.console import notice
from hiertool.engine.checkpoint import snapshot
from hiertool.engine.memory import is_out_of_memory
from hiertool.engine.processes import Processes
from hiertool.engine.replay import checked_replay
from hiertool.engine.step import Step

SPARE_BYTES = 2**28  # of the device's memory, left free for validation and for gaps between tensors
SMALLEST_PART = 2  # BatchNorm cannot train on one image

RunStep = Callable[[list[Tensor]], Tensor]


def _first_line(error: Exception) -> str:
    lines = [line for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    return lines[0][:200]


@contextmanager
def _quiet() -> Iterator[None]:
    """A failure gets one notice, where torch would log thousands of lines."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)


def _divide_until_it_fits(step: Step, inputs: list[Tensor], processes: Processes) -> None:
    images = len(inputs[0])
    most = max(1, images // SMALLEST_PART)
    while True:
        try:
            step(inputs)
            break
        except RuntimeError as error:
            if step.parts == most or not is_out_of_memory(error):
                raise
        step.parts = min(2 * step.parts, most)
    step.parts = min(max(processes.gather(step.parts)), most)  # the fullest device decides
    if step.parts > 1:
        has_norms = any(isinstance(m, nn.modules.batchnorm._BatchNorm) and m.training for m in step.module.modules())
        effect = "BatchNorm sees one part at a time, so the weights will differ" if has_norms else "the sum is the same"
        notice(f"A batch of {images} does not fit in the device's memory, so it runs in {step.parts} parts; {effect}")


def _compile(step: Step, inputs: list[Tensor]) -> None:
    notice("Compiling the model, which takes a while")
    try:
        with _quiet():
            step.forward = torch.compile(step.module, dynamic=False)  # type: ignore[assignment]
            step(inputs)  # the backward pass is compiled only when it first runs
    except Exception as error:  # the compiler's have no common class
        step.forward = step.module
        cause = getattr(error, "inner_exception", error)
        notice(f"The model could not be compiled, so it runs as it is ({_first_line(cause)})")


def _replayed_if_possible(step: Step, trials: list[list[Tensor]]) -> RunStep:
    try:
        with _quiet():
            return checked_replay(step, trials)
    except RuntimeError as error:
        notice(f"This model cannot run as a CUDA graph, so it trains eagerly, and slower ({_first_line(error)})")
        return step


def rehearse(step: Step, trials: list[list[Tensor]], processes: Processes, *, compiled: bool, graph: bool) -> RunStep:
    """Set `step` up, and give what training should call. `trials` are inputs that differ in batch and settings."""
    device, before = step.device, snapshot(step.state())
    spare_bytes = SPARE_BYTES
    if processes.count > 1:  # they exchange gradients through a second copy
        spare_bytes += sum(parameter.nbytes for parameter in step.parameters.values())
    spare = torch.empty(spare_bytes, dtype=torch.uint8, device=device.where)
    run: RunStep = step
    with device.keeping_random_state():
        step.module.train()
        if not device.is_cpu:  # which gives no warning: the system swaps, or ends the process
            _divide_until_it_fits(step, trials[0], processes)
        if compiled:
            _compile(step, trials[0])
        if graph and device.has_graphs and processes.count == 1:
            run = _replayed_if_possible(step, trials)
    del spare
    step.restore(before)
    return run
