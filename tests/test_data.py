"""Folders, manifests, named sets and `data check`."""

import shutil
import unicodedata
from collections import Counter
from pathlib import Path

import pytest
import torchvision
from helpers import write_images
from PIL import Image

import hiertool
from hiertool import InputError
from hiertool.data.preparing import in_used_tree
from hiertool.data.sources import read_source
from hiertool.tree import Tree

GREY = (9, 9, 9)


def labels(source):
    return [source.images.label_paths[label] for label in source.images.labels]


def used_tree(data, tree):
    return in_used_tree(read_source(data, tree), tree)[0]


def test_clutter_is_passed_over_and_other_files_are_counted(capsys):
    write_images("d", 1, dict.fromkeys(["cat", "train", "__MACOSX/cat", "cat/.ipynb_checkpoints"], GREY))
    for name in ("cat/Thumbs.db", "cat/._a.png", "cat/notes.txt", "cat/B.JPG"):
        Path("d", name).touch()
    Path("d/cat/loop").symlink_to("..")
    source = read_source("d")
    assert source.images.files.tolist() == ["cat/0-000.png", "cat/B.JPG", "train/0-000.png"]
    assert source.images.splits.tolist() == ["", "", ""]  # "train" is a class here
    assert "2 files that are not images in a class folder: cat/loop, cat/notes.txt" in capsys.readouterr().err


def test_nested_folders_are_the_tree_and_a_split_may_lack_a_class():
    write_images(
        "d/Train", 1, dict.fromkeys(["fruit/apple/red", "fruit/apple", "fruit/apple/green", "fruit/kiwi"], GREY)
    )
    write_images("d/valid", 1, {"fruit/kiwi": GREY})
    tree, images = in_used_tree(read_source("d"), None)
    assert tree.leaves == [("fruit", "apple", "green"), ("fruit", "apple", "red"), ("fruit", "kiwi")]
    labelled = [(tree.names[node], split) for node, split in zip(images.labels, images.splits)]
    assert labelled == [("apple", "train"), ("green", "train"), ("red", "train"), ("kiwi", "train"), ("kiwi", "val")]


def test_a_class_that_one_split_files_under_another_parent_stays_one_class():
    write_images("d/train", 1, dict.fromkeys(["veg/cap", "veg/other"], GREY))
    write_images("d/test", 1, dict.fromkeys(["veg/mushroom/cap", "veg/other", "fruit/other"], GREY))
    assert read_source("d").own_tree().leaves == [("fruit", "other"), ("veg", "cap"), ("veg", "other")]


def test_a_label_never_lands_on_another_class_of_the_same_name():
    tree = Tree([("birds", "Dendrocopos", "major"), ("birds", "Pica", "pica")])
    write_images("d", 1, dict.fromkeys(["old/major", "older/pica"], GREY))
    assert used_tree("d", tree) == tree  # the same classes, regrouped
    write_images("d", 1, {"Dendrocopos/major": GREY})
    Path("m.csv").write_text("path,label\nd/old/major/0-000.png,birds > Parus > major\n")
    for data in ("d", "m.csv"):
        with pytest.raises(InputError, match="major' is not in the tree"):
            used_tree(data, tree)


def test_a_lone_split_is_not_mistaken_for_a_group():
    write_images("d/train", 1, dict.fromkeys("ab", GREY))
    Path("d/runs/old").mkdir(parents=True)
    Path("d/runs/old/run.json").touch()
    assert labels(read_source("d")) == [("a",), ("b",)]
    write_images("d/holdout", 1, {"a": GREY})
    with pytest.raises(InputError, match="'train' looks like a split.*holdout"):
        read_source("d")


def test_only_leaves_without_images_are_left_out(capsys):
    write_images("d", 1, dict.fromkeys([unicodedata.normalize("NFD", "café"), "tea"], GREY))
    assert used_tree("d", Tree([("hot", "café"), ("hot", "soup"), ("hot", "tea")])).leaves == [
        ("hot", "café"),
        ("hot", "tea"),
    ]
    assert "soup" in capsys.readouterr().err
    with pytest.raises(InputError, match="'tea' is not in the tree. Nearest: teas"):
        used_tree("d", Tree([["café"], ["teas"]]))


