"""The training loop, on modules that know nothing of trees."""

import copy
import importlib
import json
import logging
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from threadpoolctl import threadpool_info
from torch import nn
from toys import PLAN, Toy, X, device, trained

from hiertool import HiertoolError
from hiertool.engine import feed, inference, muon
from hiertool.engine.arrays import to_array
from hiertool.engine.checkpoint import Checkpoint
from hiertool.engine.feed import Feed
from hiertool.engine.fit import fit
from hiertool.engine.kernels import numpy_on_one_thread
from hiertool.engine.step import Optimiser, Step


class Lazy:
    """As little of an array as the cache's rows offer."""

    def __init__(self, array):
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    def __len__(self):
        return len(self._array)

    def __getitem__(self, rows):
        return self._array[rows].copy()


def stopped_after_epoch_1(path):
    def stop(history):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trained(Toy(0.3), resume_file=path, report=stop)
    return path


def resumed(path):
    """The weights, and the epochs that were trained to reach them."""
    epochs = []
    return trained(Toy(0.3), resume_file=path, report=lambda history: epochs.append(len(history))), epochs


@pytest.mark.parametrize(
    ("kind", "reference"),
    [
        ("sgd", lambda p: torch.optim.SGD(p, momentum=0.9, nesterov=True)),
        ("adamw", lambda p: torch.optim.AdamW(p, weight_decay=0)),
    ],
)
def test_a_step_equals_a_plain_one_across_changes_of_rate_and_weights(kind, reference):
    ours, plain, x = Toy(), Toy(), torch.from_numpy(X)
    device().place(ours)
    step, optimiser = Step(ours, Optimiser(kind, 0.0), device()), reference(plain.parameters())
    fresh = copy.deepcopy(step.state())
    step([x, x, torch.tensor([0.5, 1, 1])])
    step.restore(fresh)  # as after a graph's warm-up
    for row in map(PLAN.row_at, range(9)):
        step([x, x, torch.tensor(row)])
        optimiser.param_groups[0]["lr"] = row[0]
        optimiser.zero_grad()
        plain(x, None, torch.tensor(row[1:])).backward()
        optimiser.step()
    torch.testing.assert_close(ours.state_dict(), plain.state_dict(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("kind", ["sgd", "adamw", "muon"])
def test_a_resumed_fit_equals_an_unbroken_one_and_ends_at_its_best_epoch(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("hiertool.engine.fit.CHECKPOINT_SECONDS", 0)
    plan, states, module = replace(PLAN, optimiser=Optimiser(kind, 0.01)), [], Toy(0.3)

    def scoring(*scores):
        remaining = iter(scores)
        return lambda: {"score": next(remaining)}

    unbroken = trained(
        module, plan, validate=scoring(1, 2, 5, 3), report=lambda _: states.append(copy.deepcopy(module.state_dict()))
    )
    torch.testing.assert_close(unbroken, states[2], atol=0, rtol=0)
    for scores in ((1, 2), (5,)):
        with pytest.raises(StopIteration):
            trained(Toy(0.3), plan, validate=scoring(*scores), resume_file=tmp_path / "state")
    again = trained(Toy(0.3), plan, validate=scoring(3), resume_file=tmp_path / "state")
    torch.testing.assert_close(again, unbroken, atol=0, rtol=0)


@pytest.mark.parametrize(("top", "kept"), [(0.91, 4), (0.93, 2)])
def test_an_earlier_epoch_is_kept_only_if_it_leads_by_more_than_its_error(top, kept):
    scores, states, module = iter([0.5, top, 0.8, 0.9]), [], Toy()
    weights = trained(
        module,
        PLAN,
        validate=lambda: {"score": next(scores), "score_error": 0.02},
        report=lambda _: states.append(copy.deepcopy(module.state_dict())),
    )
    torch.testing.assert_close(weights, states[kept - 1], atol=0, rtol=0)


def test_numpy_keeps_to_one_thread_only_inside_the_block_and_torch_keeps_its_own():
    def threads():
        return [pool["num_threads"] for pool in threadpool_info() if pool["prefix"] == "libscipy_openblas"]

    importlib.import_module("scipy.linalg")
    before = threads(), torch.get_num_threads()
    with numpy_on_one_thread():
        assert (threads(), torch.get_num_threads()) == ([1] * len(before[0]), before[1])
    assert (threads(), torch.get_num_threads()) == before


@pytest.mark.parametrize("shape", [(4, 18), (18, 4)])
def test_muon_orthogonalises_as_the_svd_does(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.T @ muon.orthogonalised(matrix * 1e-3) @ right.T
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-4, rtol=0)
    assert 0.65 < values.diag().min() < values.diag().max() < 1.25


def test_a_muon_step_turns_filters_downhill_by_its_rate_and_keeps_their_length():
    module, x = Toy(), torch.from_numpy(X)
    filters = module.net[0].weight
    before = filters.detach().clone()
    Step(module, Optimiser("muon", 0.5), device())([x, x, torch.tensor([0.01, 1, 1])])
    assert filters.norm().item() == pytest.approx(before.norm().item())
    assert ((filters - before).norm() / before.norm()).item() == pytest.approx(0.01, rel=0.02)
    assert torch.cosine_similarity((before - filters).flatten(), filters.grad.flatten(), 0) > 0.5
    assert not muon.takes(torch.zeros_like(filters))


def test_a_diverged_fit_stops_and_keeps_its_last_good_state(tmp_path):
    plan = replace(PLAN, optimiser=Optimiser("sgd", 0), row_at=lambda step: [0.01 if step < 3 else 1e30, 1.0, 1.0])
    with pytest.raises(HiertoolError, match="diverged in epoch 2"):
        trained(Toy(), plan, resume_file=tmp_path / "state")
    kept = Checkpoint.read(tmp_path / "state")
    assert len(kept.history) == 1 and all(tensor.isfinite().all() for tensor in kept.state.values())


def test_inference_halves_a_batch_that_does_not_fit():
    def forward(x):
        if len(x) > 5:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return [x + 1]

    assert np.array_equal(inference.run(forward, [X], device())[0], X + 1)


def test_streamed_data_trains_to_the_same_weights_as_resident(monkeypatch):
    resident = trained(Toy())
    monkeypatch.setattr(feed, "RESIDENT_BYTES", 0)
    module, streamed = Toy(), Feed([Lazy(X)], device())
    fit(module, streamed, PLAN)
    assert streamed.resident is None
    torch.testing.assert_close(module.state_dict(), resident, atol=0, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.uint8])
def test_a_feed_streams_its_first_pass_and_keeps_the_rows_for_later_ones(dtype):
    values, rows, order = torch.arange(40).view(10, 4).to(dtype), np.array([7, 1, 2, 9, 4]), np.array([4, 0, 3, 1, 2])
    source = Feed([Lazy(to_array(values))], device(), rows)
    for is_resident in (False, True):
        batches = [batch for (batch,) in source.batches(order, 2)]
        assert [len(batch) for batch in batches] == [2, 2, 1]
        torch.testing.assert_close(torch.cat(batches), values[rows[order]])
        assert (source.resident is not None) == is_resident


def test_batchnorm_is_folded_only_where_that_changes_nothing():
    class Reused(nn.Sequential):
        def forward(self, x):
            x = self[0](x)
            return self[1](x) + x

    for kind, norms_left in ((nn.Sequential, 0), (Reused, 1)):
        module, x = kind(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2)), torch.from_numpy(X)
        module(x * 5 + 3)
        fast = inference.optimised(module, X.shape[1:], device())
        torch.testing.assert_close(fast(x), module(x))
        assert sum(isinstance(child, nn.BatchNorm2d) for child in fast.modules()) == norms_left


DAMAGES = {
    "empty": lambda data: b"",
    "cut": lambda data: data[:-40],
    "all zeros": lambda data: bytes(len(data)),
    "zeros at the end": lambda data: data[:-200] + bytes(200),
    "one bit": lambda data: data[:-50] + bytes([data[-50] ^ 1]) + data[-49:],
    "its history": lambda data: data.replace(b'epoch\\": 1', b'epoch\\": 3'),
    "its checksum's name": lambda data: data.replace(b"checksum", b"checksun"),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_resume_file_is_named_and_training_starts_again(damage, tmp_path, capsys):
    path = stopped_after_epoch_1(tmp_path / "resume.safetensors")
    path.write_bytes(DAMAGES[damage](path.read_bytes()))
    weights, epochs = resumed(path)
    assert epochs == [1, 2, 3, 4]
    assert f"{path} is damaged" in capsys.readouterr().err
    torch.testing.assert_close(weights, trained(Toy(0.3)), atol=0, rtol=0)


def test_a_resume_file_of_the_first_format_goes_on(tmp_path):
    path = stopped_after_epoch_1(tmp_path / "state")
    saved = Checkpoint.read(path)
    tensors = {name.replace("module/", "task/"): tensor for name, tensor in saved.state.items()}
    safetensors.torch.save_file(tensors, path, {"history": json.dumps(saved.history)})
    weights, epochs = resumed(path)
    assert epochs == [2, 3, 4]
    torch.testing.assert_close(weights, trained(Toy(0.3)), atol=0, rtol=0)


def test_a_resume_file_of_another_model_is_not_used(tmp_path, capsys):
    path = stopped_after_epoch_1(tmp_path / "state")
    weights = trained(Toy(norm=False), resume_file=path)
    assert "does not fit this model" in capsys.readouterr().err
    torch.testing.assert_close(weights, trained(Toy(norm=False)), atol=0, rtol=0)


def test_quick_epochs_are_not_each_saved_but_the_first_is(tmp_path, monkeypatch):
    monkeypatch.setattr("hiertool.engine.fit.CHECKPOINT_SECONDS", 600)
    trained(Toy(), resume_file=tmp_path / "state")
    assert len(Checkpoint.read(tmp_path / "state").history) == 1


def host_settings():
    cudnn = torch.backends.cudnn
    flags = cudnn.benchmark, cudnn.allow_tf32, torch._dynamo.config.suppress_errors, logging.root.manager.disable
    return flags, dict(os.environ), torch.get_rng_state().tolist()


@pytest.mark.parametrize("fails_in", ["nothing", "forward", "backward"])
def test_compiling_gives_the_same_weights_and_its_failure_one_notice(fails_in, monkeypatch, capfd):
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    folders = []

    def compiler(direction):
        def compile_graph(graph, inputs):
            folders.append(os.environ["TORCHINDUCTOR_CACHE_DIR"])
            if direction == fails_in:
                logging.getLogger("torch._inductor").error("a long\nreport")
                raise OSError("no compiler\nand many more lines")
            return make_boxed_func(graph.forward)

        return compile_graph

    backend = aot_autograd(fw_compiler=compiler("forward"), bw_compiler=compiler("backward"))
    compile_with = torch.compile
    monkeypatch.setattr(torch, "compile", lambda module, **options: compile_with(module, backend=backend, **options))
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    torch.compiler.reset()
    module, expected = Toy(), trained(Toy())
    before = host_settings()
    torch.testing.assert_close(trained(module, replace(PLAN, compile=True)), expected, atol=1e-4, rtol=1e-3)
    assert host_settings() == before
    assert set(folders) == {str(Path(os.environ["HIERTOOL_CACHE"], "compiled"))}
    first, *lines = capfd.readouterr().err.splitlines()
    assert first.startswith("Compiling")
    assert len(lines) == (0 if fails_in == "nothing" else 1)
    assert all("could not be compiled" in line and "no compiler" in line for line in lines)


NARROW_AND_STRIDED = """
import copy, sys, types
import numpy as np, torch
from hiertool.engine.device import choose
from hiertool.engine.feed import Feed
from hiertool.engine.fit import Optimiser, Plan, fit

class Module(torch.nn.Conv2d):
    def forward(self, x, *rest):
        return super().forward(x.contiguous(memory_format=torch.channels_last)).square().mean()

device = choose(types.SimpleNamespace(device="cpu", precision="auto"))
assert device.dtype == torch.float32
for channels, stride in ((1, 2), (3, 2), (7, 3)):
    ours, x = Module(channels, 48, 1, stride), torch.randn(16, channels, 64, 64)
    plain = copy.deepcopy(ours).double()  # which oneDNN leaves to torch
    plain(x.double()).backward()
    fit(ours, Feed([x.numpy()], device), Plan(1, 16, 0, Optimiser("sgd", 0), lambda step: [1.0]))
    torch.testing.assert_close(ours.weight, (plain.weight - 1.9 * plain.weight.grad).float())
    assert ours.stride == plain.stride and not ours._forward_pre_hooks
assert "torch._dynamo" not in sys.modules
"""


def test_with_avx2_alone_a_narrow_strided_convolution_trains_in_fp32_and_no_compiler_is_imported():
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", NARROW_AND_STRIDED], env=environment, check=True, timeout=300)
