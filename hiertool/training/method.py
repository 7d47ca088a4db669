"""What a method declares. The defaults describe one that trains a single network and adds nothing to it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from hiertool.config.recipe import Recipe
from hiertool.config.settings import FlatSettings, Hardware
from hiertool.runs import Run
from hiertool.tree import Tree

if TYPE_CHECKING:
    from torch import Tensor

    from hiertool.engine.processes import Processes
    from hiertool.model.model import Model


class Job(Protocol):
    """A run's input, checked and in memory. Whatever can be refused has been, before there is a folder."""

    def create(self, path: Path) -> Run: ...

    def complete(self, run: Run, processes: "Processes") -> None: ...


class Method:
    """Importing one needs no torch, since the command line is generated from them."""

    name: str
    summary: str
    settings: type[FlatSettings]

    def head_levels(self, settings: FlatSettings, tree: Tree) -> list[int]:
        """The levels that get a head. It refuses a tree or a schedule that does not suit the method."""
        raise NotImplementedError

    def head_layers(self, settings: FlatSettings) -> Sequence[str]:
        """The layers under the coarse heads, if the user chose them."""
        return ()

    def loss_weights(self, recipe: Recipe, heads: int, step: int, steps_per_epoch: int) -> list[float]:
        return [1.0]

    @staticmethod
    def loss(losses: "Tensor", weights: "Tensor") -> "Tensor":
        """One number, from each head's loss and weight."""
        return losses[0]

    def takes_tree_data(self, settings: FlatSettings) -> bool:
        """Whether a tree file's `data` line stands in for --data."""
        return True

    def new_job(self, settings: FlatSettings, tree: Tree | None) -> Job:
        from hiertool.training.jobs import new_job

        return new_job(self, settings, tree)

    def resumed_job(self, run: Run, changes: FlatSettings) -> Job:
        """`changes` sets only what may differ on resuming: the hardware, and where the images are."""
        from hiertool.training.jobs import resumed_job

        return resumed_job(self, run, changes)

    def model(self, run: Run, hardware: Hardware, exit_level: int | None = None) -> "Model":
        from hiertool.model.opening import open_model

        return open_model(run, hardware, exit_level=exit_level)

    def kept(self, run: Run) -> str:
        """What a finished run holds, for the user."""
        return f"epoch {run.manifest.best_epoch} of {run.recipe.epochs}"

    def variant(self, run: Run) -> object:
        """What sets a run's recipe apart, beyond its settings, its images and its trunk's tree."""
        return None
