"""The last block of a vision transformer, worked out for its class token alone.

Where the features are that token, the block needs one query. The key projection folds into the query, the tokens are
averaged by their attention before the value projection, and the MLP sees one token. The result is exact.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiertool.backbones.stages import Stage

BLOCK_PARTS = ("norm1", "attn", "norm2", "mlp")


def prepared(tokens: Tensor, eps: float) -> Tensor:
    """What `ClassTokenBlock` takes, (batch, tokens, width): the class token as it is, then the others normalised."""
    others = functional.layer_norm(tokens[:, 1:], [int(tokens.shape[-1])], eps=eps)
    return torch.cat([tokens[:, :1], others.to(tokens.dtype)], 1)


def _attended(probes: Tensor, own: Tensor, x: Tensor, dropout: nn.Module) -> Tensor:
    """(batch, heads, width): the normalised tokens, averaged by how well they match each head's probe.

    The first row of `x` is not normalised, so `own` stands in for it. Copying `x` to replace it would cost more.
    """
    # On a CPU these thin products wait for memory, and bf16 would only add copies of the tokens.
    with torch.autocast("cpu", enabled=False):
        in_half = x.is_cuda and torch.is_autocast_enabled("cuda")
        others = x[:, 1:].to(torch.get_autocast_dtype("cuda") if in_half else own.dtype)
        probes = probes.to(own.dtype)
        own_score = (probes * own[:, None]).sum(2, keepdim=True)
        scores = torch.cat([own_score, (probes @ others.transpose(1, 2)).to(own.dtype)], 2)
        shares = dropout(scores.softmax(2))
        return shares[:, :, :1] * own[:, None] + shares[:, :, 1:] @ others


class ClassTokenBlock(nn.Module):
    """From `prepared(tokens, eps)` to the features that `stages` give for `tokens`, with the stages' own parameters."""

    def __init__(self, stages: list[Stage], block: Any) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stage.module for stage in stages)
        # The block is reached by its path, so that the state dict holds each weight once, under its stage's name.
        self.path = next(path for path, module in self.stages.named_modules() if module is block)
        self.eps: float = block.norm1.eps

    def _attention(self, block: Any, x: Tensor, token: Tensor) -> Tensor:
        attention, norm, width = block.attn, block.norm1, block.attn.qkv.in_features
        to_query, to_key, to_value = attention.qkv.weight.view(3, attention.num_heads, -1, width).unbind()
        biases = None if attention.qkv.bias is None else attention.qkv.bias.view(3, -1)
        shift = 0.0 if norm.bias is None else norm.bias
        own = functional.layer_norm(token, [width], eps=self.eps)

        query = functional.linear(
            own * norm.weight + shift, to_query.flatten(0, 1), None if biases is None else biases[0]
        )
        query = query.view(-1, attention.num_heads, to_key.shape[1]).transpose(0, 1)  # (heads, batch, head width)
        # The key's bias and the norm's shift add the same to every score, which the softmax ignores.
        probes = (query @ to_key).transpose(0, 1) * (norm.weight * attention.scale)  # (batch, heads, width)

        mean = _attended(probes, own, x, attention.attn_drop)

        values = (mean * norm.weight + shift).transpose(0, 1) @ to_value.transpose(1, 2)  # (heads, batch, head width)
        values = values.transpose(0, 1).flatten(1)
        return attention.proj_drop(attention.proj(values if biases is None else values + biases[2]))

    def forward(self, x: Tensor) -> Tensor:
        block: Any = self.stages.get_submodule(self.path)
        token = x[:, 0].to(block.attn.qkv.weight.dtype)
        token = token + block.drop_path1(block.ls1(self._attention(block, x, token)))
        token = token + block.drop_path2(block.ls2(block.mlp(block.norm2(token))))
        token = token[:, None]
        for stage in self.stages[1:]:
            token = stage(token)
        return token


def _blocks_in(module: nn.Module) -> list[nn.Module]:
    """The transformer blocks that are laid out as timm's plain one is."""
    blocks = [child for child in module.modules() if all(hasattr(child, part) for part in BLOCK_PARTS)]
    return [block for block in blocks if isinstance(block.norm1, nn.LayerNorm)]


@torch.no_grad()
def _agrees(form: ClassTokenBlock, shape: tuple[int, ...]) -> bool:
    """Whether a copy, with weights far from their start so that no term is too small to see, equals its stages."""
    form, generator = copy.deepcopy(form).to("cpu", torch.float32).eval(), torch.Generator().manual_seed(0)
    for parameter in form.parameters():
        if parameter.ndim == 1:
            parameter.add_(torch.rand(parameter.shape, generator=generator))
    tokens = expected = 2 * torch.randn(2, *shape, generator=generator) + 1
    for stage in form.stages:
        expected = stage(expected)
    actual = form(prepared(tokens, form.eps))
    return actual.shape == expected.shape and bool((actual - expected).abs().max() <= 1e-4 * expected.abs().max())


def class_token_form(stages: list[Stage]) -> ClassTokenBlock | None:
    """The quick form of a backbone's last stages, if they start with its last block and give the class token."""
    if not stages or len(stages[0].shape) != 2:
        return None
    blocks = [block for stage in stages for block in _blocks_in(stage.module)]
    if len(blocks) != 1:
        return None
    try:
        form = ClassTokenBlock(stages, blocks[0])
        return form if _agrees(form, stages[0].shape) else None
    except (AttributeError, IndexError, RuntimeError, TypeError):  # a block of another make
        return None
