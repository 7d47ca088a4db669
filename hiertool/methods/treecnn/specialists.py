"""Training the branches on a trunk's frozen features. Each distinct group is trained once, into the cache."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from hiertool import cache
from hiertool.backbones import stages
from hiertool.console import progress
from hiertool.data.table import ImageTable
from hiertool.engine import device as devices
from hiertool.engine import inference
from hiertool.engine.feed import Feed
from hiertool.engine.fit import Plan, fit, one_cycle, steps_per_epoch
from hiertool.engine.kernels import numpy_on_one_thread
from hiertool.engine.processes import Processes
from hiertool.engine.step import Optimiser
from hiertool.methods.treecnn.branches import FastBranch, fine_part, new_branch, redivided
from hiertool.methods.treecnn.settings import BranchSettings
from hiertool.methods.treecnn.trials import Base, Trial, Trials
from hiertool.model.network import Network, load_weights, saved_weights
from hiertool.runs import BranchRecipe, Run
from hiertool.scoring.calibration import fit_weights
from hiertool.scoring.validation import true_columns
from hiertool.training.loss import Loss
from hiertool.training.rates import FRESH_RATE, fine_tuning_rate, rate_scales
from hiertool.training.recipe import has_light_last_stage
from hiertool.tree.learn import Group, retrained_layers

EPOCHS = 1, 16  # the range; within it, a branch sees about IMAGES_SEEN images
IMAGES_SEEN = 2000
RATE_SCALE = 2  # of the rate for fine-tuning a whole network, since a branch has few stages and few steps
LIGHT_BRANCH_RATE = 1e-3  # for a last block that trains alone, through its class token
WEIGHT_DECAY = 0.05
GRAPH_FROM_STEPS = 50  # fewer do not repay capturing a CUDA graph


def default_epochs(images: int) -> int:
    return int(np.clip(math.ceil(IMAGES_SEEN / images), *EPOCHS))


def default_batch_size(images: int) -> int:
    """A small group needs the steps; a large one would spend a quarter of each small step on its weights alone."""
    return 32 if images < IMAGES_SEEN / 2 else 64


@dataclass(frozen=True)
class Routed:
    """The images of one trial that the trunk sends to a branch, and what becomes of them."""

    places: np.ndarray  # among the trial's rows
    shares: np.ndarray  # (places, members): the final probabilities of the group's classes
    gain: int  # right answers, less the trunk's
    paper_gain: int  # the same, when the answer must lie inside the group


@dataclass(frozen=True)
class TriedBranch:
    group: Group
    start: int
    scale: float  # the factor on its logits that calibrates it
    split_to_routed: dict[str, list[Routed]]  # an entry for each of the split's trials

    @property
    def is_no_worse(self) -> bool:
        """With no validation at all there is nothing to go by, and every branch stays."""
        routed = self.split_to_routed["val"]
        return not routed or (any(len(one.places) for one in routed) and sum(one.gain for one in routed) >= 0)


class Specialists:
    def __init__(self, trunk: Run, images: ImageTable, similarity: np.ndarray, settings: BranchSettings) -> None:
        self.trunk, self.images, self.similarity, self.settings = trunk, images, similarity, settings.for_branches()
        self.device = devices.choose(settings)
        self.trials = Trials(trunk, images, settings)
        self.network = self.trials.final.network
        self.truth = true_columns(trunk.tree, images.labels, trunk.tree.depth - 1)
        self.heavy_rate = RATE_SCALE * fine_tuning_rate(self.network, 2)
        # A transformer's last block trains through one token. The block before it costs some sixty times as much.
        self.has_light_stage = has_light_last_stage(self.network)
        usual = 2 if self.device.is_cpu and self.has_light_stage else 3
        self.max_layers = settings.max_layers or max(usual, settings.min_layers + 1)

    def start_of(self, group: Group) -> int:
        """The first stage that a group's branch retrains."""
        settings, layout = self.settings, self.network.layout
        if settings.branch is not None:
            return stages.find(layout, settings.branch) + 1
        layers = retrained_layers(
            self.similarity, group, settings.alpha, settings.beta, settings.min_layers, self.max_layers
        )
        return stages.start_of_last(layout, layers - 1)

    def _stage_rate(self, group: Group) -> float | None:
        """The usual rate of the stages in a group's branch. None if it has only a classifier."""
        start, layout = self.start_of(group), self.network.layout
        if start == len(layout):
            return None
        is_light = self.has_light_stage and start == stages.start_of_last(layout, 1)
        return LIGHT_BRANCH_RATE if is_light else self.heavy_rate

    def _columns(self, group: Group) -> tuple[np.ndarray, np.ndarray]:
        """For every image: whether its label lies wholly inside the group, and the branch's columns that it allows."""
        tree, nodes = self.trunk.tree, self.images.labels
        allowed = np.searchsorted(group, tree.leaf_ranges(nodes))
        counts = tree.leaf_counts[nodes]
        return (allowed[:, 1] - allowed[:, 0] == counts) & (tree.is_leaf(nodes) | (counts > 1)), allowed

    def recipe(self, group: Group, images: int | None = None) -> BranchRecipe | None:
        settings = self.settings
        if images is None:
            images = int(self._columns(group)[0][self.trials.final.learned].sum())
        if not images:
            return None
        smoothing = self.trunk.recipe.label_smoothing if settings.label_smoothing is None else settings.label_smoothing
        return BranchRecipe(
            epochs=settings.branch_epochs or default_epochs(images),
            batch_size=settings.batch_size or default_batch_size(images),
            lr=settings.branch_lr or self._stage_rate(group) or FRESH_RATE,
            label_smoothing=smoothing,
        )

    def trained(self, group: Group, base: Base) -> Network:
        """A group's branch, from the cache or else trained now."""
        branch = new_branch(base.network, group, self.start_of(group))
        is_inside, allowed = self._columns(group)
        rows = base.learned[is_inside[base.learned]]
        rows = rows[np.argsort(self.images.ids[rows], kind="stable")]
        if not (recipe := self.recipe(group, len(rows))):
            return branch

        def produce() -> cache.Arrays:
            smoothing, balance = recipe.label_smoothing, self.trunk.recipe.balance
            # Statistics of a few similar classes would undo what the copied stages know, so the norms stay fixed.
            loss = Loss(branch, allowed[rows, None], smoothing=smoothing, balance=balance, fixed_norms=True)
            feed = Feed([base.features[branch.inputs[0]], allowed[:, None]], self.device, rows)
            steps = recipe.epochs * steps_per_epoch(len(rows), recipe.batch_size)
            optimiser = Optimiser("adamw", WEIGHT_DECAY, rate_scales(loss, {}, self._stage_rate(group)))
            seed = int(cache.key("seed", self.settings.seed, group)[-8:], 16)

            def row_at(step: int) -> list[float]:
                return [recipe.lr * one_cycle(step, steps), 1.0]

            fit(
                loss,
                feed,
                Plan(recipe.epochs, recipe.batch_size, seed, optimiser, row_at, graph=steps >= GRAPH_FROM_STEPS),
            )
            return saved_weights(branch)

        data = self.images.ids[rows], allowed[rows], self.trials.runtime.key
        training = recipe, self.settings.seed, str(self.device), WEIGHT_DECAY
        key = cache.key("branch", self.trunk.key, base.name, group, branch.start, *data, *training)
        load_weights(branch, cache.arrays(key, produce))
        return branch

    def _logits(self, group: Group, branch: Network, trial: Trial, places: np.ndarray) -> np.ndarray:
        device, preprocessing = self.trials.runtime.top_device, self.trunk.manifest.preprocessing
        fast = FastBranch(branch, group, preprocessing, device)
        feed = Feed([trial.base.features[branch.inputs[0]]], device, trial.rows[places])
        size = 4 * inference.batch_size(device, preprocessing.size)
        chunks = [logits for (logits,) in inference.stream(lambda x: [fast.logits(x)], feed, size)]
        return np.concatenate([np.empty((0, len(group)), np.float32), *chunks])

    def _scale(self, group: Group, rows: list[np.ndarray], logits: list[np.ndarray]) -> float:
        """The factor that calibrates a branch's logits on these validation images."""
        calibration = self.trunk.manifest.calibration
        usual = calibration.scales[-1] if calibration else 1.0
        if not rows:
            return usual
        is_inside, allowed = (values[np.concatenate(rows)] for values in self._columns(group))
        return fit_weights([np.concatenate(logits)[is_inside]], [np.arange(len(group))], allowed[is_inside], [usual])[0]

    def _routed(self, group: Group, trial: Trial, places: np.ndarray, logits: np.ndarray) -> Routed:
        members, truth = np.array(group), self.truth[trial.rows[places]]
        final = redivided(*map(torch.tensor, (trial.probabilities[places], members, logits))).numpy()
        answers = final.argmax(1), members[logits.argmax(1)], trial.best[places]
        right, inside_right, before = (int((answer == truth).sum()) for answer in answers)
        return Routed(places, final[:, members], right - before, inside_right - before)

    def _tried(self, group: Group) -> TriedBranch:
        final = self.trained(group, self.trials.final)
        scale, split_to_routed = 1.0, {}
        for split, trials in self.trials.split_to_trials.items():  # validation comes first, and sets the scale
            places, logits = [np.flatnonzero(np.isin(trial.best, group)) for trial in trials], []
            for trial, own in zip(trials, places):
                branch = final if trial.base is self.trials.final else self.trained(group, trial.base)
                logits.append(self._logits(group, branch, trial, own))
            if split == "val":
                scale = self._scale(group, [trial.rows[own] for trial, own in zip(trials, places)], logits)
            scaled = [part * np.float32(scale) for part in logits]
            split_to_routed[split] = [self._routed(group, *parts) for parts in zip(trials, places, scaled)]
        return TriedBranch(group, final.start, scale, split_to_routed)

    @numpy_on_one_thread()
    def try_all(self, groups: Sequence[Group], processes: Processes) -> dict[Group, TriedBranch]:
        """Train each distinct group of two or more, divided among the processes, and try it on the held-out images."""
        distinct = sorted({group for group in groups if len(group) > 1}, key=lambda group: (-len(group), group))
        if distinct:
            self.trials.compute(
                [fine_part(self.network, start).inputs[0] for start in set(map(self.start_of, distinct))]
            )
        with progress("Training branches", len(distinct[:: processes.count])) as advance:

            def work(group: Group) -> TriedBranch:
                tried = self._tried(group)
                advance(1)
                return tried

            return dict(zip(distinct, processes.divide(work, distinct)))

    def accuracy(self, split: str, branches: Sequence[TriedBranch], *, papers_rule: bool = False) -> float | None:
        """Of the trunk with these branches, on the images whose leaf is known."""
        trials = self.trials.split_to_trials[split]
        labelled = sum(int((self.truth[trial.rows] >= 0).sum()) for trial in trials)
        right = sum(int((trial.best == self.truth[trial.rows]).sum()) for trial in trials)
        routed = [one for branch in branches for one in branch.split_to_routed[split]]
        gain = sum(one.paper_gain if papers_rule else one.gain for one in routed)
        return (right + gain) / labelled if labelled else None

    def final_weights(self, tried: TriedBranch) -> dict[str, np.ndarray]:
        """With the calibration folded into the classifier."""
        branch = self.trained(tried.group, self.trials.final)
        for parameter in branch.head(0).classifier.parameters():
            parameter.data *= tried.scale
        return saved_weights(branch)
