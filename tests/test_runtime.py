"""Converting modules to ONNX and to int8, and running them."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
import timm
import torch
from torch import nn

from hiertool.model import onnx as conversion
from hiertool.model.onnx import NotConvertible, quantised, to_onnx
from hiertool.model.runtime import Session, processor_kind, thread_count

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 4, 4, 3), np.uint8).repeat(8, 1).repeat(8, 2)


class Classifier(nn.Module):
    def __init__(self, name, **options):
        super().__init__()
        torch.manual_seed(0)
        self.backbone = timm.create_model(name, num_classes=0, **options)
        self.head = nn.Linear(self.backbone(torch.zeros(2, 3, 32, 32)).shape[1], 5)

    def forward(self, pixels):
        maps = self.backbone.forward_features(pixels.permute(0, 3, 1, 2).float() / 128 - 1)
        return self.head(self.backbone.forward_head(maps)), maps


NAME_TO_OPTIONS = {"test_vit": {"img_size": 32}, "resnet10t": {"zero_init_last": False}, "test_convnext": {}}


@pytest.fixture(scope="module", params=NAME_TO_OPTIONS)
def converted(request):
    module = Classifier(request.param, **NAME_TO_OPTIONS[request.param])
    model = to_onnx(module, [torch.from_numpy(PIXELS[:1])], ["images"], ["logits", "maps"])
    return model, [output.detach().numpy() for output in module(torch.from_numpy(PIXELS))]


def test_fp32_equals_torch_for_any_batch_and_holds_no_local_path(converted):
    model, expected = converted
    content = model.SerializeToString()
    for count in (1, 5):
        for actual, wanted in zip(Session(content)(PIXELS[:count]), expected, strict=True):
            np.testing.assert_allclose(actual, wanted[:count], atol=1e-4)
    assert b"site-packages" not in content and b"test_runtime" not in content


def test_int8_is_close_and_smaller_and_keeps_the_head_in_fp32(converted):
    model, expected = converted
    before = model.SerializeToString()
    small = quantised(model, PIXELS)
    onnx.checker.check_model(small, full_check=True)
    for actual, wanted in zip(Session(small.SerializeToString())(PIXELS), expected, strict=True):
        assert 0 < np.linalg.norm(actual - wanted) < 0.1 * np.linalg.norm(wanted)
    assert small.ByteSize() < 0.7 * len(before) and model.SerializeToString() == before
    name_to_array = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in small.graph.initializer}
    assert name_to_array["head.weight"].dtype == np.float32
    # Larger weights overflow on a processor without VNNI.
    assert max(np.abs(array).max() for array in name_to_array.values() if array.dtype == np.int8) == 64


def test_an_images_result_does_not_depend_on_its_batch(converted):
    session = Session(quantised(converted[0], PIXELS).SerializeToString())
    np.testing.assert_allclose(session(PIXELS)[0][3:4], session(PIXELS[3:4])[0], atol=1e-5)


def test_converting_prints_nothing(capfd):
    quantised(to_onnx(Classifier("test_resnet"), [torch.from_numpy(PIXELS)], ["x"], ["logits", "maps"]), PIXELS)
    assert capfd.readouterr() == ("", "")


def test_what_tracing_cannot_take_is_exported_the_slow_way():
    class Sinc(nn.Module):
        def forward(self, x):
            return (torch.sinh(x),)

    x = torch.randn(3, 4)
    model = to_onnx(Sinc(), [x], ["x"], ["y"])
    np.testing.assert_allclose(Session(model.SerializeToString())(x.numpy())[0], np.sinh(x.numpy()), atol=1e-5)
    assert b"test_runtime" not in model.SerializeToString()


def test_models_that_cannot_be_taken_are_named_as_such(monkeypatch):
    class Eigenvalues(nn.Module):
        def forward(self, x):
            return (torch.linalg.eigvalsh(x),)

    x = torch.randn(2, 4, 4)
    with pytest.raises(NotConvertible, match="cannot write"):
        to_onnx(Eigenvalues(), [x], ["x"], ["y"])
    with pytest.raises(NotConvertible, match="no layer"):
        quantised(to_onnx(nn.Linear(4, 2), [x[0]], ["x"], ["y"]), x[0].numpy())
    monkeypatch.setattr(conversion, "LARGEST_BYTES", 10)
    with pytest.raises(NotConvertible, match="at most 2 GB"):
        to_onnx(nn.Linear(4, 2), [x[0]], ["x"], ["y"])


def test_a_session_needs_no_torch_and_turns_telemetry_off_first(tmp_path):
    onnx.save(to_onnx(nn.Linear(4, 2), [torch.zeros(2, 4)], ["x"], ["y"]), "model.onnx")
    script = """
import os, sys
from hiertool.model.runtime import Session
def check(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
sys.addaudithook(check)
Session(open("model.onnx", "rb").read())
print([name for name in ("torch", "onnx", "onnxruntime") if name in sys.modules])
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("['onnxruntime']\n", "")


def test_the_processors_kind_follows_threads_and_caps(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA", raising=False)
    kind = processor_kind()
    assert thread_count() == 1 and kind == processor_kind()
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert processor_kind() != kind


def test_a_few_huge_tokens_do_not_round_the_others_away():
    torch.manual_seed(0)
    layer, tokens = nn.Linear(64, 16, bias=False), torch.rand(2, 10, 64)
    tokens[:, 0] *= 1000
    session = Session(quantised(to_onnx(layer, [tokens], ["x"], ["y"]), tokens.numpy()).SerializeToString())
    np.testing.assert_allclose(session(tokens.numpy())[0][:, 1:], layer(tokens).detach()[:, 1:], atol=0.02)


def test_rounding_a_convolution_keeps_its_answer_to_flat_and_to_average_input():
    torch.manual_seed(0)
    for layer in (nn.Conv2d(4, 8, 5, groups=2), nn.Conv2d(64, 8, 1, bias=False)):
        # Large and nearly constant input, which the filters nearly cancel: any drift in their sums shows.
        x = 10 + torch.randn(8, layer.in_channels, 1, 1).expand(-1, -1, 5, 5) / 2
        layer.weight.data -= layer.weight.mean((1, 2, 3), keepdim=True)
        session = Session(quantised(to_onnx(layer, [x], ["x"], ["y"]), x.numpy()).SerializeToString())
        np.testing.assert_allclose(session(x.numpy())[0], layer(x).detach(), atol=0.04)
