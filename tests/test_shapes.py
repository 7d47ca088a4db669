"""Random trees and manifests in every shape that is read: the result is what was written, or a refusal."""

import csv
import io
import json
import random
from pathlib import Path

import openpyxl
import pytest
import yaml

from hiertool import InputError
from hiertool.data.sources import read_source
from hiertool.tree import Tree
from hiertool.tree.read import read_tree

SEEDS = range(40)
SYLLABLES = ["zi", "bo", "qua", "mel", "tor", "ra", "nu", "kes", "vi", "dal", "é", "lum"]
RANK_TITLES = [
    ["order", "family", "genus", "species"],
    ["Level 1", "Level 2", "Level 3", "Level 4"],
    ["department", "category", "subcategory", "product"],
    ["Reich", "Gruppe", "Sorte", "Ding"],
]
EDGE_TITLES = [
    ("id", "parent_id", "name"),
    ("Unique ID", "Parent", "Name"),
    ("taxonID", "parentNameUsageID", "scientificName"),
    ("code", "parent_code", "title"),
    ("category_id", "parentId", "label"),
]
NODE_KEYS = [("name", "children"), ("LabelName", "Subcategory"), ("title", "items"), ("label", "nodes")]


def word(rng):
    return "".join(rng.choices(SYLLABLES, k=rng.randint(2, 4)))


# What else a node's row or object may hold, under usual titles and under titles that no list of ours has.
TITLE_TO_EXTRA = {
    "notes": lambda rng: rng.choice(["", "", f"see {word(rng)}, too"]),
    "count": lambda rng: rng.randint(0, 500),
    "url": lambda rng: f"https://example.org/{word(rng)}",
    "status": lambda rng: rng.choice(["accepted", "doubtful"]),
    "enabled": lambda rng: rng.random() < 0.8,
    "wingspan": lambda rng: round(rng.random() * 90, 1),
    "first_seen": lambda rng: f"2020-01-{rng.randint(10, 28)}",
    "habitat": lambda rng: rng.choice(["coast", "forest", "town"]),
    "nickname": lambda rng: word(rng) + word(rng),
    "checked_by": lambda rng: "model",
}


def invent(rng, *, ragged):
    """A tree of two to four levels with no name twice, in which the first node of each level has siblings."""
    depth, used = rng.randint(2, 4), set()

    def below(path, is_first):
        if len(path) == depth or (ragged and not is_first and rng.random() < 0.15):
            yield path
            return
        for place in range(rng.randint(2 if is_first else 1, 4)):
            while (name := word(rng).title() + rng.choice(["", "", f" {word(rng)}"])) in used:
                pass
            used.add(name)
            yield from below((*path, name), is_first and place == 0)

    return Tree(list(below((), True)))


def with_extras(rng, records):
    """The records with up to three more keys, anywhere among their own."""
    keys = list(records[0])
    for title in rng.sample(list(TITLE_TO_EXTRA), rng.randint(0, 3)):
        keys.insert(rng.randint(0, len(keys)), title)
    return [{key: row[key] if key in row else TITLE_TO_EXTRA[key](rng) for key in keys} for row in records]


