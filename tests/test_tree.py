"""Trees, their formats and their labels."""

import csv
import json
import unicodedata
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from helpers import AWKWARD, random_tree

import hiertool
from hiertool import InputError
from hiertool.tree import Tree, write
from hiertool.tree.labels import Labels, match_leaves, translate
from hiertool.tree.read import read_tree

RANKS = "family,genus,species\nLaridae,Larus,argentatus\nLaridae,Larus,canus\nLaridae,Sterna,\nCorvidae,Pica,pica\n"
BIRDS = [
    ("Laridae", "Larus", "argentatus"),
    ("Laridae", "Larus", "canus"),
    ("Laridae", "Sterna"),
    ("Corvidae", "Pica", "pica"),
]


def read(text, name="tree.yaml"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_tree(name)


def read_rows(rows, name, **dialect):
    with open(name, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)
    return read_tree(name)


def test_a_shallow_leaf_is_carried_down_but_distances_use_the_real_tree():
    tree = Tree(BIRDS)
    assert tree.leaf_to_columns.tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3]]
    assert tree.distance(np.zeros(4, int), np.arange(4)).tolist() == [0, 1, 2, 3]
    assert tree.column_ranges(np.array([Labels(tree).find("Larus")])).tolist() == [[[0, 1], [0, 1], [0, 2]]]


@pytest.mark.parametrize("seed", range(25))
def test_awkward_names_survive_every_format(seed):
    tree = random_tree(seed, AWKWARD)
    assert read(write.to_yaml(tree)) == tree
    assert read(write.to_paths(tree), "tree.txt") == tree
    assert read(json.dumps(write.to_dict(tree)), "tree.json") == tree
    assert read(json.dumps(yaml.safe_load(write.to_yaml(tree))), "nested.json") == tree
    rows = [tree.levels, *((*path, *[""] * (tree.depth - len(path))) for path in tree.leaves)]
    for name, delimiter in (("a.csv", ","), ("b.csv", ";"), ("c.tsv", "\t")):
        assert read_rows(rows, name, delimiter=delimiter) == tree
    edges = [(node, tree.parents[node] or "", tree.names[node]) for node in range(1, len(tree.names))]
    assert read_rows([("id", "parent_id", "name"), *edges], "edges.csv") == tree
    drawn = [text.text for text in ElementTree.fromstring(write.to_svg(tree)).findall("{*}text")]
    assert drawn == [*tree.levels, *tree.names[1:]]

    on_disk = random_tree(seed, [name for name in AWKWARD if "/" not in name])
    for path in on_disk.leaves:
        Path("folders", *(unicodedata.normalize("NFD", name) for name in path)).mkdir(parents=True)
    assert set(read_tree("folders").leaves) == set(on_disk.leaves)


def test_unquoted_yaml_names_stay_as_typed():
    assert read("no: [010, 1.10, null, 12:30]").leaves == [("no", name) for name in ("010", "1.10", "null", "12:30")]


def test_a_file_with_other_top_level_keys_is_the_tree_itself():
    assert read("tree: [oak]\nflower: [rose]").leaves == [("tree", "oak"), ("flower", "rose")]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + RANKS.replace("\n", "\r\n"),
        RANKS.replace(",", ";"),
        RANKS.replace(",", " , "),
        RANKS.encode("utf-16"),
        RANKS.replace("Sterna,", "Sterna,NA"),
        "sep=;\n" + RANKS.replace(",", ";"),
        "My birds,,\n,,\n" + RANKS + ",,\n\n",
        "".join(",".join(line.split(",")[::-1]) + "\n" for line in RANKS.split()),
        "Birds, as of May\n\n" + RANKS,
        RANKS.replace("\n", ",,\n"),
        "".join(f"{number or 'id'},{line}\n" for number, line in enumerate(RANKS.split())),
    ],
)
def test_a_spreadsheets_table_reads_as_the_clean_one(saved):
    assert read(saved, "birds.csv") == Tree(BIRDS, ["family", "genus", "species"])


