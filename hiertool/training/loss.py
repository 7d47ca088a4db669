"""A network's loss, for labels at any node, as the module that the engine trains."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from hiertool.model.network import Network
from hiertool.model.transform import Augment, Normalise
from hiertool.training.method import Method


def range_loss(logits: Tensor, allowed: Tensor, smoothing: float) -> Tensor:
    """Mean cross-entropy when each label allows a range of columns, (batch, 2): minus the log of their summed share."""
    log_shares = logits.float().log_softmax(1)
    columns = torch.arange(logits.shape[1], device=logits.device)
    outside = (columns < allowed[:, :1]) | (columns >= allowed[:, 1:])
    labelled = log_shares.masked_fill(outside, -torch.inf).logsumexp(1)
    return -((1 - smoothing) * labelled + smoothing * log_shares.mean(1)).mean()


def log_priors(allowed: np.ndarray, columns: int, balance: float) -> Tensor:
    """Added to the logits in training only, so that the model need not learn how common each class is."""
    known = allowed[allowed[:, 1] - allowed[:, 0] == 1, 0]
    logs = np.log(np.bincount(known, minlength=columns).clip(min=1))
    return torch.tensor(balance * (logs - logs.mean()), dtype=torch.float32)


class Loss(nn.Module):
    """A batch is the network's inputs (or pixels, given a `transform`), then each label's columns at every level."""

    priors: Tensor

    def __init__(
        self,
        network: Network,
        allowed: np.ndarray,
        *,
        smoothing: float,
        balance: float,
        combine: Callable[[Tensor, Tensor], Tensor] = Method.loss,
        transform: Normalise | None = None,
        fixed_norms: bool = False,
    ) -> None:
        super().__init__()
        self.network, self.transform, self.smoothing, self.fixed_norms = network, transform, smoothing, fixed_norms
        self.combine = combine
        self.sizes = [network.head(level).classifier.out_features for level in range(len(network.taps))]
        priors = [log_priors(allowed[:, level], size, balance) for level, size in enumerate(self.sizes)]
        self.register_buffer("priors", torch.cat(priors), persistent=False)

    def train(self, mode: bool = True) -> "Loss":
        super().train(mode)
        for module in self.modules():
            if self.fixed_norms and isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self

    def logits(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return self.network([self.transform(inputs[0])] if self.transform else inputs)

    def forward(self, *batch: Tensor) -> Tensor:
        *inputs, allowed, noise, weights = batch
        if isinstance(self.transform, Augment):
            inputs = [self.transform.augmented(inputs[0], noise)]
        elif self.transform:
            inputs = [self.transform(inputs[0])]
        levels = zip(self.network(inputs, weights > 0), self.priors.split(self.sizes), allowed.unbind(1))
        losses = [range_loss(logits + prior, columns, self.smoothing) for logits, prior, columns in levels]
        return self.combine(torch.stack(losses), weights)
