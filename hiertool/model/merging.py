"""Merging a vision transformer's least telling tokens, which spares a quarter of its work.

The idea is Token Merging's (Bolya et al., 2023). Here a token merges if a like one is more attended to by the class
token, and the less attended first. The result is close, not exact, so the encoder checks it on the user's images.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiertool.backbones.stages import Stage
from hiertool.model.class_token import blocks_in, class_token_form

DEPTH_TO_KEPT = {1 / 3: 0.83, 1 / 2: 0.68, 2 / 3: 0.53}  # from this share of the blocks on, this share of the tokens
FEWEST_TOKENS = 150  # a smaller image has too few to spare
FAR = 1e4  # a distance that rules a choice out


class Merged(NamedTuple):
    tokens: Tensor  # (batch, kept, width)
    sizes: Tensor  # (batch, kept): how many of the original tokens each stands for
    owners: Tensor  # (batch, original): the kept token that stands for each original one


def unmerged(x: Tensor | Merged) -> Tensor:
    """A stage's output in its usual shape, with each merged token repeated."""
    if isinstance(x, Tensor):
        return x
    first_rows = torch.arange(x.tokens.shape[0])[:, None] * x.tokens.shape[1]
    return x.tokens.flatten(0, 1)[x.owners + first_rows]


def _class_attention(block: Any, normalised: Tensor, sizes: Tensor) -> Tensor:
    """(batch, tokens): the mean over heads of the attention that the class token is about to pay."""
    attention, width = block.attn, block.attn.qkv.in_features
    to_key = attention.qkv.weight.view(3, attention.num_heads, -1, width)[1]
    bias = None if attention.qkv.bias is None else attention.qkv.bias.view(3, -1)[0]
    query = functional.linear(normalised[:, 0], attention.qkv.weight.view(3, -1, width)[0], bias) * attention.scale
    probes = (query.view(-1, attention.num_heads, 1, to_key.shape[1]) @ to_key)[:, :, 0]
    return (probes @ normalised.transpose(1, 2) + sizes.log()[:, None]).softmax(2).mean(1)


def _merge(block: Any, x: Merged, kept: int) -> Merged:
    normalised = block.norm1(x.tokens)
    attention, units = _class_attention(block, normalised, x.sizes), functional.normalize(normalised, dim=2)
    # The class token neither joins another nor is joined.
    is_class = (torch.arange(x.tokens.shape[1]) == 0).float()
    distances = (1 + FAR * (is_class[:, None] - is_class).abs()) - units @ units.transpose(1, 2)

    attention = attention * (1 + 1e-5 * torch.arange(x.tokens.shape[1]))  # so that of equal tokens one is the better
    is_less_attended = attention[:, None, :] <= attention[:, :, None]
    to_better = (distances + FAR * is_less_attended.float()).amin(2)
    keepers = (to_better * attention.sqrt() + FAR * FAR * is_class).topk(kept).indices  # the class token comes first
    nearest = distances.gather(1, keepers[:, :, None].expand(-1, -1, distances.shape[2])).argmin(1)
    nearest = nearest.scatter(1, keepers, torch.arange(kept).expand_as(keepers))  # even where two keepers are equal

    weights = (nearest[:, None, :] == torch.arange(kept)[:, None]).float() * x.sizes[:, None]
    sizes = weights.sum(2)
    return Merged(weights @ x.tokens / sizes[:, :, None], sizes, nearest.gather(1, x.owners))


class MergingBlock(nn.Module):
    """A block that first merges its tokens down to `kept`, if given. A merged token draws attention by its size."""

    def __init__(self, block: nn.Module, kept: int | None) -> None:
        super().__init__()
        self.block, self.kept = block, kept

    def forward(self, x: Tensor | Merged) -> Merged:
        if isinstance(x, Tensor):
            x = Merged(x, torch.ones_like(x[:, :, 0]), torch.arange(x.shape[1]).expand(x.shape[0], -1))
        if self.kept:
            x = _merge(self.block, x, self.kept)
        return x._replace(tokens=self.block(x.tokens, attn_mask=x.sizes.log()[:, None, None]))


def merging_blocks(stages: list[Stage]) -> dict[int, MergingBlock]:
    """Stand-ins for a run of a whole backbone's stages, by index. The run ends before the last block.

    Empty unless the backbone is a plain vision transformer whose features are its class token.
    """
    indexes = [index for index, stage in enumerate(stages) if blocks_in(stage.module)]
    if len(indexes) < 6 or stages[indexes[-1]].shape[0] < FEWEST_TOKENS or not class_token_form(stages[indexes[-1] :]):
        return {}
    count = stages[indexes[-1]].shape[0]
    index_to_kept = {indexes[round(depth * len(indexes))]: round(kept * count) for depth, kept in DEPTH_TO_KEPT.items()}
    span = range(min(index_to_kept), indexes[-1])
    if any(len(blocks_in(stages[index].module)) != 1 for index in span):
        return {}
    return {index: MergingBlock(blocks_in(stages[index].module)[0], index_to_kept.get(index)) for index in span}
