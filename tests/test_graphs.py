"""Replaying a step as a graph: on a stand-in, and on CUDA where there is a GPU."""

from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from stand_ins import Graph, graphs_on_cpu
from toys import PLAN, Large, Toy, device, trained

from hiertool.engine import replay
from hiertool.engine.step import Optimiser

EAGER = replace(PLAN, graph=False)
CLOSE = {"atol": 1e-4, "rtol": 1e-3}
NEEDS_GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def gpu(request):
    with graphs_on_cpu() if request.param == "cpu" else nullcontext():
        yield device(request.param)


class Peeking(Toy):
    def forward(self, x, noise, controls):
        return super().forward(x, noise, controls) * (x.abs().sum().item() > 0)


class Counting(Toy):
    """Keeps a count in Python, which a graph would freeze. It repeats every second step."""

    is_odd = False

    def forward(self, x, noise, controls):
        self.is_odd = not self.is_odd
        return super().forward(x, noise, controls) * (2 if self.is_odd else 1)


class FrozenDropout(Graph):
    def replay(self):
        with torch.random.fork_rng([]):
            super().replay()


@pytest.mark.parametrize("kind", ["sgd", "adamw", "muon"])
def test_replayed_and_eager_training_agree_with_dropout_and_changing_settings(gpu, kind, monkeypatch, capsys):
    replayed, call = [], replay.Replay.__call__
    monkeypatch.setattr(replay.Replay, "__call__", lambda *arguments: replayed.append(1) or call(*arguments))
    plan = replace(PLAN, optimiser=Optimiser(kind, 0.01))
    eager = trained(Toy(0.3), replace(plan, graph=False), gpu)
    torch.testing.assert_close(trained(Toy(0.3), plan, gpu), eager, **CLOSE)
    assert len(replayed) == 2 + 12  # the trials, and every step
    assert capsys.readouterr().err == ""


def test_the_trial_steps_leave_no_trace():
    expected = trained(Toy(0.3))
    with graphs_on_cpu():
        torch.testing.assert_close(trained(Toy(0.3)), expected, atol=0, rtol=0)


def test_a_batch_in_parts_is_replayed_too(gpu, capsys):
    torch.testing.assert_close(trained(Large(5, norm=False), PLAN, gpu), trained(Toy(norm=False), EAGER, gpu), **CLOSE)
    assert "eagerly" not in capsys.readouterr().err


def test_a_model_that_cannot_be_captured_trains_eagerly_and_says_so(gpu, capsys):
    torch.testing.assert_close(trained(Peeking(), PLAN, gpu), trained(Toy(), EAGER, gpu), **CLOSE)
    assert capsys.readouterr().err.count("trains eagerly") == 1


def test_a_replay_that_differs_is_not_used(gpu, monkeypatch, capsys):
    def gap():
        weights = [trained(Counting(), plan, gpu)["net.0.weight"] for plan in (PLAN, EAGER)]
        return (weights[0] - weights[1]).abs().max()

    monkeypatch.setattr(Counting, "train", lambda self, mode=True: setattr(self, "is_odd", False) or self)
    assert gap() < 1e-4
    assert "than an eager one" in capsys.readouterr().err
    monkeypatch.setattr(replay, "TOLERANCE", 1e9)  # the control: unchecked, the graph trains wrongly
    assert gap() > 1e-3


def test_a_replay_that_repeats_its_dropout_is_not_used(capsys):
    expected = trained(Toy(0.1))
    with graphs_on_cpu(FrozenDropout):
        torch.testing.assert_close(trained(Toy(0.1)), expected, atol=0, rtol=0)
    assert "than an eager one" in capsys.readouterr().err


@pytest.mark.parametrize("stale", [0, -1], ids=["batch", "settings"])
def test_a_replay_that_misses_an_input_is_not_used(stale, monkeypatch, capsys):
    def call(self, inputs, call=replay.Replay.__call__):
        inputs = list(inputs)
        inputs[stale] = self.inputs[stale]
        return call(self, inputs)

    expected = trained(Toy())
    monkeypatch.setattr(replay.Replay, "__call__", call)
    with graphs_on_cpu():
        torch.testing.assert_close(trained(Toy()), expected, atol=0, rtol=0)
    assert "than an eager one" in capsys.readouterr().err
