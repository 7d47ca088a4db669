"""Between tensors and NumPy arrays."""

import numpy as np
import torch
from torch import Tensor


def to_array(tensor: Tensor) -> np.ndarray:
    """NumPy has no bf16, so it travels as the same bits in int16."""
    tensor = tensor.detach().cpu()
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def to_tensor(array: np.ndarray) -> Tensor:
    tensor = torch.from_numpy(array if array.flags.writeable else np.array(array))
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.int16 else tensor
