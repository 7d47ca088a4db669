"""A whole step as one CUDA graph, which is used only if it trains as the eager step does."""

from collections.abc import Callable

import torch
from torch import Tensor

from hiertool.engine.checkpoint import snapshot
from hiertool.engine.step import Step

WARM_UP_STEPS = 3
TOLERANCE = 0.05  # share of what the trial steps change; a wrong rate, batch or dropout mask changes far more
NOISE_MARGIN = 4  # times the gap between two eager runs, since a GPU adds up in no fixed order

Outcome = dict[str, Tensor]


class Replay:
    """Does what `step` does, for inputs shaped like `example`. Each call overwrites the loss that the last one gave."""

    def __init__(self, step: Step, example: list[Tensor], stream: torch.cuda.Stream) -> None:
        self.inputs = [tensor.clone() for tensor in example]
        self.graph = torch.cuda.CUDAGraph()
        step.module.zero_grad()
        # Without `stream`, torch uses one that belongs to the first GPU on which this process ever captured.
        # The error mode lets other threads, such as a feed's, go on using the GPU.
        with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
            self.loss = step(self.inputs)

    def __call__(self, inputs: list[Tensor]) -> Tensor:
        for own, given in zip(self.inputs, inputs):
            own.copy_(given)
        self.graph.replay()
        return self.loss


def _flat(tensors: list[Tensor]) -> Tensor:
    return torch.cat([torch.zeros(1), *(tensor.detach().cpu().flatten().float() for tensor in tensors)])


def _watched(step: Step) -> Outcome:
    statistics = [buffer for buffer in step.module.buffers() if buffer.is_floating_point()]
    return {
        "weights": _flat(list(step.parameters.values())),
        "gradients": _flat(step.updater.momenta),
        "statistics": _flat(statistics).nan_to_num(),  # a constant mask may hold infinities
    }


def _outcome(
    run: Callable[[list[Tensor]], Tensor], step: Step, start: dict[str, Tensor], trials: list[list[Tensor]]
) -> Outcome:
    """The trials' losses, and what they change. Every call draws the same random numbers, so the same dropout."""
    step.restore(start)
    before = _watched(step)
    step.device.seed(0)
    losses = [run(inputs).clone() for inputs in trials]
    changes = {kind: values - before[kind] for kind, values in _watched(step).items()}
    return {"losses": _flat(losses)} | changes


def _warm_up(step: Step, example: list[Tensor]) -> None:
    for _ in range(WARM_UP_STEPS):
        step(example)
    # A step that reads from the device cannot be captured. Find out now: a failed capture is hard to undo.
    mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        step(example)
    finally:
        torch.cuda.set_sync_debug_mode(mode)


def checked_replay(step: Step, trials: list[list[Tensor]]) -> Replay:
    """Capture the step on the first of `trials`, which differ in batch and settings, and try it on them all.

    Raise RuntimeError if it cannot be captured, or differs. Either way the trials change the step and the seed.
    """
    # Laid out as the graph's own copies will be, so that a compiled module finds nothing new in the capture.
    trials = [[tensor.clone() for tensor in inputs] for inputs in trials]
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            _warm_up(step, trials[0])
            # The eager steps come first, because the graph keeps its memory for itself.
            start = snapshot(step.state())
            expected, again = (_outcome(step, step, start, trials) for _ in range(2))
            replay = Replay(step, trials[0], side)
    finally:
        torch.cuda.set_stream(main)  # a failed capture does not
        torch.cuda.synchronize()
    for kind, found in _outcome(replay, step, start, trials).items():
        allowed = TOLERANCE * expected[kind].norm() + NOISE_MARGIN * (again[kind] - expected[kind]).norm()
        if not (found - expected[kind]).norm() <= allowed:
            raise RuntimeError(f"a replayed step gave other {kind} than an eager one")
    return replay
