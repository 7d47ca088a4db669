"""Manifests and folders as people have them, and several sources as one."""

import json
import os
import shutil
import unicodedata
from pathlib import Path

import openpyxl
import pytest
from helpers import cli, write_images

import hiertool
from hiertool import InputError
from hiertool.data.preparing import in_used_tree
from hiertool.data.sources import read_source
from hiertool.scoring.answers import Answerer, Question
from hiertool.text.tables import csv_lines
from hiertool.tree import Tree
from hiertool.tree.read import read_tree

GREY = (99, 99, 99)
CLASSES = [("bird", "gull"), ("bird", "tern"), ("fish", "cod"), ("fish", "eel")]
NAMES = [name for _, name in CLASSES] * 6
ROWS = range(len(NAMES))


def touch(*files):
    for file in files:
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text(file)


def manifest(header, row, name="m.csv"):
    """24 files, with the cells that `row(number, parent, name)` gives after each path."""
    touch(*(f"{number}.png" for number in ROWS))
    Path(name).write_text(header + "\n" + "".join(f"{n}.png,{row(n, *CLASSES[n % 4])}\n" for n in ROWS))
    return name


def labels(source):
    return [" > ".join(source.images.label_paths[label]).removeprefix(" > ") for label in source.images.labels]


def folders(*names):
    touch(*(f"d/{name}/{number}.png" for name in names for number in range(4)))
    return "d"


@pytest.mark.parametrize("title", ["path", "file_name", "Bild"])
def test_the_path_column_is_the_one_that_names_files(title):
    source = read_source(manifest(f"{title},label", lambda n, parent, name: name))
    assert (source.images.files.tolist(), labels(source)) == ([f"{n}.png" for n in ROWS], NAMES)


@pytest.mark.parametrize(
    ("title", "cells"), [("subset", ["test", "train"]), ("fold", ["Testing", "Training"]), ("test", ["1", "0"])]
)
def test_a_split_is_used_under_any_title(title, cells):
    source = read_source(manifest(f"path,label,{title}", lambda n, parent, name: f"{name},{cells[n >= 4]}"))
    assert source.images.splits.tolist() == ["test"] * 4 + ["train"] * 20


@pytest.mark.parametrize("header", ["path,label,group_id", "path,species,site"])
def test_sites_are_groups_and_no_rank(header, capsys):
    source = read_source(manifest(header, lambda n, parent, name: f"{name},s{n % 5}"))
    assert (labels(source), source.images.groups.tolist()) == (NAMES, [f"s{n % 5}" for n in ROWS])
    assert f"group: {header.rpartition(',')[2]}" in capsys.readouterr().err


def test_two_classes_called_other_stay_apart():
    file = manifest("path,family,label", lambda n, parent, name: f"{parent},{'other' if n % 2 else name}")
    assert labels(read_source(file))[:4] == ["bird > gull", "bird > other", "fish > cod", "fish > other"]


def test_a_row_of_types_one_hot_columns_and_class_ids():
    assert labels(read_source(manifest("path,label\n[t],[t]", lambda n, parent, name: name))) == NAMES
    file = manifest("path,gull,tern,cod,eel", lambda n, *_: ",".join(str(int(n % 4 == k)) for k in range(4)))
    assert labels(read_source(file)) == NAMES
    file = manifest("Filename,Width,Roi.X1,ClassId", lambda n, *_: f"{30 + n},{n % 3},{n % 4}")
    assert labels(read_source(file)) == list("0123" * 6)


@pytest.mark.parametrize(
    ("header", "row", "cause", "columns"),
    [
        ("23.png,3,1", lambda n, *_: f"{n % 4}, {n % 4 // 2}", "no header", "path=1,label=2"),
        ("path,label", lambda n, *_: ["a", "b", "a|b", "c"][n % 4], "several labels", "label=label"),
        ("path,label,partition", lambda n, _, name: f"{name},{n % 3}", "the split '0'", "split="),
        ("path,text,code", lambda n, _, name: f"photo {'x' * n},{name}", "differs for each image", "label=code"),
    ],
)
def test_a_doubtful_manifest_is_refused_and_columns_settle_it(header, row, cause, columns):
    with pytest.raises(InputError, match=cause):
        read_source(manifest(header, row))
    assert read_source("m.csv", columns=columns).own_tree().n_leaves == 4


