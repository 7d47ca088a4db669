"""`tree` and `data`."""

from typing import Annotated, Literal

import typer

from hiertool.cli import output, views
from hiertool.cli.options import Columns, FormatOption, Ranks, given
from hiertool.config.settings import Linkage, SimilarityKind

tree = typer.Typer(no_args_is_help=True, help="Build and show label trees.")
data = typer.Typer(no_args_is_help=True, help="Look over images and their labels.")
TreeColumns = Annotated[str | None, typer.Option(help="What a table's columns are: id=code,parent=above,name=title.")]


@tree.command()
def build(
    source: Annotated[
        str | None, typer.Option("--from", help="YAML, JSON, a table, lines of text, nested folders, or -.")
    ] = None,
    columns: TreeColumns = None,
    ranks: Ranks = None,
    trunk: Annotated[str | None, typer.Option(metavar="RUN", help="Learn the tree from this run's confusions.")] = None,
    threshold: Annotated[
        list[float] | None, typer.Option(help="Group above this similarity. Repeat for levels.")
    ] = None,
    groups: Annotated[list[int] | None, typer.Option(help="Make this many groups. Repeat for levels.")] = None,
    similarity: Annotated[SimilarityKind | None, typer.Option(help="As for `train treecnn`.")] = None,
    linkage: Annotated[Linkage | None, typer.Option(help="As for `train treecnn`.")] = None,
    plot: Annotated[str | None, typer.Option(help="Draw the similarity map and dendrogram in this file.")] = None,
    out: Annotated[str | None, typer.Option("--out", "-o", help="Write YAML or .json here; print nothing.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file that -o names.")] = False,
) -> None:
    """Make a tree file from a taxonomy, or learn one from a trunk."""
    from hiertool.commands.trees import tree_build
    from hiertool.tree.write import to_yaml

    learning = given(trunk=trunk, threshold=threshold, groups=groups, similarity=similarity, linkage=linkage, plot=plot)
    built = tree_build(source, columns=columns, ranks=ranks, out=out, force=force, **learning)
    if not out:
        output.write([to_yaml(built.tree, built.data)])


@tree.command()
def show(
    source: Annotated[str, typer.Argument(metavar="TREE", help="A tree file, a preset, a folder, a run, or -.")],
    format: Annotated[Literal["tree", "paths", "json", "svg"], typer.Option(help="How to print it.")] = "tree",
    columns: TreeColumns = None,
    ranks: Ranks = None,
) -> None:
    """Print a tree."""
    from hiertool.commands.trees import shown_tree
    from hiertool.text.tables import json_text
    from hiertool.tree import write

    shown = shown_tree(source, columns=columns, ranks=ranks)
    if format == "json":
        output.write([json_text(write.to_dict(shown)) + "\n"])
    else:
        output.write([{"tree": write.to_outline, "paths": write.to_paths, "svg": write.to_svg}[format](shown)])


@data.command()
def check(
    source: Annotated[
        list[str] | None, typer.Option("--data", help="A data set's name, a folder or a manifest. May repeat.")
    ] = None,
    tree: Annotated[str | None, typer.Option(help="The tree that the labels should be in.")] = None,
    columns: Columns = None,
    ranks: Ranks = None,
    format: FormatOption = None,
) -> None:
    """Count the images for each node and split, and list faults. Exits 1 if there are any."""
    from hiertool.commands.checking import data_check

    result = data_check(data=source or None, tree=tree, columns=columns, ranks=ranks)
    output.summary(result, format, views.data_check, result["nodes"])
    if result["problems"]:
        raise typer.Exit(1)
