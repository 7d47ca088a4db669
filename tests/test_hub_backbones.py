"""Backbones from the Hugging Face Hub and from folders, without a network."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import timm
import torch
from safetensors.torch import save_file

from hiertool import InputError
from hiertool.backbones import Request, registry

CONFIG = {
    "input_size": [3, 48, 48],
    "fixed_input_size": True,
    "mean": [0.1] * 3,
    "std": [0.2] * 3,
    "classifier": "head",
}


def write_model(folder):
    folder.mkdir(parents=True)
    source = timm.create_model("test_vit", depth=2, img_size=48, num_classes=3)
    save_file(source.state_dict(), folder / "model.safetensors")
    config = {"architecture": "test_vit", "num_classes": 3, "model_args": {"depth": 2}, "pretrained_cfg": CONFIG}
    (folder / "config.json").write_text(json.dumps(config))
    return source


def downloaded(repository, monkeypatch):
    """The folder in which the Hub's client looks for a repository's files."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(Path("hub").resolve()))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    folder = Path("hub", f"models--{repository.replace('/', '--')}")
    (folder / "refs").mkdir(parents=True)
    (folder / "refs/main").write_text("0" * 40)
    return folder / "snapshots" / ("0" * 40)


@pytest.mark.parametrize("name", ["hf-hub:someone/model", "local-dir:model"])
def test_a_model_loads_by_name_and_its_design_builds_it_once_the_source_is_gone(name, monkeypatch):
    folder = downloaded("someone/model", monkeypatch) if name.startswith("hf-hub") else Path("model")
    source, backbone = write_model(folder), registry.find(name)
    assert (backbone.size, backbone.mean, backbone.has_weights) == (48, (0.1,) * 3, True)
    model = backbone.build(Request(32, pretrained=True))
    torch.testing.assert_close(model.blocks.state_dict(), source.blocks.state_dict())

    shutil.rmtree(folder)
    again = registry.find(name, json.loads(json.dumps(backbone.design))).build(Request(32))
    again.load_state_dict(model.state_dict())
    x = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(again(x), model(x))
    with pytest.raises(InputError, match="not a timm model that can be read"):
        registry.find(name)


def test_another_librarys_model_is_refused_by_its_cause():
    Path("model").mkdir()
    Path("model/config.json").write_text('{"architectures": ["ViTModel"]}')
    with pytest.raises(InputError, match="config.json has no 'architecture'"):
        registry.find("local-dir:model")


def test_downloaded_weights_load_without_asking_the_hub(monkeypatch):
    folder, source = downloaded("timm/test_resnet.r160_in1k", monkeypatch), timm.create_model("test_resnet")
    folder.mkdir(parents=True)
    save_file(source.state_dict(), folder / "model.safetensors")
    monkeypatch.delattr(timm.models._hub, "hf_hub_download")
    model = registry.find("test_resnet").build(Request(32, pretrained=True))
    assert torch.equal(model.conv1[0].weight, source.conv1[0].weight)
