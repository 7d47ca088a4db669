"""Training one network into a run folder, and before it each fold's, if folds take the place of validation."""

from collections.abc import Callable

import numpy as np
import torch

from hiertool.backbones import registry
from hiertool.cache import Rows
from hiertool.config.schedule import Schedule
from hiertool.config.settings import Hardware
from hiertool.console import notice, progress
from hiertool.data.pixels import pixels
from hiertool.engine import inference
from hiertool.engine.feed import Feed
from hiertool.engine.fit import Plan, Record, fit, one_cycle, steps_per_epoch
from hiertool.engine.kernels import numpy_on_one_thread
from hiertool.engine.processes import Processes
from hiertool.model.building import carry_over, first_trained, fold_network, saved_network
from hiertool.model.chain import Output
from hiertool.model.choosing import precision_of
from hiertool.model.encoder import Encoder
from hiertool.model.extractor import Cut
from hiertool.model.means import MeansHead
from hiertool.model.model import FEATURE_BATCH
from hiertool.model.network import Network
from hiertool.model.opening import is_frozen
from hiertool.model.transform import NOISE, Augment, Normalise, in_pairs, with_mirror_images
from hiertool.runs import Run
from hiertool.runs.folder import RESUME
from hiertool.scoring.calibration import allowed_columns
from hiertool.scoring.validation import true_columns
from hiertool.training import epochs, finishing, folds, means
from hiertool.training.loss import Loss
from hiertool.training.rates import optimiser_for
from hiertool.training.recipe import initialise
from hiertool.training.setup import Setup

COMPILE_FROM_STEPS = 20_000  # on CUDA; a shorter run does not repay compiling


