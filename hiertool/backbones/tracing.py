"""Splitting a model into a chain of modules, wherever a single tensor carries all that comes after."""

import warnings

from torch import Tensor, fx, nn

PREFIX = "model."


class _Whole(nn.Module):
    """Gives every model the same one-argument `forward`."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)


class _Tracer(fx.Tracer):
    """Looks inside containers only. Blocks stay whole, so their dropout and stochastic depth follow the mode."""

    def __init__(self, max_dots: int) -> None:
        super().__init__()
        self.max_dots = max_dots

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        is_container = type(module).forward is nn.Sequential.forward or isinstance(
            getattr(module, "blocks", None), nn.Sequential | nn.ModuleList
        )
        return name.count(".") >= self.max_dots or not (is_container or name == "model")


def _trace(whole: _Whole, max_dots: int) -> fx.Graph | None:
    """The graph, unless tracing fails or would freeze something that depends on the training mode."""
    try:
        with warnings.catch_warnings(action="ignore"):
            graphs = [_Tracer(max_dots).trace(whole.train(mode)) for mode in (True, False)]
    except Exception:
        return None
    return graphs[0] if str(graphs[0]) == str(graphs[1]) else None


def _extract(whole: _Whole, source: fx.Node, nodes: list[fx.Node]) -> nn.Module:
    graph = fx.Graph()
    copies = {source: graph.placeholder("x")}
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(copies[nodes[-1]])
    return fx.GraphModule(whole, graph)


def _split(whole: _Whole, graph: fx.Graph) -> list[tuple[str, nn.Module]]:
    def module_of(node: fx.Node) -> nn.Module | None:
        return whole.get_submodule(str(node.target)) if node.op == "call_module" else None

    for node in list(graph.nodes):
        module = module_of(node)
        if isinstance(module, nn.Identity) or (isinstance(module, nn.Dropout) and module.p == 0):
            node.replace_all_uses_with(node.all_input_nodes[0])
            graph.erase_node(node)
        elif hasattr(module, "inplace"):  # it would overwrite a tapped tensor
            module.inplace = False  # type: ignore[union-attr, assignment]

    source, *body, output = graph.nodes
    place = {node: index for index, node in enumerate([*body, output])}
    pieces, pending, needed_until = [], [], max(place[user] for user in source.users)
    for index, node in enumerate(body):
        pending.append(node)
        # A convolution keeps its BatchNorm, so that the two can be folded for inference.
        before_norm = isinstance(module_of(node), nn.Conv2d) and isinstance(module_of(node.next), nn.BatchNorm2d)
        if node is body[-1] or (node.op == "call_module" and needed_until <= index and not before_norm):
            name = str(node.target).removeprefix(PREFIX) if node.op == "call_module" else "output"
            pieces.append((name, _extract(whole, source, pending)))
            source, pending = node, []
        needed_until = max([needed_until, *(place[user] for user in node.users)])
    return pieces


def chains(model: nn.Module) -> list[list[tuple[str, nn.Module]]]:
    """Ways to run `model` as (module path, module) in turn, finest first. The last is the model in one piece."""
    whole = _Whole(model)
    graph = _trace(whole, max_dots=5) or _trace(whole, max_dots=1)
    return [*([_split(whole, graph)] if graph else []), [("output", whole)]]
