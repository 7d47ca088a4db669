"""Rewriting an ONNX graph to work in 8-bit integers, with standard operators that ONNX Runtime fuses as it loads.

A transformer's linear layers find their input's range anew for each image. A convolutional network's ranges are fixed
from a sample, so that its maps stay in integers from layer to layer.
"""

from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from hiertool.model.runtime import ONE_AT_A_TIME, Session

# Without VNNI, a processor adds two products of a byte and a weight in 16 bits: 2 * 255 * 64 just fits.
LARGEST_WEIGHT = 64
KEEPS_RANGE = ("MaxPool",)
BETWEEN_CONVOLUTIONS = ("Add", "Concat", "Relu", "Clip", *KEEPS_RANGE)


class _Graph:
    """A graph that is being rewritten, one node after another."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph, self.old_nodes = graph, list(graph.node)
        self.nodes: list[onnx.NodeProto] = []
        self.name_to_constant = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:  # the exporter writes equal weights once, and the rest as identities
            if node.op_type == "Identity" and node.input[0] in self.name_to_constant:
                self.name_to_constant[node.output[0]] = self.name_to_constant[node.input[0]]

    def weight_shape(self, node: onnx.NodeProto) -> tuple[int, ...]:
        """Empty unless the node's second input is a constant."""
        weight = self.name_to_constant.get(node.input[1])
        return tuple(weight.dims) if weight else ()

    def array(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self.name_to_constant[name])

    def constant(self, array: Any) -> str:
        name = f"int8.constant{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def add(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"int8.value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def finish(self) -> None:
        """Put the new nodes in place, without the nodes and weights that nothing reads any more."""
        needed, kept = {output.name for output in self.graph.output}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                kept.append(node)
        weights = [tensor for tensor in self.graph.initializer if tensor.name in needed]
        self.graph.CopyFrom(
            helper.make_graph(kept[::-1], self.graph.name, self.graph.input, self.graph.output, weights)
        )


class _Statistics(NamedTuple):
    """Of a map, over the sample."""

    low: float  # the range includes zero
    high: float
    channel_means: np.ndarray


def _rounded_kernels(exact: np.ndarray) -> np.ndarray:
    """Round along the last axis so as to keep its sum. Neighbouring pixels are alike, so the errors then cancel."""
    nearest = np.rint(exact)
    missing = np.rint((exact - nearest).sum(-1, keepdims=True))
    places = np.argsort(np.argsort((nearest - exact) * np.sign(missing)))  # 0 for the one that moves most cheaply
    return nearest + np.sign(missing) * (places < np.abs(missing))


