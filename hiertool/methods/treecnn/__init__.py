"""Tree-CNN: a trunk, groups of the classes that it confuses, and a specialist branch for each group."""

from typing import TYPE_CHECKING

from hiertool.config.settings import FlatSettings, Hardware
from hiertool.methods.treecnn.settings import TreeCnnSettings
from hiertool.runs import Run
from hiertool.training.method import Job, Method
from hiertool.tree import Tree

if TYPE_CHECKING:
    from hiertool.model.model import Model
    from hiertool.model.network import Network
    from hiertool.model.top import Refinement


class TreeCnn(Method):
    name = "treecnn"
    summary = "Tree-CNN: a specialist for each group of classes that a trunk confuses."
    settings = TreeCnnSettings

    def takes_tree_data(self, settings: FlatSettings) -> bool:
        """A given trunk knows its own images."""
        assert isinstance(settings, TreeCnnSettings)
        return not settings.trunk

    def new_job(self, settings: FlatSettings, tree: Tree | None) -> Job:
        from hiertool.methods.treecnn.job import new_job

        assert isinstance(settings, TreeCnnSettings)
        return new_job(self.name, settings, tree)

    def resumed_job(self, run: Run, changes: FlatSettings) -> Job:
        from hiertool.methods.treecnn.job import resumed_job

        return resumed_job(run, changes)

    def model(self, run: Run, hardware: Hardware, exit_level: int | None = None) -> "Model":
        from hiertool.model.opening import open_model

        def refine(trunk: "Network") -> "Refinement":
            from hiertool.methods.treecnn.branches import SavedBranches

            return SavedBranches(run, trunk)

        return open_model(run, hardware, refine=refine)

    def kept(self, run: Run) -> str:
        return f"the trunk and {len(run.manifest.branches)} branches"

    def variant(self, run: Run) -> object:
        """A learned tree varies with the seed, so only a given one counts."""
        return run.tree.paths if run.settings(TreeCnnSettings).tree else None


TREECNN = TreeCnn()
