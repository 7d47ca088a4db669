"""Embeddings from a pretrained backbone, with no run. They share the cache with a default training on the images."""

import numpy as np
import torch

from hiertool.backbones import Request
from hiertool.backbones.stages import start_of_last
from hiertool.config.settings import FlatSettings, Hardware
from hiertool.data.decode import Survey, survey
from hiertool.data.pixels import pixels
from hiertool.data.table import ImageTable
from hiertool.model.building import new_network
from hiertool.model.model import Model
from hiertool.model.opening import split_design
from hiertool.model.top import Design
from hiertool.training import recipe as recipes
from hiertool.tree import Tree


def pretrained_model(images: ImageTable, looks: Survey, backbone: str | None, hardware: Hardware) -> Model:
    """Of its outputs, only the embedding means anything."""
    settings, spec = recipes.choose_model(FlatSettings(backbone=backbone, pretrained=True), looks)
    assert settings.backbone and settings.image_size
    format = recipes.pixel_format(settings, spec, looks)
    preprocessing = recipes.preprocessing(spec, settings.image_size, format, lambda: pixels(images, format))
    request = Request(settings.image_size, format.channels, pretrained=True)
    with torch.random.fork_rng(devices=[]):
        network = new_network(settings.backbone, request, Tree([["any"]]), [0], "pooled")
    # A light last stage costs little to run again, and training would cache its input anyway.
    stages = int(recipes.has_light_last_stage(network) and len(images) <= recipes.LIGHT_STAGE_UP_TO)
    whole = Design(network, len(network.layout), [0], [[0]], [1.0])
    design = split_design(whole, start_of_last(network.layout, stages), spec)
    return Model(lambda: design, preprocessing, hardware, is_frozen=True)


def pretrained_embeddings(images: ImageTable, backbone: str | None, hardware: Hardware) -> np.ndarray:
    """(images, width), for images that `data.preparing.prepared` has read."""
    model = pretrained_model(images, survey(images.paths), backbone, hardware)
    return np.concatenate([outputs.embeddings[-1] for outputs in model.stream(images)])
