"""The figures, drawn with matplotlib and no window."""

import io
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from hiertool import files
from hiertool.config.schedule import Schedule
from hiertool.runs import Run
from hiertool.scoring.backoff import BackOff
from hiertool.scoring.metrics import Scored
from hiertool.tree.learn import Dendrogram

RED, GREEN, BLUE, GREY, AMBER = "#c0392b", "#1e8449", "#7fb3d5", "#777777", "#e0a800"
MOST_LABELS = 120
Row = Mapping[str, Any]


def _text(name: str, width: int = 48) -> str:
    """A name kept as text: matplotlib reads `$...$` as mathematics, and hides a legend entry that starts with `_`."""
    text = textwrap.fill(name, width).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def _tick(name: str) -> str:
    """Beside a crowded axis a name has one short line."""
    return _text(name if len(name) <= 32 else "…" + name[-31:])


def _axes(width: float = 7, height: float = 4) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.add_subplot()


def _share_axis(axes: Axes, label: str) -> None:
    axes.set_ylabel(label)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y", alpha=0.25)


def render(figure: Figure, format: str) -> bytes:
    with warnings.catch_warnings(action="ignore"):  # about letters that the font lacks
        figure.savefig(buffer := io.BytesIO(), format=format, dpi=120)
    return buffer.getvalue()


def save(figure: Figure, path: Path) -> None:
    files.write(path, render(figure, path.suffix[1:].lower()))


def _head_curve(run: Run, level: int) -> np.ndarray:
    return np.array([[*record.get("head_accuracy", {"": None}).values()][level] for record in run.history], float)


