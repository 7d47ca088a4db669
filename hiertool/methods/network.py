"""Stages with a head for each level. A flat model is the case of one head; a Tree-CNN branch is the last stages."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hiertool.backbones.paper import Layer, glorot
from hiertool.backbones.stages import Stage, channel_axis
from hiertool.backbones.tracing import PREFIX
from hiertool.engine.arrays import to_array, to_tensor
from hiertool.errors import InputError, some

DENSE_SIDE = 14  # a dense head pools a larger map to about half of this


class Output(NamedTuple):
    """A stage's output in some form: raw, or as a head takes it. Stage -1 is the normalised image."""

    stage: int
    form: str = "raw"


def in_form(x: Tensor, form: str) -> Tensor:
    if form == "raw" or x.ndim == 2:
        return x
    channels_first = channel_axis(tuple(x.shape[1:])) == 0
    if form == "dense" and channels_first:
        if x.shape[-1] > DENSE_SIDE:
            x = functional.avg_pool2d(x, 2 * x.shape[-1] // DENSE_SIDE, ceil_mode=True)
        return x.permute(0, 2, 3, 1).flatten(1)  # free, since the memory is channels last
    return x.mean((2, 3) if channels_first else tuple(range(1, x.ndim - 1)))


class Head(nn.Module):
    """Logits from features that are already in the head's `form`."""

    def __init__(self, shape: tuple[int, ...], classes: int, hidden: Sequence[int] | None) -> None:
        super().__init__()
        self.form = "pooled" if hidden is None else "dense"
        width = in_form(torch.zeros(1, *shape), self.form).shape[1]
        # The norm gives every backbone's features one scale, so that one learning rate suits them all.
        self.hidden = nn.Sequential(*[nn.LayerNorm(width, elementwise_affine=False)] * (hidden is None))
        for size in hidden or ():
            self.hidden.append(Layer(glorot(nn.Linear(width, size)), nn.BatchNorm1d, size)).append(nn.Dropout(0.5))
            width = size
        self.classifier = nn.Linear(width, classes)
        glorot(self.classifier)
        if hidden is None:  # a random head would send noise into pretrained stages
            nn.init.zeros_(self.classifier.weight)

    def forward(self, features: Tensor) -> Tensor:
        return self.classifier(self.hidden(features))


class Network(nn.Module):
    """The stages from `start` on, and heads that read the stages in `taps`, coarse to fine.

    What comes before `start` is frozen and run elsewhere: `forward` takes the outputs that `inputs` lists.
    """

    def __init__(self, stages: list[Stage], heads: Sequence[Head], taps: Sequence[int], start: int = 0) -> None:
        super().__init__()
        self.layout, self.taps, self.start = stages, list(taps), start
        self.stages = nn.ModuleList(stage.module for stage in stages[start:])
        self.heads = nn.ModuleList(heads)
        self.head_inputs = [Output(tap, head.form) for tap, head in zip(taps, heads)]
        self.inputs = [output for output in self.head_inputs if output.stage < start]
        if self.stages:
            self.inputs.append(Output(start - 1))

    def head(self, level: int) -> Head:
        head = self.heads[level]
        assert isinstance(head, Head)
        return head

    def after(self, start: int) -> "Network":
        """The part that trains when the stages before `start` are frozen. It shares this network's modules."""
        return Network(self.layout, [self.head(level) for level in range(len(self.taps))], self.taps, start)

    def forward(self, inputs: Sequence[Tensor], attached: Tensor | None = None) -> list[Tensor]:
        """Each head's logits. A head whose entry in `attached` is False sends no gradient into the stages."""
        features, x = list(inputs[:-1] if self.stages else inputs), inputs[-1]
        for index, stage in enumerate(self.stages, self.start):
            x = stage(x)
            features += [in_form(x, output.form) for output in self.head_inputs if output.stage == index]
        if attached is not None and self.stages:
            features[:-1] = [torch.where(on, f, f.detach()) for on, f in zip(attached.unbind(), features[:-1])]
        return [head(f) for head, f in zip(self.heads, features)]


def weight_names(module: nn.Module) -> dict[str, str]:
    """Saved name to live name. Saved names are the source model's own, whichever way it is cut into stages."""
    return {re.sub(rf"^stages\.\d+\.{PREFIX}", "backbone.", name): name for name in module.state_dict()}


def saved_weights(module: nn.Module) -> dict[str, np.ndarray]:
    state = module.state_dict()
    return {saved: to_array(state[name].contiguous()) for saved, name in weight_names(module).items()}


def load_weights(module: nn.Module, arrays: Mapping[str, np.ndarray], prefix: str = "") -> None:
    names, state = weight_names(module), module.state_dict()
    wrong = [s for s, name in names.items() if np.size(arrays.get(prefix + s, ())) != state[name].numel()]
    if wrong:
        raise InputError(f"The saved weights do not fit the installed backbone: {some(wrong, 3)}. Has it changed?")
    module.load_state_dict(
        {name: to_tensor(arrays[prefix + s]).reshape(state[name].shape) for s, name in names.items()}
    )
