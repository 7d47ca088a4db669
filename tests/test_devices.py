"""Choosing a device, placing work on it, and fitting a batch into its memory."""

import os
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from stand_ins import FAR, second_device
from toys import PLAN, Large, Toy, X, device, trained

from hiertool import HiertoolError, InputError
from hiertool.engine import feed, inference, processes
from hiertool.engine.device import Device
from hiertool.engine.feed import Feed
from hiertool.engine.fit import fit
from hiertool.engine.launch import MEETING_FILE, must_launch
from hiertool.engine.step import Optimiser

CLOSE = {"atol": 1e-5, "rtol": 1e-4}


@pytest.fixture
def like_a_gpu(monkeypatch):
    monkeypatch.setattr(Device, "is_cpu", False)


@pytest.fixture
def cards(monkeypatch):
    """Append a capability for each GPU that torch should count. Any other call to CUDA fails."""
    capabilities = []

    def capability(where):
        return capabilities[where if isinstance(where, int) else torch.device(where).index]

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda where: "Card")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_86", "sm_90a", "sm_120", "compute_120"])
    monkeypatch.setattr(torch.cuda, "set_device", None)  # which would hold memory on the GPU
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    return capabilities


@pytest.mark.parametrize(
    ("capability", "chosen"),
    [((7, 5), "cuda in fp32"), ((8, 9), "cuda in bf16"), ((13, 0), "cuda in bf16"), ((6, 1), "cpu"), ((8, 0), "cpu")],
)
def test_a_gpu_is_chosen_only_if_torch_has_kernels_for_it(cards, capability, chosen, capsys):
    cards.append(capability)
    assert str(device("auto", "int8")).startswith(chosen)
    assert ("cannot run on the Card" in capsys.readouterr().err) == (chosen == "cpu")


def test_an_old_gpu_beside_a_new_one_is_passed_over_or_refused_by_name(cards):
    cards += [(6, 1), (9, 0)]
    assert device("auto").where == device("cuda").where == torch.device("cuda:1")
    with pytest.raises(InputError, match=r"cannot run on the Card \(cuda:0, sm_61\).*from: cuda:1, cpu"):
        device("cuda:0")
    with pytest.raises(InputError, match="can use: cuda:1, cpu"):
        must_launch(2, "auto")
    cards[0] = (9, 0)
    assert must_launch(2, "auto")