def _rounded(weight: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Integers, and a scale for each output channel, which lies along `axis`."""
    others = tuple(other for other in range(weight.ndim) if other != axis)
    largest = np.abs(weight).max(others, keepdims=True)
    scale = np.maximum(largest, 1e-4 * largest.max() + 1e-12) / LARGEST_WEIGHT  # a dead channel's bias must still fit
    exact = weight / scale
    is_kernels = weight.ndim == 4 and weight[0, 0].size > 1
    rounded = _rounded_kernels(exact.reshape(*weight.shape[:2], -1)) if is_kernels else np.rint(exact)
    return rounded.clip(-LARGEST_WEIGHT, LARGEST_WEIGHT).astype(np.int8).reshape(weight.shape), scale.ravel()


def _integer_product(graph: _Graph, x: str, weight: np.ndarray, output: str = "") -> str:
    integers, weight_scale = _rounded(weight, axis=1)
    rounded, scale, zero = (f"int8.{part}{len(graph.nodes)}" for part in ("rounded", "scale", "zero"))
    graph.nodes.append(helper.make_node("DynamicQuantizeLinear", [x], [rounded, scale, zero]))
    sums = graph.add("MatMulInteger", rounded, graph.constant(integers), zero)
    scales = graph.add("Mul", scale, graph.constant(weight_scale))
    return graph.add("Mul", graph.add("Cast", sums, to=TensorProto.FLOAT), scales, output=output)


def _quantise_linear_layers(graph: _Graph) -> None:
    for node in graph.old_nodes:
        if node.op_type == "Gelu":  # this form takes half the time, and differs by far less than the rounding
            node.ClearField("attribute")
            node.attribute.append(helper.make_attribute("approximate", "tanh"))
        if node.op_type != "MatMul" or len(graph.weight_shape(node)) != 2:
            graph.nodes.append(node)
            continue
        x, weight = node.input[0], graph.array(node.input[1])
        if weight.shape[0] <= weight.shape[1]:
            _integer_product(graph, x, weight, node.output[0])
            continue
        # In an MLP's hidden layer a few tokens are huge, and one range for all would round the others away.
        peaks = graph.add("ReduceMax", x, graph.constant([-1]))
        peaks = graph.add("Max", peaks, graph.constant(np.float32(1)))
        even = graph.add("Mul", x, graph.add("Reciprocal", peaks))
        graph.add("Mul", _integer_product(graph, even, weight), peaks, output=node.output[0])


def _is_convolution(graph: _Graph, node: onnx.NodeProto) -> bool:
    is_fixed = all(name in graph.name_to_constant for name in node.input[1:])
    return node.op_type == "Conv" and is_fixed and len(graph.weight_shape(node)) == 4


def _integer_maps(graph: _Graph) -> list[str]:
    """The values to hold in integers: what convolutions read and write, and what is simply made from those."""
    readers: dict[str, list[str]] = {output.name: ["output"] for output in graph.graph.output}
    for node in graph.old_nodes:
        for name in node.input:
            readers.setdefault(name, []).append(node.op_type)
    maps: dict[str, None] = {}
    for node in graph.old_nodes:
        data = node.input[:1] if node.op_type == "Clip" else node.input
        if _is_convolution(graph, node):
            maps |= dict.fromkeys([node.input[0], node.output[0]])
        elif node.op_type in BETWEEN_CONVOLUTIONS and all(name in maps for name in data):
            maps[node.output[0]] = None
    # Rounding after a ReLU does the ReLU's work too, and spends no integers on what it removes.
    return [name for name in maps if readers.get(name) not in (["Relu"], ["Clip"])]


def _measure(model: onnx.ModelProto, names: list[str], sample: np.ndarray) -> dict[str, _Statistics]:
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    probe.graph.ClearField("output")
    probe.graph.initializer.append(numpy_helper.from_array(np.array([2, 3]), "positions"))
    for name in names:
        for operator in ("ReduceMin", "ReduceMax", "ReduceMean"):
            probe.graph.node.append(helper.make_node(operator, [name, "positions"], [f"{name}.{operator}"], keepdims=0))
            probe.graph.output.append(helper.make_tensor_value_info(f"{name}.{operator}", TensorProto.FLOAT, None))
    found = Session(probe.SerializeToString())(sample)
    return {
        name: _Statistics(min(lows.min(), 0), max(highs.max(), 0), means.mean(0))
        for name, lows, highs, means in zip(names, found[::3], found[1::3], found[2::3])
    }


def _with_integer_weights(graph: _Graph, convolution: onnx.NodeProto, input_scale: float, means: np.ndarray) -> None:
    weight = graph.array(convolution.input[1])
    integers, scale = _rounded(weight, axis=0)
    zeros = graph.constant(np.zeros(len(scale), np.int8))
    weight_name = graph.add("DequantizeLinear", graph.constant(integers), graph.constant(scale), zeros, axis=0)

    # The bias makes up for what the rounding changes in the mean output. A filter sees only its own group's channels.
    group_means = means.reshape(-1, weight.shape[1])
    lost = weight.sum((2, 3)) - integers.sum((2, 3)) * scale[:, None]
    bias = (lost * group_means.repeat(len(weight) // len(group_means), axis=0)).sum(1)
    if len(convolution.input) > 2:
        bias += graph.array(convolution.input[2])
    scale = (scale * input_scale).astype(np.float32)
    rounded_bias = np.rint(bias / scale).clip(-(2**30), 2**30).astype(np.int32)
    bias_name = graph.add("DequantizeLinear", graph.constant(rounded_bias), graph.constant(scale), axis=0)
    convolution.input[1:] = [weight_name, bias_name]


def _quantise_convolutions(graph: _Graph, name_to_statistics: dict[str, _Statistics]) -> None:
    name_to_range = {name: (found.low, found.high) for name, found in name_to_statistics.items()}
    name_to_scale: dict[str, float] = {}
    name_to_rounded: dict[str, str] = {}

    def round_map(name: str) -> None:
        low, high = name_to_range[name]
        name_to_scale[name] = scale = max(high - low, 1e-6) / 255
        grid = graph.constant(np.float32(scale)), graph.constant(np.uint8(round(-low / scale)))
        name_to_rounded[name] = graph.add("DequantizeLinear", graph.add("QuantizeLinear", name, *grid), *grid)

    for found in graph.graph.input:
        if found.name in name_to_range:
            round_map(found.name)
    for node in graph.old_nodes:
        if node.op_type in KEEPS_RANGE and node.input[0] in name_to_range and node.output[0] in name_to_range:
            name_to_range[node.output[0]] = name_to_range[node.input[0]]
        if _is_convolution(graph, node):
            source = node.input[0]
            _with_integer_weights(graph, node, name_to_scale[source], name_to_statistics[source].channel_means)
        node.input[:] = [name_to_rounded.get(name, name) for name in node.input]
        graph.nodes.append(node)
        for name in node.output:
            if name in name_to_range:
                round_map(name)
    for output in graph.graph.output:  # reading the map before it is rounded would keep its layer in fp32
        if output.name in name_to_rounded:
            _swap_names(graph, output.name, name_to_rounded[output.name])


def _swap_names(graph: _Graph, first: str, second: str) -> None:
    swaps = {first: second, second: first}
    for node in graph.nodes:
        node.input[:] = [swaps.get(name, name) for name in node.input]
        node.output[:] = [swaps.get(name, name) for name in node.output]


def quantise(model: onnx.ModelProto, sample: np.ndarray) -> bool:
    """Round the kind of layer that holds most of the weights, in place. False if there is neither kind."""
    graph = _Graph(model.graph)
    linear = [graph.weight_shape(node) for node in graph.old_nodes if node.op_type == "MatMul"]
    linear_size = sum(np.prod(shape) for shape in linear if len(shape) == 2)
    convolution_size = sum(
        np.prod(graph.weight_shape(node)) for node in graph.old_nodes if _is_convolution(graph, node)
    )
    if linear_size > convolution_size:
        _quantise_linear_layers(graph)
        model.metadata_props.add(key=ONE_AT_A_TIME, value="true")
    elif convolution_size:
        _quantise_convolutions(graph, _measure(model, _integer_maps(graph), sample))
    else:
        return False
    graph.finish()
    return True
