"""The three networks in Table 1 of the B-CNN paper, with the details that its authors' code gives."""

from collections import OrderedDict

from torch import Tensor, nn

from hiertool.backbones.spec import Request


def glorot(layer: nn.Conv2d | nn.Linear) -> nn.Module:
    nn.init.xavier_uniform_(layer.weight)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class Layer(nn.Module):
    """A convolution or a dense layer, then ReLU, then BatchNorm: the paper's order."""

    def __init__(self, weighted: nn.Module, norm: type[nn.BatchNorm1d | nn.BatchNorm2d], width: int) -> None:
        super().__init__()
        self.weighted, self.relu = weighted, nn.ReLU(inplace=True)
        self.norm = norm(width, eps=1e-3, momentum=0.01)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.relu(self.weighted(x)))


def _network(blocks: list[list[nn.Conv2d]], pools: int) -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for block, convolutions in enumerate(blocks, 1):
        for number, convolution in enumerate(convolutions, 1):
            layers[f"conv{block}_{number}"] = Layer(convolution, nn.BatchNorm2d, convolution.out_channels)
        if block <= pools:
            layers[f"pool{block}"] = nn.MaxPool2d(2)
    return nn.Sequential(layers)


def _from_scratch(request: Request, widths: list[list[int]]) -> nn.Module:
    blocks: list[list[nn.Conv2d]] = []
    channels = request.channels
    for block in widths:
        blocks.append([])
        for width in block:
            blocks[-1].append(convolution := nn.Conv2d(channels, width, 3, padding=1))
            glorot(convolution)
            channels = width
    return request.load(_network(blocks, pools=len(blocks)))


def base_a(request: Request) -> nn.Module:
    return _from_scratch(request, [[32], [64, 64]])


def base_b(request: Request) -> nn.Module:
    return _from_scratch(request, [[64, 64], [128, 128], [256, 256], [512, 512]])


def base_c(request: Request) -> nn.Module:
    from hiertool.backbones.zoo import from_timm

    blocks: list[list[nn.Conv2d]] = [[]]
    for module in from_timm("vgg16.tv_in1k", request).modules():
        if isinstance(module, nn.Conv2d):
            blocks[-1].append(module)
        elif isinstance(module, nn.MaxPool2d):
            blocks.append([])
    return _network(blocks, pools=4)
