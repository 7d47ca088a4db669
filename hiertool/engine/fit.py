"""The one training loop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed, nn

from hiertool.engine.checkpoint import Checkpoint, Writer, snapshot
from hiertool.engine.feed import Feed
from hiertool.engine.kernels import fixed_shapes
from hiertool.engine.memory import memory_advice
from hiertool.engine.processes import Processes
from hiertool.engine.small_maps import quick_gradients
from hiertool.engine.step import Optimiser, Step
from hiertool.errors import HiertoolError

Record = dict[str, Any]
ALONE = Processes()


@dataclass(frozen=True)
class Plan:
    epochs: int
    batch_size: int  # over all processes
    seed: int
    optimiser: Optimiser
    row_at: Callable[[int], list[float]]  # for each step from 0: the learning rate, then the task's controls
    noise: int = 0  # uniform numbers for each image, passed to the task after the feed's arrays
    graph: bool = True


def steps_per_epoch(images: int, batch_size: int) -> int:
    return math.ceil(images / batch_size)


def one_cycle(step: int, steps: int, warm_share: float = 0.15) -> float:
    """The share of the peak learning rate: a straight rise, then a straight fall to nothing."""
    middle = (step + 0.5) / steps
    return min(middle / warm_share, (1 - middle) / (1 - warm_share))


def best_epoch(history: list[Record]) -> int:
    """The epoch with the highest `score`, the later of equals. With no scores, the last."""
    return max(history, key=lambda record: (record.get("score", 0), record["epoch"]))["epoch"]


def _train_epoch(
    step: Step, feed: Feed, plan: Plan, epoch: int, processes: Processes, advance: Callable[[int], None]
) -> float:
    """All chance comes from the seed and the epoch, so resuming needs no saved random state."""
    where = feed.device.where
    rng = np.random.default_rng([plan.seed, epoch])
    torch.manual_seed(int(rng.integers(2**62)) + processes.index)
    steps = steps_per_epoch(len(feed), plan.batch_size)
    # Every batch is full, the last filled from the start: shapes stay fixed, and BatchNorm never meets one image.
    size = max(min(plan.batch_size, len(feed)), 2 * processes.count)
    order = np.resize(rng.permutation(len(feed)), (steps, size))[:, processes.index :: processes.count]
    noise = torch.from_numpy(
        rng.random((steps, size, plan.noise), np.float32)[:, processes.index :: processes.count]
    ).to(where)
    rows = torch.tensor([plan.row_at((epoch - 1) * steps + index) for index in range(steps)], device=where)
    own = order.shape[1]
    total = torch.zeros((), device=where)
    step.task.train()
    for batch, batch_noise, row in zip(feed.batches(order.flatten(), own), noise, rows):
        total += step([*batch, batch_noise, row], share=own * processes.count / size)
        advance(1)
    if processes.count > 1:
        for buffer in step.task.buffers():  # so that every process validates the same model
            distributed.broadcast(buffer, 0)
    return sum(processes.gather(total.item())) / (steps * processes.count)


@memory_advice("--batch-size, --image-size or --train-stages")
def fit(
    task: nn.Module,
    feed: Feed,
    plan: Plan,
    *,
    validate: Callable[[], Record] = dict,
    resume_file: Path | None = None,
    processes: Processes = ALONE,
    advance: Callable[[int], None] = lambda steps: None,
    report: Callable[[list[Record]], None] = lambda history: None,
) -> list[Record]:
    """Train `task`, whose `forward(*arrays, noise, controls)` gives a batch's mean loss. Return a record an epoch.

    The task is left at its best epoch, by the `score` that `validate` gives.
    """
    feed.device.place(task)
    step = Step(task, plan.optimiser, feed.device, processes, graph=plan.graph)
    saved = processes.first(lambda: Checkpoint.read(resume_file))
    history, best = saved.history, saved.best
    if history:
        step.restore(saved.state)
        advance(len(history) * steps_per_epoch(len(feed), plan.batch_size))
    del saved
    with Writer() as writer, fixed_shapes(), quick_gradients(task, feed.device):
        for epoch in range(len(history) + 1, plan.epochs + 1):
            start = time.perf_counter()
            loss = _train_epoch(step, feed, plan, epoch, processes, advance)
            rate = len(feed) / (time.perf_counter() - start)
            if not math.isfinite(loss + torch.nn.utils.get_total_norm(step.parameters.values()).item()):
                raise HiertoolError(
                    f"Training diverged in epoch {epoch}. Start again with a lower learning rate (--lr)."
                )
            history.append({"epoch": epoch, "loss": loss, "images_per_second": round(rate, 1), **validate()})
            if "score" in history[-1] and best_epoch(history) == epoch:
                best = snapshot(task.state_dict())
            if resume_file and processes.index == 0 and epoch < plan.epochs:
                writer.write(Checkpoint(list(history), snapshot(step.state()), best), resume_file)
            report(history)
        writer.wait()
    if best:
        task.load_state_dict(best)
    task.eval().zero_grad(set_to_none=True)
    return history
