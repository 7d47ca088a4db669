"""A Tree-CNN branch: a copy of the trunk's last stages, with a classifier for one group."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from hiertool.engine.device import Device
from hiertool.methods.frozen import fast_stages
from hiertool.methods.network import Network, Output, in_form
from hiertool.runs import Preprocessing


def new_branch(trunk: Network, classes: Sequence[int], start: int) -> Network:
    """It begins as the trunk, with only its members' rows in the classifier."""
    layout = [*trunk.layout[:start], *(replace(s, module=copy.deepcopy(s.module)) for s in trunk.layout[start:])]
    head = copy.deepcopy(trunk.head(-1))
    head.classifier.weight = nn.Parameter(head.classifier.weight[list(classes)].detach())
    head.classifier.bias = nn.Parameter(head.classifier.bias[list(classes)].detach())
    head.classifier.out_features = len(classes)
    return Network(layout, [head], trunk.taps[-1:], start)


def branch_input(trunk: Network, start: int) -> Output:
    return Output(start - 1) if start < len(trunk.layout) else trunk.head_inputs[-1]


class FastBranch(nn.Module):
    """A trained branch, for inference."""

    members: Tensor

    def __init__(self, branch: Network, classes: Sequence[int], preprocessing: Preprocessing, device: Device) -> None:
        super().__init__()
        self.input = branch.inputs[0]
        self.stages = nn.Sequential(*fast_stages(branch.layout, branch.start, preprocessing, device))
        self.head = branch.head(0).eval().to(device.where)
        self.register_buffer("members", torch.tensor(classes, device=device.where))

    def logits(self, features: Tensor) -> Tensor:
        return self.head(in_form(self.stages(features), self.head.form).float())

    def forward(self, features: Tensor, trunk_probabilities: Tensor) -> Tensor:
        return share_out(trunk_probabilities, self.members, self.logits(features))


def share_out(trunk_probabilities: Tensor, members: Tensor, logits: Tensor) -> Tensor:
    """The trunk's distribution, with its probability for the group divided anew.

    The division is the geometric mean of the branch's and the trunk's own, which tempers a branch that overfits.
    """
    before = trunk_probabilities.index_select(1, members)
    shares = before.sum(1, keepdim=True) * ((logits + before.clamp(min=1e-30).log()) / 2).softmax(1)
    return trunk_probabilities.scatter(1, members.expand_as(shares), shares)
