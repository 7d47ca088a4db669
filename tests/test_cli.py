"""The command as a shell sees it: pipes, formats and exit codes."""

import csv
import io
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import MARKUP, cli, command, write_images

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "arguments",
    [
        "--help",
        "train bcnn --help",
        "presets",
        "backbones",
        "tree show cifar10.yaml",
        "tree build --from mnist.yaml",
        "cache info",
    ],
)
def test_light_commands_import_no_torch(arguments):
    script = "import sys; sys.modules['torch'] = None; from hiertool.cli import main; main()"
    assert subprocess.check_output([sys.executable, "-c", script, *arguments.split()])


def test_tree_build_pipes_into_train_and_train_into_eval():
    write_images("d", 12, {"a": (200, 0, 0), "b": (0, 200, 0), "c": (0, 0, 200)})
    tree = cli("tree", "build", "--from", "-", stdin="x > a\nx > b\ny > c\n").stdout
    run = cli("train", "bcnn", "--tree", "-", "--data", "d", "--backbone", "base-a", "--epochs", "2", stdin=tree).stdout
    assert run.startswith("runs/bcnn-") and run.count("\n") == 1
    assert [level["name"] for level in json.loads(cli("eval", "-", stdin=run).stdout)["levels"]] == ["level1", "class"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train bcnn --tree cifar1.yaml", "cifar10.yaml"),
        ("train flat --data nowhere", "nowhere"),
        ("train bcnn --tree digits.yaml --schedule bt.yaml", "3 loss weights"),
        ("train flat --data digits --batch-size 0", "--batch-size"),
        ("eval -", "names no run"),
        ("predict . gone.jpg", "gone.jpg"),
        ("tree build", "--from"),
        ("presets btt", "bt.yaml"),
    ],
)
def test_bad_input_exits_2_with_one_message(arguments, message):
    done = cli(*arguments.split(), code=2)
    assert message in done.stderr and done.stderr.count("Error:") == 1
    assert not done.stdout and not list(Path().iterdir())


def test_an_unreadable_image_gets_an_error_row_and_names_are_never_formulas(bcnn, home):
    Path("empty.jpg").touch()
    paths = [home / "shapes/navy/0-000.png", "empty.jpg", home / "shapes/no/0-000.png"]
    done = cli("predict", bcnn, "-", stdin="".join(f"{path}\r\n" for path in paths), code=1)
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    levels = [f"{level}{suffix}" for level in ("tone", "hue", "shade") for suffix in ("", "_probability")]
    assert list(rows[0]) == ["file", *levels, "answer", "confidence", "error", "answer_level", "familiarity"]
    assert [(row["file"], row["tone"], bool(row["error"])) for row in rows] == list(
        zip(map(str, paths), [f"'{MARKUP}", "", "no"], [False, True, False])
    )


def test_names_stay_text_in_a_table(bcnn):
    assert f"{MARKUP} > blue" in cli("eval", bcnn, "--per", "node", "--format", "table").stdout


def test_a_closed_pipe_ends_quietly(flat, home):
    predict = shlex.join(command("predict", flat, "-", "--format", "jsonl"))
    line = f"for i in 1 2 3 4; do find {home}/shapes; done | {predict} | head -3; exit ${{PIPESTATUS[1]}}"
    done = subprocess.run(["bash", "-c", line], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert [list(json.loads(row)) for row in done.stdout.splitlines()] == [
        ["file", "path", "probabilities", "answer", "confidence", "familiarity"]
    ] * 3


def test_the_command_reference_is_up_to_date():
    generated = subprocess.check_output([sys.executable, ROOT / "docs/make_commands.py"], encoding="utf-8")
    assert (ROOT / "docs/commands.md").read_text(encoding="utf-8") == generated, "run `make docs`"
