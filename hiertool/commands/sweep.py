"""`sweep-threshold`: Tree-CNN's groups and accuracy at each threshold."""

import math
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hiertool import files
from hiertool.config.checked import as_flags
from hiertool.config.settings import resolve
from hiertool.console import is_first_process, notice
from hiertool.engine.launch import launch, must_launch
from hiertool.errors import InputError
from hiertool.files import PathLike
from hiertool.methods.treecnn.settings import BranchSettings
from hiertool.methods.treecnn.trunks import learned_file, open_trunk, trunk_images, trunk_similarity
from hiertool.runs import Run
from hiertool.runs.folder import is_run
from hiertool.text import tables
from hiertool.text.tables import Row
from hiertool.tree import learn
from hiertool.tree.write import to_yaml

DEFAULT_COUNT, MAX_COUNT = 20, 1000
ROWS_NAME, PLOT_NAME, TREE_NAME = "sweep.csv", "sweep.png", "sweep-tree.yaml"
ACCURACIES = ("val_accuracy", "test_accuracy", "trunk_test_accuracy", "paper_test_accuracy", "control_test_accuracy")


def parse_thresholds(text: str) -> list[float]:
    """`0.05,0.1`, or `start:stop:step` with the stop included."""
    try:
        if ":" not in text:
            return [float(part) for part in text.split(",")]
        start, stop, step = map(float, text.split(":"))
        count = math.floor(round((stop - start) / step, 9)) + 1
        if step > 0 and 0 < count <= MAX_COUNT:
            return [round(start + index * step, 12) for index in range(count)]
    except (ValueError, ArithmeticError):
        pass
    raise InputError(f"--thresholds {text}: write 0.05,0.1 or start:stop:step, for 1 to {MAX_COUNT} values.")


def _add_accuracies(
    rows: list[Row], partitions: list[list[learn.Group]], trunk: Run, similarity: np.ndarray, settings: BranchSettings
) -> None:
    from hiertool.engine.processes import Processes
    from hiertool.methods.treecnn.specialists import Specialists

    specialists = Specialists(trunk, trunk_images(trunk, settings), similarity, settings)
    everything = tuple(range(trunk.tree.n_leaves))
    groups = [everything, *(group for groups in partitions for group in groups)]
    tried = specialists.try_all(groups, Processes.join(specialists.device))

    for row, partition in zip(rows, partitions):
        every = [tried[group] for group in partition if len(group) > 1]
        kept = [one for one in every if one.is_no_worse]
        values = (
            specialists.accuracy("val", kept),
            specialists.accuracy("test", kept),
            specialists.accuracy("test", []),
            specialists.accuracy("test", every, papers_rule=True),
            specialists.accuracy("test", [tried[everything]]),
        )
        row.update(zip(ACCURACIES, values), branches=len(kept))
    if rows[0]["val_accuracy"] is not None:  # of equals, the one with the smallest groups, which is the cheapest
        max(rows, key=lambda row: (row["val_accuracy"], row["threshold"]))["recommended"] = True


def sweep_threshold(
    *,
    thresholds: str | Sequence[float] | None = None,
    groups_only: bool = False,
    plot: PathLike | None = None,
    out: PathLike | None = None,
    force: bool = False,
    config: PathLike | None = None,
    **options: Any,
) -> list[Row]:
    """Give the groups and the accuracy of a Tree-CNN at each threshold, and recommend one from validation.

    Returns a row for each threshold. The other options, `trunk` among them, are those of `BranchSettings`.
    """
    settings = resolve(BranchSettings, options, config)
    if not settings.trunk:
        raise InputError("Pass --trunk RUN: a finished flat or B-CNN run.")
    if out and (Path(out).is_file() or is_run(out)):
        raise InputError(f"--out {out} is a file or a run. Name a folder for the sweep.")
    trunk = open_trunk(settings.trunk)
    plot_path = files.plot_path(plot, inputs=trunk.inputs())
    plots = [plot_path] if plot_path else []
    if out and Path(out).is_dir():
        for name in (ROWS_NAME, PLOT_NAME, TREE_NAME):
            edited = name == TREE_NAME and not groups_only
            files.output_path(Path(out, name), inputs=trunk.inputs(), edited=edited, force=force)
    dendrogram = learn.Dendrogram(trunk_similarity(trunk, settings.similarity), settings.linkage)
    given = parse_thresholds(thresholds) if isinstance(thresholds, str) else thresholds
    values = sorted(set(given or dendrogram.spread_thresholds(DEFAULT_COUNT)))
    partitions = [dendrogram.groups_at(value) for value in values]
    rows: list[Row] = [
        {"threshold": value, "groups": len(groups), "largest_group": max(map(len, groups))}
        | dict.fromkeys((*ACCURACIES, "branches"))
        | {"recommended": False}
        for value, groups in zip(values, partitions)
    ]
    flags = [f"--trunk={trunk.path}", *as_flags(settings, settings.model_fields_set - {"trunk"})]
    launched = not groups_only and must_launch(settings.devices, settings.device)
    if launched:  # they fill the cache with every branch, which this process then only reads
        launch(settings.devices, ["sweep-threshold", *flags, f"--thresholds={','.join(map(str, values))}"])
    if not groups_only:
        _add_accuracies(rows, partitions, trunk, dendrogram.similarity, settings)
    if not is_first_process():
        return rows
    best = next((index for index, row in enumerate(rows) if row["recommended"]), None)
    if best is not None and not launched:
        notice(f"Validation recommends: hiertool train treecnn {shlex.join(flags)} --threshold={values[best]}")
        if remark := learn.remark(partitions[best]):
            notice(remark)
    if out:
        Path(out).mkdir(parents=True, exist_ok=True)
        plots.append(Path(out, PLOT_NAME))
        files.write(Path(out, ROWS_NAME), "".join(tables.csv_lines(rows)))
        if best is not None:
            learned = learned_file(trunk, dendrogram.similarity, [partitions[best]])
            files.write(Path(out, TREE_NAME), to_yaml(learned.tree, learned.data))
    for path in plots:
        from hiertool.reports import plots as drawing

        drawing.save(drawing.threshold_curves(rows, trunk.recipe.backbone), path)
    return rows
