"""CaffeNet, the Caffe reference model: AlexNet with pooling before each normalisation."""

from collections import OrderedDict
from typing import TYPE_CHECKING

from hiertool.backbones import Backbone, Request

if TYPE_CHECKING:
    from torch import nn


def build(request: Request) -> "nn.Module":
    from torch import nn  # here, so that `hiertool backbones` stays quick

    layers = OrderedDict(
        conv1=nn.Conv2d(3, 96, 11, stride=4),
        relu1=nn.ReLU(),
        pool1=nn.MaxPool2d(3, 2, ceil_mode=True),
        norm1=nn.LocalResponseNorm(5),
        conv2=nn.Conv2d(96, 256, 5, padding=2, groups=2),
        relu2=nn.ReLU(),
        pool2=nn.MaxPool2d(3, 2, ceil_mode=True),
        norm2=nn.LocalResponseNorm(5),
        conv3=nn.Conv2d(256, 384, 3, padding=1),
        relu3=nn.ReLU(),
        conv4=nn.Conv2d(384, 384, 3, padding=1, groups=2),
        relu4=nn.ReLU(),
        conv5=nn.Conv2d(384, 256, 3, padding=1, groups=2),
        relu5=nn.ReLU(),
        pool5=nn.MaxPool2d(3, 2, ceil_mode=True),
        flatten=nn.Flatten(),
    )
    side = (request.size - 11) // 4 + 1
    layers.update(fc6=nn.Linear(256 * (side // 8) ** 2, 4096), relu6=nn.ReLU(), drop6=nn.Dropout())
    layers.update(fc7=nn.Linear(4096, 4096), relu7=nn.ReLU(), drop7=nn.Dropout())
    return request.load(nn.Sequential(layers))


CAFFENET = Backbone(
    "CaffeNet, from scratch or from --weights",
    build,
    size=227,
    min_size=67,
    taps=("norm2", "pool5"),
    recipe={"lr": 1e-4},
)
