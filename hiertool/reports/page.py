"""The HTML report."""

import base64
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from hiertool.reports import plots
from hiertool.reports.templates import fill
from hiertool.runs import Run
from hiertool.scoring.audit import images_under
from hiertool.scoring.backoff import MIN_CONFIDENCE, BackOff
from hiertool.scoring.intervals import accuracy_interval
from hiertool.scoring.metrics import Scored
from hiertool.scoring.unseen import Unseen, trade_off
from hiertool.text.tables import Row


def _data_url(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(plots.render(figure, "svg")).decode()


def render(
    run: Run,
    split: str,
    scored: Scored,
    mistakes: Sequence[Row],
    *,
    trained_nodes: np.ndarray,
    unseen: Unseen | None,
    is_simulated: bool,
) -> bytes:
    """`trained_nodes` are the training images' labels. `is_simulated` says that `unseen` hides known classes."""
    tree = scored.tree
    scores = [[row[key] for key in ("images", "precision", "recall")] for row in scored.node_rows()]
    points = trade_off(scored, unseen, BackOff(0, MIN_CONFIDENCE, checks_familiarity=True)) if unseen else []
    return fill(
        "report.html",
        title=run.path.resolve().name,
        method=run.manifest.method,
        settings=run.recipe,
        has_trunk=run.trunk is not run,
        split=split,
        images=len(scored.nodes),
        summary=scored.summary(),
        interval=accuracy_interval(scored.leaf_hits),
        curves=_data_url(plots.level_curves(run)),
        loss=_data_url(plots.loss_curve(run)),
        trade_off=_data_url(plots.known_against_unseen(points)) if points else None,
        unseen_images=len(unseen.parents) if unseen else 0,
        is_simulated=is_simulated,
        untested=scored.untested_classes(),
        depths=_data_url(plots.depth_against_accuracy(scored)),
        mistakes=mistakes,
        data={
            "names": tree.names,
            "parents": tree.parents.tolist(),
            "children": tree.children,
            "leaves": tree.leaf_to_node.tolist(),
            "first": tree.first_leaf.tolist(),
            "counts": tree.leaf_counts.tolist(),
            "trained": images_under(tree, trained_nodes).tolist(),
            "scores": [None, *scores],
            "confusions": scored.confusions().tolist(),
        },
    )
