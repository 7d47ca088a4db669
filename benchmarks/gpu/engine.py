"""Two ways through `fit` that must give the same weights. Each function gives the gap between them."""

from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from torch import nn

from hiertool.engine import feed, rehearsal
from hiertool.engine.device import Device, choose
from hiertool.engine.fit import Plan, fit
from hiertool.engine.optimiser import Optimiser

TOLERANCE = 0.01  # share of what training changes
IMAGES = np.random.default_rng(0).normal(size=(192, 3, 8, 8)).astype(np.float32)
PLAN = Plan(3, 64, 0, Optimiser("sgd", 0.01), lambda step: [0.02 / (1 + step), 1.0, step / 9, 0.5])
ROOM_BYTES, IMAGE_BYTES = 7 * 2**26, 2**24  # a quarter of a batch fits with much to spare, and a half does not


class Small(nn.Module):
    """Smooth, so that rounding does not grow."""

    def __init__(self, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Tanh(), nn.Dropout(dropout), nn.Flatten(), nn.Linear(288, 3))

    def forward(self, x, noise, controls):
        return ((self.net(x) - x.amax((2, 3))).square().mean(0) * controls).sum()


class Hungry(Small):
    """Takes IMAGE_BYTES for each image. A CUDA device really runs out; elsewhere it is pretended."""

    def forward(self, x, noise, controls):
        if x.is_cuda:
            x.new_empty(len(x) * IMAGE_BYTES, dtype=torch.uint8)
        elif len(x) * IMAGE_BYTES > ROOM_BYTES:
            raise torch.OutOfMemoryError("out of memory")
        return super().forward(x, noise, controls)


def _device(name):
    return choose(SimpleNamespace(device=name, precision="fp32"))


def _weights(module):
    return torch.cat([parameter.detach().cpu().flatten() for parameter in module.parameters()])


def _trained(module, name, plan=PLAN, **options):
    fit(module, feed.Feed([IMAGES], _device(name)), plan, **options)
    return _weights(module)


def _gap(expected, found):
    return float((found - expected).norm() / (expected - _weights(Small())).norm())


def replayed(name):
    gaps = []
    for kind in ("sgd", "adamw", "muon"):
        plans = [replace(PLAN, optimiser=Optimiser(kind, 0.01), graph=graph) for graph in (False, True)]
        gaps.append(_gap(*(_trained(Small(0.3), name, plan) for plan in plans)))
    return float(np.max(gaps))


def compiled(name):
    return _gap(_trained(Small(), name), _trained(Small(), name, replace(PLAN, compile=True)))


def streamed(name):
    resident = _trained(Small(0.3), name)
    with mock.patch.multiple(feed, RESIDENT_SHARE=0, RESIDENT_BYTES=0):
        return _gap(resident, _trained(Small(0.3), name))


def resumed(name):
    unbroken = _trained(Small(0.3), name, resume_file=Path("state"))  # which leaves an earlier epoch's state behind
    return _gap(unbroken, _trained(Small(0.3), name, resume_file=Path("state")))


@contextmanager
def _little_memory(device):
    if not device.is_cuda:
        with mock.patch.object(Device, "is_cpu", False):
            yield
        return
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved(device.where) + rehearsal.SPARE_BYTES + ROOM_BYTES
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info(device.where)[1], device.where)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, device.where)


def divided(name):
    whole, history = _trained(Small(), name), []
    with _little_memory(_device(name)):
        parts = _trained(Hungry(), name, report=history.extend)
    assert history[0].get("batch_parts", 1) > 1, "The batch was not divided"
    return _gap(whole, parts)
