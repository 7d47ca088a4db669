"""The one training loop."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from hiertool.console import notice
from hiertool.engine.checkpoint import Checkpoint, Writer, snapshot
from hiertool.engine.feed import Feed
from hiertool.engine.kernels import compiler_cache, fixed_shapes
from hiertool.engine.memory import memory_advice
from hiertool.engine.optimiser import Optimiser
from hiertool.engine.processes import Processes
from hiertool.engine.rehearsal import RunStep, rehearse
from hiertool.engine.step import Step
from hiertool.engine.workarounds import safe_gradients
from hiertool.errors import HiertoolError

Record = dict[str, Any]
ALONE = Processes()
CHECKPOINT_SECONDS = 2  # at least, between two: after a quicker epoch, writing one would be a large part of the work


@dataclass(frozen=True)
class Plan:
    epochs: int
    batch_size: int  # over all processes
    seed: int
    optimiser: Optimiser
    row_at: Callable[[int], list[float]]  # for each step from 0: the learning rate, then the module's controls
    noise: int = 0  # uniform numbers for each image, passed to the module after the feed's arrays
    graph: bool = True
    compile: bool = False


def steps_per_epoch(images: int, batch_size: int) -> int:
    return math.ceil(images / batch_size)


def one_cycle(step: int, steps: int, warm_share: float = 0.15) -> float:
    """The share of the peak learning rate: a straight rise, then a straight fall to nothing."""
    middle = (step + 0.5) / steps
    return min(middle / warm_share, (1 - middle) / (1 - warm_share))


def _top_scorer(history: list[Record]) -> Record:
    """The later of equals."""
    return max(history, key=lambda record: (record.get("score", 0), record["epoch"]))


def best_epoch(history: list[Record]) -> int:
    """The last, unless the highest `score` leads it by more than its `score_error`. A smaller lead is mostly luck."""
    top, last = _top_scorer(history), history[-1]
    lead = top.get("score", 0) - last.get("score", 0)
    return top["epoch"] if lead > top.get("score_error", 0) else last["epoch"]


def _batch_size(feed: Feed, plan: Plan, processes: Processes) -> int:
    """Over all processes. Each gets two images at least, because BatchNorm cannot train on one."""
    return max(min(plan.batch_size, len(feed)), 2 * processes.count)


def _draw(feed: Feed, plan: Plan, epoch: int, processes: Processes) -> tuple[int, np.ndarray, Tensor]:
    """An epoch's seed for torch, and this process's rows (steps, images) and noise (steps, images, plan.noise).

    All chance comes from the plan's seed and the epoch, so resuming needs no saved random state.
    """
    rng = np.random.default_rng([plan.seed, epoch])
    seed = int(rng.integers(2**62)) + processes.index
    shape = steps_per_epoch(len(feed), plan.batch_size), _batch_size(feed, plan, processes)
    order = np.resize(rng.permutation(len(feed)), shape)  # the last batch is filled from the first, to keep one shape
    noise = rng.random((*shape, plan.noise), np.float32)
    own = slice(processes.index, None, processes.count)
    return seed, order[:, own], torch.from_numpy(noise[:, own]).to(feed.device.where)


def _trials(feed: Feed, plan: Plan, processes: Processes) -> list[list[Tensor]]:
    """Inputs like those of the first step, and of one halfway through training."""
    steps = plan.epochs * steps_per_epoch(len(feed), plan.batch_size)
    trials = []
    for epoch, step in ((1, 0), (2, steps // 2)):
        _, order, noise = _draw(feed, plan, epoch, processes)
        settings = torch.tensor(plan.row_at(step), device=feed.device.where)
        trials.append([*feed.batch(order[0]), noise[0], settings])
    return trials


def _prepare(step: Step, feed: Feed, plan: Plan, processes: Processes) -> RunStep:
    size = _batch_size(feed, plan, processes)
    own_size = len(range(processes.index, size, processes.count))
    step.share = own_size * processes.count / size
    run: RunStep = step
    if plan.compile or not feed.device.is_cpu:
        run = rehearse(step, _trials(feed, plan, processes), processes, compiled=plan.compile, graph=plan.graph)
    if processes.count > 1:
        step.forward = DistributedDataParallel(step.forward)
    feed.settle()  # in the memory that the step has left
    return run


def _train_epoch(
    run: RunStep, feed: Feed, plan: Plan, epoch: int, processes: Processes, advance: Callable[[int], None]
) -> float:
    """Give the mean loss."""
    seed, order, noise = _draw(feed, plan, epoch, processes)
    feed.device.seed(seed)
    steps, own_size = order.shape
    rows = [plan.row_at((epoch - 1) * steps + index) for index in range(steps)]
    settings = torch.tensor(rows, device=feed.device.where)
    total = torch.zeros((), device=feed.device.where)
    for batch, batch_noise, batch_settings in zip(feed.batches(order.flatten(), own_size), noise, settings):
        total += run([*batch, batch_noise, batch_settings])
        advance(1)
    return sum(processes.gather(total.item())) / (steps * processes.count)


def _resume(step: Step, path: Path | None, processes: Processes) -> tuple[list[Record], dict[str, Tensor]]:
    """Put the step where the checkpoint left it. Give the history so far, and its top scorer's weights."""
    saved = processes.first(lambda: Checkpoint.read(path))
    if saved.history and not step.can_restore(saved.state):
        notice(f"{path} does not fit this model, so training starts again from epoch 1")
        return [], {}
    if saved.history:
        step.restore(saved.state)
    return saved.history, saved.best


