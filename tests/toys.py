"""A small module, data and a plan, for tests of the engine."""

from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

from hiertool.engine.device import choose
from hiertool.engine.feed import Feed
from hiertool.engine.fit import Plan, fit
from hiertool.engine.step import Optimiser

X = np.random.default_rng(0).normal(size=(33, 2, 4, 4)).astype(np.float32)


def row_at(step):
    rate = 0.05 if step < 5 else 0.01
    return [rate, 1.0, 0.0] if step < 6 else [rate, 0.2, 0.8]


PLAN = Plan(epochs=4, batch_size=16, seed=0, optimiser=Optimiser("adamw", 0.01), row_at=row_at)


class Toy(nn.Module):
    def __init__(self, dropout=0.0, norm=True):
        super().__init__()
        torch.manual_seed(0)
        self.net = nn.Sequential(
            nn.Conv2d(2, 4, 3, bias=False),
            nn.BatchNorm2d(4) if norm else nn.Identity(),
            nn.Dropout(dropout),
            nn.Flatten(),
            nn.Linear(16, 2),
        )

    def forward(self, x, noise, controls):
        return ((self.net(x) - x.mean((2, 3))).square().mean(0) * controls).sum()


class Large(Toy):
    """Runs out of memory on more than `room` images, once its statistics have moved."""

    def __init__(self, room, message="CUDA out of memory", **options):
        super().__init__(**options)
        self.room, self.message = room, message

    def forward(self, x, noise, controls):
        loss = super().forward(x, noise, controls)
        if len(x) > self.room:
            raise RuntimeError(self.message)
        return loss


def device(name="cpu", precision="fp32"):
    return choose(SimpleNamespace(device=name, precision=precision))


def trained(module, plan=PLAN, on=None, **options):
    fit(module, Feed([X], on or device()), plan, **options)
    return {name: tensor.cpu() for name, tensor in module.state_dict().items()}