def test_ranks_pick_and_order_columns():
    Path("t.csv").write_text("species,common name,Genus\ncanus,gull,Larus\nfuscus,other gull,Larus\n")
    assert hiertool.tree_build("t.csv", ranks="genus, species").tree.leaves == [("Larus", "canus"), ("Larus", "fuscus")]


BOMB = "a0: &a0 [x, y]\n" + "".join(f"a{n + 1}: &a{n + 1} {{l: *a{n}, r: *a{n}}}\n" for n in range(40))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.yaml", "a: [x]\nb: [y]\na: [z]", "lines 1 and 3"),
        ("t.yaml", "a: &a {b: *a}", "cycle"),
        ("t.yaml", BOMB, "expands"),
        ("t.yaml", "[" * 100_000, "nest"),
        ("t.yaml", "a:\n\tb: [x]", "tabs"),
        ("t.yaml", "a: [x, x]", "twice"),
        ("t.yaml", "", "empty"),
        ("t.yaml", "a:\n\xa0 b: [x]", "line 2 has a non-breaking"),
        ("t.csv", f"```\n{RANKS}```", "fence"),
        ("t.yaml", "levels: [a]\ntree: {x: [y]}", "2 different names"),
        ("t.yaml", bytes(range(256)), "UTF-8"),
        ("t.json", '{"a": ["x"], "a": ["y"]}', "twice"),
        ("t.csv", "parent,child\nr,x\na,b\nb,a", "cycle"),
        ("t.csv", "parent,child\na,x\nb,x", "lines 2 and 3"),
        ("t.csv", "family,genus\nA,x\n,y", "line 3.*'family' is empty"),
        ("t.csv", "item,aisle\nx,A\ny,A\nz,B", "coarse to fine"),
        ("t.csv", "genus,species\nA,NA\nB,NA\nB,x\nC,", "missing rank"),
        ("t.csv", RANKS.partition("\n")[2], "header"),
        ("t.txt", "a > > b", "empty name"),
        ("t.txt", "a\n    b\n  c", "line 3: its indent"),
        ("t.txt", " > ".join("x" * 65), "64 levels"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_tree_is_refused_with_its_cause(name, text, message):
    with pytest.raises(InputError, match=message):
        read(text, name)


def test_labels():
    tree = Tree([("animal", "bird", "bird"), ("animal", "pet", "other"), ("plant", "other"), ("plant", "oak")])
    labels = Labels(tree)
    assert tree.text(labels.find("bird")) == "animal > bird > bird"
    assert tree.text(labels.find("pet > other")) == "animal > pet > other"
    with pytest.raises(InputError, match="animal > pet > other, plant > other"):
        labels.find("other")
    with pytest.raises(InputError, match="Nearest: oak"):
        labels.find("Oaks")


def test_classes_and_inner_labels_carry_to_another_tree():
    old, new = Tree([("p", "a"), ("p", "b"), ("q", "c"), ("q", "d")]), Tree(["xc", "xb", "xa", "yd", "ye"])
    pruned, leaf_to_leaf = match_leaves(old, new)
    assert (pruned.n_leaves, leaf_to_leaf.tolist()) == (4, [2, 1, 0, 3])
    nodes = np.array([Labels(old).find(name) for name in "pqa"])
    assert [pruned.text(node) for node in translate(nodes, old, pruned, leaf_to_leaf)] == ["x", "", "x > a"]
    with pytest.raises(InputError, match="q > d"):
        match_leaves(old, Tree("abc"))


@pytest.mark.parametrize(
    ("preset", "sizes"),
    [
        ("mnist", [5, 10]),
        ("digits", [5, 10]),
        ("cifar10", [2, 7, 10]),
        ("cifar100", [8, 20, 100]),
        ("cifar100-5level", [2, 4, 8, 20, 100]),
    ],
)
def test_preset_trees_have_the_published_sizes(preset, sizes):
    tree = read_tree(f"{preset}.yaml")
    assert [len(tree.level_nodes(level)) for level in range(tree.depth)] == sizes