class Trainer:
    """Holds the input of the part that trains, for each of `setup.used`: pixels, or the frozen stages' features."""

    def __init__(self, setup: Setup, run: Run | None, processes: Processes) -> None:
        self.setup, self.processes = setup, processes
        self.backbone = registry.find(setup.recipe.backbone)
        self.start = first_trained(setup.network.layout, setup.recipe)
        self.encoder: Encoder | None = None
        self.features: dict[Output, Rows] = {}
        if self.start and is_frozen(setup.recipe) and setup.watched_split == "val":  # validation weighs it
            setup.network.add_means_head(self.start - 1)
        if self.start:
            self._encode(run)

    def _encode(self, run: Run | None) -> None:
        setup, recorded = self.setup, run and run.manifest.encoder_precision
        wanted = sorted({*setup.network.after(self.start).inputs, *setup.design(setup.network).spare})
        hardware: Hardware = setup.recipe
        if recorded and hardware.precision == "auto" and setup.device.is_cpu:  # a resumed run goes on as it began
            hardware = Hardware(device="cpu", precision="int8" if recorded == "int8" else precision_of(setup.device))
        self.encoder = Encoder(
            lambda: Cut(setup.network.layout, wanted, setup.preprocessing),
            setup.preprocessing,
            hardware,
            images_key=run.images_key if run else None,
        )
        runtime = self.encoder.runtime_for(setup.used)
        if run:
            if not runtime.device:
                notice(f"The frozen stages run on {runtime}")
            self.processes.first(lambda: run.update(encoder_precision=runtime.precision))
        self.features = dict(zip(wanted, self.encoder.features(setup.used)))

    def _loss(self, network: Network, allowed: np.ndarray, steps: int) -> Loss:
        setup, recipe = self.setup, self.setup.recipe
        transform = None
        if not self.start:
            transform = (
                Augment(setup.preprocessing, flip=recipe.flip) if recipe.augment else Normalise(setup.preprocessing)
            )
        loss = Loss(
            network,
            allowed,
            smoothing=recipe.label_smoothing,
            balance=recipe.balance,
            combine=setup.method.loss,
            transform=transform,
        )
        for module in loss.modules():  # in a short run, the paper's slow averages would never forget their start
            if isinstance(module, torch.nn.modules.batchnorm._BatchNorm) and module.momentum:
                module.momentum = max(module.momentum, min(0.5, 10 / steps))
        return loss

    def _plan(self, loss: Loss, per_epoch: int) -> Plan:
        method, recipe = self.setup.method, self.setup.recipe
        schedule, steps = recipe.schedule or Schedule(), per_epoch * recipe.epochs

        def row_at(step: int) -> list[float]:
            if schedule.lr:
                share = schedule.value_at(schedule.lr, step, per_epoch, recipe.epochs) / schedule.lr[1]
            else:
                share = one_cycle(step, steps)
            return [recipe.lr * share, *method.loss_weights(recipe, len(loss.sizes), step, per_epoch)]

        optimiser = optimiser_for(loss, recipe, self.backbone, steps)
        is_long = self.setup.device.is_cuda and steps >= COMPILE_FROM_STEPS and not self.start
        compiles = is_long if recipe.compile is None else recipe.compile
        return Plan(recipe.epochs, recipe.batch_size, recipe.seed, optimiser, row_at, NOISE, compile=compiles)

    def _fit_means(self, head: MeansHead, rows: np.ndarray, watched: np.ndarray) -> np.ndarray:
        """Give the closeness of the `watched` rows. A method with coarse heads lets the tree shape the means too."""
        setup, features = self.setup, self.features[head.output]
        tree = setup.tree
        leaves = true_columns(tree, setup.used.labels, tree.depth - 1)
        fitted = means.fitted_means(features, rows, leaves, tree.n_leaves, tree if len(setup.levels) > 1 else None)
        head.take(fitted)
        return means.closeness(fitted, features, watched)

    def _validation(self, loss: Loss, feed: Feed, split: str, closeness: np.ndarray | None) -> Callable[[], Record]:
        setup, nodes = self.setup, self.setup.used.labels[feed.rows]
        size = min(inference.batch_size(setup.device, setup.preprocessing.size), 4 * setup.recipe.batch_size)

        def logits(*batch: torch.Tensor) -> list[torch.Tensor]:
            with setup.device.autocast():
                if setup.preprocessing.mirror:
                    return [in_pairs(z.float()).mean(1) for z in loss.eval().logits([with_mirror_images(batch[0])])]
                return [z.float() for z in loss.eval().logits(batch)]

        def validate() -> Record:
            if not len(feed):
                return {}
            found = inference.collect(logits, feed, FEATURE_BATCH if loss.network.is_light else size, self.processes)
            if loss.network.means and closeness is not None:
                allowed = allowed_columns(setup.tree, nodes)[:, -1]
                found[-1] = means.weighed_in(loss.network.means, found[-1], closeness, allowed)
            return epochs.scored(setup, found, nodes, split)

        return validate

    def fit(
        self,
        network: Network,
        rows: np.ndarray,
        watched: np.ndarray,
        split: str,
        title: str,
        run: Run | None = None,
    ) -> list[Record]:
        """Train on `rows`, scoring the `watched` ones after each epoch. With a `run`, it logs and can be resumed."""
        setup = self.setup
        if self.start:
            inputs = [self.features[output] for output in network.inputs]
        else:
            inputs = [pixels(setup.used, setup.preprocessing.format)]
            if not setup.recipe.pretrained:
                initialise(self.backbone, network, Normalise(setup.preprocessing), inputs[0], rows)
        closeness = self._fit_means(network.means, rows, watched) if network.means else None
        allowed = allowed_columns(setup.tree, setup.used.labels)[:, setup.levels]
        per_epoch = steps_per_epoch(len(rows), setup.recipe.batch_size)
        loss = self._loss(network, allowed[rows], per_epoch * setup.recipe.epochs)
        with progress(title, per_epoch * setup.recipe.epochs) as advance, epochs.log(setup.recipe, run) as report:
            return fit(
                loss,
                Feed([*inputs, allowed], setup.device, rows),
                self._plan(loss, per_epoch),
                validate=self._validation(loss, Feed(inputs, setup.device, watched), split, closeness),
                resume_file=run.path / RESUME if run else None,
                processes=self.processes,
                advance=advance,
                report=report,
            )

    def fit_folds(self, numbers: np.ndarray) -> tuple[list[finishing.Judge], list[list[Record]]]:
        setup, judges, histories = self.setup, [], []
        is_training = setup.used.splits == "train"
        old = saved_network(setup.earlier) if setup.earlier else None
        for fold in range(folds.COUNT):
            network = setup.network.copied(self.start)
            if setup.earlier and old:
                carry_over(network, setup.tree, setup.levels, fold_network(setup.earlier, old, fold), setup.earlier)
            rows, held = np.flatnonzero(is_training & (numbers != fold)), np.flatnonzero(numbers == fold)
            histories.append(self.fit(network, rows, held, "out-of-fold", f"Fold {fold + 1} of {folds.COUNT}"))
            judges.append(finishing.Judge(network, rows, held))
        return judges, histories


def _share_means_factor(final: Network, of_folds: list[Network]) -> None:
    """The final network has no images to set its factor on, so it and the folds all take the folds' median."""
    heads = [network.means for network in of_folds if network.means]
    if final.means:
        factor = float(np.median([head.factor.item() for head in heads]))
        for head in (final.means, *heads):
            head.factor.fill_(factor)


@numpy_on_one_thread()
def train(setup: Setup, run: Run, processes: Processes) -> None:
    trainer = Trainer(setup, run, processes)
    network, splits = setup.network.after(trainer.start), setup.used.splits
    rows, held = np.flatnonzero(splits == "train"), np.flatnonzero(splits != "train")
    if setup.folds is None:
        history = trainer.fit(network, rows, held, setup.watched_split, "Training", run)
        judges = [finishing.Judge(network, rows, np.flatnonzero(splits == "val"))]
    else:
        judges, histories = trainer.fit_folds(setup.folds[setup.is_used])
        history = epochs.with_fold_means(trainer.fit(network, rows, held, "", "Training", run), histories)
        _share_means_factor(network, [judge.network for judge in judges])
    processes.first(lambda: finishing.finish(setup, run, history, judges, trainer.encoder, trainer.features))
