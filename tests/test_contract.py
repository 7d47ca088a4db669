"""What holds for every method, trained from scratch with a validation split, and on a frozen backbone with folds."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from figures import LABEL_TO_COUNT
from helpers import write_images

import hiertool
from hiertool import InputError
from hiertool.model.runtime import Session
from hiertool.runs import Run
from hiertool.runs.folder import FOLDS

EXAMPLE = Path(__file__).parents[1] / "examples" / "onnx_predict.py"
METHODS, STARTS = ("flat", "bcnn", "treecnn"), ("scratch", "frozen")
EXACT = {"device": "cpu", "precision": "fp32"}


@pytest.fixture(scope="session")
def trained(home, figures, transformer):
    """Gives the run of a method from a start, which is trained when it is first asked for."""

    def get(method, start):
        out = home / f"{method}-{start}"
        if out.exists():
            return out
        if method == "treecnn":
            options = {"trunk": get("flat", start), "keep_all_branches": True, "epochs": 2}
        elif start == "scratch":
            options = {"data": figures, "backbone": "base-a", "heads": "pooled", "epochs": 6, "val_fraction": 0.2}
        else:
            options = {"data": figures, "backbone": transformer, "epochs": 6, "lr": 0.003}
        return getattr(hiertool, f"train_{method}")(out=out, **EXACT, **options)

    return get


@pytest.fixture(params=[(method, start) for start in STARTS for method in METHODS], ids="-".join)
def run(request, trained):
    return trained(*request.param)


def held_out(run):
    return Run.open(run).images.part("test")


def test_it_learns_the_figures_and_tells_mirror_images_apart(run):
    result = hiertool.eval(run, per="class", **EXACT)
    class_to_accuracy = {row["class"]: row["accuracy"] for row in result["rows"]}
    assert result["accuracy"] > 0.8
    assert class_to_accuracy["lines > rising"] > 0.8 and class_to_accuracy["lines > falling"] > 0.8
    assert not Run.open(run).manifest.preprocessing.mirror


def test_every_method_is_tested_on_the_same_tenth_of_each_class(run, trained):
    assert held_out(run).ids.tolist() == held_out(trained("flat", "scratch")).ids.tolist()
    folders = [Path(file).parent.as_posix() for file in held_out(run).files]
    assert all(abs(folders.count(label) - count / 10) <= 1 for label, count in LABEL_TO_COUNT.items())


def test_evals_figures_follow_from_predicts_rows(run):
    images, result = held_out(run), hiertool.eval(run, target_accuracy=0.9, **EXACT)
    rows = hiertool.predict(run, images.paths, target_accuracy=0.9, **EXACT)
    labels = [list(Path(file).parent.parts) for file in images.files]
    hits = np.array([row["path"] == label for row, label in zip(rows, labels)])
    assert result["accuracy"] == pytest.approx(hits.mean())
    assert result["macro_accuracy"] == pytest.approx(
        np.mean([hits[images.labels == label].mean() for label in set(images.labels)])
    )
    right = [row["answer"] == label[: len(row["answer"])] for row, label in zip(rows, labels)]
    assert result["back_off"]["accuracy"] == pytest.approx(np.mean(right))


def test_an_answer_depends_on_neither_order_nor_company(run):
    model, paths = hiertool.load(run, **EXACT), held_out(run).paths
    together = model.predict(paths[::-1])[::-1]
    for path, row in list(zip(paths, together))[::9]:
        (alone,) = model.predict(path)
        assert alone["path"] == row["path"] and alone["probabilities"] == pytest.approx(row["probabilities"], abs=1e-4)


def test_validation_is_of_images_that_its_model_never_learned_from(run):
    opened = Run.open(run)
    judged = opened.images.part("train" if opened.trunk.has(FOLDS) else "val")
    assert sorted(opened.validation().ids) == sorted(judged.ids)
    assert opened.trunk.has(FOLDS) == run.name.endswith("frozen") == (not len(opened.images.part("val")))
    if not opened.trunk.has(FOLDS):  # what was saved is what `predict` gives
        id_to_path = dict(zip(judged.ids, judged.paths))
        rows = hiertool.predict(run, [id_to_path[number] for number in opened.validation().ids], **EXACT)
        assert [row["probabilities"][-1] for row in rows] == pytest.approx(opened.validation().shares.max(1), abs=1e-3)


def test_another_domain_is_unknown_with_no_option_and_known_images_are_not(run):
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:24, :24]
    others = [rng.permutation(np.eye(3) * 255)[(x // 2 + y // 2) % 2].astype(np.uint8) for _ in range(30)]
    others += [np.full((24, 24, 3), rng.permutation([250, 20, 20]), np.uint8) for _ in range(30)]
    model = hiertool.load(run, **EXACT)
    unknown = [row for row in model.predict(others) if not row["answer"]]
    assert len(unknown) >= 48 and {row["confidence"] for row in unknown} == {0}
    assert np.mean([row["familiarity"] < 0.01 for row in model.predict(held_out(run).paths)]) < 0.1
    assert all(row["answer"] == row["path"] for row in model.predict(others, unseen=0, min_confidence=0))


def test_the_export_gives_predicts_probabilities_and_familiarity(run):
    hiertool.export(run, "model.onnx")
    session, paths = Session(Path("model.onnx")), held_out(run).paths
    prepared = runpy.run_path(str(EXAMPLE))["prepared"]
    shares, familiarity = session(np.stack([prepared(path, json.loads(session.metadata["resize"])) for path in paths]))
    rows = hiertool.predict(run, paths, **EXACT)
    assert [json.loads(session.metadata["labels"])[leaf] for leaf in shares.argmax(1)] == [r["path"][-1] for r in rows]
    assert shares.max(1) == pytest.approx([row["probabilities"][-1] for row in rows], abs=1e-3)
    assert familiarity == pytest.approx([row["familiarity"] for row in rows], abs=0.011)


def test_renumbered_files_are_found_by_content(run, figures):
    shutil.copytree(figures, "moved")
    for folder in {path.parent for path in Path("moved").rglob("*.png")}:
        for number, path in reversed(list(enumerate(sorted(folder.glob("*.png"))))):
            path.rename(folder / f"0-{number + 1:03}.png")
    rows = hiertool.eval(run, data="moved", per="image", **EXACT)["rows"]
    assert {Path(row["file"]).read_bytes() for row in rows} == {Path(path).read_bytes() for path in held_out(run).paths}


@pytest.mark.parametrize("name", ["tree.yaml", "weights.safetensors"])
def test_a_copy_answers_the_same_until_a_file_is_edited(run, name):
    copy, path = Path(shutil.copytree(run, "copy")), held_out(run).paths[0]
    assert hiertool.predict(copy, path, **EXACT) == hiertool.predict(run, path, **EXACT)
    content = (copy / name).read_bytes()
    swapped = content.replace(b"disc", b"____").replace(b"ring", b"disc").replace(b"____", b"ring")
    (copy / name).write_bytes(swapped if name == "tree.yaml" else content[:-4] + b"\1\2\3\4")
    with pytest.raises(InputError, match="damaged, or has been edited"):
        hiertool.predict(copy, path, **EXACT)


def test_a_run_made_from_it_keeps_its_test_images_and_learns_from_new_ones(run, figures):
    write_images("new", 20, {"rounds/blot": (120, 120, 120)}, size=24)
    later = Run.open(hiertool.train_flat(from_run=run, data=[figures, "new"], epochs=1, **EXACT))
    assert set(held_out(run).ids) < set(later.images.part("test").ids)
    assert len(later.images) == sum(LABEL_TO_COUNT.values()) + 20
    assert later.recipe.train_stages == Run.open(run).recipe.train_stages


@pytest.mark.parametrize("start", STARTS)
def test_a_bcnn_on_a_learned_tree_compares_with_its_trunk(start, trained, figures):
    flat = trained("flat", start)
    recipe = Run.open(flat).recipe
    options = {"backbone": recipe.backbone, "heads": "pooled", "val_fraction": recipe.val_fraction, "epochs": 1}
    bcnn = hiertool.train_bcnn(tree=hiertool.tree_build(trunk=flat, groups=3), **options, **EXACT)
    assert sorted(held_out(bcnn).ids) == sorted(held_out(flat).ids)
    assert [row["images"] for row in hiertool.compare([flat, bcnn], **EXACT)] == [len(held_out(flat))] * 2


@pytest.mark.parametrize("method", METHODS)
def test_a_run_trained_in_fp32_answers_alike_in_int8(method, trained):
    run = trained(method, "frozen")
    exact, rounded = (hiertool.predict(run, held_out(run).paths, precision=name) for name in ("fp32", "int8"))
    assert np.mean([one["path"] == other["path"] for one, other in zip(exact, rounded)]) > 0.9
    assert [row["probabilities"] for row in exact] != [row["probabilities"] for row in rounded]
    hiertool.export(run, "model.onnx", precision="int8")
    assert Session(Path("model.onnx")).metadata["labels"]
