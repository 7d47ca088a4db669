"""Creating and completing a Tree-CNN run: a trunk, a grouping, and the branches that earn their place."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hiertool.backbones import stages
from hiertool.config.settings import FlatSettings, Training, overridden, part_of
from hiertool.console import notice
from hiertool.data import named
from hiertool.data.table import ImageTable
from hiertool.engine.processes import Processes
from hiertool.errors import InputError
from hiertool.methods.flat import Flat
from hiertool.methods.treecnn.settings import TreeCnnSettings
from hiertool.methods.treecnn.specialists import Specialists, TriedBranch
from hiertool.methods.treecnn.trunks import open_trunk, trunk_images, trunk_similarity
from hiertool.model.building import saved_network
from hiertool.runs import Branch, Run
from hiertool.runs.folder import TREE, TRUNK, VALIDATION, WEIGHTS
from hiertool.scoring.validation import Validation
from hiertool.training import jobs
from hiertool.training.jobs import NetworkJob
from hiertool.training.recipe import check_unchanged
from hiertool.tree import Tree, learn
from hiertool.tree.labels import match_leaves

GROUPS_PER_CLASS = 0.6  # with no tree and no --threshold
TRUNK_ONLY = FlatSettings.model_fields.keys() - {*Training.model_fields, "tree", "tensorboard"}


def _check_size(tree: Tree) -> None:
    if tree.n_leaves > learn.MAX_CLASSES:
        raise InputError(
            f"Tree-CNN handles up to {learn.MAX_CLASSES:,} classes, not {tree.n_leaves:,}. Use `train bcnn`."
        )


class Trunk(Flat):
    def head_levels(self, settings: FlatSettings, tree: Tree) -> list[int]:
        _check_size(tree)
        return super().head_levels(settings, tree)


@dataclass(frozen=True)
class TreeCnnJob:
    name: str
    settings: TreeCnnSettings
    tree: Tree | None  # a manual one
    trunk: Run | NetworkJob  # finished, or still to train
    images: ImageTable

    def create(self, path: Path) -> Run:
        trunk = self.trunk

        def fill(run: Run) -> None:
            if isinstance(trunk, Run):
                trunk.copy_to(run.path / TRUNK)
            else:
                trunk.create(run.path / TRUNK)
            if self.tree:
                run.save_tree(self.tree)

        preprocessing = trunk.manifest.preprocessing if isinstance(trunk, Run) else trunk.setup.preprocessing
        settings = self.settings.model_dump(mode="json")
        return Run.create(path, fill, method=self.name, settings=settings, preprocessing=preprocessing)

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

    def complete(self, run: Run, processes: Processes) -> None:
        if isinstance(self.trunk, NetworkJob):
            inner = Run.open(run.path / TRUNK, finished=False)
            self.trunk.complete(inner, processes)
            processes.first(inner.drop_resume_state)
        similarity = trunk_similarity(run.trunk, self.settings.similarity)
        tree = self._grouped(run.trunk, similarity)
        groups = learn.sibling_groups(tree, match_leaves(run.trunk.tree, tree)[1])
        if remark := learn.remark(groups):
            notice(remark)
        specialists = Specialists(run.trunk, self.images[self.images.splits != "test"], similarity, self.settings)
        branches = list(specialists.try_all(groups, processes).values())
        kept = [one for one in branches if self.settings.keep_all_branches or one.is_no_worse]
        notice(f"{len(groups)} groups, {len(branches)} of them with several classes and so a branch; {len(kept)} kept")
        if (after := specialists.accuracy("val", kept)) is not None:
            before = specialists.accuracy("val", [])
            notice(f"On validation, which also picks the branches: {before:.2%} for the trunk, {after:.2%} with them")
        weights = processes.divide(specialists.final_weights, kept)
        processes.first(lambda: self._finish(run, tree, specialists, kept, weights))

    def _finish(
        self,
        run: Run,
        tree: Tree,
        specialists: Specialists,
        kept: list[TriedBranch],
        weights: list[dict[str, np.ndarray]],
    ) -> None:
        layout = specialists.network.layout
        run.save_tree(tree)
        run.save_images(self.images, run.trunk)
        run.save_arrays(VALIDATION, _validation(specialists, tree, kept))
        run.save_arrays(
            WEIGHTS, {f"branch{n}.{name}": array for n, own in enumerate(weights) for name, array in own.items()}
        )
        branches = []
        for one in kept:
            after = layout[one.start - 1].name if one.start else None
            branches.append(Branch(classes=one.group, after=after, recipe=specialists.recipe(one.group)))
        run.finish(branches=branches)


def _validation(specialists: Specialists, tree: Tree, kept: list[TriedBranch]) -> dict[str, np.ndarray]:
    trunk, trials = specialists.trunk, specialists.trials.split_to_trials["val"]
    if not trials:
        return {}
    chunks = [trial.probabilities.copy() for trial in trials]
    for branch in kept:
        for probabilities, routed in zip(chunks, branch.split_to_routed["val"]):
            probabilities[np.ix_(routed.places, np.array(branch.group))] = routed.shares
    rows = np.concatenate([trial.rows for trial in trials])
    ids, trunks = specialists.images.ids[rows], trunk.validation()
    # Familiarity comes from the trunk's embedding, which branches do not change.
    id_to_familiarity = dict(zip(trunks.ids.tolist(), trunks.familiarity.tolist()))
    familiarity = np.array([id_to_familiarity.get(number, [np.nan] * 2) for number in ids.tolist()])
    validation = Validation.of(trunk.tree, chunks, specialists.truth[rows], ids, familiarity)
    return validation.in_tree(tree, match_leaves(trunk.tree, tree)[1]).to_arrays()


def new_job(name: str, settings: TreeCnnSettings, tree: Tree | None) -> TreeCnnJob:
    if tree and settings.threshold is not None:
        raise InputError("--tree gives the groups and --threshold learns them. Pass only one.")
    trunk: Run | NetworkJob
    if settings.trunk:
        trunk = open_trunk(settings.trunk)
        _check_size(trunk.tree)
        check_unchanged(settings, FlatSettings(**trunk.recipe.model_dump(include=TRUNK_ONLY)), trunk)
        tree, images = tree and match_leaves(trunk.tree, tree)[0], trunk_images(trunk, settings)
        layout = saved_network(trunk).layout if settings.branch else []
    else:
        trunk = jobs.new_job(Trunk(), part_of(settings, FlatSettings), tree)
        tree, images, layout = tree and trunk.setup.tree, trunk.setup.images, trunk.setup.network.layout
    if settings.branch:
        stages.find(layout, settings.branch)
    settings = overridden(settings, FlatSettings(data=list(map(named.absolute, settings.data))))
    return TreeCnnJob(name, settings, tree, trunk, images)


def resumed_job(run: Run, changes: FlatSettings) -> TreeCnnJob:
    settings = overridden(run.settings(TreeCnnSettings), changes)
    inner = Run.open(run.path / TRUNK, finished=False)
    tree = run.tree if (run.path / TREE).exists() else None
    if not inner.manifest.finished:
        trunk = jobs.resumed_job(Trunk(), inner, changes)
        return TreeCnnJob(run.manifest.method, settings, tree, trunk, trunk.setup.images)
    images = trunk_images(inner, settings if settings.trunk else part_of(changes, Training))
    return TreeCnnJob(run.manifest.method, settings, tree, inner, images)
