"""The top of a model, as a torch module: from the encoder's features to probabilities, logits and embeddings."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from hiertool.engine.device import Device
from hiertool.model.chain import Chain, FastChain, Output
from hiertool.model.means import MeansHead
from hiertool.model.network import Network
from hiertool.model.transform import in_pairs
from hiertool.runs import Preprocessing
from hiertool.scoring.calibration import combined
from hiertool.scoring.familiarity import Familiarity, closeness_to_classes, share_below


class Refinement(Protocol):
    """What a method does to the heads' distribution."""

    @property
    def inputs(self) -> list[Output]: ...

    def module(self, preprocessing: Preprocessing, device: Device) -> nn.Module:
        """From the distribution, and a list of the `inputs`, to the final one."""


@dataclass(frozen=True)
class Design:
    """All that a top is made from. The stages before `start` are the encoder's."""

    network: Network
    start: int
    heads: Sequence[int]  # which of the network's to run
    columns: Sequence[Sequence[int]]  # for each of those, every leaf's column
    weights: Sequence[float]
    familiarity: Familiarity | None = None
    refinement: Refinement | None = None
    spare: Sequence[Output] = ()  # outputs that the encoder also gives, since other runs on these images want them

    @property
    def means(self) -> MeansHead | None:
        """It goes with the fine head."""
        return self.network.means if self.heads[-1] == len(self.network.taps) - 1 else None

    @property
    def wanted(self) -> list[Output]:
        """What the heads read, then the means head, then the refinement."""
        own = [self.network.wanted[head] for head in self.heads]
        if self.means:
            own.append(self.means.output)
        return own + self.refinement.inputs if self.refinement else own

    @property
    def inputs(self) -> list[Output]:
        return sorted({*Chain(self.network.layout, self.start, self.wanted).inputs, *self.spare})


class Top(nn.Module):
    """Gives the arrays of `model.Outputs`, in order. The familiarity is NaN if it cannot tell."""

    columns: Tensor

    def __init__(self, design: Design, preprocessing: Preprocessing, device: Device) -> None:
        super().__init__()
        self.inputs, self.weights, self.mirror = design.inputs, design.weights, preprocessing.mirror
        self.chain = FastChain(design.network.layout, design.start, design.wanted, preprocessing, device)
        self.heads: Any = nn.ModuleList(design.network.head(head) for head in design.heads)
        self.means = design.means
        self.refinement = design.refinement and design.refinement.module(preprocessing, device)
        self.register_buffer("columns", torch.as_tensor(design.columns))
        arrays = astuple(design.familiarity) if design.familiarity else ()
        self.familiarity = nn.ParameterList(nn.Parameter(torch.tensor(array), False) for array in arrays)
        self.eval().to(device.where)

    def _familiarity(self, looks: Tensor) -> Tensor:
        if not self.familiarity:
            return looks[:, 0] * torch.nan
        centre, whitening, directions, marks = self.familiarity
        return share_below(closeness_to_classes(looks, centre, whitening, directions).amax(1), marks).float()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        given = [inputs[self.inputs.index(output)] for output in self.chain.inputs]
        features = self.chain(*(x.flatten(0, 1) if self.mirror else x for x in given))
        embeddings = [head.hidden(x.float()) for head, x in zip(self.heads, features)]
        logits = [head.classifier(embedding) for head, embedding in zip(self.heads, embeddings)]
        extra = features[len(self.heads) :]
        looks = embeddings[-1]
        if self.means:  # training teaches the last stage to see its own classes in anything; frozen features do not
            looks = extra.pop(0).float()
            logits[-1] = logits[-1] + self.means(looks)
        if self.mirror:
            logits, embeddings = ([in_pairs(x).mean(1) for x in part] for part in (logits, embeddings))
            looks, extra = in_pairs(looks).mean(1), [in_pairs(x)[:, 0] for x in extra]
        probabilities = combined(logits, self.columns.unbind(), self.weights).softmax(1)
        if self.refinement:
            probabilities = self.refinement(probabilities, extra)
        return probabilities, self._familiarity(looks), looks, *logits, *embeddings