def test_a_label_named_as_its_parent_goes_by_the_whole_row():
    Path("tree.csv").write_text("kind,label\nrust,rust\nrust,pitting\nimpact,dent\n")
    tree = read_tree("tree.csv")
    file = manifest("path,label,kind", lambda n, *_: ["rust,rust", "pitting,rust", "dent,impact"][n % 3])
    assert [tree.paths[node] for node in read_source(file, tree).labelled(tree).labels] == tree.leaves * 8


def test_a_composed_path_finds_a_decomposed_file():
    file = unicodedata.normalize("NFD", "Zibé/0.png")
    touch(file)
    Path("m.csv").write_text("path,label\nZibé/0.png,Zibé\n", encoding="utf-8")
    assert os.path.samefile(read_source("m.csv").images.paths[0], file)


def test_workbooks_and_json_lines_read_as_csv_does():
    rows = [line.split(",") for line in Path(manifest("file,label", lambda n, _, name: name)).read_text().split()]
    book = openpyxl.Workbook()
    for row in [["My photos"], [], *rows]:
        book.active.append(row)
    book.save("m.xlsx")
    Path("m.jsonl").write_text("\n".join(json.dumps(dict(zip(rows[0], row))) for row in rows[1:]))
    assert labels(read_source("m.xlsx")) == labels(read_source("m.jsonl")) == NAMES


