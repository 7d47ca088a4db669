"""A small network for small images from scratch.

It takes three ideas from Keller Jordan's airbench: a fixed first layer that whitens patches, convolutions that start
as the identity, and (in its `Backbone`) a high learning rate on BatchNorm's biases.
"""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiertool.backbones.spec import Request

PATCH = 2
WIDTHS = (64, 256, 256)


def _layer(channels: int, width: int, *, pool: bool) -> nn.Module:
    convolution = nn.Conv2d(channels, width, 3, padding=1, bias=False)
    nn.init.dirac_(convolution.weight[:channels])
    norm = nn.BatchNorm2d(width, momentum=0.3)
    norm.weight.requires_grad_(False)
    shrink = nn.MaxPool2d(2) if pool else nn.Identity()
    return nn.Sequential(OrderedDict(conv=convolution, pool=shrink, norm=norm, act=nn.GELU()))


def build(request: Request) -> nn.Module:
    channels = 2 * request.channels * PATCH**2
    whitening = nn.Conv2d(request.channels, channels, PATCH).requires_grad_(False)
    layers: OrderedDict[str, nn.Module] = OrderedDict(whiten=whitening, act=nn.GELU())
    for number, width in enumerate(WIDTHS, 1):
        layers[f"block{number}"] = nn.Sequential(_layer(channels, width, pool=True), _layer(width, width, pool=False))
        channels = width
    return request.load(nn.Sequential(layers | {"pool": nn.AdaptiveMaxPool2d(1)}))


@torch.no_grad()
def whiten(first_stage: nn.Module, images: Tensor) -> None:
    """Make the first layer's filters the principal directions of the images' patches, at unit variance, both ways."""
    patches = functional.unfold(images, PATCH).transpose(0, 1).flatten(1).double()
    variances, directions = torch.linalg.eigh(patches.cov())
    filters = (directions / (variances + 5e-4).sqrt()).T
    weight, bias = first_stage.parameters()
    weight.copy_(torch.cat([filters, -filters]).view_as(weight))
    bias.zero_()
