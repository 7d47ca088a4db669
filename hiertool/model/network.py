"""Stages with a head for each level. A flat model is the case of one head; a Tree-CNN branch is the last stages."""

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from hiertool.backbones.paper import Layer, glorot
from hiertool.backbones.stages import Stage
from hiertool.backbones.tracing import PREFIX
from hiertool.engine.arrays import to_array, to_tensor
from hiertool.errors import InputError, some
from hiertool.model.chain import Chain, Output, in_form
from hiertool.model.means import MeansHead


class Head(nn.Module):
    """Logits from features that are already in the head's `form`."""

    def __init__(self, shape: tuple[int, ...], classes: int, hidden: Sequence[int] | None) -> None:
        super().__init__()
        self.form = "pooled" if hidden is None else "dense"
        width = in_form(torch.zeros(1, *shape), Output(0, self.form)).shape[1]
        self.hidden = nn.Sequential()
        if hidden is None:  # the norm gives every backbone's features one scale, so one learning rate suits them all
            self.hidden.append(nn.LayerNorm(width, elementwise_affine=False))
        for size in hidden or ():
            self.hidden.append(Layer(glorot(nn.Linear(width, size)), nn.BatchNorm1d, size))
            self.hidden.append(nn.Dropout(0.5))
            width = size
        self.classifier = nn.Linear(width, classes)
        glorot(self.classifier)
        if hidden is None:  # a random head would send noise into pretrained stages
            nn.init.zeros_(self.classifier.weight)

    def forward(self, features: Tensor) -> Tensor:
        return self.classifier(self.hidden(features))


class Network(Chain):
    """The stages from `start` on, and heads that read the stages in `taps`, coarse to fine."""

    def __init__(
        self,
        layout: list[Stage],
        heads: Sequence[Head],
        taps: Sequence[int],
        start: int = 0,
        means: MeansHead | None = None,
    ) -> None:
        super().__init__(layout, start, [Output(tap, head.form) for tap, head in zip(taps, heads)])
        self.taps = list(taps)
        self.heads = nn.ModuleList(heads)
        self.means = means  # it does not train, so `forward` leaves it out

    def add_means_head(self, stage: int) -> None:
        output = Output(stage, "summary")
        width = in_form(torch.zeros(1, *self.layout[stage].shape), output).shape[1]
        self.means = MeansHead(output, width, self.head(-1).classifier.out_features)

    def head(self, level: int) -> Head:
        head = self.heads[level]
        assert isinstance(head, Head)
        return head

    def after(self, start: int) -> "Network":
        """The part that trains when the stages before `start` are frozen. It shares this network's modules."""
        heads = [self.head(level) for level in range(len(self.taps))]
        return Network(self.layout, heads, self.taps, start, self.means)

    def copied(self, start: int) -> "Network":
        """The same, with modules of its own from `start` on."""
        own = [replace(stage, module=copy.deepcopy(stage.module)) for stage in self.layout[start:]]
        heads = [copy.deepcopy(self.head(level)) for level in range(len(self.taps))]
        return Network([*self.layout[:start], *own], heads, self.taps, start, copy.deepcopy(self.means))

    def forward(self, inputs: Sequence[Tensor], attached: Tensor | None = None) -> list[Tensor]:
        """Each head's logits. A head whose entry in `attached` is False sends no gradient into the stages."""
        features = self.outputs(inputs, torch.float32)
        if attached is not None and self.stages:
            features[:-1] = [torch.where(on, f, f.detach()) for on, f in zip(attached.unbind(), features[:-1])]
        return [head(f.float()) for head, f in zip(self.heads, features)]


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
