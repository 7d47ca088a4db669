"""Folders, manifests, named sets, splits and `data check`."""

import shutil
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torchvision
from helpers import write_images
from hiertool.workflows.inputs import Inputs
from PIL import Image

import hiertool
from hiertool import InputError
from hiertool.data import splits
from hiertool.data.listing import read_listing
from hiertool.runs import Images
from hiertool.tree import Tree

GREY = (9, 9, 9)


def table(nodes, given=None, fingerprints=None):
    count = len(nodes)
    fingerprints = np.arange(count) if fingerprints is None else np.array(fingerprints)
    given = np.array(given or [""] * count, "U5")
    return Images(Path(), np.arange(count).astype(object), np.array(nodes), given, fingerprints.astype(np.uint64))


def test_clutter_is_passed_over_and_other_files_are_counted(capsys):
    write_images("d", 1, dict.fromkeys(["cat", "train", "__MACOSX/cat", "cat/.ipynb_checkpoints"], GREY))
    for name in ("cat/Thumbs.db", "cat/._a.png", "cat/notes.txt", "cat/B.JPG"):
        Path("d", name).touch()
    Path("d/cat/loop").symlink_to("..")
    listing = read_listing("d")
    assert listing.files == ["cat/0-000.png", "cat/B.JPG", "train/0-000.png"]
    assert listing.splits == ["", "", ""]  # "train" is a class here
    assert "Passed over 1 files" in capsys.readouterr().err


def test_nested_folders_are_the_tree_and_a_split_may_lack_a_class():
    write_images(
        "d/Train", 1, dict.fromkeys(["fruit/apple/red", "fruit/apple", "fruit/apple/green", "fruit/kiwi"], GREY)
    )
    write_images("d/valid", 1, {"fruit/kiwi": GREY})
    inputs = Inputs.read("d", None)
    assert inputs.tree.leaves == [("fruit", "apple", "green"), ("fruit", "apple", "red"), ("fruit", "kiwi")]
    labelled = [(inputs.tree.names[node], split) for node, split in zip(inputs.nodes, inputs.listing.splits)]
    assert labelled == [("apple", "train"), ("green", "train"), ("red", "train"), ("kiwi", "train"), ("kiwi", "val")]


def test_a_class_that_one_split_files_under_another_parent_stays_one_class():
    write_images("d/train", 1, dict.fromkeys(["veg/cap", "veg/other"], GREY))
    write_images("d/test", 1, dict.fromkeys(["veg/mushroom/cap", "veg/other", "fruit/other"], GREY))
    assert read_listing("d").own_tree().leaves == [("fruit", "other"), ("veg", "cap"), ("veg", "other")]


def test_a_label_never_lands_on_another_class_of_the_same_name():
    tree = Tree([("birds", "Dendrocopos", "major"), ("birds", "Pica", "pica")])
    write_images("d", 1, dict.fromkeys(["old/major", "Pica/pica"], GREY))
    assert Inputs.read("d", tree).tree == tree
    write_images("d", 1, {"Dendrocopos/major": GREY})
    Path("m.csv").write_text("path,label\nd/old/major/0-000.png,birds > Parus > major\n")
    for data in ("d", "m.csv"):
        with pytest.raises(InputError, match="major' is not in the tree"):
            Inputs.read(data, tree)


def test_a_lone_split_is_not_mistaken_for_a_group():
    write_images("d/train", 1, dict.fromkeys("ab", GREY))
    Path("d/runs/old").mkdir(parents=True)
    Path("d/runs/old/run.json").touch()
    assert read_listing("d").labels == [("a",), ("b",)]
    write_images("d/test_images", 1, {"a": GREY})
    with pytest.raises(InputError, match="'train' looks like a split.*test_images"):
        read_listing("d")


def test_only_leaves_without_images_are_left_out(capsys):
    write_images("d", 1, dict.fromkeys([unicodedata.normalize("NFD", "café"), "tea"], GREY))
    assert Inputs.read("d", Tree([("hot", "café"), ("hot", "soup"), ("hot", "tea")])).tree.leaves == [
        ("hot", "café"),
        ("hot", "tea"),
    ]
    assert "soup" in capsys.readouterr().err
    with pytest.raises(InputError, match="'tea' is not in the tree. Nearest: teas"):
        Inputs.read("d", Tree([["café"], ["teas"]]))


