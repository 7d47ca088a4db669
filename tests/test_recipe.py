"""The defaults that depend on the backbone, the images and the device."""

import pytest
import torch

from hiertool.backbones import Request
from hiertool.config.settings import FlatSettings, resolve
from hiertool.data.decode import Survey
from hiertool.engine.device import Device
from hiertool.model.building import new_network
from hiertool.training import recipe
from hiertool.tree import Tree


@pytest.mark.parametrize(
    ("options", "side", "grey", "where", "expected"),
    [
        ({}, 500, False, "cpu", ("vit-small", 224, "adamw", 1, False)),
        ({}, 32, False, "cuda", ("vit-small", 224, "adamw", -1, False)),
        ({}, 28, True, "cpu", ("compact", 28, "muon", -1, False)),
        ({"pretrained": False}, 32, False, "cpu", ("compact", 32, "muon", -1, True)),
        ({"pretrained": False}, 500, False, "cpu", ("resnet18", 224, "muon", -1, False)),
        ({"pretrained": False, "backbone": "test_vit"}, 500, False, "cpu", ("test_vit", 160, "adamw", -1, False)),
        ({"backbone": "resnet18"}, 32, False, "cuda", ("resnet18", 128, "adamw", -1, True)),
        ({"backbone": "resnet18"}, 32, False, "cpu", ("resnet18", 128, "adamw", 1, False)),
    ],
)
def test_the_defaults_suit_the_backbone_the_images_and_the_device(options, side, grey, where, expected):
    settings, backbone = recipe.choose_model(
        resolve(FlatSettings, options | {"flip": not grey}), Survey(side, grey, None)
    )
    network = new_network(settings.backbone, Request(settings.image_size), Tree([["a"], ["b"]]), [0], settings.heads)
    settings = recipe.choose_training(settings, backbone, network, 5000, Device(torch.device(where), torch.float32))
    chosen = settings.backbone, settings.image_size, settings.optimizer, settings.train_stages, recipe.mirrors(settings)
    assert chosen == expected


@pytest.mark.parametrize(("images", "pace"), [(160, (10, 15)), (1200, (32, 8)), (3000, (32, 4)), (9000, (64, 5))])
def test_a_last_block_gets_about_as_many_steps_on_few_images_as_on_some_thousands(images, pace):
    settings, backbone = recipe.choose_model(FlatSettings(), Survey(500, False, None))
    network = new_network(settings.backbone, Request(settings.image_size), Tree([["a"], ["b"]]), [0], settings.heads)
    chosen = recipe.choose_training(settings, backbone, network, images, Device(torch.device("cpu"), torch.float32))
    assert (chosen.batch_size, chosen.epochs) == pace
