"""The means head: a second opinion on the leaves, from how close the frozen features lie to each class's mean.

It is fitted in closed form, knows nothing of how common a class is, and is added to the fine head's logits.
"""

import numpy as np
import torch
from torch import Tensor, nn

from hiertool.model.chain import Output
from hiertool.scoring.familiarity import WIDEST, Familiarity, cosines

USUAL_FACTOR = 10.0  # on a cosine, to give it about the scale of a logit


class MeansHead(nn.Module):
    """It says nothing until it has been fitted, and validation has given it a `factor`."""

    centre: Tensor
    whitening: Tensor
    directions: Tensor
    factor: Tensor

    def __init__(self, output: Output, width: int, classes: int) -> None:
        super().__init__()
        self.output = output
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("whitening", torch.zeros(width, min(width, WIDEST)))
        self.register_buffer("directions", torch.zeros(min(width, WIDEST), classes))
        self.register_buffer("factor", torch.zeros(1))

    def take(self, fitted: Familiarity) -> None:
        arrays: tuple[np.ndarray, ...] = fitted.centre, fitted.whitening, fitted.directions
        for buffer, array in zip((self.centre, self.whitening, self.directions), arrays):
            buffer.copy_(torch.from_numpy(array))

    def cosines(self, features: Tensor) -> Tensor:
        return cosines(features.float(), self.centre, self.whitening, self.directions)

    def forward(self, features: Tensor) -> Tensor:
        return self.factor * self.cosines(features)
