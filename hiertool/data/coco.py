"""COCO and COCO Camera Traps JSON as a table of images."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from hiertool.console import notice
from hiertool.errors import InputError
from hiertool.text.records import from_records, is_records
from hiertool.text.tables import ByHand, Column, Table
from hiertool.tree.edges import NO_PARENT
from hiertool.tree.labels import join_path
from hiertool.tree.tables import class_paths


def is_coco(document: Any) -> bool:
    return isinstance(document, dict) and is_records(document.get("images")) and is_records(document.get("categories"))


def _labels(categories: list[dict[str, Any]], origin: str, by_hand: ByHand) -> tuple[dict[str, str], list[str] | None]:
    """Each category's id with its whole path, and the names of the levels."""
    records = [{k: v for k, v in row.items() if k != "supercategory" or str(v) not in NO_PARENT} for row in categories]
    table = from_records(records, f"the categories of {origin}")
    paths, levels = class_paths(table, by_hand)
    id_to_label = {key: join_path(path) for key, path in zip(table.named("id").cells, paths)}
    if len(id_to_label) < len(categories):
        raise InputError(f"In {origin}, two categories have one id. Give each its own.")
    return id_to_label, levels


def coco_table(document: dict[str, Any], origin: str, by_hand: ByHand) -> tuple[Table, list[str] | None]:
    """The images that have exactly one category, with its path in a column `label`; and the names of the levels."""
    if not is_records(document.get("annotations")):
        raise InputError(f"{origin} has no annotations, so its images have no labels.")
    label = {role: title for role, title in by_hand.role_to_title.items() if role == "label"}
    id_to_label, levels = _labels(document["categories"], origin, ByHand(label, by_hand.ranks))
    annotations = from_records(document["annotations"], f"the annotations of {origin}")
    image_to_labels = defaultdict(set)
    for image, category in zip(annotations.named("image_id").cells, annotations.named("category_id").cells):
        if category not in id_to_label:
            raise InputError(f"In {origin}, image {image} has the category '{category}', which is not listed. Add it.")
        image_to_labels[image].add(id_to_label[category])

    table = from_records(document["images"], origin)
    ids = table.named("id")
    if len(ids.names) < len(table):
        raise InputError(f"In {origin}, some images have no id of their own. Give each one.")
    labels = [image_to_labels.get(image, set()) for image in ids.cells]
    kept = [row for row, found in enumerate(labels) if len(found) == 1]
    several = sum(len(found) > 1 for found in labels)
    if not kept:
        raise InputError(f"No image in {origin} has exactly one category, and hiertool takes one label for an image.")
    if len(kept) < len(table):
        notice(
            f"{origin}: left out {several} images with several categories, {len(table) - len(kept) - several} with none"
        )
        table = table.rows(kept)
    columns = [column for column in table.columns if column.words != "label"]
    column = Column("label", [next(iter(labels[row])) for row in kept], len(columns))
    return replace(table, columns=[*columns, column]), levels
