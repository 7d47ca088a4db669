"""Preparing and completing a flat or B-CNN run. Whatever can be refused is refused before the folder exists."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hiertool.backbones import Request, registry
from hiertool.config.checked import flag
from hiertool.config.settings import FlatSettings, differing
from hiertool.console import notice
from hiertool.data import store
from hiertool.data.decode import survey
from hiertool.data.store import Decoded
from hiertool.data.transform import Normalise
from hiertool.engine import device as devices
from hiertool.engine.processes import Processes
from hiertool.errors import InputError, some
from hiertool.methods import recipe
from hiertool.methods.building import carry_over, new_network
from hiertool.methods.network import Network
from hiertool.methods.trainer import Job, Trainer
from hiertool.runs import Images, Run
from hiertool.runs.images import full_paths
from hiertool.tree import Tree
from hiertool.tree.labels import match_nodes
from hiertool.tree.tree import ROOT
from hiertool.workflows.inputs import Inputs, saved_images

FIXED_BY_A_RUN = ("backbone", "image_size", "heads")
WHITENING_IMAGES = 2000


def inherit(settings: FlatSettings, earlier: Run, keys: tuple[str, ...]) -> dict[str, Any]:
    """The settings that a run made from `earlier` cannot choose. Giving another value is an error."""
    fixed = {key: earlier.manifest.settings[key] for key in keys}
    for key in differing(settings, fixed):
        if key in fixed:
            raise InputError(f"{flag(key)} is set by {earlier.path}, where it is {fixed[key]}. Drop the option.")
    return fixed


def _start(method: str, settings: Any, tree: Tree, channels: int, earlier: Run | None) -> Network:
    """The network as it is before training."""
    torch.manual_seed(settings.seed)
    download = settings.pretrained and not settings.weights and not earlier
    request = Request(settings.image_size, channels, download, settings.weights)
    layers = getattr(settings, "branch", ()) if method == "bcnn" else ()
    if earlier and not layers and method == "bcnn" and len(earlier.manifest.taps) == tree.depth - 1:
        layers = earlier.manifest.taps
    network = new_network(settings.backbone, request, tree, method, settings.heads, layers)
    if earlier:
        known = carry_over(network, tree, method, earlier)
        notice(f"Starting from {earlier.path}: {known} classes carried over, {tree.n_leaves - known} new")
        old_to_new = match_nodes(earlier.tree, tree)
        if lost := [earlier.tree.names[node] for node in earlier.tree.leaf_to_node if old_to_new[node] == ROOT]:
            notice(
                f"The new run will not know {len(lost)} of its classes, which have no images here: {some(lost)}. "
                "To keep them, put their images in --data too"
            )
    return network


def _watched(images: Images) -> Images:
    return images.part("val") if len(images.part("val")) else images.part("test")


def _describe(job: Job, images: Images) -> None:
    settings = job.settings
    counts = ", ".join(f"{len(images.part(split)):,} {split}" for split in ("train", "val", "test"))
    start = "pretrained" if settings.pretrained else "from scratch"
    notice(f"{job.tree.n_leaves:,} classes in levels {' > '.join(job.tree.levels)}; images: {counts}")
    if untrained := sorted(set(job.tree.leaf_to_node.tolist()) - set(job.train.images.nodes.tolist())):
        notice(f"These classes have no training images of their own: {some(map(job.tree.text, untrained))}")
    if len(job.network.layout) == 1:
        notice(
            f"{settings.backbone} cannot be cut into stages: all heads read its output, and its one stage is all of it"
        )
    notice(f"{settings.backbone} ({start}) at {settings.image_size} px, on {job.device}")


def _check(method: str, settings: FlatSettings, tree: Tree) -> None:
    if method == "bcnn" and tree.depth == 1:
        raise InputError("A B-CNN needs a tree with groups above the classes. Pass --tree, or use `train flat`.")
    if method == "bcnn" and settings.schedule:
        settings.schedule.check_levels(tree.levels)
    if settings.weights and not Path(settings.weights).is_file():
        raise InputError(f"--weights {settings.weights}: there is no such file.")


def _with_absolute_paths(settings: FlatSettings, source: str, earlier: Run | None) -> FlatSettings:
    weights = settings.weights and str(Path(settings.weights).resolve())
    from_run = earlier and str(earlier.path.resolve())
    return settings.model_copy(update={"data": source, "weights": weights, "from_run": from_run})


@dataclass(frozen=True)
class NetworkWork:
    job: Job
    images: Images

    @classmethod
    def new(cls, method: str, settings: FlatSettings, tree: Tree | None) -> "NetworkWork":
        device = devices.choose(settings)
        earlier = Run.open(settings.from_run).trunk if settings.from_run else None
        if earlier:
            fixed = inherit(settings, earlier, FIXED_BY_A_RUN)
            sources = {key: getattr(settings, key) or earlier.manifest.settings[key] for key in ("data", "tree")}
            settings = settings.model_copy(update=fixed | sources)
            if settings.tree and not tree:  # with none, the labels are the tree again
                notice(f"Using the tree of {earlier.path}. For other classes, pass --tree")
                tree = earlier.tree
        if settings.backbone:
            registry.find(settings.backbone)  # before a data set is downloaded
        inputs = Inputs.read(settings.data, tree)
        _check(method, settings, inputs.tree)
        settings = _with_absolute_paths(settings, inputs.listing.source, earlier)

        side, grey, _ = survey(full_paths(inputs.listing.root, inputs.listing.files))
        settings, backbone = recipe.choose_model(settings, side, grey)
        inherited = earlier and earlier.manifest.preprocessing
        stored, size, channels = recipe.input_shape(settings, backbone, side, grey)
        if inherited:
            stored, channels = inherited.decode_size, inherited.channels
        network = _start(method, settings, inputs.tree, channels, earlier)

        images = inputs.split(settings, earlier)
        settings = recipe.choose_training(settings, backbone, network, len(images.part("train")), device)
        train, watched = (store.load(part, stored, channels) for part in (images.part("train"), _watched(images)))
        if not len(train.images):
            raise InputError(f"None of the training images in {inputs.listing.source} can be read.")
        readable = np.isin(
            images.fingerprints, np.concatenate([train.images.fingerprints, watched.images.fingerprints])
        )
        preprocessing = inherited or recipe.preprocessing(backbone, size, train.pixels)
        preprocessing = preprocessing.model_copy(update={"mirror": recipe.mirrors(settings)})
        job = Job(method, settings, inputs.tree, preprocessing, backbone, network, train, watched, device)
        work = cls(job, images[readable | (images.splits == "test")])
        _describe(job, work.images)
        return work

    @classmethod
    def resumed(cls, run: Run, settings: FlatSettings) -> "NetworkWork":
        device, manifest = devices.choose(settings), run.manifest
        images = saved_images(run, data=settings.data)
        changed = (images.fingerprints != run.images.fingerprints) & (images.splits != "test")
        if changed.any():
            raise InputError(f"{images[changed].paths[0]} has changed or gone since the run began. Start a new run.")
        backbone = registry.find(str(settings.backbone))
        earlier = Run.open(settings.from_run) if settings.from_run else None
        network = _start(manifest.method, settings, run.tree, manifest.preprocessing.channels, earlier)
        train, watched = (Decoded.of(part, manifest.preprocessing) for part in (images.part("train"), _watched(images)))
        job = Job(
            manifest.method, settings, run.tree, manifest.preprocessing, backbone, network, train, watched, device
        )
        return cls(job, images)

    def processes(self) -> Processes:
        return Processes.join(self.job.device)

    def create(self, path: Path) -> Run:
        job = self.job
        earlier = Run.open(job.settings.from_run) if job.settings.from_run else None
        return Run.create(
            path,
            lambda run: run.save_split(job.tree, self.images, earlier),
            method=job.method,
            settings=job.settings.model_dump(mode="json"),
            preprocessing=job.preprocessing,
            taps=[job.network.layout[tap].name for tap in job.network.taps[:-1]],
        )

    def complete(self, run: Run) -> None:
        job = self.job
        if job.backbone.initialise and not job.settings.pretrained:
            sample = job.train.pixels[:: max(1, len(job.train.pixels) // WHITENING_IMAGES)]
            job.backbone.initialise(job.network.stages[0], Normalise(job.preprocessing)(torch.tensor(sample)))
        Trainer(job, self.processes()).train(run)
