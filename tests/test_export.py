"""Large exports, and the example that runs one without hiertool."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, write_images
from pictures import odd_pictures
from PIL import Image

import hiertool
from hiertool.data.decode import PixelFormat, decode
from hiertool.model import onnx as conversion
from hiertool.model.runtime import Session

EXAMPLE = Path(__file__).parents[1] / "examples" / "onnx_predict.py"


@pytest.mark.parametrize("value_range", [None, (0.0, 4096.0)])
@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_the_example_prepares_the_pixels_that_predict_does(mode, pad, value_range):
    prepared = runpy.run_path(str(EXAMPLE))["prepared"]
    for file in odd_pictures():
        pixels = prepared(file, {"size": 16, "mode": mode, "pad": pad, "value_range": value_range})
        assert np.array_equal(pixels, decode(file, PixelFormat(16, len(mode), value_range, pad))), file


def test_the_example_gives_predicts_answers_with_telemetry_off(bcnn, home):
    hiertool.export(bcnn, "model.onnx")
    files = [
        *odd_pictures(),
        str(home / "shapes/navy/0-000.png"),
        str(EXAMPLE.parents[1] / "tests/fixtures/files/gull.HEIC"),
    ]
    Path("sitecustomize.py").write_text(
        "import os, sys\n"
        "def check(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'onnxruntime':\n"
        "        print(os.environ['ORT_DISABLE_TELEMETRY'])\n"
        "sys.addaudithook(check)\n"
    )
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, EXAMPLE, "model.onnx", *files]
    setting, *lines = subprocess.check_output(command, text=True, env=environment | {"PYTHONPATH": "."}).splitlines()
    assert setting == "1"
    expected = hiertool.predict(bcnn, files, precision="fp32")
    assert {bool(row["answer"]) for row in expected} == {False, True}
    for row, theirs in zip(expected, map(json.loads, lines), strict=True):
        assert (theirs["path"], theirs["answer"]) == (row["path"], row["answer"])
        for key in ("probabilities", "confidence", "familiarity"):
            assert theirs[key] == pytest.approx(row[key], abs=2e-3)


def test_a_narrow_range_is_saved_with_the_run_and_its_export():
    rng = np.random.default_rng(0)
    for name, level in (("cold", 27300), ("warm", 30300)):
        Path("d", name).mkdir(parents=True)
        for number in range(20):
            Image.fromarray(rng.normal(level, 200, (16, 16)).astype(np.uint16)).save(f"d/{name}/{number}.tif")
    run = hiertool.train_flat(data="d", out="run", **QUICK)
    assert [row["path"] for row in hiertool.predict(run, ["d/cold/0.tif", "d/warm/0.tif"])] == [["cold"], ["warm"]]
    hiertool.export(run, "model.onnx")
    low, high = json.loads(Session(Path("model.onnx")).metadata["resize"])["value_range"]
    assert 26000 < low < 27300 and 30300 < high < 31500


def test_large_weights_go_in_a_second_file(flat, monkeypatch):
    monkeypatch.setattr(conversion, "LARGEST_BYTES", 1000)
    Path("out").mkdir()
    sizes = [hiertool.export(flat, "out/model.onnx")["bytes"] for _ in range(2)]
    assert sizes[0] == sizes[1] < 1.2 * Path("out/model.onnx.data").stat().st_size
    assert sorted(os.listdir("out")) == ["model.onnx", "model.onnx.data"]
    Path("out").rename("moved")
    file = write_images("d", 1, {"navy": (50, 60, 190)}) / "navy/0-000.png"
    shares, _ = Session(Path("moved/model.onnx"))(decode(file, PixelFormat(16, 3))[None])
    assert shares.max() == pytest.approx(
        hiertool.predict(flat, [file], precision="fp32")[0]["probabilities"][-1], abs=1e-3
    )
    with pytest.raises(hiertool.InputError, match="at most 2 GB"):
        hiertool.export(flat, "small.onnx", precision="int8")
