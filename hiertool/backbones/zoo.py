"""Models from timm and torchvision, without their classifiers."""

import inspect
from collections import OrderedDict
from functools import partial
from typing import Any

import timm
import torchvision
from torch import nn

from hiertool.backbones.spec import Backbone, Request


def _config(name: str) -> Any:
    if not timm.is_model(name):
        return None
    try:
        return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:  # an architecture that timm knows, with a tag that it does not
        return None


def timm_names() -> list[str]:
    return [*timm.list_models(), *timm.list_pretrained()]


def timm_backbone(name: str) -> Backbone | None:
    """Any timm model as a backbone, or None if timm has no such model."""
    if (config := _config(name)) is None:
        return None
    size = config.input_size[-1]
    return Backbone(
        f"{name} from timm",
        partial(from_timm, name),
        has_weights=bool(config.has_weights),
        size=size,
        stem_stride=size if config.fixed_input_size else Backbone.stem_stride,
        mean=tuple(config.mean),
        std=tuple(config.std),
    )


def from_timm(name: str, request: Request) -> nn.Module:
    config = _config(name)
    resized = config.fixed_input_size and request.size != config.input_size[-1]
    create = partial(timm.create_model, name, pretrained=request.pretrained, num_classes=0)
    model = create(img_size=request.size) if resized else create()
    if getattr(model, "dynamic_img_size", False):  # it reads its input's shape, so it could not be cut into stages
        model, resized = create(img_size=request.size, dynamic_img_size=False), request.size != config.input_size[-1]
    if getattr(model, "drop_rate", 0):  # dropout for the classifier that is gone
        model.drop_rate = 0.0
    if isinstance(model, timm.models.VGG):  # its head holds 120M parameters
        model = nn.Sequential(OrderedDict(features=model.features))
    # What timm does to the weights that it downloads, such as resampling position embeddings.
    adapt = getattr(inspect.getmodule(model), "checkpoint_filter_fn", None) if resized else None
    return request.load(model, adapt)


def googlenet(request: Request) -> nn.Module:
    # The published weights come with the auxiliary heads, which torchvision drops after loading.
    options = {"weights": "IMAGENET1K_V1"} if request.pretrained else {"aux_logits": False, "init_weights": False}
    children = torchvision.models.googlenet(**options).named_children()
    return request.load(nn.Sequential(OrderedDict(c for c in children if c[0] not in ("dropout", "fc"))))


def alexnet(request: Request) -> nn.Module:
    model = torchvision.models.alexnet(weights="IMAGENET1K_V1" if request.pretrained else None)
    del model.classifier[-1]
    return request.load(model)
