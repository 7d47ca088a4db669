"""The HTML report. Jinja escapes every name, and the page's script only ever sets text."""

import base64
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from hiertool.reports import plots
from hiertool.runs import Run
from hiertool.scoring.intervals import accuracy_interval
from hiertool.scoring.metrics import Scored
from hiertool.text.tables import Row


def _data_url(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(plots.render(figure, "svg")).decode()


def render(run: Run, split: str, scored: Scored, mistakes: Sequence[Row]) -> str:
    tree = scored.tree
    environment = Environment(loader=PackageLoader("hiertool.reports", ""), autoescape=True, undefined=StrictUndefined)
    environment.filters["share"] = lambda value: "–" if value is None else f"{value:.1%}"
    environment.filters["number"] = lambda value: "–" if value is None else f"{value:.3f}"
    scores = [[row[key] for key in ("images", "precision", "recall")] for row in scored.node_rows()]
    return environment.get_template("report.html").render(
        title=run.path.resolve().name,
        method=run.manifest.method,
        settings=run.recipe,
        has_trunk=run.trunk is not run,
        split=split,
        images=len(scored.nodes),
        summary=scored.summary(),
        interval=accuracy_interval(scored.leaf_hits),
        curves=_data_url(plots.level_curves(run)),
        depths=_data_url(plots.depth_against_accuracy(scored)),
        mistakes=mistakes,
        data={
            "names": tree.names,
            "parents": tree.parents.tolist(),
            "children": tree.children,
            "leaves": tree.leaf_to_node.tolist(),
            "first": tree.first_leaf.tolist(),
            "counts": tree.leaf_counts.tolist(),
            "scores": [None, *scores],
            "confusions": scored.confusions().tolist(),
        },
    )
