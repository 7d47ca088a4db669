"""Muon (Jordan et al., 2024) for convolution filters: momentum, with each step orthogonalised.

torch's own takes no filters, reads its rate on the host, which a CUDA graph cannot, and always works in bf16, which
is slow on a processor without it.
"""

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


def update(filters: Tensor, gradient: Tensor, momentum: Tensor, rate: Tensor, dtype: torch.dtype) -> None:
    """In place. The filters keep their length, so `rate` is the step as a share of it, and no decay is needed."""
    momentum.mul_(MOMENTUM).add_(gradient)
    ahead = gradient.add(momentum, alpha=MOMENTUM).permute(0, 2, 3, 1)  # as it lies in memory
    turn = orthogonalised(ahead.flatten(1).to(dtype)).float().reshape(ahead.shape).permute(0, 3, 1, 2)
    length = filters.norm()
    filters.addcmul_(turn, rate * length / turn.norm().clamp(min=1e-12), value=-1)
    filters.mul_(length / filters.norm())
