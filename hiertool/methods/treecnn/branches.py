"""A branch: a copy of the trunk's last stages, with a classifier for one group. And routing images to branches."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from hiertool.backbones import stages
from hiertool.engine.device import Device
from hiertool.model.chain import FastChain, Output
from hiertool.model.network import Network, load_weights
from hiertool.runs import Preprocessing, Run
from hiertool.runs.folder import WEIGHTS
from hiertool.tree.labels import match_leaves


def fine_part(trunk: Network, start: int) -> Network:
    """The trunk from `start` on, without its coarse heads."""
    return Network(trunk.layout, [trunk.head(-1)], trunk.taps[-1:], start)


def new_branch(trunk: Network, classes: Sequence[int], start: int) -> Network:
    """It begins as the trunk, with only its members' rows in the classifier."""
    branch = fine_part(trunk, start).copied(start)
    classifier = branch.head(0).classifier
    classifier.weight = nn.Parameter(classifier.weight[list(classes)].detach())
    classifier.bias = nn.Parameter(classifier.bias[list(classes)].detach())
    classifier.out_features = len(classes)
    return branch


def redivided(trunk_probabilities: Tensor, members: Tensor, logits: Tensor) -> Tensor:
    """The trunk's distribution, with its probability for the group divided anew.

    The division is the geometric mean of the branch's and the trunk's own, which tempers a branch that overfits.
    """
    before = trunk_probabilities.index_select(1, members)
    shares = before.sum(1, keepdim=True) * ((logits + before.clamp(min=1e-30).log()) / 2).softmax(1)
    return trunk_probabilities.scatter(1, members.expand_as(shares), shares)


class FastBranch(nn.Module):
    """A trained branch, for inference."""

    members: Tensor

    def __init__(self, branch: Network, classes: Sequence[int], preprocessing: Preprocessing, device: Device) -> None:
        super().__init__()
        self.chain = FastChain(branch.layout, branch.start, branch.wanted, preprocessing, device)
        self.head = branch.head(0).eval().to(device.where)
        self.register_buffer("members", torch.tensor(classes, device=device.where))

    def logits(self, features: Tensor) -> Tensor:
        return self.head(self.chain(features)[0].float())

    def forward(self, features: Tensor, trunk_probabilities: Tensor) -> Tensor:
        return redivided(trunk_probabilities, self.members, self.logits(features))


class Router(nn.Module):
    """The trunk's best class picks the branch. The result has the leaves in the order of the run's own tree."""

    leaf_to_branch: Tensor
    order: Tensor

    def __init__(self, branches: list[FastBranch], order: np.ndarray) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        leaf_to_branch = torch.full((len(order),), -1)
        for number, branch in enumerate(branches):
            leaf_to_branch[branch.members.cpu()] = number
        self.register_buffer("leaf_to_branch", leaf_to_branch)
        self.register_buffer("order", torch.as_tensor(order))

    def forward(self, probabilities: Tensor, features: list[Tensor]) -> Tensor:
        picked = self.leaf_to_branch[probabilities.argmax(1)]
        if torch.onnx.is_in_onnx_export():  # one fixed graph: every branch runs, and the picked one is then selected
            for number, (branch, x) in enumerate(zip(self.branches, features)):
                probabilities = torch.where(picked[:, None] == number, branch(x, probabilities), probabilities)
        else:
            picked = picked.cpu()
            for number in picked[picked >= 0].unique().tolist():
                rows = (picked == number).nonzero()[:, 0].to(probabilities.device)
                probabilities[rows] = self.branches[number](features[number][rows], probabilities[rows])
        return probabilities.index_select(1, self.order)


class SavedBranches:
    """A finished run's branches, as the refinement of its trunk's model."""

    def __init__(self, run: Run, trunk: Network) -> None:
        self.run = run
        self.networks: list[Network] = []
        arrays = run.arrays(WEIGHTS)
        for number, saved in enumerate(run.manifest.branches):
            start = 0 if saved.after is None else stages.find(trunk.layout, saved.after) + 1
            self.networks.append(new_branch(trunk, saved.classes, start))
            load_weights(self.networks[-1], arrays, prefix=f"branch{number}.")

    @property
    def inputs(self) -> list[Output]:
        return [network.inputs[0] for network in self.networks]

    def module(self, preprocessing: Preprocessing, device: Device) -> Router:
        pairs = zip(self.networks, self.run.manifest.branches)
        branches = [FastBranch(network, saved.classes, preprocessing, device) for network, saved in pairs]
        return Router(branches, match_leaves(self.run.trunk.tree, self.run.tree)[1].argsort())
