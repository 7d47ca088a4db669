"""One contract for the registry and for timm's families."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from helpers import write_images
from safetensors.torch import save_file
from torch import nn

import hiertool
from hiertool import InputError, api
from hiertool.backbones import Backbone, Request, registry, stages
from hiertool.model.building import new_network, saved_network
from hiertool.model.chain import Output
from hiertool.model.extractor import Cut
from hiertool.runs import Preprocessing, Run
from hiertool.tree.read import read_tree

FAMILIES = {
    "resnet10t": 32,
    "vgg11_bn": 32,
    "convnext_atto": 32,
    "efficientnet_b0": 32,
    "mobilenetv3_small_050": 32,
    "densenet121": 32,
    "regnetx_002": 32,
    "inception_v3": 75,
    "vit_tiny_patch16_224": 32,
    "swin_tiny_patch4_window7_224": 64,
    "deit_tiny_distilled_patch16_224": 32,
    "poolformer_s12": 32,
    "ghostnet_050": 32,
}
NAME_TO_SIZE = {name: registry.find(name).min_size for name in registry.registered()} | FAMILIES


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    classes = {"a/p/1": (200, 0, 0), "a/p/2": (0, 200, 0), "b/q/3": (0, 0, 200)}
    return write_images(tmp_path_factory.mktemp("photos"), 4, classes)


def in_turn(layout, x):
    for stage in layout:
        x = stage.module(x)
    return x


def assert_same_in_both_modes(model, layout, x):
    for training in (False, True):
        outputs = []
        for forward in (model.train(training), lambda x: in_turn(layout, x)):
            for stage in layout:
                stage.module.train(training)
            torch.manual_seed(0)
            outputs.append(forward(x))
        torch.testing.assert_close(*outputs)


@pytest.mark.parametrize("name", NAME_TO_SIZE)
def test_stages_reproduce_the_source_and_a_bcnn_trains_saves_and_loads(name, photos, monkeypatch):
    backbone, size = registry.find(name), NAME_TO_SIZE[name]
    cut, built = stages.cut, []

    def checked_cut(model, example, backbone):
        layout = cut(model, example, backbone)
        if not built:
            with torch.no_grad():
                assert_same_in_both_modes(model, layout, torch.randn(2, *example.shape[1:]))
        built.append(layout)
        return layout

    monkeypatch.setattr(stages, "cut", checked_cut)
    options = {
        "heads": "pooled",
        "image_size": size,
        "epochs": 1,
        "batch_size": 4,
        "val_fraction": 0.3,
        "precision": "fp32",
    }
    run = Run.open(hiertool.train_bcnn(data=photos, backbone=name, pretrained=False, **options))
    assert sum(stage.has_weights for stage in built[0]) >= 3 and backbone.summary
    rows = hiertool.predict(run.path, run.images.part("val").paths, precision="fp32")
    in_training = run.validation().shares
    assert [row["probabilities"][-1] for row in rows] == pytest.approx(in_training.max(axis=1), abs=1e-3)
    assert np.abs(run.arrays("weights.safetensors")["heads.2.classifier.weight"]).max() > 0  # it starts at zero
    shutil.rmtree(run.path)


def test_dropout_and_stochastic_depth_follow_the_mode():
    class Functional(nn.Sequential):
        def forward(self, x):
            return nn.functional.dropout(super().forward(x), 0.5, self.training)

    for model in (
        timm.create_model("convnext_atto", num_classes=0, drop_path_rate=0.5),
        Functional(nn.Conv2d(3, 4, 1)),
    ):
        x = torch.randn(4, 3, 32, 32)
        assert_same_in_both_modes(model, stages.cut(model, x, Backbone("", None)), x)


def test_a_tapped_tensor_is_not_overwritten_in_place():
    x = torch.randn(1, 3, 8, 8)
    first, second = stages.cut(nn.Sequential(nn.Conv2d(3, 4, 1), nn.ReLU(inplace=True)), x, Backbone("", None))
    tapped = first.module(x)
    second.module(tapped)
    assert tapped.min() < 0


def test_bcnn_b_has_the_papers_parameter_count_and_taps():
    network = new_network("base-b", Request(32), read_tree("cifar10.yaml"), [0, 1, 2], "dense")
    assert sum(parameter.numel() for parameter in network.parameters()) == 12_382_035
    assert [network.layout[tap].name for tap in network.taps] == ["pool2", "pool3", "pool4"]


def test_layers_go_by_module_path_or_alias():
    layout = stages.build("resnet18", registry.find("resnet18"), Request(32))
    assert layout[stages.find(layout, "layer2")].name == "layer2.1"
    assert layout[stages.start_of_last(layout, 2)].name == "layer4.0"
    assert len(stages.default_taps(layout, registry.find("resnet18"), 12)) == 12
    with pytest.raises(InputError, match="Nearest: .*layer3"):
        stages.find(layout, "layer_3")
    assert {"layer": "pool1", "aliases": "", "shape": "32x14x14", "parameters": 0} in api.backbones_layers("base-a")


@pytest.mark.parametrize(
    ("name", "source"), [("resnet18", "resnet18"), ("vit-small", "vit_small_patch16_224.augreg_in21k_ft_in1k")]
)
def test_declared_preprocessing_is_timms(name, source):
    config = timm.models.get_pretrained_cfg(source)
    assert (registry.find(name).mean, registry.find(name).std) == (config.mean, config.std)


def test_googlenet_from_a_file_equals_torchvisions_with_transform_input(photos):
    source = torchvision.models.googlenet(transform_input=True, init_weights=False).eval()
    torch.save(source.state_dict(), "googlenet.pth")
    options = {"backbone": "googlenet", "image_size": 32, "epochs": 1, "train_stages": 0}
    run = Run.open(hiertool.train_flat(data=photos, weights="googlenet.pth", **options))
    source.fc, x, shape = nn.Identity(), torch.rand(2, 3, 32, 32), run.manifest.preprocessing
    normalize = torchvision.transforms.functional.normalize
    expected = source(normalize(x, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    torch.testing.assert_close(
        in_turn(saved_network(run).layout, normalize(x, shape.mean, shape.std)).flatten(1), expected
    )


def test_alexnet_loads_a_file_and_a_wrong_file_is_refused():
    state = torchvision.models.alexnet().state_dict()
    save_file(state, "alexnet.safetensors")
    model = registry.find("alexnet").build(Request(63, weights="alexnet.safetensors"))
    assert torch.equal(model.classifier[4].weight, state["classifier.4.weight"])
    with pytest.raises(InputError, match="does not fit.*conv1.weight"):
        stages.build("resnet18", registry.find("resnet18"), Request(32, weights="alexnet.safetensors"))
    Path("alexnet.safetensors").unlink()


def test_a_failed_download_names_the_remedy(monkeypatch, capsys):
    def offline(*arguments, **options):
        print("Downloading")
        raise OSError("no route")

    monkeypatch.setattr(torchvision.models._api, "load_state_dict_from_url", offline)
    with pytest.raises(InputError, match="no route\nPass a copy with --weights FILE, or fill .*checkpoints"):
        stages.build("googlenet", registry.find("googlenet"), Request(32, pretrained=True))
    assert capsys.readouterr().out == ""


def test_a_broken_plugin_breaks_only_itself(monkeypatch, tmp_path):
    (info := tmp_path / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[hiertool.backbones]\nbad = no_such_module:BAD\n")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    name_to_row = {row["name"]: row for row in api.backbones()}
    assert "failed to load" in name_to_row["bad"]["summary"]
    assert name_to_row["caffenet"]["package"] == "hiertool-caffenet"


def test_a_transformer_that_takes_any_size_is_still_cut_into_blocks():
    name = "vit_small_patch16_dinov3"
    assert len(stages.build(name, registry.find(name), Request(32))) > 12


def test_a_transformers_weights_file_serves_another_image_size():
    source = timm.create_model("test_vit", num_classes=0)
    save_file(source.state_dict(), "vit.safetensors")
    model = registry.find("test_vit").build(Request(32, weights="vit.safetensors"))
    assert model.pos_embed.shape[1] == 5 < source.pos_embed.shape[1]
    torch.testing.assert_close(model.blocks.state_dict(), source.blocks.state_dict())


def test_stages_that_differ_only_in_an_activation_share_no_cached_features():
    convolution = nn.Conv2d(1, 1, 1)
    layouts = ([stages.Stage(nn.Sequential(convolution, kind()), "a", (), ())] for kind in (nn.ReLU, nn.GELU, nn.ReLU))
    shape = Preprocessing(decode_size=8, size=8, channels=1, mean=(0,), std=(1,))
    relu, gelu, again = (Cut(layout, [Output(0)], shape).keys for layout in layouts)
    assert relu == again != gelu


def test_a_deep_trees_heads_share_the_layers_that_every_run_caches():
    backbone = registry.find("vit-small")
    layout = stages.build("vit-small", backbone, Request(32))
    names = [layout[tap].name for tap in stages.default_taps(layout, backbone, 4)]
    assert names == ["blocks.8", "blocks.8", "blocks.10", "blocks.10"]