def _epoch_axes(axes: Axes, run: Run) -> None:
    """Label the axes, and mark where the schedule switches the loss weights."""
    schedule = run.recipe.schedule or Schedule()
    switches = sorted(schedule.loss_weights)[1:] if run.trunk.manifest.taps else []
    for epoch in switches:
        at = schedule.position(epoch, run.recipe.epochs) + 0.5
        axes.axvline(at, color=GREY, linestyle=":", label="loss weights switch" if epoch == switches[0] else None)
    axes.set_xlabel("epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def level_curves(run: Run) -> Figure:
    """Each head's accuracy by epoch, as in the B-CNN paper's Figure 3."""
    figure, axes = _axes()
    for level, name in enumerate(run.history[0].get("head_accuracy", ["no held-out images"])):
        axes.plot(np.arange(len(run.history)) + 1, _head_curve(run, level), marker=".", label=_text(name))
    _epoch_axes(axes, run)
    _share_axis(axes, f"{run.history[0].get('split', '')} accuracy of the head")
    axes.legend(frameon=False)
    return figure


def loss_curve(run: Run) -> Figure:
    figure, axes = _axes()
    axes.plot(np.arange(len(run.history)) + 1, [record["loss"] for record in run.history], marker=".")
    _epoch_axes(axes, run)
    axes.set_ylabel("training loss")
    axes.set_ylim(bottom=0)
    axes.grid(axis="y", alpha=0.25)
    return figure


def compared_curves(recipes: Sequence[Sequence[Run]]) -> Figure:
    """The fine head's accuracy by epoch, as in its Figures 5 to 7. Each recipe is its runs, one for each seed.

    A run that builds on a trunk has no such curve of its own. It is a level line, at its final accuracy.
    """
    figure, axes = _axes(8, 4.8)
    drawn = {run.manifest.id for runs in recipes for run in runs}
    has_band = False
    for runs in recipes:
        title = f"{runs[0].path} ({runs[0].manifest.method}" + (f", {len(runs)} seeds)" if len(runs) > 1 else ")")
        if runs[0].trunk is not runs[0]:
            finals = np.array([run.validation().accuracy for run in runs], float)
            label = f"{title}: " + ("no validation" if np.isnan(finals).any() else "final")
            axes.plot([1, len(runs[0].history)], [finals.mean()] * 2, linestyle="--", label=_text(label))
            id_to_trunk = {run.trunk.manifest.id: run.trunk for run in runs}
            runs = [trunk for trunk in id_to_trunk.values() if trunk.manifest.id not in drawn]
            drawn.update(id_to_trunk)
            title = f"the trunk of {title}"
        if not runs:
            continue
        curves = np.stack([_head_curve(run, -1) for run in runs])
        epochs = np.arange(curves.shape[1]) + 1
        (line,) = axes.plot(epochs, curves.mean(0), marker=".", label=_text(title))
        axes.fill_between(epochs, curves.min(0), curves.max(0), color=line.get_color(), alpha=0.2, linewidth=0)
        has_band |= len(runs) > 1
    if has_band:
        axes.set_title("Lines: the mean over seeds. Bands: from the lowest seed to the highest.", fontsize=9)
    firsts = [runs[0] for runs in recipes]
    _epoch_axes(axes, max(firsts, key=lambda run: len(run.manifest.taps)))
    splits = sorted({run.history[0].get("split", "") for run in firsts} - {""})
    _share_axis(axes, f"{' or '.join(splits)} accuracy at leaf level")
    axes.legend(frameon=False)
    return figure


def known_against_unseen(points: Sequence[Row]) -> Figure:
    """What caution about unseen classes costs on the known ones. The first point is that of the default answers."""
    figure, axes = _axes()
    unseen, known = ([point[key] for point in points] for key in ("unseen_accuracy", "known_accuracy"))
    axes.plot(unseen, known, label="as --target-accuracy rises")
    axes.plot(unseen[0], known[0], "o", color=AMBER, label="with no option")
    axes.set_xlabel("unseen classes: answered with a true ancestor, or unknown")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    _share_axis(axes, "known classes: right, at leaf level")
    axes.legend(frameon=False)
    return figure


def depth_against_accuracy(scored: Scored) -> Figure:
    """The shares of answers at each level, as a rising threshold buys accuracy."""
    figure, axes = _axes()
    thresholds = np.unique(np.quantile(scored.ranked.along[:, -1], np.linspace(0, 1, 60)))
    points = [scored.back_off(BackOff(threshold)) for threshold in [0.0, *thresholds, 1 - 1e-3, 1 - 1e-4]]
    points = sorted((p for p in points if p["accuracy"] is not None), key=lambda point: point["threshold"])
    # Past the first threshold at which every answer is right there is nothing left to buy.
    points = points[: next((n + 1 for n, point in enumerate(points) if point["accuracy"] == 1), len(points))]
    shares = [[level["share"] for level in point["levels"][::-1]] + [point["unknown"]] for point in points]
    if shares:
        names = [*map(_text, scored.tree.levels[::-1]), "unknown"]
        colours = [*(f"C{level}" for level in reversed(range(scored.tree.depth))), "#cccccc"]
        axes.stackplot([point["accuracy"] for point in points], np.transpose(shares), labels=names, colors=colours)
        axes.legend(loc="lower left")
    axes.margins(0)
    axes.set_xlabel("share of answers that are right")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    _share_axis(axes, "answers at each level")
    return figure


def threshold_curves(rows: Sequence[Row], backbone: str) -> Figure:
    """Groups and accuracy against the threshold, as in the Tree-CNN paper's Figure 4."""
    figure, left = _axes(9, 4.6)
    thresholds = [row["threshold"] for row in rows]
    left.plot(thresholds, [row["groups"] for row in rows], color=RED, marker=".", label="groups")
    left.set(xlabel="threshold T", ylabel="groups", title=_text(backbone, 60))
    left.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if rows[0]["test_accuracy"] is not None:
        right = left.twinx()
        right.plot(thresholds, [row["paper_test_accuracy"] for row in rows], ".", color=BLUE, label="the paper's rule")
        right.plot(thresholds, [row["test_accuracy"] for row in rows], color=GREEN, marker=".", label="Tree-CNN")
        right.axhline(rows[0]["trunk_test_accuracy"], color=GREY, label="trunk")
        right.axhline(rows[0]["control_test_accuracy"], color=GREY, linestyle=":", label="one-group control")
        for row in (row for row in rows if row["recommended"]):
            right.plot(row["threshold"], row["test_accuracy"], "*", color=AMBER, markersize=14, label="recommended")
        _share_axis(right, "test accuracy")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def class_changes(rows: Sequence[Row]) -> Figure:
    """Each class's change in accuracy, and the running mean, as in the Tree-CNN paper's Figure 5."""
    figure, axes = _axes(12, 4.8)
    changes = np.array([row["change"] for row in rows])
    moved = np.flatnonzero(changes)
    axes.bar(moved, changes[moved], color=np.where(changes[moved] > 0, RED, AMBER))
    axes.plot(10 * changes.cumsum() / len(rows), color=GREEN, label="mean change so far, ten times")
    axes.axhline(0, color=GREY, linewidth=0.8)
    named = moved[np.argsort(-np.abs(changes[moved]))[:60]]
    axes.set_xticks(named, [_tick(rows[i]["class"].rpartition(" > ")[2]) for i in named], rotation=90, fontsize=7)
    axes.set_xlabel("classes in tree order; those that changed most are named")
    _share_axis(axes, "change in accuracy")
    axes.legend(frameon=False)
    return figure


def similarity_map(dendrogram: Dendrogram, names: Sequence[str], groups: int) -> Figure:
    """The similarity of every two classes, in the order of the dendrogram beside it, with the cut marked."""
    classes, last = len(names), len(names) - 0.5
    (order,) = dendrogram.clusters(1)
    side = float(np.clip(classes * 0.11, 5, 12))
    figure = Figure((side * 1.35, side), layout="constrained")
    grid, tree = figure.subplots(1, 2, sharey=True, width_ratios=[4, 1])
    image = grid.imshow(dendrogram.picture(), cmap="Blues", aspect="auto", extent=(-0.5, last, last, -0.5))
    figure.colorbar(image, ax=tree, label="similarity", shrink=0.5)
    if classes <= MOST_LABELS:
        labels = [_tick(names[leaf]) for leaf in order]
        grid.set_yticks(range(classes), labels, fontsize=7)
        grid.set_xticks(range(classes), labels, fontsize=7, rotation=90)
    rows, heights = np.argsort(order).astype(float).tolist(), [1.0] * classes
    for (a, b), height in zip(dendrogram.merges[:, :2].astype(int), dendrogram.heights):
        tree.plot(
            [heights[a], height, height, heights[b]], [rows[a], rows[a], rows[b], rows[b]], color=GREY, linewidth=0.8
        )
        rows.append((rows[a] + rows[b]) / 2)
        heights.append(height)
    tree.axvline(np.mean([1.0, *dendrogram.heights, 0.0][classes - groups :][:2]), color=RED, linestyle=":")
    tree.set(xlim=(1, 0), xlabel="threshold T")
    tree.tick_params(left=False)
    return figure
