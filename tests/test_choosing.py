"""Which runtime `--precision auto` takes, and what later commands remember of that."""

import itertools
import json
import subprocess
import sys

import pytest

import hiertool
from hiertool.model import choosing
from hiertool.runs import Run

WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
from hiertool.model import choosing
choosing.INT8_FROM_SIDE = 1
from hiertool.cli import main
main()
"""


@pytest.fixture
def train(figures, transformer, tmp_path, monkeypatch):
    """Trains on an empty cache. int8 takes each of the given times in turn, where torch takes 1."""
    monkeypatch.setenv("HIERTOOL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(choosing, "INT8_FROM_SIDE", 1)

    def run(*int8_times, most_error=1.0):
        times = itertools.chain(int8_times, itertools.repeat(int8_times[-1]))
        monkeypatch.setattr(choosing, "_seconds", lambda runtime, _: next(times) if runtime.precision == "int8" else 1)
        monkeypatch.setattr(choosing, "MOST_ERROR", most_error)
        return Run.open(hiertool.train_flat(data=figures, backbone=transformer, epochs=1, device="cpu"))

    return run


@pytest.mark.parametrize(
    ("times", "most_error", "takes_int8"),
    [((0.5,), 1.0, True), ((2,), 1.0, False), ((9, 9, 0.5), 1.0, True), ((0.5,), 0.0, False)],
    ids=["faster", "slower", "held up for a moment", "faster but wrong"],
)
def test_int8_is_taken_only_if_it_is_faster_and_agrees(train, times, most_error, takes_int8):
    run = train(*times, most_error=most_error)
    assert (run.manifest.encoder_precision == "int8") == takes_int8


def test_after_one_photo_predict_answers_for_many_in_int8_and_without_torch(train):
    run = train(0.5)
    paths = run.images.paths[: 2 * choosing.SAMPLE]
    (alone,) = hiertool.predict(run.path, paths[0], device="cpu")
    command = [sys.executable, "-c", WITHOUT_TORCH, "predict", run.path, *paths, "--device=cpu", "--format=json"]
    rows = json.loads(subprocess.check_output(command))
    expected = hiertool.predict(run.path, paths, precision="int8")
    assert alone["probabilities"] == pytest.approx(expected[0]["probabilities"], abs=1e-5)
    for row, wanted in zip(rows, expected, strict=True):
        assert row["probabilities"] == pytest.approx(wanted["probabilities"], abs=1e-5)
