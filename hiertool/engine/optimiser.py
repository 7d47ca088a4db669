"""Updating parameters from their gradients: SGD, AdamW or Muon.

It calls torch's fused functions directly. Its optimiser classes import the compiler, which takes a second, and make
their state only at the first step, too late for a graph or a resumed run.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from hiertool.engine import muon
from hiertool.engine.device import Device

# What each rule keeps for a parameter, under torch's names. The first is the average of its gradients.
RULE_TO_SLOTS = {"sgd": ["momentum_buffer"], "muon": ["momentum_buffer"], "adamw": ["exp_avg", "exp_avg_sq", "step"]}


@dataclass(frozen=True)
class Optimiser:
    kind: str
    weight_decay: float
    name_to_scale: dict[str, float] = field(default_factory=dict)  # factors on the rate of some parameters


@dataclass(frozen=True)
class Group:
    """How some parameters are updated."""

    rule: str
    scale: float
    weight_decay: float


def _group_of(name: str, parameter: Tensor, options: Optimiser) -> Group:
    rule = options.kind
    if rule == "muon" and not muon.takes(parameter):
        rule = "adamw"
    return Group(rule, options.name_to_scale.get(name, 1.0), options.weight_decay if parameter.ndim > 1 else 0.0)


class Updater:
    """The optimiser at work. Its state starts at zero and only ever changes in place."""

    def __init__(self, parameters: dict[str, torch.nn.Parameter], options: Optimiser, device: Device) -> None:
        self.parameters, self.device = parameters, device
        self.group_to_names: dict[Group, list[str]] = {}
        self.state: dict[str, Tensor] = {}  # by "slot/parameter"
        self.momenta: list[Tensor] = []
        for name, parameter in parameters.items():
            group = _group_of(name, parameter, options)
            self.group_to_names.setdefault(group, []).append(name)
            slots = RULE_TO_SLOTS[group.rule]
            for slot in slots:
                is_count = slot == "step"
                zeros = torch.zeros((), device=device.where) if is_count else torch.zeros_like(parameter)
                self.state[f"{slot}/{name}"] = zeros
            self.momenta.append(self.state[f"{slots[0]}/{name}"])
        self.scales = torch.tensor([group.scale for group in self.group_to_names], device=device.where)

    @torch.no_grad()
    def update(self, rate: Tensor) -> None:
        """`rate` is read on the device, so that a captured graph follows it."""
        for (group, names), own_rate in zip(self.group_to_names.items(), self.scales * rate):
            self._update_group(group, [name for name in names if self.parameters[name].grad is not None], own_rate)

    def _update_group(self, group: Group, names: list[str], rate: Tensor) -> None:
        values: list[Tensor] = [self.parameters[name] for name in names]
        gradients = [value.grad for value in values if value.grad is not None]
        slots: list = [[self.state[f"{slot}/{name}"] for name in names] for slot in RULE_TO_SLOTS[group.rule]]
        common: dict = {"lr": rate, "weight_decay": group.weight_decay, "fused": True, "maximize": False}
        if group.rule == "muon":
            for filters, gradient, momentum in zip(values, gradients, slots[0]):
                muon.update(filters, gradient, momentum, rate, self.device.dtype)
        elif group.rule == "sgd":
            sgd(values, gradients, slots[0], momentum=0.9, dampening=0.0, nesterov=True, **common)
        else:
            means, squares, counts = slots
            adamw(
                values, gradients, means, squares, [], counts, beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False, **common
            )
