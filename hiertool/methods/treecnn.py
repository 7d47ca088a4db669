"""Training Tree-CNN's branches on a trunk's frozen features. Each distinct group is trained once, into the cache."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from hiertool import old_cache as cache
from hiertool.backbones import stages
from hiertool.config.settings import BranchSettings
from hiertool.console import progress
from hiertool.data.store import Decoded
from hiertool.engine import inference
from hiertool.engine.device import Device
from hiertool.engine.feed import Feed
from hiertool.engine.fit import Plan, fit, one_cycle, steps_per_epoch
from hiertool.engine.processes import Processes
from hiertool.engine.step import Optimiser
from hiertool.methods.branches import FastBranch, branch_input, new_branch, share_out
from hiertool.methods.building import saved_network
from hiertool.methods.classifier import predictions
from hiertool.methods.frozen import features
from hiertool.methods.loss import Task
from hiertool.methods.network import Network, Output, load_weights, saved_weights
from hiertool.methods.recipe import FRESH_RATE, fine_tuning_rate, rate_scales
from hiertool.runs import BranchRecipe, Images, Run
from hiertool.scoring.calibration import fit_weights
from hiertool.tree.learn import Group, retrained_layers

EPOCHS = 1, 16  # the range; within it, a branch sees about IMAGES_SEEN images
IMAGES_SEEN = 2000
RATE_SCALE = 2  # of the rate for fine-tuning a whole network, since a branch has few stages and few steps
WEIGHT_DECAY = 0.05
GRAPH_FROM_STEPS = 50  # fewer do not repay capturing a CUDA graph


def default_epochs(images: int) -> int:
    return int(np.clip(math.ceil(IMAGES_SEEN / images), *EPOCHS))


def default_batch_size(images: int) -> int:
    """A small group needs the steps; a large one would spend a quarter of each small step on its weights alone."""
    return 32 if images < IMAGES_SEEN / 2 else 64


@dataclass(frozen=True)
class Routed:
    """The images of one split that the trunk sends to a branch, and what becomes of them."""

    rows: np.ndarray
    shares: np.ndarray  # (rows, members): the final probabilities of the group's classes
    gain: int  # right answers, less the trunk's
    paper_gain: int  # the same, when the answer must lie inside the group


@dataclass(frozen=True)
class TrainedBranch:
    group: Group
    start: int
    scale: float  # the factor on its logits that calibrates it
    routed: dict[str, Routed]

    @property
    def is_no_worse(self) -> bool:
        """With no validation split at all there is nothing to go by, and every branch stays."""
        return "val" not in self.routed or (len(self.routed["val"].rows) > 0 and self.routed["val"].gain >= 0)


class BranchTrainer:
    """A trunk, its images, and the features that its branches share."""

    def __init__(self, trunk: Run, images: Images, similarity: np.ndarray, settings: BranchSettings, device: Device):
        self.trunk, self.images, self.similarity = trunk, images, similarity
        self.settings, self.device = settings, device
        self.preprocessing = trunk.manifest.preprocessing
        self.network = saved_network(trunk)
        self.stage_rate = RATE_SCALE * fine_tuning_rate(self.network)
        self.shared = None if settings.branch is None else stages.find(self.network.layout, settings.branch) + 1
        self.parts: dict[str, Decoded] = {}
        self.features: dict[tuple[str, Output], np.ndarray] = {}

    def start_of(self, group: Group) -> int:
        """The first stage that a group's branch retrains."""
        if self.shared is not None:
            return self.shared
        s = self.settings
        layers = retrained_layers(self.similarity, group, s.alpha, s.beta, s.min_layers, s.max_layers)
        return stages.start_of_last(self.network.layout, layers - 1)

    def _prepare(self, groups: Sequence[Group], splits: Sequence[str]) -> None:
        wanted = sorted({branch_input(self.network, self.start_of(group)) for group in groups})
        for split in splits:
            part = Decoded.of(self.images.part(split), self.preprocessing)
            if len(part.images):
                self.parts[split] = part
                found = features(self.network.layout, wanted, part, self.preprocessing, self.device)
                self.features |= {(split, output): array for output, array in zip(wanted, found)}

    @cached_property
    def trunk_probabilities(self) -> dict[str, np.ndarray]:
        held_out = {split: part for split, part in self.parts.items() if split != "train"}
        return {split: predictions(self.trunk, part, self.device)["probabilities"] for split, part in held_out.items()}

    @cached_property
    def trunk_best(self) -> dict[str, np.ndarray]:
        return {split: probabilities.argmax(1) for split, probabilities in self.trunk_probabilities.items()}

    def truth(self, split: str) -> np.ndarray:
        """Each image's leaf, or -1 where its label stops above the leaves."""
        tree, nodes = self.trunk.tree, self.parts[split].images.nodes
        return np.where(tree.leaf_counts[nodes] == 1, tree.first_leaf[nodes], -1)

    def _members_of(self, group: Group, split: str) -> tuple[np.ndarray, np.ndarray]:
        """The rows whose label lies wholly inside the group, and for all rows the branch's columns that it allows."""
        leaves = self.trunk.tree.leaf_ranges(self.parts[split].images.nodes)
        allowed = np.searchsorted(group, leaves)
        return np.flatnonzero(np.diff(allowed) == np.diff(leaves)), allowed

    def recipe(self, group: Group) -> BranchRecipe | None:
        settings, inherited = self.settings, self.trunk.manifest.settings["label_smoothing"]
        if not (images := len(self._members_of(group, "train")[0])):
            return None
        has_stages = self.start_of(group) < len(self.network.layout)
        return BranchRecipe(
            epochs=settings.branch_epochs or default_epochs(images),
            batch_size=settings.batch_size or default_batch_size(images),
            lr=settings.branch_lr or (self.stage_rate if has_stages else FRESH_RATE),
            label_smoothing=inherited if settings.label_smoothing is None else settings.label_smoothing,
        )

    def trained(self, group: Group) -> Network:
        """A group's branch, from the cache or else trained now."""
        branch = new_branch(self.network, group, self.start_of(group))
        if not (recipe := self.recipe(group)):
            return branch

        def produce() -> Iterator[cache.Arrays]:
            rows, allowed = self._members_of(group, "train")
            smoothing, balance = recipe.label_smoothing, self.trunk.manifest.settings["balance"]
            # Statistics of a few similar classes would undo what the copied stages know, so the norms stay fixed.
            task = Task(branch, allowed[rows, None], smoothing=smoothing, balance=balance, fixed_norms=True)
            feed = Feed([self.features["train", branch.inputs[0]], allowed[:, None]], self.device, rows)
            steps = recipe.epochs * steps_per_epoch(len(rows), recipe.batch_size)
            scales = rate_scales(task, {}, self.stage_rate if branch.stages else None)
            optimiser = Optimiser("adamw", WEIGHT_DECAY, scales)
            seed = int(cache.key("seed", self.settings.seed, group)[-8:], 16)

            def row_at(step: int) -> list[float]:
                return [recipe.lr * one_cycle(step, steps), 1.0]

            plan = Plan(recipe.epochs, recipe.batch_size, seed, optimiser, row_at, graph=steps >= GRAPH_FROM_STEPS)
            fit(task, feed, plan)
            yield {name: array.reshape(-1) for name, array in saved_weights(branch).items()}

        data = self.parts["train"].key, self.parts["train"].images.nodes
        training = recipe, self.settings.seed, str(self.device)
        key = cache.key("branch", self.trunk.manifest.id, group, branch.start, *data, *training)
        load_weights(branch, cache.fetch(key, produce))
        return branch

    def _logits(self, fast: FastBranch, split: str, rows: np.ndarray) -> np.ndarray:
        feed = Feed([self.features[split, fast.input]], self.device, rows)
        size = 4 * inference.batch_size(self.device, self.preprocessing.size)
        chunks = [logits for (logits,) in inference.stream(lambda x: [fast.logits(x)], feed, size)]
        return np.concatenate([np.empty((0, len(fast.members)), np.float32), *chunks])

    def _tried(self, group: Group) -> TrainedBranch:
        branch, members = self.trained(group), np.array(group)
        fast = FastBranch(branch, group, self.preprocessing, self.device)
        scale, routed = (self.trunk.manifest.calibration.scales[-1] if self.trunk.manifest.calibration else 1.0), {}
        for split, best in self.trunk_best.items():  # validation comes first, and sets the scale
            rows = np.flatnonzero(np.isin(best, members))
            logits, truth = self._logits(fast, split, rows), self.truth(split)[rows]
            if split == "val":
                inside, allowed = self._members_of(group, split)
                usable = np.isin(rows, inside)
                (scale,) = fit_weights([logits[usable]], [np.arange(len(group))], allowed[rows[usable]], [scale])
            parts = self.trunk_probabilities[split][rows], members, logits * np.float32(scale)
            shared = share_out(*map(torch.tensor, parts)).numpy()
            answers = shared.argmax(1), members[logits.argmax(1)], best[rows]
            right, inside_right, before = (int((answer == truth).sum()) for answer in answers)
            routed[split] = Routed(rows, shared[:, members], right - before, inside_right - before)
        return TrainedBranch(group, branch.start, scale, routed)

    def train_all(
        self, groups: Sequence[Group], splits: Sequence[str], processes: Processes
    ) -> dict[Group, TrainedBranch]:
        """Train each distinct group of two or more, shared out among the processes, and try it on `splits`."""
        distinct = sorted({group for group in groups if len(group) > 1}, key=lambda group: (-len(group), group))
        self._prepare(distinct, ["train", *splits])
        with progress("Training branches", len(distinct[:: processes.count])) as advance:

            def work(group: Group) -> TrainedBranch:
                tried = self._tried(group)
                advance(1)
                return tried

            return dict(zip(distinct, processes.divide(work, distinct)))

    def accuracy(self, split: str, branches: Sequence[TrainedBranch], *, papers_rule: bool = False) -> float | None:
        """Of the trunk with these branches, on the images whose leaf is known."""
        if split not in self.parts or not (labelled := int((self.truth(split) >= 0).sum())):
            return None
        right = int((self.trunk_best[split] == self.truth(split)).sum())
        routed = (branch.routed[split] for branch in branches)
        return (right + sum(one.paper_gain if papers_rule else one.gain for one in routed)) / labelled

    def final_weights(self, tried: TrainedBranch) -> dict[str, np.ndarray]:
        """With the calibration folded into the classifier."""
        branch = self.trained(tried.group)
        for parameter in branch.head(0).classifier.parameters():
            parameter.data *= tried.scale
        return saved_weights(branch)
