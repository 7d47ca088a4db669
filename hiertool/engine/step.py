"""One training step, tensors in and a tensor out: eager, or on CUDA replayed as a single graph."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from hiertool.console import notice
from hiertool.engine import muon
from hiertool.engine.device import Device
from hiertool.engine.processes import Processes

WARM_UP_STEPS = 3


@dataclass(frozen=True)
class Optimiser:
    kind: str
    weight_decay: float
    name_to_scale: dict[str, float] = field(default_factory=dict)  # factors on the rate of some parameters


class Step:
    """Calls `task(*batch, controls)` for the loss, and updates the task's parameters.

    The last tensor of a step's inputs is a row: the learning rate, then the controls. Both are read on the device,
    so that a captured graph follows them.
    """

    def __init__(
        self, task: nn.Module, options: Optimiser, device: Device, processes: Processes, *, graph: bool
    ) -> None:
        self.task, self.device = task, device
        self.parameters = {name: value for name, value in task.named_parameters() if value.requires_grad}
        groups: dict[tuple[float, float, bool], list[Tensor]] = {}
        for name, parameter in self.parameters.items():
            decay = options.weight_decay if parameter.ndim > 1 else 0.0
            turns = options.kind == "muon" and muon.takes(parameter)
            groups.setdefault((options.name_to_scale.get(name, 1.0), decay, turns), []).append(parameter)
        self.scales = torch.tensor([scale for scale, *_ in groups], device=device.where)
        self.rates = torch.zeros_like(self.scales)
        plain: list[dict[str, Any]] = []
        filters: list[dict[str, Any]] = []
        for ((_, decay, turns), parameters), rate in zip(groups.items(), self.rates):
            (filters if turns else plain).append({"params": parameters, "lr": rate, "weight_decay": decay})
        self.wants_graph = graph and device.is_cuda and processes.count == 1
        self.optimisers: list[torch.optim.Optimizer] = [muon.Muon(filters, device.dtype)] if filters else []
        if options.kind == "sgd":
            self.optimisers.append(torch.optim.SGD(plain, momentum=0.9, nesterov=True, fused=True))
        else:
            self.optimisers.append(torch.optim.AdamW(plain, fused=True, capturable=self.wants_graph))
        self.parameter_to_optimiser = {p: o for o in self.optimisers for g in o.param_groups for p in g["params"]}
        self.forward = DistributedDataParallel(task) if processes.count > 1 else task
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, inputs: list[Tensor], share: float = 1.0) -> Tensor:
        """`share` weighs this process's loss when a batch does not divide evenly among the processes."""
        if self.wants_graph:
            self.wants_graph = False
            with warnings.catch_warnings(action="ignore"):  # that the warm-up steps are not captured
                self._capture(inputs)
        if self.graph is None:
            return self._run(inputs, share)
        for static, tensor in zip(self.static_inputs, inputs):
            static.copy_(tensor)
        self.graph.replay()
        return self.static_loss

    def _run(self, inputs: list[Tensor], share: float = 1.0) -> Tensor:
        *batch, row = inputs
        torch.mul(self.scales, row[0], out=self.rates)
        self.task.zero_grad(set_to_none=True)
        with self.device.autocast():
            loss = self.forward(*batch, row[1:]) * share
        loss.backward()
        for optimiser in self.optimisers:
            optimiser.step()
        return loss.detach()

    def _capture(self, inputs: list[Tensor]) -> None:
        before = {name: tensor.clone() for name, tensor in self.state().items()}
        random_state, stream = torch.cuda.get_rng_state(), torch.cuda.current_stream()
        self.static_inputs = [tensor.clone() for tensor in inputs]
        try:
            side = torch.cuda.Stream()
            side.wait_stream(stream)
            with torch.cuda.stream(side):
                for _ in range(WARM_UP_STEPS):
                    self._run(self.static_inputs)
                # A step that reads from the device cannot be captured. Find out now: a failed capture is hard to undo.
                torch.cuda.set_sync_debug_mode("error")
                self._run(self.static_inputs)
                torch.cuda.set_sync_debug_mode("default")
            graph = torch.cuda.CUDAGraph()
            self.task.zero_grad(set_to_none=True)
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):  # the feed's thread may be pinning memory
                self.static_loss = self._run(self.static_inputs)
            self.graph = graph
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            reason = str(error).partition("\n")[0]
            notice(f"This model cannot be captured as a CUDA graph, so it runs eagerly, and slower ({reason})")
        finally:
            torch.cuda.set_sync_debug_mode("default")
            torch.cuda.set_stream(stream)
            torch.cuda.synchronize()
        self.restore(before)  # warming up is not training
        torch.cuda.set_rng_state(random_state)

    def _slots(self, parameter: Tensor) -> dict[str, Tensor]:
        return self.parameter_to_optimiser[parameter].state[parameter]

    def state(self) -> dict[str, Tensor]:
        """The task's and the optimiser's live tensors, by name."""
        state = {f"task/{name}": tensor for name, tensor in self.task.state_dict().items()}
        for name, parameter in self.parameters.items():
            for slot, tensor in self._slots(parameter).items():
                state[f"{slot}/{name}"] = tensor
        return state

    @torch.no_grad()
    def restore(self, saved: dict[str, Tensor]) -> None:
        """Put back a `state()`, in place. Optimiser state that it lacks becomes zero, which is where it starts."""
        for key, tensor in saved.items():
            slot, _, name = key.partition("/")
            if slot != "task" and slot not in (slots := self._slots(self.parameters[name])):
                # Fused optimisers need their state in the parameter's own memory layout.
                like = self.parameters[name] if slot != "step" else tensor
                slots[slot] = torch.empty_like(like, device=self.device.where)
        for key, tensor in self.state().items():
            tensor.copy_(saved[key]) if key in saved else tensor.zero_()
