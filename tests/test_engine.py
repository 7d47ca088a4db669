"""The training loop, on tasks that know nothing of trees."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from hiertool import HiertoolError
from hiertool.config.settings import Hardware
from hiertool.engine import feed, inference, muon
from hiertool.engine.checkpoint import Checkpoint
from hiertool.engine.device import choose
from hiertool.engine.feed import Feed
from hiertool.engine.fit import ALONE, Plan, fit
from hiertool.engine.small_maps import quick_gradients
from hiertool.engine.step import Optimiser, Step

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
X = np.random.default_rng(0).normal(size=(33, 2, 4, 4)).astype(np.float32)
PLAN = Plan(
    4,
    16,
    0,
    Optimiser("adamw", 0.01),
    lambda step: [0.05 if step < 5 else 0.01, *([1.0, 0.0] if step < 7 else [0.2, 0.8])],
)


class Toy(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        layers = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Dropout(dropout), nn.Flatten(), nn.Linear(16, 2)
        self.net = nn.Sequential(*layers)

    def forward(self, x, noise, controls):
        return ((self.net(x) - x.mean((2, 3))).square().mean(0) * controls).sum()


def device(name="cpu"):
    return choose(Hardware(device=name, precision="fp32"))


def trained(task, plan=PLAN, where="cpu", **options):
    fit(task, Feed([X], device(where)), plan, **options)
    return task.state_dict()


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
    step, optimiser = Step(ours, Optimiser(kind, 0.0), device(), ALONE, graph=False), reference(plain.parameters())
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
def test_a_resumed_fit_equals_an_unbroken_one_and_ends_at_its_best_epoch(kind, tmp_path):
    plan, states, task = replace(PLAN, optimiser=Optimiser(kind, 0.01)), [], Toy(0.3)

    def scoring(*scores):
        remaining = iter(scores)
        return lambda: {"score": next(remaining)}

    unbroken = trained(
        task, plan, validate=scoring(1, 2, 5, 3), report=lambda _: states.append(copy.deepcopy(task.state_dict()))
    )
    torch.testing.assert_close(unbroken, states[2], atol=0, rtol=0)
    for scores in ((1, 2), (5,)):
        with pytest.raises(StopIteration):
            trained(Toy(0.3), plan, validate=scoring(*scores), resume_file=tmp_path / "state")
    resumed = trained(Toy(0.3), plan, validate=scoring(3), resume_file=tmp_path / "state")
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)


@pytest.mark.parametrize("shape", [(4, 18), (18, 4)])
def test_muon_orthogonalises_as_the_svd_does(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.T @ muon.orthogonalised(matrix * 1e-3) @ right.T
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-4, rtol=0)
    assert 0.65 < values.diag().min() < values.diag().max() < 1.25


def test_a_muon_step_turns_filters_downhill_by_its_rate_and_keeps_their_length():
    task, x = Toy(), torch.from_numpy(X)
    filters = task.net[0].weight
    before = filters.detach().clone()
    Step(task, Optimiser("muon", 0.5), device(), ALONE, graph=False)([x, x, torch.tensor([0.01, 1, 1])])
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


def test_running_out_of_memory_names_the_flag():
    class Greedy(Toy):
        def forward(self, *batch):
            raise torch.OutOfMemoryError("CUDA out of memory")

    with pytest.raises(HiertoolError, match="--batch-size"):
        trained(Greedy())


def test_inference_halves_a_batch_that_does_not_fit():
    def forward(x):
        if len(x) > 5:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return [x + 1]

    assert np.array_equal(inference.run(forward, [X], device())[0], X + 1)


def test_streamed_data_trains_to_the_same_weights_as_resident(monkeypatch):
    resident = trained(Toy())
    monkeypatch.setattr(feed, "RESIDENT_BYTES", 0)
    assert Feed([X], device()).resident is None
    torch.testing.assert_close(trained(Toy()), resident, atol=0, rtol=0)


@pytest.mark.parametrize("bias", [True, False])
def test_the_quick_gradients_on_small_maps_are_the_ordinary_ones(bias):
    torch.manual_seed(0)
    layer, x = nn.Conv2d(5, 64, 3, padding=1, bias=bias), torch.randn(4, 5, 2, 3, requires_grad=True)
    seed, inputs = torch.randn(4, 64, 2, 3), [x, *layer.parameters()]
    with quick_gradients(layer, choose(Hardware(device="cpu", precision="bf16"))):
        quick = layer(x)
    plain = layer(x)
    assert (quick.dtype, plain.dtype) == (torch.bfloat16, torch.float32)
    results = ([y.float(), *torch.autograd.grad(y, inputs, seed)] for y in (quick, plain))
    torch.testing.assert_close(*results, atol=0.1, rtol=0.02)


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


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("kind", ["sgd", "adamw", "muon"])
def test_graph_and_eager_training_agree_across_changes_of_rate_and_weights(kind, capsys):
    plans = [replace(PLAN, optimiser=Optimiser(kind, 0.01), graph=graph) for graph in (True, False)]
    torch.testing.assert_close(*(trained(Toy(), plan, "cuda") for plan in plans), atol=1e-4, rtol=1e-3)
    assert "eagerly" not in capsys.readouterr().err


@pytest.mark.gpu
@needs_gpu
def test_a_model_that_cannot_be_captured_runs_eagerly_and_says_so(capsys):
    class Peeking(Toy):
        def forward(self, x, noise, controls):
            return super().forward(x, noise, controls) * (x.abs().sum().item() > 0)

    torch.testing.assert_close(trained(Peeking(), where="cuda"), trained(Toy(), where="cuda"), atol=1e-4, rtol=1e-3)
    assert "eagerly" in capsys.readouterr().err