def test_a_manifest_with_ranks_splits_and_groups():
    write_images("d/img", 3, {"x": GREY})
    Path("d/m.csv").write_text(
        "\ufeffSurvey;;;;\nPath;Genus;Species;Split;Group\n"
        "img\\x\\0-000.png; Larus ;canus;Train;A\n;;;;\n"
        "img/x/0-001.png;Larus;;;a\nimg/x/0-002.png;Pica;pica;validation;\n"
    )
    listing = read_listing("d/m.csv")
    assert listing.files[0] == "img/x/0-000.png"
    assert listing.labels == [("Larus", "canus"), ("Larus",), ("Pica", "pica")]
    assert (listing.splits, listing.groups, listing.levels) == (
        ["train", "", "val"],
        ["a", "a", ""],
        ["Genus", "Species"],
    )


def test_a_rank_called_class_is_not_taken_for_the_last_level():
    write_images("img", 2, {"x": GREY})
    tree = Tree([("Aves", "gull"), ("Mammalia", "fox")])
    Path("m.csv").write_text("path,class,species\nimg/x/0-000.png,Aves,gull\nimg/x/0-001.png,Mammalia,fox\n")
    assert read_listing("m.csv", tree).labels == tree.leaves
    Path("m.csv").write_text("path,class,weather\nimg/x/0-000.png,gull,wet\nimg/x/0-001.png,fox,dry\n")
    assert read_listing("m.csv", tree).labels == [("gull",), ("fox",)]


def test_a_column_that_is_no_rank_or_no_group_is_refused():
    Path("0.png").touch()
    rows = [f"{n}.png,{'ab'[n % 4 // 2]},p{n % 4},shop{n // 4}\n" for n in range(8)]
    for header, message in (("kind,product,store", "'store' is coarser"), ("Group,product,notes", "looks like a rank")):
        Path("m.csv").write_text(f"path,{header}\n" + "".join(rows))
        with pytest.raises(InputError, match=message):
            read_listing("m.csv")
    Path("m.csv").write_text("path,kind,product,store\n" + "".join(rows))
    for ranks, leaves in (("kind,product", 4), ("kind,product,store", 8)):  # the remedy, whichever was meant
        assert len(set(read_listing("m.csv", hiertool.tree_build("m.csv", ranks=ranks).tree).labels)) == leaves


