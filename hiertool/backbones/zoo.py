"""Models from timm and torchvision, without their classifiers."""

import inspect
from collections import OrderedDict
from collections.abc import Mapping
from functools import partial
from typing import Any

import timm
import torchvision
from huggingface_hub import try_to_load_from_cache
from torch import nn

from hiertool.backbones.spec import Backbone, Request
from hiertool.errors import InputError

SOURCES = ("hf-hub", "local-dir")  # prefixes of the names whose design is in a config.json, not in timm itself
DESIGN_KEYS = ("input_size", "fixed_input_size", "mean", "std")


def _config(name: str, design: Mapping[str, Any] | None = None) -> Any:
    if design:
        return timm.models.PretrainedCfg(**design["config"])
    if not timm.is_model(name):
        return None
    try:
        return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:  # an architecture that timm knows, with a tag that it does not
        return None


def _read_design(name: str) -> dict[str, Any] | None:
    """What it takes to build a model of the Hub or of a folder again, where neither is at hand."""
    source, _, place = name.partition(":")
    if source not in SOURCES:
        return None
    hub = timm.models._hub
    try:
        read = hub.load_model_config_from_hf if source == "hf-hub" else hub.load_model_config_from_path
        config, architecture, arguments = read(place)
    except Exception as error:  # the Hub's errors, the disk's, and a config.json of another library
        reason = f"its config.json has no {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(f"The backbone '{name}' is not a timm model that can be read: {reason}") from None
    kept = {key: config[key] for key in DESIGN_KEYS if key in config}
    return {"architecture": architecture, "arguments": arguments, "config": kept}


def timm_names() -> list[str]:
    return [*timm.list_models(), *timm.list_pretrained()]


def timm_backbone(name: str, design: Mapping[str, Any] | None = None) -> Backbone | None:
    """Any timm model as a backbone, or None if timm has no such model."""
    design = design or _read_design(name)
    if (config := _config(name, design)) is None:
        return None
    size = config.input_size[-1]
    return Backbone(
        f"{name} from timm",
        partial(from_timm, name, design=design),
        has_weights=bool(design or config.has_weights),
        size=size,
        stem_stride=size if config.fixed_input_size else Backbone.stem_stride,
        mean=tuple(config.mean),
        std=tuple(config.std),
        design=design,
    )


def _downloaded_weights(config: Any) -> dict[str, Any] | None:
    """Changes to a config that point it at weights downloaded earlier. timm would ask the Hub about them first."""
    if not config.hf_hub_id or config.hf_hub_filename:
        return None
    repository, _, revision = config.hf_hub_id.partition("@")
    file = try_to_load_from_cache(repository, "model.safetensors", revision=revision or None)
    return {"file": file, "custom_load": False} if isinstance(file, str) else None


def from_timm(name: str, request: Request, design: Mapping[str, Any] | None = None) -> nn.Module:
    config = _config(name, design)
    resized = config.fixed_input_size and request.size != config.input_size[-1]
    if request.pretrained:
        create = partial(timm.create_model, name, True, pretrained_cfg_overlay=_downloaded_weights(config))
    elif design:
        create = partial(timm.create_model, design["architecture"], False, config, **design["arguments"])
    else:
        create = partial(timm.create_model, name)
    create = partial(create, num_classes=0)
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
