"""Tree-CNN's settings."""

from typing import Self

from pydantic import model_validator

from hiertool.config.settings import FlatSettings, Linkage, SimilarityKind, Training, option


class BranchSettings(Training):
    """How Tree-CNN groups classes and trains its branches. With a given trunk, the recipe is the branches'."""

    trunk: str | None = option(None, "Branches", "A finished flat or B-CNN run, or - for standard input.")
    similarity: SimilarityKind = option("rescaled", "Branches", "raw is the paper's Equation 1 to the letter.")
    linkage: Linkage = option("single", "Branches", "average avoids chaining.")
    branch: str | None = option(None, "Branches", "The last shared layer, in place of Equation 2.")
    alpha: float = option(0.5, "Branches", "Equation 2: stages for each unit of summed similarity.", ge=0, le=1e9)
    beta: float = option(0.0, "Branches", "Equation 2: the constant term.", ge=-1e9, le=1e9)
    min_layers: int = option(0, "Branches", "Equation 2: a branch retrains more stages than this.", ge=0)
    max_layers: int | None = option(
        None, "Branches", "Equation 2: and at most this many, with the classifier. 3, or 2 for a ViT on a CPU.", ge=1
    )
    branch_epochs: int | None = option(None, "Branches", "Epochs for each branch; by default fewer if large.", ge=1)
    branch_lr: float | None = option(None, "Branches", "Peak learning rate of the branches.", gt=0)

    @model_validator(mode="after")
    def _layer_range(self) -> Self:
        if self.max_layers and self.min_layers >= self.max_layers:
            raise ValueError("--min-layers must be less than --max-layers")
        return self

    def for_branches(self) -> Self:
        """With a given trunk, --epochs and --lr have only the branches to apply to."""
        if not self.trunk:
            return self
        update = {"branch_epochs": self.branch_epochs or self.epochs, "branch_lr": self.branch_lr or self.lr}
        return self.model_copy(update=update)


class TreeCnnSettings(FlatSettings, BranchSettings):
    threshold: float | None = option(None, "Branches", "Group classes that are more similar than this.", ge=0, le=1)
    keep_all_branches: bool = option(False, "Branches", "Keep even those that validation shows to be worse.")