def test_a_manifest_with_ranks_splits_and_groups():
    write_images("d/img", 3, {"x": GREY})
    Path("d/m.csv").write_text(
        "\ufeffSurvey;;;;\nPath;Genus;Species;Split;Group\n"
        "img\\x\\0-000.png; Larus ;canus;Train;A\n;;;;\n"
        "img/x/0-001.png;Larus;;;a\nimg/x/0-002.png;Pica;pica;validation;\n"
    )
    source = read_source("d/m.csv")
    assert source.images.files.tolist()[0] == "img/x/0-000.png"
    assert labels(source) == [("Larus", "canus"), ("Larus",), ("Pica", "pica")]
    assert (source.images.splits.tolist(), source.images.groups.tolist(), source.levels) == (
        ["train", "", "val"],
        ["a", "a", ""],
        ["Genus", "Species"],
    )


def test_a_rank_called_class_is_not_taken_for_the_last_level():
    write_images("img", 2, {"x": GREY})
    tree = Tree([("Aves", "gull"), ("Mammalia", "fox")])
    Path("m.csv").write_text("path,class,species\nimg/x/0-000.png,Aves,gull\nimg/x/0-001.png,Mammalia,fox\n")
    assert labels(read_source("m.csv", tree)) == tree.leaves
    Path("m.csv").write_text("path,class,weather\nimg/x/0-000.png,gull,wet\nimg/x/0-001.png,fox,dry\n")
    assert labels(read_source("m.csv", tree)) == [("gull",), ("fox",)]


def test_a_column_that_is_no_rank_is_unused_and_one_that_is_no_group_is_refused():
    Path("0.png").touch()
    rows = [f"{n}.png,{'ab'[n % 4 // 2]},p{n % 4},shop{n // 4}\n" for n in range(8)]
    Path("m.csv").write_text("path,Group,product,notes\n" + "".join(rows))
    with pytest.raises(InputError, match="looks like a rank"):
        read_source("m.csv")
    Path("m.csv").write_text("path,kind,product,store\n" + "".join(rows))
    assert read_source("m.csv").own_tree().leaves == [("a", "p0"), ("a", "p1"), ("b", "p2"), ("b", "p3")]
    for ranks, leaves in (("kind,product", 4), ("kind,product,store", 8)):  # the remedy, whichever was meant
        assert len(set(labels(read_source("m.csv", ranks=ranks)))) == leaves


def test_a_named_set_stays_one_beside_a_folder_of_its_name():
    Path("digits").mkdir()
    assert hiertool.tree_build("digits.yaml").data == "digits"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kind,label\nbird,x", "no column of image files"),
        ("path,label\na.png,", "line 2 has no label"),
        ("path,label,split\na.png,x,holdout", "holdout"),
        ("path,label\na.png,x\na.png,y", "lines 2 and 3"),
        ("path,label\ngone.png,x", "None of the files"),
        ("path,label\na.png,x\nb.png,x, y", "line 3 has more cells"),
        ('path,label\na.png,"x\nb.png,y\nc.png,z', "quote"),
    ],
)
def test_a_bad_manifest_is_refused(text, message):
    Path("a.png").touch()
    Path("m.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_source("m.csv")


def test_caltech256_has_the_papers_split_and_ignores_strays(monkeypatch, tmp_path):
    monkeypatch.setenv("HIERTOOL_DATA", str(tmp_path))
    folders = ["001.ak47", "056.dog", "056.dog/greg", "198.spider", "257.clutter"]
    root = write_images("caltech256/256_ObjectCategories", 10, dict.fromkeys(folders, GREY))
    (root / "198.spider/RENAME2").touch()
    source = read_source("caltech256")
    assert Counter(labels(source)) == {("ak47",): 10, ("dog",): 10, ("spider",): 10}
    assert source.images.splits.tolist() == (["train"] * 8 + ["test"] * 2) * 3
    assert sorted(source.passed_over)[-1] == "198.spider/RENAME2"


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
        read_source("mnist")
    monkeypatch.setattr(torchvision.datasets, "MNIST", Mnist)
    assert read_source("mnist").images.files.tolist() == ["test/0/00000.png", "train/0/00000.png", "train/1/00001.png"]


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
