"""Turning a torch module into an ONNX model, in fp32 or in int8."""

import io
import logging
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from hiertool.errors import HiertoolError
from hiertool.model import int8

OPSET = 20  # the first with GELU
LARGEST_BYTES = 2_000_000_000  # of weights; one protobuf holds at most 2 GiB


class NotConvertible(HiertoolError):
    """ONNX, or its int8 form, cannot express this model."""


@contextmanager
def _silence() -> Iterator[None]:
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logger.setLevel(level)


def _traced(module: nn.Module, examples: tuple[Tensor, ...], inputs: list[str], outputs: list[str]) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder:  # where torch puts the weights of a large model
        file = Path(folder, "model.onnx")
        torch.onnx.export(
            module,
            examples,
            str(file),
            input_names=inputs,
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in inputs + outputs},
            opset_version=OPSET,
            dynamo=False,
        )
        return onnx.load(file)


def _exported(
    module: nn.Module, examples: tuple[Tensor, ...], inputs: list[str], outputs: list[str]
) -> onnx.ModelProto:
    program = torch.onnx.export(
        module,
        examples,
        input_names=inputs,
        output_names=outputs,
        dynamic_shapes=tuple({0: "batch"} for _ in examples),
        opset_version=OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    return program.model_proto


def _without_notes(model: onnx.ModelProto) -> onnx.ModelProto:
    """The exporters' notes hold paths on this computer."""
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
    return model


def is_large(module: nn.Module) -> bool:
    return sum(tensor.nbytes for tensor in (*module.parameters(), *module.buffers())) > LARGEST_BYTES


def save(model: onnx.ModelProto, path: Path, weights_name: str | None) -> None:
    """Write a model. With `weights_name`, its weights go in a file of that name beside it."""
    onnx.save_model(model, path, format="protobuf", save_as_external_data=bool(weights_name), location=weights_name)


def to_onnx(
    module: nn.Module,
    examples: Sequence[Tensor],
    input_names: Sequence[str],
    output_names: Sequence[str],
    *,
    any_size: bool = False,
) -> onnx.ModelProto:
    """`module`, in fp32 on the CPU and put in eval mode, for batches of any size. It returns a tuple of tensors.

    The module is traced, so it must read a batch's size as `x.shape[0]`, never as `len(x)`.
    With `any_size`, the result may be too large to serialise, and must be written by `save`.
    """
    if not any_size and is_large(module):
        raise NotConvertible("Its weights are too large: one ONNX file, as int8 needs, holds at most 2 GB.")
    # A batch of one would be fixed at one.
    pairs = tuple(torch.cat([example[:1], example[-1:]]) for example in examples)
    # Tracing takes a quarter of the time. torch.export knows more operations, and will outlive it.
    for convert in (_traced, _exported):
        try:
            with _silence(), torch.no_grad():
                return _without_notes(convert(module.eval(), pairs, list(input_names), list(output_names)))
        except Exception as error:  # the exporters raise many kinds
            reason = str(error).strip().partition("\n")[0]
    raise NotConvertible(f"torch cannot write this model as ONNX: {reason}")


def quantised(model: onnx.ModelProto, sample: np.ndarray) -> onnx.ModelProto:
    """A copy in int8. `sample` is a batch for the model's one input: some 32 of the user's images.

    Only layers that run at many positions of an image are rounded: convolutions, and linear layers on tokens. Whatever
    works on one vector for each image, as heads and a `ClassTokenBlock` do, stays in fp32. Names play no part.
    """
    result = onnx.ModelProto()
    result.CopyFrom(model)
    try:
        changed = int8.quantise(result, sample)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise NotConvertible(f"ONNX Runtime cannot run this model: {str(error).strip().splitlines()[:1]}") from error
    if not changed:
        raise NotConvertible("This model has no layer with an int8 form.")
    return result