def save(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


def save_document(rng, document):
    if rng.random() < 0.5:
        return save("file.json", json.dumps(document))
    return save("file.yaml", yaml.safe_dump(document, sort_keys=False, allow_unicode=True))


def save_table(rng, records):
    kind = rng.choice([",", ",", ";", "\t", "xlsx", "jsonl", "document"])
    rows = [list(records[0]), *(list(record.values()) for record in records)]
    if kind == "document":
        return save_document(rng, records)
    if kind == "jsonl":
        return save("file.jsonl", "\n".join(map(json.dumps, records)))
    if kind == "xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save("file.xlsx")
        return "file.xlsx"
    text = io.StringIO()
    csv.writer(text, delimiter=kind).writerows(rows)
    return save(rng.choice(["file.csv", "file.txt"]), text.getvalue())


def rank_cells(titles, path):
    return {title: path[level] if level < len(path) else "" for level, title in enumerate(titles)}


def as_ranks(rng, tree):
    titles = rng.choice(RANK_TITLES)[-tree.depth :]
    return save_table(rng, with_extras(rng, [rank_cells(titles, path) for path in tree.leaves]))


def as_path_column(rng, tree):
    title = rng.choice(["path", "category", "full name"])
    records = [{"id": 7 * number, title: " > ".join(path)} for number, path in enumerate(tree.leaves)]
    return save_table(rng, with_extras(rng, records))


def as_edges(rng, tree):
    key, parent, name = rng.choice(EDGE_TITLES)
    spell = rng.choice([lambda node: node, lambda node: 1000 + 7 * node, lambda node: f"c-{node}"])
    none = rng.choice([None, "", "NULL", 0])
    records = [
        {key: spell(node), parent: spell(above) if above else none, name: tree.names[node]}
        for node, above in enumerate(tree.parents.tolist()[1:], 1)
    ]
    rng.shuffle(records)
    return save_table(rng, with_extras(rng, records))


def as_named_edges(rng, tree):
    child, parent = rng.choice([("child", "parent"), ("name", "parent"), ("category", "parent_category")])
    records = [{child: path[-1], parent: path[-2] if len(path) > 1 else ""} for path in tree.paths[1:]]
    return save_table(rng, with_extras(rng, records))


def as_objects(rng, tree):
    name, children = rng.choice(NODE_KEYS)
    nodes = with_extras(rng, [{name: text} for text in tree.names])
    for node, above in enumerate(tree.parents.tolist()[1:], 1):
        nodes[above].setdefault(children, []).append(nodes[node])
    tops = nodes[0][children]
    return save_document(rng, rng.choice([tops, {"version": 2, "taxonomy": tops}]))


def as_child_ids(rng, tree):
    records = [
        {"id": f"n-{node}", "name": tree.names[node], "child_ids": [f"n-{child}" for child in tree.children[node]]}
        for node in range(1, len(tree.names))
    ]
    return save_document(rng, with_extras(rng, records))


def as_nested_names(rng, tree):
    def below(node):
        if tree.heights[node] <= 1:
            return [tree.names[child] for child in tree.children[node]]
        return {tree.names[child]: below(child) for child in tree.children[node]}

    return save_document(rng, rng.choice([below(0), {"tree": below(0)}, {"version": 3, "classes": below(0)}]))


def as_lists(rng, tree):
    return save_document(rng, [list(path) for path in tree.leaves])


def as_lines(rng, tree):
    start = rng.choice(["", "{} - ", "{}\t", "ref://shop/{} : ", "{} "])
    paths = rng.choice([tree.leaves, tree.paths[1:]])
    return save("file.txt", "".join(f"{start.format(3 + 7 * n)}{' > '.join(path)}\n" for n, path in enumerate(paths)))


def as_outline(rng, tree):
    indent, bullet = rng.choice([("  ", ""), ("\t", ""), ("  ", "- "), ("    ", "* "), ("--", " ")])
    return save("file.txt", "".join(f"{indent * (len(p) - 1)}{bullet}{p[-1]}\n" for p in tree.paths[1:]))


def as_coco(rng, tree):
    titles = RANK_TITLES[0][-tree.depth :]
    records = [{"id": number} | rank_cells(titles, path) for number, path in enumerate(tree.leaves)]
    return save("file.json", json.dumps({"images": [], "annotations": [], "categories": with_extras(rng, records)}))


SHAPES = [
    *(as_ranks, as_path_column, as_edges, as_named_edges, as_objects, as_child_ids),
    *(as_nested_names, as_lists, as_lines, as_outline, as_coco),
]


def tree_case(shape, seed):
    rng = random.Random(seed)
    tree = invent(rng, ragged=seed % 2)
    return shape(rng, tree), tree


@pytest.mark.parametrize("shape", SHAPES)
def test_a_tree_reads_as_written_or_is_refused(shape):
    refused = []
    for seed in SEEDS:
        file, tree = tree_case(shape, seed)
        try:
            assert sorted(read_tree(file).leaves) == sorted(tree.leaves), f"seed {seed}"
        except InputError as error:
            refused.append(f"seed {seed}: {error}")
    assert len(refused) <= 0.15 * len(SEEDS), refused


def manifest_case(seed):
    """A manifest of empty files, and each row's label, split and group."""
    rng = random.Random(seed)
    tree = invent(rng, ragged=False)
    titles = rng.choice([["label"], ["class"], *RANK_TITLES])[-tree.depth :]
    path = rng.choice(["path", "file_name", "Bild"])
    split, group = rng.choice([None, "split", "subset", "fold"]), rng.choice([None, "site", "patient_id", "seq_id"])
    records, rows = [], []
    for number, label in enumerate(tree.leaves * rng.randint(4, 6)):
        Path(f"{number}.jpg").touch()
        record = {path: f"{number}.jpg"} | rank_cells(titles, label if len(titles) > 1 else [" > ".join(label)])
        if split:
            record[split] = rng.choice(["train", "train", "val", "test"])
        if group:
            record[group] = f"s{rng.randint(1, 6)}"
        records.append(record)
        rows.append((label, record.get(split, ""), record.get(group, "")))
    return save_table(rng, with_extras(rng, records)), rows


def manifest_rows(file):
    images = read_source(file).images
    return list(zip((images.label_paths[label] for label in images.labels), images.splits, images.groups))


def test_a_manifest_reads_as_written_or_is_refused():
    refused = []
    for seed in SEEDS:
        file, rows = manifest_case(seed)
        try:
            assert manifest_rows(file) == rows, f"seed {seed}"
        except InputError as error:
            refused.append(f"seed {seed}: {error}")
    assert len(refused) <= 0.15 * len(SEEDS), refused


PIECES = [*",;\t|\"'\n\r[]{}:>-#&*\\ \0", "null", "[]", "{}", '""', "1e999", "\n\n", " > ", '"id"', '"name"', "true"]


def damaged(rng, content):
    """Bytes with a few spans cut, repeated or replaced."""
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(len(content) + 1)
        stop = start + rng.choice([0, 1, 1, 5, 40, len(content)])
        middle = rng.choice([b"", content[start:stop] * 2, rng.choice(PIECES).encode(), rng.choice(PIECES).encode()])
        content = content[:start] + middle + content[stop:]
    return content


KEYS = ["name", "children", "id", "parent", "tree", "levels", "categories", "images", "annotations", "nodes", "links"]
KEYS += ["path", "label", "split", "file", "answer", "confidence", "image_id", "category_id", "source", "target", "a"]


def jumble(rng, depth=3):
    """Valid JSON of no sense, with the keys that readers look for."""
    kind = rng.random() * (depth + 0.5)
    if kind < 0.6:
        return rng.choice(["a", "b", "", "0.jpg", "a > b", ">", "train", 0, 1, None, True, [], {}])
    keys = rng.sample(KEYS, rng.randint(1, 4))
    if rng.random() < 0.5:
        return {key: jumble(rng, depth - 1) for key in keys}
    if rng.random() < 0.6:
        return [{key: jumble(rng, depth - 2) for key in keys} for _ in range(rng.randint(1, 3))]
    return [jumble(rng, depth - 1) for _ in keys]


def fuzz_case(seed):
    rng = random.Random(seed)
    if seed % 3 == 0:
        return save_document(rng, jumble(rng))
    file = manifest_case(seed)[0] if seed % 6 == 1 else tree_case(rng.choice(SHAPES), seed)[0]
    content = Path(file).read_bytes()
    Path(file).write_bytes(damaged(rng, content))
    return file


def test_damaged_files_give_a_result_or_a_message():
    Path("0.jpg").touch()
    outcomes = set()
    for seed in range(300):
        file = fuzz_case(seed)
        for read in (read_tree, lambda file: read_source(file).own_tree()):
            try:
                outcomes.add(type(read(file)))
            except InputError:
                outcomes.add(InputError)
    assert outcomes == {Tree, InputError}
