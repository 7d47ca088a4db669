"""Schedules: loss weights and learning rates that switch at stated epochs."""

import math
from typing import Any, Self, TypeVar

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, field_validator, model_validator

from hiertool import presets
from hiertool.config.checked import Strict, read_mapping, validate
from hiertool.errors import InputError
from hiertool.files import PathLike, describe

LEAF_WEIGHT = 0.7
Value = TypeVar("Value")


class Schedule(Strict):
    """Epochs count from 1, and a value holds from the start of its epoch."""

    epochs: PositiveInt | None = None
    loss_weights: dict[PositiveInt, list[NonNegativeFloat]] = {}
    lr: dict[PositiveInt, PositiveFloat] = {}

    @field_validator("loss_weights", "lr", mode="wrap")
    @classmethod
    def _by_epoch(cls, given: Any, parse: Any) -> Any:
        given = given if isinstance(given, dict) else {1: given}
        switches = parse(given)
        if len(switches) < len(given):
            raise ValueError("one epoch is written twice")
        if switches and 1 not in switches:
            raise ValueError("the first entry must be for epoch 1")
        return switches

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len({len(weights) for weights in self.loss_weights.values()}) > 1:
            raise ValueError("every epoch needs the same number of loss weights, with a point for decimals")
        if not all(map(sum, self.loss_weights.values())):
            raise ValueError("the loss weights of an epoch cannot all be zero")
        if self.epochs and self.last_switch > self.epochs:
            raise ValueError(f"there is a switch at epoch {self.last_switch}, but only {self.epochs} epochs")
        return self

    @property
    def last_switch(self) -> int:
        return max([1, *self.loss_weights, *self.lr])

    def check_levels(self, levels: tuple[str, ...]) -> None:
        if (count := len(self.loss_weights.get(1, levels))) != len(levels):
            raise InputError(
                f"The schedule has {count} loss weights, but the tree has {len(levels)} levels ({', '.join(levels)}). "
                "Give one weight for each level, coarse to fine."
            )

    def position(self, epoch: int, epochs: int) -> float:
        """How many epochs of a run of `epochs` are over when the switch written for `epoch` comes."""
        return (epoch - 1) * epochs / (self.epochs or epochs)

    def value_at(self, switches: dict[int, Value], step: int, steps_per_epoch: int, epochs: int) -> Value:
        """The value in force at `step`, counted from 0."""
        due = [epoch for epoch in switches if math.floor(self.position(epoch, epochs) * steps_per_epoch + 0.5) <= step]
        return switches[max(due)]

    def weights_at(self, levels: int, step: int, steps_per_epoch: int, epochs: int) -> list[float]:
        """One loss weight for each level, summing to 1."""
        if not self.loss_weights:
            return [(1 - LEAF_WEIGHT) / (levels - 1)] * (levels - 1) + [LEAF_WEIGHT]
        weights = self.value_at(self.loss_weights, step, steps_per_epoch, epochs)
        return [weight / sum(weights) for weight in weights]


def read_schedule(name: PathLike) -> Schedule:
    source = presets.locate(name, "schedule")
    return validate(Schedule, read_mapping(source), describe(source))