def test_a_named_set_stays_one_beside_a_folder_of_its_name():
    Path("digits").mkdir()
    assert hiertool.tree_build("digits.yaml").data == "digits"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\na.png,x", "'path' column"),
        ("path,label\na.png,", "line 2 has no label"),
        ("path,label,split\na.png,x,holdout", "holdout"),
        ("path,label\na.png,x\na.png,y", "lines 2 and 3"),
        ("path,label\na.png,x", "None of the files"),
        ("path,label\na.png,x\nb.png,x, y", "line 3 has more cells"),
        ('path,label\na.png,"x\nb.png,y\nc.png,z', "quote"),
    ],
)
def test_a_bad_manifest_is_refused(text, message):
    Path("m.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_listing("m.csv")


def test_caltech256_has_the_papers_split_and_ignores_strays(monkeypatch, tmp_path):
    monkeypatch.setenv("HIERTOOL_DATA", str(tmp_path))
    folders = ["001.ak47", "056.dog", "056.dog/greg", "198.spider", "257.clutter"]
    root = write_images("caltech256/256_ObjectCategories", 10, dict.fromkeys(folders, GREY))
    (root / "198.spider/RENAME2").touch()
    listing = read_listing("caltech256")
    assert Counter(listing.labels) == {("ak47",): 10, ("dog",): 10, ("spider",): 10}
    assert listing.splits == (["train"] * 8 + ["test"] * 2) * 3
    assert sorted(listing.passed_over)[-1] == "198.spider/RENAME2"


def test_a_download_becomes_image_folders_and_a_failed_one_names_the_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HIERTOOL_DATA", str(tmp_path / "data"))

    class Mnist(list):
        classes = ("0 - zero", "1 - one")

        def __init__(self, root, train, download):
            super().__init__((Image.new("L", (4, 4)), label) for label in (0, 1)[: 1 + train])

    def offline(*arguments, **options):
        raise OSError("no route")

    monkeypatch.setattr(torchvision.datasets, "MNIST", offline)
    with pytest.raises(InputError, match=f"no route.*Fill {tmp_path}/data/mnist by hand"):
        read_listing("mnist")
    monkeypatch.setattr(torchvision.datasets, "MNIST", Mnist)
    assert read_listing("mnist").files == ["test/0/00000.png", "train/0/00000.png", "train/1/00001.png"]


def test_carving_is_stratified_and_follows_its_seed():
    images = table([1] * 200 + [2] * 50)
    carved = splits.assign(images, [], 0.1, seed=0)
    assert (
        np.bincount(carved.part("test").nodes).tolist() == np.bincount(carved.part("val").nodes).tolist() == [0, 20, 5]
    )
    assert (splits.assign(images, [], 0.1, seed=0).splits == carved.splits).all()
    assert (splits.assign(images, [], 0.1, seed=1).splits != carved.splits).any()


def test_tiny_classes_stay_in_training_and_small_ones_still_fill_the_splits():
    carved = splits.assign(table([1, 2, 2, *np.repeat(np.arange(3, 103), 4)]), [], 0.1, seed=0)
    assert set(carved.splits[:3]) == {"train"}
    assert np.bincount(carved.part("train").nodes)[2:].min() >= 2
    assert len(carved.part("test")) == len(carved.part("val")) == 40


@pytest.mark.parametrize("seed", range(5))
def test_neither_a_group_nor_copies_of_a_file_straddle_a_split(seed):
    rng = np.random.default_rng(seed)
    groups, fingerprints = [f"site{n}" if n < 40 else "" for n in rng.integers(0, 80, 400)], rng.integers(0, 4000, 400)
    carved = splits.assign(table(rng.integers(1, 5, 400), None, fingerprints), groups, 0.1, seed)
    for keys in (groups, fingerprints.tolist()):
        pairs = {(key, split) for key, split in zip(keys, carved.splits) if key != ""}
        assert len(pairs) == len({key for key, _ in pairs})
    assert 20 <= len(carved.part("test")) <= 60 and 20 <= len(carved.part("val")) <= 60


def test_three_large_groups_still_give_three_splits():
    carved = splits.assign(table([1, 2] * 30), [*"a" * 20, *"b" * 20, *"c" * 20], 0.1, seed=0)
    assert Counter(carved.splits) == {"train": 20, "val": 20, "test": 20}


def test_an_inherited_split_assigns_only_new_images():
    earlier = splits.assign(table([1] * 100), [], 0.1, seed=0)
    held_out = int(np.flatnonzero(earlier.splits == "test")[0])
    groups = ["burst" if row in (held_out, 200) else "" for row in range(201)]
    later = splits.assign(table([1] * 100 + [2] * 101), groups, 0.1, seed=7, earlier=earlier.usage())
    assert (later.splits[:100] == earlier.splits).all()
    assert Counter(later.splits[100:200]) == {"train": 80, "val": 10, "test": 10}
    assert later.splits[200] == "test"


def test_limit_keeps_every_class_in_proportion():
    kept = splits.limited(table([1] * 300 + [2] * 100 + [3], ["train"] * 401), 41, seed=0)
    assert np.bincount(kept.nodes).tolist() == [0, 30, 10, 1]


def test_data_check_finds_each_kind_of_fault():
    write_images("d/train", 3, {"cat": GREY, "dog": GREY, "dgo": GREY})
    write_images("d/test", 1, {"cat": GREY}, seed=1)
    Image.open("d/train/cat/0-000.png").save("d/test/cat/copy.bmp")
    shutil.copy("d/train/cat/0-001.png", "d/train/dog/mislabelled.png")
    Path("d/train/dog/broken.png").touch()
    found = hiertool.data_check(data="d", tree=Tree([("pet", "cat"), ("pet", "dog"), ("pet", "fish")]))
    assert found["nodes"][0] == {"node": "pet", "images": 10, "train": 8, "test": 2}
    assert [row["file"] for row in found["unreadable"]] == ["train/dog/broken.png"]
    assert [row["label"] for row in found["unknown_labels"]] == ["dgo"]
    assert found["empty_leaves"] == ["pet > fish"]
    assert [(row["splits"], len(row["labels"])) for row in found["duplicates"]] == [
        (["test", "train"], 1),
        (["train"], 2),
    ]
    assert found["problems"] == 4
