"""The class token's form of a last block against the plain block."""

import copy

import pytest
import timm
import torch

from hiertool.backbones import Backbone, stages
from hiertool.model.class_token import class_token_form, prepared
from hiertool.model.onnx import to_onnx
from hiertool.model.runtime import Session


def last_stages(name="test_vit", **options):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=0, img_size=48, dynamic_img_size=False, **{"depth": 2} | options)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    layout = stages.cut(model, torch.randn(1, 3, 48, 48), Backbone("", None))
    return layout[stages.find(layout, "blocks.1") :]


def plain(layout, x):
    for stage in layout:
        x = stage.module(x)
    return x


@pytest.mark.parametrize("options", [{}, {"init_values": 0.5}, {"qkv_bias": False}, {"drop_path_rate": 0.2}])
def test_features_and_gradients_equal_the_plain_blocks(options):
    layout = last_stages(**options)
    form, tokens = class_token_form(layout).eval(), torch.randn(3, *layout[0].shape) * 2 + 1
    expected, actual = plain(layout, tokens), form(prepared(tokens, form.eps))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    direction, parameters = torch.randn_like(expected), list(form.parameters())
    gradients = [torch.autograd.grad(features, parameters, direction) for features in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_it_shares_the_stages_weights_under_their_names_and_a_copy_does_not():
    layout = last_stages()
    form, modules = (
        class_token_form(layout),
        torch.nn.ModuleDict({"stages": torch.nn.ModuleList(s.module for s in layout)}),
    )
    assert [(name, id(p)) for name, p in form.named_parameters()] == [(n, id(p)) for n, p in modules.named_parameters()]
    assert list(form.state_dict()) == list(modules.state_dict())
    other = copy.deepcopy(form)
    other(torch.randn(2, *layout[0].shape)).square().sum().backward()
    assert all(p.grad is None for p in form.parameters()) and all(p.grad is not None for p in other.parameters())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [False, True])
def test_it_trains_on_tokens_of_any_precision(dtype, autocast):
    layout = last_stages()
    form, tokens = class_token_form(layout), torch.randn(4, *layout[0].shape)
    with torch.autocast("cpu", torch.bfloat16, autocast):
        features = form(prepared(tokens, form.eps).to(dtype))
    features.float().square().sum().backward()
    torch.testing.assert_close(features.float(), plain(layout, tokens), atol=0.1, rtol=0.05)
    assert all(parameter.grad.isfinite().all() for parameter in form.parameters())


def test_it_converts_for_any_batch():
    layout = last_stages()
    form, x = class_token_form(layout), torch.randn(5, *layout[0].shape)
    session = Session(to_onnx(form, [x[:2]], ["tokens"], ["features"]).SerializeToString())
    torch.testing.assert_close(torch.from_numpy(session(x.numpy())[0]), form(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("test_vit", {"global_pool": "avg"}),
        ("test_vit", {"qk_norm": True}),
        ("deit_tiny_distilled_patch16_224", {}),
    ],
)
def test_a_block_whose_other_tokens_matter_or_of_another_make_has_no_such_form(name, options):
    assert class_token_form(last_stages(name, **options)) is None


def test_other_stages_have_no_such_form():
    x = torch.randn(1, 3, 32, 32)
    resnet = stages.cut(timm.create_model("test_resnet", num_classes=0), x, Backbone("", None))
    vit = stages.cut(
        timm.create_model("test_vit", num_classes=0, img_size=32, dynamic_img_size=False), x, Backbone("", None)
    )
    assert class_token_form(vit[-3:]) is not None
    assert [class_token_form(layout) for layout in (resnet[-3:], vit[-4:], vit[-2:], [])] == [None] * 4
