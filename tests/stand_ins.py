"""Two ways to meet a GPU's rules on a CPU, with real values: graph capture, and a device apart from the host."""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from hiertool.engine.device import Device

# Operations that read a value back to the host, or bring one from it.
HOST_OPERATIONS = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "equal", "is_nonzero", "lift_fresh"}
FAR = torch.device("cpu", 0)  # torch runs it as the CPU, but it is not equal to torch.device("cpu")


def tensors_in(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


class Graph(TorchDispatchMode):
    """Like a CUDA graph, it records operations with the very memory that they use, and replays no Python."""

    def __init__(self):
        super().__init__()
        self.operations, self.replays = [], 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if operation.overloadpacket.__name__ in HOST_OPERATIONS:
            raise RuntimeError(f"{operation} is not permitted when stream is capturing")
        result = operation(*arguments, **options or {})
        if not operation.is_view and operation.namespace != "profiler":
            same_memory = tree_map_only(Tensor, lambda tensor: tensor.data, (arguments, options or {}, result))
            self.operations.append((operation, *same_memory))
        return result

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for operation, arguments, options, result in self.operations:
            for recorded, new in zip(tree_leaves(result), tree_leaves(operation(*arguments, **options))):
                if isinstance(recorded, Tensor) and recorded is not new and recorded.numel():
                    recorded.copy_(new)


@contextmanager
def graphs_on_cpu(kind=Graph):
    """Yield the list of the graphs that are captured."""
    graphs = []

    def capture(graph, *, stream, capture_error_mode):
        graphs.append(graph)
        return graph

    idle = "Stream", "current_stream", "set_stream", "synchronize", "set_sync_debug_mode", "get_sync_debug_mode"
    replacements = {name: mock.Mock() for name in idle} | {"CUDAGraph": kind, "graph": capture, "stream": nullcontext}
    with mock.patch.multiple(Device, is_cpu=False, has_graphs=True), mock.patch.multiple(torch.cuda, **replacements):
        yield graphs


def is_far(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "is_far", False)


def _marked(tensor, far):
    with torch._C.DisableTorchFunction():
        if far and tensor.dtype == torch.float64:
            raise TypeError("MPS doesn't support float64")
        tensor.untyped_storage().is_far = far
    return tensor


class _Moves(TorchFunctionMode):
    """Marks the memory that is made on, or moved to, the far device."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = options or {}, getattr(function, "__name__", "")
        if function == Tensor.device.__get__ and is_far(arguments[0]):
            return FAR
        if name in ("numpy", "__array__") and is_far(arguments[0]):
            raise TypeError("can't convert a device tensor to numpy")
        result = function(*arguments, **options)
        target = "cpu" if name == "cpu" else options.get("device")
        if name == "to":
            target = next((value for value in arguments[1:] if isinstance(value, str | torch.device)), target)
        if target is None or not isinstance(result, Tensor):
            return result
        goes_far = torch.device(target) == FAR
        return result if is_far(result) == goes_far else _marked(result.clone(), goes_far)


class _NoMixing(TorchDispatchMode):
    """Refuses an operation on both devices, but for what CUDA allows: copies, indices and single numbers."""

    def __init__(self):
        super().__init__()
        self.far_operations = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        name, inputs = operation.overloadpacket.__name__, tensors_in((arguments, options))
        if name in ("copy_", "index", "_has_compatible_shallow_copy_type"):
            inputs = inputs[:1]
        elif name == "index_put_":
            inputs = [arguments[0], arguments[2]]
        runs_far = any(map(is_far, inputs))
        if runs_far and any(tensor.ndim and tensor.numel() and not is_far(tensor) for tensor in inputs):
            raise RuntimeError(f"Expected all tensors to be on the same device in {operation}")
        result = operation(*arguments, **options or {})
        if runs_far:
            self.far_operations += 1
            for tensor in tensors_in(result):
                _marked(tensor, True)
        return result


@contextmanager
def second_device():
    """The device `auto` is then the far one. Yield an object that counts the `far_operations`."""
    with ExitStack() as scope:
        scope.enter_context(mock.patch("hiertool.engine.device._device_name", {"auto": str(FAR), "cpu": "cpu"}.get))
        scope.enter_context(mock.patch.object(Device, "is_cpu", property(lambda device: device.where != FAR)))
        scope.enter_context(_Moves())
        yield scope.enter_context(_NoMixing())
