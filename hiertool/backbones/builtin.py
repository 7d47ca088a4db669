"""The backbones that ship with hiertool. They register through entry points, like any plugin's."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from hiertool.backbones.spec import Backbone, Request

HALF = (0.5, 0.5, 0.5)
PAPER: dict[str, Any] = {"stem_stride": 1, "mean": None, "std": None, "recipe": {"heads": "dense"}}


def _later(module: str, function: str) -> Callable[..., Any]:
    """A function of a module that imports torch, looked up when it is called."""
    return lambda *arguments: getattr(import_module(f"hiertool.backbones.{module}"), function)(*arguments)


def _timm(name: str) -> Callable[[Request], Any]:
    return lambda request: _later("zoo", "from_timm")(name, request)


def _pools(*indexes: int) -> dict[str, str]:
    return {f"pool{number}": f"features.{index}" for number, index in enumerate(indexes, 1)}


BASE_A = Backbone(
    "B-CNN's Base A: 3 convolutions, for MNIST",
    _later("paper", "base_a"),
    size=28,
    min_size=8,
    takes_grey=True,
    taps=("pool1",),
    dense_widths=((64,), (128,)),
    **PAPER,
)
BASE_B = Backbone(
    "B-CNN's Base B: 8 convolutions, for CIFAR",
    _later("paper", "base_b"),
    size=32,
    takes_grey=True,
    taps=("pool2", "pool3"),
    dense_widths=((256, 256), (512, 512), (1024, 1024)),
    min_size=16,
    **PAPER,
)
BASE_C = Backbone(
    "B-CNN's Base C: pretrained VGG16 with BatchNorm inserted",
    _later("paper", "base_c"),
    has_weights=True,
    size=32,
    taps=("pool3", "pool4"),
    min_size=16,
    **PAPER,
)
COMPACT = Backbone(
    "Small images from scratch, built for time to accuracy",
    _later("compact", "build"),
    size=32,
    min_size=16,
    stem_stride=1,
    mean=None,
    std=None,
    takes_grey=True,
    taps=("block1", "block2"),
    recipe={"epochs": 12},
    rate_scales={"norm.bias": 16.0},
    initialise=_later("compact", "whiten"),
)
VGG16 = Backbone(
    "VGG16 from timm, without its dense layers",
    _timm("vgg16.tv_in1k"),
    has_weights=True,
    stem_stride=1,
    aliases=_pools(4, 9, 16, 23, 30),
    taps=("pool3", "pool4"),
)
RESNET18 = Backbone("ResNet-18 from timm", _timm("resnet18.a1_in1k"), has_weights=True, taps=("layer2", "layer3"))
RESNET50 = Backbone("ResNet-50 from timm", _timm("resnet50.a1_in1k"), has_weights=True, taps=("layer2", "layer3"))
CONVNEXT_TINY = Backbone(
    "ConvNeXt-T from timm, pretrained on ImageNet-22k", _timm("convnext_tiny.fb_in22k_ft_in1k"), has_weights=True
)
VIT_SMALL = Backbone(
    "ViT-S/16 from timm, pretrained on ImageNet-21k",
    _timm("vit_small_patch16_224.augreg_in21k_ft_in1k"),
    has_weights=True,
    stem_stride=16,
    mean=HALF,
    std=HALF,
    taps=("blocks.8", "blocks.10"),
    shares_taps=True,
)
GOOGLENET = Backbone(
    "GoogLeNet from torchvision",
    _later("zoo", "googlenet"),
    has_weights=True,
    mean=HALF,  # what ImageNet normalisation followed by torchvision's `transform_input` comes to
    std=HALF,
    taps=("inception4a", "inception4d"),
)
ALEXNET = Backbone(
    "AlexNet from torchvision",
    _later("zoo", "alexnet"),
    has_weights=True,
    min_size=63,
    aliases=_pools(2, 5, 12) | {"fc6": "classifier.2", "fc7": "classifier.5"},
    taps=("pool2", "pool3"),
)
