"""Training a B-CNN, or the flat model that is its case of one head, into a run folder."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import softmax

from hiertool.backbones import Backbone, stages
from hiertool.config.schedule import Schedule
from hiertool.config.settings import ALL_STAGES
from hiertool.console import notice, progress
from hiertool.data.store import Decoded
from hiertool.data.transform import NOISE, Augment, Normalise, mirror_mean, with_mirror_images
from hiertool.engine import inference
from hiertool.engine.device import Device
from hiertool.engine.feed import Feed
from hiertool.engine.fit import Plan, Record, best_epoch, fit, one_cycle, steps_per_epoch
from hiertool.engine.kernels import compile_module
from hiertool.engine.processes import Processes
from hiertool.engine.step import Optimiser
from hiertool.methods import recipe
from hiertool.methods.building import head_levels
from hiertool.methods.frozen import features
from hiertool.methods.loss import Task
from hiertool.methods.network import Network, saved_weights
from hiertool.runs import Calibration, Preprocessing, Run
from hiertool.runs.folder import CLASS_MEANS, METRICS, RESUME, VALIDATION, WEIGHTS
from hiertool.scoring import calibration, metrics
from hiertool.tree import Tree
from hiertool.tree.learn import ClassMeans

COMPILE_FROM_STEPS = 20_000  # on CUDA; a shorter run does not repay compiling


@dataclass(frozen=True)
class Job:
    """All that a run needs, checked and in memory. Every setting has a value."""

    method: str
    settings: Any
    tree: Tree
    preprocessing: Preprocessing
    backbone: Backbone
    network: Network
    train: Decoded
    watched: Decoded  # the validation split; with none, the test split, which only draws the curves
    device: Device

    @property
    def validates(self) -> bool:
        return bool((self.watched.images.splits == "val").any())

    @property
    def steps_per_epoch(self) -> int:
        return steps_per_epoch(len(self.train.images), self.settings.batch_size)


def _plan(job: Job, task: Task) -> Plan:
    settings, per_epoch = job.settings, job.steps_per_epoch
    schedule: Schedule = settings.schedule or Schedule()

    def row_at(step: int) -> list[float]:
        if schedule.lr:
            share = schedule.value_at(schedule.lr, step, per_epoch, settings.epochs) / schedule.lr[1]
        else:
            share = one_cycle(step, per_epoch * settings.epochs)
        return [settings.lr * share, *schedule.weights_at(len(task.sizes), step, per_epoch, settings.epochs)]

    fine_tunes = settings.pretrained and settings.optimizer != "sgd" and settings.train_stages != 0
    own_recipe = settings.optimizer == recipe.usual_optimiser(settings, job.backbone, job.network)
    stage_rate = recipe.fine_tuning_rate(job.network) if fine_tunes else None
    scales = recipe.rate_scales(task, job.backbone.rate_scales if own_recipe else {}, stage_rate)
    if settings.optimizer == "muon":
        scales = recipe.muon_scales(task, per_epoch * settings.epochs, stage_rate) | scales
    optimiser = Optimiser(settings.optimizer, settings.weight_decay, scales)
    return Plan(settings.epochs, settings.batch_size, settings.seed, optimiser, row_at, NOISE)


class Trainer:
    def __init__(self, job: Job, processes: Processes) -> None:
        self.job, self.processes = job, processes
        settings, layout = job.settings, job.network.layout
        self.levels = head_levels(job.tree, job.method)
        start = 0 if settings.train_stages == ALL_STAGES else stages.start_of_last(layout, settings.train_stages)
        network, transform = job.network.after(start), None
        if start:
            train, watched = (
                features(layout, network.inputs, part, job.preprocessing, job.device)
                for part in (job.train, job.watched)
            )
        else:
            train, watched = [job.train.pixels], [job.watched.pixels]
            transform = (
                Augment(job.preprocessing, flip=settings.flip) if settings.augment else Normalise(job.preprocessing)
            )
        allowed = job.tree.column_ranges(job.train.images.nodes)[:, self.levels]
        self.task = Task(
            network, allowed, smoothing=settings.label_smoothing, balance=settings.balance, transform=transform
        )
        self.feed, self.watched_feed = Feed([*train, allowed], job.device), Feed(watched, job.device)
        self.inputs = len(train)
        fitting = min(inference.batch_size(job.device, job.preprocessing.size), 4 * settings.batch_size)
        self.batch_size = fitting if network.stages else 512

    def _logits(self, *batch: torch.Tensor) -> list[torch.Tensor]:
        with self.job.device.autocast():
            return [logits.float() for logits in self.task.eval().logits(batch[: self.inputs])]

    def _final_logits(self, *batch: torch.Tensor) -> list[torch.Tensor]:
        """As the finished run gives them."""
        if self.job.preprocessing.mirror:
            return [mirror_mean(logits) for logits in self._logits(with_mirror_images(batch[0]))]
        return self._logits(*batch)

    def _validate(self) -> Record:
        job = self.job
        if not len(self.watched_feed):
            return {}
        best = inference.collect(
            lambda *batch: [logits.argmax(1) for logits in self._logits(*batch)],
            self.watched_feed,
            self.batch_size,
            self.processes,
        )
        nodes = job.watched.images.nodes
        heads = {
            job.tree.levels[k]: metrics.mean(metrics.hits(job.tree, nodes, k, b)) for k, b in zip(self.levels, best)
        }
        record: Record = {"split": "val" if job.validates else "test", "head_accuracy": heads}
        if job.validates:
            hits = metrics.hits(job.tree, nodes, self.levels[-1], best[-1])
            score = metrics.macro_mean(hits, job.tree.first_leaf[nodes]) if job.settings.balance else metrics.mean(hits)
            record["score"] = score or 0.0
        return record

    def _class_means(self) -> ClassMeans:
        tree, nodes = self.job.tree, self.job.train.images.nodes
        rows = np.flatnonzero(tree.leaf_counts[nodes] == 1)
        rows = rows[np.argsort(nodes[rows], kind="stable")]

        def chunks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            done = 0
            for *_, logits in inference.stream(self._logits, self.feed, self.batch_size, rows):
                yield tree.first_leaf[nodes[rows[done : done + len(logits)]]], softmax(logits.astype(float), axis=1)
                done += len(logits)

        return ClassMeans.of(tree.n_leaves, chunks())

    def _finish(self, run: Run, history: list[Record], logits: list[np.ndarray]) -> None:
        tree, nodes = self.job.tree, self.job.watched.images.nodes
        fitted, validation = Calibration.none(len(self.levels)), {}
        if self.job.validates:
            fitted = calibration.calibrate(tree, self.levels, logits, nodes)
            validation = {
                "nodes": nodes,
                "probabilities": calibration.combine(tree, self.levels, logits, fitted.weights),
            }
            for level, scale, head in zip(self.levels[:-1], fitted.scales, logits):
                validation[f"head{level}"] = softmax(head * scale, axis=1)
        run.save_arrays(WEIGHTS, saved_weights(self.job.network))
        run.save_arrays(VALIDATION, validation)
        run.save_arrays(CLASS_MEANS, asdict(self._class_means()))
        run.save_json(METRICS, history, indent=1)
        run.finish(calibration=fitted, best_epoch=best_epoch(history))

    def train(self, run: Run) -> None:
        job, settings = self.job, self.job.settings
        steps = settings.epochs * job.steps_per_epoch
        for module in self.task.modules():  # in a short run, the paper's slow averages would never forget their start
            if isinstance(module, torch.nn.modules.batchnorm._BatchNorm) and module.momentum:
                module.momentum = max(module.momentum, min(0.5, 10 / steps))
        long_run = job.device.is_cuda and steps >= COMPILE_FROM_STEPS and self.task.transform is not None
        if long_run if settings.compile is None else settings.compile:
            notice("Compiling the model; its first step takes a while")
            compile_module(self.task)

        def report(history: list[Record]) -> None:
            last = history[-1]
            heads = ", ".join(f"{k} {v:.2%}" for k, v in last.get("head_accuracy", {}).items() if v is not None)
            scores = f"  {last['split']}: {heads}" if heads else ""
            notice(f"Epoch {last['epoch']}/{settings.epochs}  loss {last['loss']:.3f}{scores}")

        with progress("Training", steps) as advance:
            history = fit(
                self.task,
                self.feed,
                _plan(job, self.task),
                validate=self._validate,
                resume_file=run.path / RESUME,
                processes=self.processes,
                advance=advance,
                report=report,
            )
        logits = []
        if job.validates:
            logits = inference.collect(self._final_logits, self.watched_feed, self.batch_size, self.processes)
        self.processes.first(lambda: self._finish(run, history, logits))