@memory_advice(
    "Close other programs and go on with --resume, "
    "or start a new run with a lower --batch-size, --image-size or --train-stages."
)
def fit(
    module: nn.Module,
    feed: Feed,
    plan: Plan,
    *,
    validate: Callable[[], Record] = dict,
    resume_file: Path | None = None,
    processes: Processes = ALONE,
    advance: Callable[[int], None] = lambda steps: None,
    report: Callable[[list[Record]], None] = lambda history: None,
) -> list[Record]:
    """Train `module`, whose `forward(*arrays, noise, controls)` gives a batch's mean loss. Return a record an epoch.

    The module is left at its `best_epoch`, by the scores that `validate` gives.
    """
    device = feed.device
    device.place(module)
    step = Step(module, plan.optimiser, device)
    history, best = _resume(step, resume_file, processes)
    advance(len(history) * steps_per_epoch(len(feed), plan.batch_size))
    with ExitStack() as scope:
        for setting in (device.active(), device.keeping_random_state(), fixed_shapes(), safe_gradients(module, device)):
            scope.enter_context(setting)
        if plan.compile:
            scope.enter_context(compiler_cache())
        writer, next_checkpoint = scope.enter_context(Writer()), -math.inf
        run = _prepare(step, feed, plan, processes)
        for epoch in range(len(history) + 1, plan.epochs + 1):
            start = time.perf_counter()
            module.train()
            loss = _train_epoch(run, feed, plan, epoch, processes, advance)
            rate = len(feed) / (time.perf_counter() - start)
            if not math.isfinite(loss + torch.nn.utils.get_total_norm(step.parameters.values()).item()):
                raise HiertoolError(
                    f"Training diverged in epoch {epoch}. Start again with a lower learning rate (--lr)."
                )
            if processes.count > 1:
                for buffer in module.buffers():  # so that every process validates the same model
                    distributed.broadcast(buffer, 0)
            history.append({"epoch": epoch, "loss": loss, "images_per_second": round(rate, 1), **validate()})
            if step.parts > 1:
                history[-1]["batch_parts"] = step.parts
            if "score" in history[-1] and _top_scorer(history) is history[-1]:
                best = snapshot(module.state_dict())
            if resume_file and processes.index == 0 and epoch < plan.epochs and time.monotonic() >= next_checkpoint:
                writer.write(Checkpoint(list(history), snapshot(step.state()), best), resume_file)
                next_checkpoint = time.monotonic() + CHECKPOINT_SECONDS
            report(history)
        writer.wait()
    if best_epoch(history) < plan.epochs:
        module.load_state_dict(best)
    module.eval().zero_grad()
    return history
