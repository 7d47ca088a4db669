"""Preparing and completing a Tree-CNN run: a trunk, a grouping, and the branches that earn their place."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hiertool import files
from hiertool.backbones import stages
from hiertool.config.settings import BranchSettings, FlatSettings, TreeCnnSettings
from hiertool.console import notice
from hiertool.data import named
from hiertool.engine import device as devices
from hiertool.engine.processes import Processes
from hiertool.errors import InputError
from hiertool.methods.building import saved_network
from hiertool.methods.treecnn import BranchTrainer, TrainedBranch
from hiertool.runs import Branch, Run
from hiertool.runs.folder import TREE, TRUNK, VALIDATION, WEIGHTS
from hiertool.tree import Tree, learn
from hiertool.tree.labels import match_leaves, translate
from hiertool.tree.write import to_yaml
from hiertool.workflows.inputs import saved_images
from hiertool.workflows.network_run import NetworkWork, inherit
from hiertool.workflows.trunks import open_trunk, trunk_images, trunk_similarity

GROUPS_PER_CLASS = 0.6  # with no tree and no --threshold
TRUNK_ONLY = tuple(key for key in FlatSettings.model_fields if key not in (*BranchSettings.model_fields, "tree"))


def for_branches(settings: BranchSettings) -> BranchSettings:
    """With a given trunk, --epochs and --lr have only the branches to apply to."""
    update = {
        "branch_epochs": settings.branch_epochs or settings.epochs,
        "branch_lr": settings.branch_lr or settings.lr,
    }
    return settings.model_copy(update=update)


def _trunk_settings(settings: TreeCnnSettings) -> FlatSettings:
    given = settings.model_fields_set & FlatSettings.model_fields.keys()
    return FlatSettings(**{key: getattr(settings, key) for key in given})


@dataclass(frozen=True)
class TreeCnnWork:
    settings: TreeCnnSettings
    tree: Tree | None  # a manual one
    trunk: Run | NetworkWork  # finished, or still to train

    @classmethod
    def new(cls, method: str, settings: FlatSettings, tree: Tree | None) -> "TreeCnnWork":
        assert isinstance(settings, TreeCnnSettings)
        if tree and settings.threshold is not None:
            raise InputError("--tree gives the groups and --threshold learns them. Pass only one.")
        devices.choose(settings)
        trunk: Run | NetworkWork
        if settings.trunk:
            trunk = open_trunk(settings.trunk)
            inherit(settings, trunk, TRUNK_ONLY)
            tree = tree and match_leaves(trunk.tree, tree)[0]
            trunk_images(trunk, settings.data, settings.limit)
            layout = saved_network(trunk).layout if settings.branch else []
        else:
            trunk = NetworkWork.new("flat", _trunk_settings(settings), tree)
            tree, layout = tree and trunk.job.tree, trunk.job.network.layout
        if settings.branch:
            stages.find(layout, settings.branch)
        if settings.data:
            settings = settings.model_copy(update={"data": named.absolute(settings.data)})
        return cls(settings, tree, trunk)

    @classmethod
    def resumed(cls, run: Run, settings: FlatSettings) -> "TreeCnnWork":
        assert isinstance(settings, TreeCnnSettings)
        inner = Run.open(run.path / TRUNK, finished=False)
        tree = run.tree if (run.path / TREE).exists() else None
        trunk: Run | NetworkWork = inner
        if not inner.manifest.finished:
            now = settings.model_dump(include={"data", "device", "precision", "compile"})
            trunk = NetworkWork.resumed(inner, FlatSettings(**inner.manifest.settings | now))
        elif settings.trunk and not settings.data:
            settings = settings.model_copy(update={"data": run.manifest.settings["data"]})
        return cls(settings, tree, trunk)

    def processes(self) -> Processes:
        return Processes.join(devices.choose(self.settings))

    def create(self, path: Path) -> Run:
        trunk = self.trunk

        def fill(run: Run) -> None:
            trunk.copy_to(run.path / TRUNK) if isinstance(trunk, Run) else trunk.create(run.path / TRUNK)
            if self.tree:
                files.write(run.path / TREE, to_yaml(self.tree))

        preprocessing = trunk.manifest.preprocessing if isinstance(trunk, Run) else trunk.job.preprocessing
        settings = self.settings.model_dump(mode="json")
        return Run.create(path, fill, method="treecnn", settings=settings, preprocessing=preprocessing)

    def _grouped(self, trunk: Run, similarity: np.ndarray) -> Tree:
        if self.tree:
            return self.tree
        if self.settings.threshold is None and trunk.tree.depth > 1:
            notice("With no --threshold, the groups are those of the trunk's own tree")
            return trunk.tree
        dendrogram, threshold = learn.Dendrogram(similarity, self.settings.linkage), self.settings.threshold
        if threshold is None:
            groups = dendrogram.groups(math.ceil(GROUPS_PER_CLASS * trunk.tree.n_leaves))
            notice(f"With no --threshold, making {len(groups)} groups. `hiertool sweep-threshold` recommends one")
        else:
            groups = dendrogram.groups_at(threshold)
        return learn.grouped_tree(trunk.tree, similarity, [groups])

    def complete(self, run: Run) -> None:
        settings, processes = self.settings, self.processes()
        if isinstance(self.trunk, NetworkWork):
            inner = Run.open(run.path / TRUNK, finished=False)
            self.trunk.complete(inner)
            processes.first(inner.drop_resume_state)
        trunk = run.trunk
        similarity = trunk_similarity(trunk, settings.similarity)
        tree = self._grouped(trunk, similarity)
        class_to_leaf = match_leaves(trunk.tree, tree)[1]
        groups = learn.sibling_groups(tree, class_to_leaf)
        if remark := learn.remark(groups):
            notice(remark)
        if settings.trunk:
            images, branching = trunk_images(trunk, settings.data, settings.limit), for_branches(settings)
        else:
            images, branching = saved_images(trunk, data=settings.data), settings
        trainer = BranchTrainer(trunk, images, similarity, branching, devices.choose(settings))
        branches = list(trainer.train_all(groups, ["val"], processes).values())
        kept = [one for one in branches if settings.keep_all_branches or one.is_no_worse]
        notice(f"{len(groups)} groups, {len(branches)} of them with several classes and so a branch; {len(kept)} kept")
        if (after := trainer.accuracy("val", kept)) is not None:
            before = trainer.accuracy("val", [])
            notice(f"On validation, which also picks the branches: {before:.2%} for the trunk, {after:.2%} with them")
        weights = processes.divide(trainer.final_weights, kept)
        processes.first(lambda: _finish(run, tree, trainer, kept, weights))


def _finish(
    run: Run, tree: Tree, trainer: BranchTrainer, kept: list[TrainedBranch], weights: list[dict[str, np.ndarray]]
) -> None:
    trunk, layout = run.trunk, trainer.network.layout
    validation = {}
    if "val" in trainer.parts:
        probabilities = np.array(trainer.trunk_probabilities["val"])
        for one in kept:
            probabilities[np.ix_(one.routed["val"].rows, np.array(one.group))] = one.routed["val"].shares
        class_to_leaf = match_leaves(trunk.tree, tree)[1]
        nodes = translate(trainer.parts["val"].images.nodes, trunk.tree, tree, class_to_leaf)
        validation = {"nodes": nodes, "probabilities": probabilities[:, class_to_leaf.argsort()]}
    run.save_split(tree, trainer.images, trunk)  # labelled, like the trunk's own, with the nodes of the trunk's tree
    run.save_arrays(VALIDATION, validation)
    run.save_arrays(
        WEIGHTS, {f"branch{n}.{name}": array for n, own in enumerate(weights) for name, array in own.items()}
    )
    branches = [
        Branch(
            classes=one.group, after=layout[one.start - 1].name if one.start else None, recipe=trainer.recipe(one.group)
        )
        for one in kept
    ]
    run.finish(branches=branches)
