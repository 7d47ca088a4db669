"""A finished run of any method as one module, from pixels to a calibrated distribution over the leaves."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from hiertool import old_cache as cache
from hiertool.backbones import stages
from hiertool.console import progress
from hiertool.data.store import Decoded
from hiertool.data.transform import mirror_mean, with_mirror_images
from hiertool.engine import inference
from hiertool.engine.device import Device
from hiertool.engine.feed import Feed
from hiertool.methods.branches import FastBranch, new_branch
from hiertool.methods.building import head_levels, saved_network
from hiertool.methods.frozen import Extractor
from hiertool.methods.network import Network, Output, load_weights
from hiertool.runs import Calibration, Run
from hiertool.runs.folder import WEIGHTS
from hiertool.tree.labels import match_leaves


def _saved_branches(run: Run, trunk: Network, device: Device) -> Iterator[FastBranch]:
    arrays = run.arrays(WEIGHTS) if run.manifest.branches else {}
    for number, saved in enumerate(run.manifest.branches):
        branch = new_branch(
            trunk, saved.classes, 0 if saved.after is None else stages.find(trunk.layout, saved.after) + 1
        )
        load_weights(branch, arrays, prefix=f"branch{number}.")
        yield FastBranch(branch, saved.classes, run.manifest.preprocessing, device)


class _Heads(nn.Module):
    """From pixels to some heads' logits, and to the `extra` outputs of the stages."""

    def __init__(self, run: Run, network: Network, levels: Sequence[int], extra: list[Output], device: Device) -> None:
        super().__init__()
        wanted = [*(network.head_inputs[level] for level in levels), *extra]
        self.extractor = Extractor(network.layout, wanted, run.manifest.preprocessing, device)
        self.heads = nn.ModuleList(network.head(level) for level in levels).to(device.where)
        self.mirror = run.manifest.preprocessing.mirror

    def forward(self, pixels: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        features = self.extractor(with_mirror_images(pixels) if self.mirror else pixels)
        logits, extra = [head(x.float()) for head, x in zip(self.heads, features)], features[len(self.heads) :]
        if self.mirror:
            return list(map(mirror_mean, logits)), [x[: pixels.shape[0]] for x in extra]
        return logits, extra


class Classifier(nn.Module):
    """Gives the probabilities, then each head's best column."""

    columns: Tensor
    leaf_to_branch: Tensor
    order: Tensor

    def __init__(self, run: Run, device: Device) -> None:
        super().__init__()
        trunk = run.trunk
        network = saved_network(trunk)
        self.weights = (trunk.manifest.calibration or Calibration.none(len(network.taps))).weights
        self.branches = nn.ModuleList(branches := list(_saved_branches(run, network, device)))
        self.heads = _Heads(run, network, range(len(network.taps)), [branch.input for branch in branches], device)
        leaf_to_branch = torch.full((trunk.tree.n_leaves,), -1)
        for number, saved in enumerate(run.manifest.branches):
            leaf_to_branch[list(saved.classes)] = number
        order = torch.arange(run.tree.n_leaves) if run is trunk else match_leaves(trunk.tree, run.tree)[1].argsort()
        levels = head_levels(trunk.tree, trunk.manifest.method)
        self.register_buffer("columns", torch.tensor(trunk.tree.leaf_to_columns[:, levels].T.copy()))
        self.register_buffer("leaf_to_branch", leaf_to_branch)
        self.register_buffer("order", torch.as_tensor(order))
        self.eval().to(device.where)

    def _routed(self, probabilities: Tensor, features: list[Tensor], every_branch: bool) -> Tensor:
        picked = self.leaf_to_branch[probabilities.argmax(1)]
        if every_branch:
            for number, (branch, x) in enumerate(zip(self.branches, features)):
                probabilities = torch.where(picked[:, None] == number, branch(x, probabilities), probabilities)
            return probabilities
        picked = picked.cpu()
        for number in picked[picked >= 0].unique().tolist():
            rows = (picked == number).nonzero()[:, 0].to(probabilities.device)
            probabilities[rows] = self.branches[number](features[number][rows], probabilities[rows])
        return probabilities

    def forward(self, pixels: Tensor, every_branch: bool = False) -> tuple[Tensor, Tensor]:
        logits, features = self.heads(pixels)
        scores = [(w * z).index_select(1, columns) for w, z, columns in zip(self.weights, logits, self.columns)]
        probabilities = sum(scores[:-1], scores[-1]).softmax(1)
        if self.branches:
            probabilities = self._routed(probabilities, features, every_branch)
        return probabilities.index_select(1, self.order), torch.stack([head.argmax(1) for head in logits], 1)


class Exportable(nn.Module):
    """One fixed graph: every branch runs on every image, and the picked one is then selected."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(images, every_branch=True)[0]


class EarlyExit(nn.Module):
    """One coarse head of a B-CNN, with only the stages under it. Gives that level's calibrated probabilities."""

    def __init__(self, run: Run, level: int, device: Device) -> None:
        super().__init__()
        self.head = _Heads(run, saved_network(run), [level], [], device)
        self.scale = (run.manifest.calibration or Calibration.none(run.tree.depth)).scales[level]

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        (logits,), _ = self.head(pixels)
        return ((logits * self.scale).softmax(1),)


def predictions(run: Run, decoded: Decoded, device: Device) -> cache.Arrays:
    """`probabilities` (images, leaves) and `heads` (images, heads), kept in the cache for the next command."""

    def produce() -> Iterator[cache.Arrays]:
        size = inference.batch_size(device, run.manifest.preprocessing.size)
        with progress("Predicting", len(decoded.pixels)) as advance:
            for probabilities, heads in inference.stream(Classifier(run, device), Feed([decoded.pixels], device), size):
                advance(len(heads))
                yield {"probabilities": probabilities, "heads": heads}

    return cache.fetch(cache.key("predictions", run.manifest.id, decoded.key, str(device)), produce)
