"""Muon (Jordan et al., 2024) for convolution filters: momentum, with each step orthogonalised.

torch's own takes no filters, reads its rate on the host, which a CUDA graph cannot, and always works in bf16, which
is slow on a processor without it.
"""

from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.6
ITERATIONS = 3
POLYNOMIAL = 3.4445, -4.775, 2.0315  # odd, and steep at zero: it drives every singular value to about one


def takes(parameter: Tensor) -> bool:
    """Filters that start at zero have no length to keep."""
    return parameter.ndim == 4 and bool(parameter.any())


def orthogonalised(matrix: Tensor) -> Tensor:
    """Newton-Schulz iteration. The result has the singular vectors of `matrix`, and singular values near one."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = POLYNOMIAL
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Muon(torch.optim.Optimizer):
    """Each layer keeps its length, so `lr`, a tensor, is the step as a share of it, and no weight decay is needed."""

    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(groups, {})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for filters in (filters for filters in group["params"] if filters.grad is not None):
                if not (state := self.state[filters]):
                    state["momentum_buffer"] = torch.zeros_like(filters)
                momentum = state["momentum_buffer"].mul_(MOMENTUM).add_(filters.grad)
                ahead = filters.grad.add(momentum, alpha=MOMENTUM).permute(0, 2, 3, 1)  # as it lies in memory
                turn = orthogonalised(ahead.flatten(1).to(self.dtype)).float().reshape(ahead.shape).permute(0, 3, 1, 2)
                length = filters.norm()
                filters.addcmul_(turn, group["lr"] * length / turn.norm().clamp(min=1e-12), value=-1)
                filters.mul_(length / filters.norm())
