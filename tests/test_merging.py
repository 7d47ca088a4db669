"""Merging a transformer's tokens."""

import timm
import torch
from torch import nn

from hiertool.backbones import Backbone, stages
from hiertool.model.merging import MergingBlock, merging_blocks, unmerged
from hiertool.model.onnx import to_onnx
from hiertool.model.runtime import Session


def vit(size=224, **options):
    torch.manual_seed(0)
    model = timm.create_model("test_vit", num_classes=0, img_size=size, dynamic_img_size=False, **options)
    return stages.cut(model, torch.randn(1, 3, size, size), Backbone("", None))


class Merging(nn.Sequential):
    def forward(self, x):
        return (unmerged(super().forward(x)),)


@torch.no_grad()
def test_merging_equal_tokens_changes_nothing_also_in_onnx():
    first, second, third = (stage.module.model.blocks.get_submodule(stage.name[-1]) for stage in vit()[2:5])
    distinct = torch.randn(3, 9, 64)
    tokens = distinct[:, [0, *torch.randint(1, 9, (30,)).tolist()]]
    tokens[:, 5] = tokens[:, 0]  # even its equal does not merge with the class token
    module = Merging(MergingBlock(first, 20), MergingBlock(second, None), MergingBlock(third, 14))
    expected = third(second(first(tokens)))
    torch.testing.assert_close(module(tokens)[0], expected, atol=1e-4, rtol=1e-4)
    merged = module[0](tokens)
    assert merged.tokens.shape == (3, 20, 64) and merged.sizes.sum(1).tolist() == [31] * 3
    assert merged.sizes[:, 0].tolist() == [1] * 3 and merged.owners[:, 0].tolist() == [0] * 3

    session = Session(to_onnx(module, [tokens], ["x"], ["y"]).SerializeToString())
    torch.testing.assert_close(torch.from_numpy(session(tokens.numpy())[0]), expected, atol=1e-4, rtol=1e-4)


def test_only_a_class_token_transformer_with_many_tokens_merges():
    layout = vit(depth=12)
    name_to_kept = {layout[index].name: block.kept for index, block in merging_blocks(layout).items()}
    assert list(name_to_kept) == [f"blocks.{number}" for number in range(4, 11)]
    assert [kept for kept in name_to_kept.values() if kept] == [164, 134, 104]
    resnet = stages.cut(timm.create_model("test_resnet", num_classes=0), torch.randn(1, 3, 32, 32), Backbone("", None))
    assert [merging_blocks(other) for other in (vit(96), vit(global_pool="avg"), resnet)] == [{}] * 3