def test_camera_trap_json_gives_labels_and_groups(capsys):
    touch(*(f"images/{number}.png" for number in ROWS))
    document = {
        "images": [{"id": f"i{n}", "file_name": f"{n}.png", "seq_id": f"s{n // 2}", "location": n // 6} for n in ROWS],
        "categories": [{"id": n, "name": name, "supercategory": parent} for n, (parent, name) in enumerate(CLASSES)],
        "annotations": [{"image_id": f"i{n % 24}", "category_id": (n + n // 24) % 4} for n in range(25)],
    }
    Path("m.json").write_text(json.dumps(document))
    source = read_source("m.json")
    assert labels(source) == [" > ".join(CLASSES[n % 4]) for n in ROWS[1:]]
    assert source.images.groups.tolist() == [str(n // 6) for n in ROWS[1:]]
    assert "1 images with several categories" in capsys.readouterr().err


def test_predicts_csv_is_a_manifest_and_a_class_called_unknown_is_an_answer():
    tree = Tree([("unknown",), ("bird", "unknown"), ("bird", "=a > b")])
    answers = [["unknown"], [], ["bird"], ["bird", "unknown"], ["bird", "=a > b"]]
    rows = [
        {"file": f"{n}.png", "path": path, "probabilities": [0.9] * len(path), "answer": answer, "confidence": 0.9}
        for n, answer in enumerate(answers)
        for path in [answer if answer not in ([], ["bird"]) else ["bird", "unknown"]]
    ]
    touch(*(row["file"] for row in rows))
    cells = map(Answerer(tree, Question(), None).cells, [*rows, {"file": "gone.png", "error": "it is empty"}])
    Path("m.csv").write_text("".join(csv_lines(cells)))
    images = read_source("m.csv", tree).labelled(tree)
    assert [Path(path).name for path in images.paths] == ["0.png", "2.png", "3.png", "4.png"]
    assert [list(tree.paths[node]) for node in images.labels] == [answer for answer in answers if answer]
    assert set(read_source("m.csv").own_tree().leaves) == set(tree.leaves)


def test_the_later_source_wins_by_content_and_skip_leaves_out(capsys):
    folders("gull", "tern")
    shutil.copy("d/gull/0.png", "copy.png")
    Path("fix.csv").write_text("path,label,split\ncopy.png,tern,\nd/gull/1.png,gull,skip\n")
    source = read_source(["d", "fix.csv"])
    assert list(zip(source.images.files, labels(source)))[:2] == [("gull/0.png", "tern"), ("gull/2.png", "gull")]
    assert len(source.images) == 7
    assert "changes 1 of them" in capsys.readouterr().err


@pytest.mark.parametrize(("train", "test"), [("training_set", "test_set"), ("my_train", "my_test"), ("Train", "Test")])
def test_split_folders_are_known_under_their_usual_names(train, test):
    source = read_source(folders(*(f"{split}/{name}/images" for split in (train, test) for name in "ab")))
    assert set(zip(labels(source), source.images.splits)) == {(n, s) for n in "ab" for s in ("train", "test")}


@pytest.mark.parametrize(
    ("names", "cause"), [(["train", "test"], "hold no class folders"), (["a", "b", "test"], "a split with no labels")]
)
def test_splits_never_become_classes(names, cause):
    with pytest.raises(InputError, match=cause):
        read_source(folders(*names))


@pytest.mark.parametrize("name", ["unknown", "images"])
def test_an_unlabelled_test_folder_is_reported_and_refused(name):
    write_images("d", 2, dict.fromkeys(["train/a/images", "train/b/images", f"test/{name}"], GREY))
    found = hiertool.data_check(data="d")
    assert found["problems"] == 1 and f"no training images: {name}" in found["layout"][0]
    with pytest.raises(InputError, match="no training images"):
        hiertool.train_flat(data="d", backbone="base-a")


def test_a_link_loop_and_unreadable_folders_are_passed_over_and_named(monkeypatch):
    folders("a", "b", "private", "lost+found")
    Path("d/a/up").symlink_to("..")
    Path("d/self").symlink_to("self")

    def scandir(path, real=os.scandir):
        if os.fspath(path).endswith(("private", "lost+found")):
            raise PermissionError(13, "Permission denied")
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    source = read_source("d")
    assert labels(source) == list("aaaabbbb")
    assert sorted(source.passed_over) == ["a/up", "lost+found", "private", "self"]


def test_images_of_a_group_never_count_as_its_only_pictured_class():
    tree = Tree(CLASSES)
    used, images = in_used_tree(read_source(folders("bird", "bird/gull", "fish/cod", "fish/eel"), tree), tree)
    assert [used.text(node) for node in images.labels[:8]] == ["bird"] * 4 + ["bird > gull"] * 4
    assert used.known_levels(images.labels[:1]).tolist() == [[True, False]]


def test_a_stray_subfolder_is_no_class():
    folders(*("/".join(path) for path in CLASSES))
    touch("d/bird/gull/edited/1.png")
    source = read_source("d")
    assert (source.own_tree().leaves, labels(source).count("bird > gull")) == (CLASSES, 5)


def test_a_whole_path_never_means_another_genuss_species():
    tree = Tree([("Parus", "major"), ("Pica", "pica")])
    source = read_source(folders("train/Parus/major", "train/Pica/pica", "test/Dendrocopos/major"), tree)
    assert list(source.resolve(tree)[1]) == [("Dendrocopos", "major")]
    assert "Dendrocopos > major" in source.problems[0]
    with pytest.raises(InputError, match="'Dendrocopos > major' is not in the tree"):
        Answerer(tree, Question(only="Dendrocopos > major"), None)


def test_data_check_takes_several_sources_and_columns():
    write_images("d", 2, {"gull": GREY, "cod": GREY})
    Path("t.csv").write_text("b,a\ngull,bird\ncod,fish\n")
    Path("m.csv").write_text("Bild,a,b\nd/gull/0-000.png,fish,cod\n")
    found = json.loads(cli("data", "check", "--data=d", "--data=m.csv", "--tree=t.csv", "--ranks=a,b").stdout)
    assert [(row["node"], row["images"]) for row in found["nodes"][1::2]] == [("bird > gull", 1), ("fish > cod", 3)]
    assert (found["problems"], found["near_duplicates"]) == (0, [])


def test_odd_names_are_text_in_notices_csv_and_json(flat, home):
    names = ["a\x1b[2Jb", "c\rd", os.fsdecode(b"e\xe9f")]
    Path("d/x").mkdir(parents=True)
    for name in names:
        shutil.copy(home / "shapes/navy/0-000.png", f"d/x/{name}.png")
        Path(f"d/x/{name}.txt").touch()
    done = cli("data", "check", "--data=d")
    assert r"x/a\x1b[2Jb.txt, x/c\rd.txt, x/e\xe9f.txt" in done.stderr
    assert json.loads(done.stdout)["passed_over"] == ["x/a\x1b[2Jb.txt", "x/c\rd.txt", r"x/e\xe9f.txt"]
    lines = "".join(csv_lines({"file": row["file"]} for row in hiertool.predict(flat, ["d"]))).splitlines()
    assert lines[1:] == [r"d/x/a\x1b[2Jb.png", r"d/x/c\rd.png", r"d/x/e\xe9f.png"]


def test_predicts_json_is_a_manifest(bcnn, home):
    shutil.copytree(home / "shapes/navy", "d")
    Path("d/empty.png").touch()
    rows = hiertool.predict(bcnn, ["d"], top=2, min_confidence=0.9)
    Path("m.json").write_text(json.dumps(rows))
    assert labels(read_source("m.json")) == [" > ".join(row["answer"]) for row in rows if row.get("answer")]