def test_fp32_turns_tf32_off_only_while_work_runs(cards, monkeypatch):
    cards.append((9, 0))
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    exact = device("cuda")
    assert torch.backends.cudnn.allow_tf32
    with exact.active():
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize("has_nccl", [True, False])
def test_processes_on_gpus_use_nccl_with_their_device_where_there_is_one(has_nccl, monkeypatch):
    for name, value in {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    library = mock.Mock(**{"is_initialized.return_value": False, "is_nccl_available.return_value": has_nccl})
    monkeypatch.setattr(processes, "distributed", library)
    monkeypatch.setattr(processes, "atexit", mock.Mock())
    monkeypatch.setattr(torch.cuda, "set_device", mock.Mock())
    where = torch.device("cuda:1")
    processes.Processes.join(Device(where, torch.float32))
    options = library.init_process_group.call_args.kwargs
    assert (options["backend"], options.get("device_id")) == (("nccl", where) if has_nccl else ("gloo", None))


@pytest.mark.parametrize("is_mps", [True, False])
def test_on_mps_batchnorm_never_trains_on_channels_last(is_mps, monkeypatch):
    module, layouts = Toy(), set()
    module.net[1].register_forward_hook(lambda layer, inputs, output: layouts.add(inputs[0].is_contiguous()))
    module.net.register_forward_pre_hook(lambda net, inputs: inputs[0].contiguous(memory_format=torch.channels_last))
    monkeypatch.setattr(Device, "is_mps", is_mps)
    monkeypatch.setattr(Device, "keeping_random_state", lambda self: nullcontext())
    trained(module)
    assert layouts == {is_mps} == {module.net[0].weight.is_contiguous()}


@pytest.mark.parametrize("kind", ["sgd", "adamw", "muon"])
@pytest.mark.parametrize("resident_bytes", [0, 2**20])
def test_training_resuming_and_inference_keep_to_a_second_device(kind, resident_bytes, monkeypatch, tmp_path):
    monkeypatch.setattr(feed, "RESIDENT_BYTES", resident_bytes)
    plan, reference = replace(PLAN, optimiser=Optimiser(kind, 0.01), noise=2), Toy(0.3)
    expected = trained(reference, plan)
    with second_device() as count:
        far, module = device("auto"), Toy(0.3)
        assert far.where == FAR
        trained(Toy(0.3), plan, far, resume_file=tmp_path / "state")
        weights = trained(module, plan, far, resume_file=tmp_path / "state")
        fast = inference.optimised(module.net, X.shape[1:], far)
        (outputs,) = inference.collect(lambda x: [fast(x)], Feed([X], far), 8, processes.Processes())
    assert count.far_operations > 500
    torch.testing.assert_close(weights, expected, **CLOSE)
    np.testing.assert_allclose(outputs, reference.net(torch.from_numpy(X)).detach(), atol=1e-4)


def test_the_second_device_refuses_what_a_gpu_would():
    class Forgetful(Toy):
        def forward(self, x, noise, controls):
            return super().forward(x + torch.ones(4), noise, controls)

    trained(Forgetful())
    with second_device():
        with pytest.raises(RuntimeError, match="same device"):
            trained(Forgetful(), on=device("auto"))
        with pytest.raises(TypeError, match="numpy"):
            torch.ones(2).to(FAR).numpy()
        with pytest.raises(TypeError, match="float64"):
            torch.ones(2).double().to(FAR)


@pytest.mark.parametrize("kind", ["sgd", "adamw", "muon"])
def test_a_batch_that_does_not_fit_runs_in_parts_to_the_same_weights(kind, like_a_gpu, capsys):
    plan = replace(PLAN, batch_size=15, optimiser=Optimiser(kind, 0.01), noise=1)  # so the parts are unequal
    whole, divided = Toy(norm=False), Large(5, norm=False)
    expected, history = (fit(module, Feed([X], device()), plan) for module in (whole, divided))
    torch.testing.assert_close(divided.state_dict(), whole.state_dict(), **CLOSE)
    assert [record["loss"] for record in history] == pytest.approx([record["loss"] for record in expected], rel=1e-4)
    assert history[0]["batch_parts"] == 4 and "batch_parts" not in expected[0]
    assert capsys.readouterr().err.endswith("runs in 4 parts; the sum is the same\n")


def test_parts_own_up_to_batchnorm_and_resume_to_the_same_weights(like_a_gpu, tmp_path, capsys):
    unbroken = trained(Large(8, dropout=0.3), resume_file=tmp_path / "state")
    assert "BatchNorm sees one part at a time" in capsys.readouterr().err
    assert unbroken["net.1.num_batches_tracked"] == 2 * 12  # and none from the trials
    torch.testing.assert_close(trained(Large(8, dropout=0.3), resume_file=tmp_path / "state"), unbroken, atol=0, rtol=0)


def test_a_run_resumes_on_a_smaller_device(like_a_gpu, tmp_path):
    unbroken = trained(Toy(norm=False), resume_file=tmp_path / "state")
    torch.testing.assert_close(trained(Large(4, norm=False), resume_file=tmp_path / "state"), unbroken, **CLOSE)


@pytest.mark.parametrize(
    "message",
    [
        "CUDA out of memory. Tried to allocate 2.00 GiB",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "MPS backend out of memory (MPS allocated: 8.00 GB)",
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate 80 bytes.",
        "DefaultCPUAllocator: not enough memory: you tried to allocate 80 bytes.",
    ],
)
def test_when_no_part_fits_the_advice_is_for_a_new_run(message, like_a_gpu):
    with pytest.raises(HiertoolError, match="start a new run with a lower --batch-size"):
        trained(Large(1, message))


def test_another_error_is_not_taken_for_a_lack_of_memory(like_a_gpu):
    with pytest.raises(RuntimeError, match="shapes differ"):
        trained(Large(8, "shapes differ"))


TWO_PROCESSES = """
import dataclasses, torch, toys
from hiertool.engine.device import Device
from hiertool.engine.processes import Processes

Device.is_cpu = False
processes, plan = Processes.join(toys.device()), dataclasses.replace(toys.PLAN, batch_size=15)
weights = toys.trained(toys.Large([100, 4][processes.index], norm=False), plan, processes=processes)
torch.testing.assert_close(weights, toys.trained(toys.Toy(norm=False), plan), atol=1e-5, rtol=1e-4)
"""


def test_two_processes_divide_their_batches_as_the_fuller_one_must(tmp_path):
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    job = os.environ | {"WORLD_SIZE": "2", MEETING_FILE: str(tmp_path / "meeting"), "PYTHONPATH": path}
    first, second = (
        subprocess.Popen([sys.executable, "-c", TWO_PROCESSES], env=job | {"RANK": rank}, stderr=subprocess.PIPE)
        for rank in "01"
    )
    try:
        assert b"runs in 2 parts" in first.communicate(timeout=300)[1]
        assert (first.returncode, second.wait(60)) == (0, 0)
    finally:
        first.kill()
        second.kill()
