"""One training step, tensors in and a tensor out."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from hiertool.engine.device import Device
from hiertool.engine.optimiser import Optimiser, Updater

__all__ = ["MODULE", "Optimiser", "Step"]
MODULE = "module/"  # in a step's state, what the names of the module's own tensors start with


class Step:
    """Calls `module(*batch, controls)` for a batch's mean loss, and updates the module's parameters.

    A step's inputs are tensors with a row for each image, and then one of settings: the learning rate, followed by
    the controls. Settings are read on the device, so that a captured graph follows them.
    """

    def __init__(self, module: nn.Module, optimiser: Optimiser, device: Device, share: float = 1.0) -> None:
        self.module, self.device = module, device
        self.share = share  # weighs this process's loss, when a batch does not divide evenly among the processes
        self.parts = 1  # the batch goes through the module in so many, and their gradients are added up
        self.forward: nn.Module = module  # or the module compiled, or joined with the other processes
        self.parameters = {name: value for name, value in module.named_parameters() if value.requires_grad}
        self.updater = Updater(self.parameters, optimiser, device)

    def __call__(self, inputs: list[Tensor]) -> Tensor:
        *batch, settings = inputs
        for parameter in self.parameters.values():
            parameter.grad = None
        parts = list(zip(*(tensor.tensor_split(self.parts) for tensor in batch)))
        losses = []
        for part in parts:
            weight = self.share * len(part[0]) / len(batch[0])
            losses.append(self._add_gradients(part, settings[1:], weight, is_last=part is parts[-1]))
        self.updater.update(settings[0])
        return sum(losses[1:], losses[0])

    def _add_gradients(self, part: tuple[Tensor, ...], controls: Tensor, weight: float, *, is_last: bool) -> Tensor:
        # Processes exchange their gradients once a step, after the last part.
        holds_back = isinstance(self.forward, DistributedDataParallel) and not is_last
        with self.forward.no_sync() if holds_back else nullcontext():  # type: ignore[operator]
            with self.device.autocast():
                loss = self.forward(*part, controls) * weight
            loss.backward()
        return loss.detach()

    def state(self) -> dict[str, Tensor]:
        """The module's and the optimiser's live tensors, by name."""
        return {MODULE + name: tensor for name, tensor in self.module.state_dict().items()} | self.updater.state

    def can_restore(self, saved: dict[str, Tensor]) -> bool:
        state = self.state()
        has_module = all(name in saved for name in state if name.startswith(MODULE))
        return has_module and all(name in state and state[name].shape == saved[name].shape for name in saved)

    @torch.no_grad()
    def restore(self, saved: dict[str, Tensor]) -> None:
        """Put back a `state()`, in place. Optimiser state that it lacks becomes zero, which is where it starts."""
        for name, tensor in self.state().items():
            if name in saved:
                tensor.copy_(saved[name])
            else:
                tensor.zero_()
