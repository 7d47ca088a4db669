"""Loading a backbone's weights from a user's file."""

from collections.abc import Callable
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

from hiertool.errors import InputError, some


def load_file_into(model: nn.Module, path: str, adapt: Callable[..., Any] | None = None) -> None:
    """The file must cover the whole model. What it holds beyond that, such as a classifier, is ignored."""
    try:
        state: Any
        state = load_file(path) if path.endswith(".safetensors") else torch.load(path, "cpu", weights_only=True)
        state = {name.removeprefix("module."): tensor for name, tensor in state.get("state_dict", state).items()}
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"--weights {path} is not a .safetensors file or a saved state dict: {reason}") from None
    state = adapt(state, model) if adapt else state
    wrong = [
        name
        for name, tensor in model.state_dict().items()
        if getattr(state.get(name), "shape", None) != tensor.shape and not name.endswith("num_batches_tracked")
    ]
    if wrong:
        raise InputError(f"--weights {path} does not fit this backbone. Missing or of another shape: {some(wrong, 3)}.")
    model.load_state_dict(state, strict=False)
