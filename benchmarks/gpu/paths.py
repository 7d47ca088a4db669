"""Whole commands through the Python API, each of which must learn, and the engine's paths against each other."""

import json
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

import hiertool
from gpu.common import TREE, Skipped, images

ENOUGH = 0.8  # accuracy on classes that differ in hue; chance is 0.1


def _small(device):
    return device == "cpu"


def _data(device):
    return images(16, 16, 4) if _small(device) else images(32, 128, 16)


def _options(device, **changes):
    usual = {"data": _data(device), "tree": TREE, "device": device, "pretrained": False, "compile": False}
    usual |= {"backbone": "base-a" if _small(device) else "base-b", "epochs": 6}
    return usual | {"batch_size": 16 if _small(device) else 64} | changes


def _learned(run, device):
    accuracy = hiertool.eval(run, device=device)["accuracy"]
    assert accuracy >= ENOUGH, f"{run} reached an accuracy of only {accuracy}"
    return {"accuracy": accuracy}


def _trunk(device):
    """A run that several checks start from."""
    if not Path("trunk").exists():
        hiertool.train_bcnn(out="unfinished-trunk", **_options(device, heads="pooled")).rename("trunk")
    return "trunk"


def hardware(device):
    import torch

    from hiertool.engine.device import choose

    chosen = choose(SimpleNamespace(device=device, precision="auto"))
    if not chosen.is_cuda:
        return {"chosen": str(chosen), "processor": torch.backends.cpu.get_cpu_capability()}
    card = torch.cuda.get_device_properties(chosen.where)
    return {"chosen": str(chosen), "card": card.name, "gigabytes": round(card.total_memory / 1e9, 1)}


def _engine_gap(device, check):
    from gpu import engine

    gap = getattr(engine, check)(device)
    assert gap < engine.TOLERANCE, f"The weights differ by {gap:.2g} of what training changed"
    return {"gap": gap}


def graph(device):
    if not device.startswith("cuda"):
        raise Skipped("Only CUDA has graphs. tests/test_graphs.py replays them on a CPU.")
    return _engine_gap(device, "replayed")


def streaming(device):
    return _engine_gap(device, "streamed")


def accumulation(device):
    return _engine_gap(device, "divided")


def bf16_dropout(device):
    options = _options(device, precision="bf16", heads="dense", optimizer="sgd", lr=0.01, schedule="bt.yaml")
    return _learned(hiertool.train_bcnn(out="bf16", **options), device)


def fp32(device):
    return _learned(hiertool.train_flat(out="fp32", **_options(device, precision="fp32", heads="pooled")), device)


def muon(device):
    options = _options(device, optimizer="muon", backbone="compact", epochs=3)
    return _learned(hiertool.train_bcnn(out="muon", **options), device)


def transformer(device):
    """Enlarged images and attention, and then the last block alone on cached features."""
    backbone, size = ("test_vit", 32) if _small(device) else ("vit-small", 96)
    run = hiertool.train_bcnn(out="vit", **_options(device, backbone=backbone, image_size=size, lr=5e-4, epochs=10))
    options = {"data": _data(device), "tree": TREE, "device": device, "train_stages": 1, "epochs": 4}
    last_block = hiertool.train_bcnn(out="last-block", from_run=run, **options)
    return {"whole": _learned(run, device), "last_block": _learned(last_block, device)}


def resume(device):
    from hiertool.engine.checkpoint import Writer

    def write_and_stop(writer, checkpoint, path):
        checkpoint.write(path)
        raise KeyboardInterrupt

    with mock.patch.object(Writer, "write", write_and_stop), suppress(KeyboardInterrupt):
        hiertool.train_bcnn(out="stopped", **_options(device, heads="pooled"))
    assert Path("stopped/resume.safetensors").exists()
    hiertool.train_bcnn(resume="stopped", device=device)
    assert [record["epoch"] for record in json.loads(Path("stopped/metrics.json").read_text())] == [1, 2, 3, 4, 5, 6]
    return _learned("stopped", device) | _engine_gap(device, "resumed")


def treecnn(device):
    """On a GPU the branches train for long enough to be captured as graphs."""
    options = {"epochs": 2 if _small(device) else 10, "alpha": 1, "keep_all_branches": True, "device": device}
    tree = hiertool.tree_build(trunk=_trunk(device), groups=3)
    return _learned(hiertool.train_treecnn(trunk=_trunk(device), tree=tree, out="treecnn", **options), device)


def predict(device):
    def answers(**hardware):
        rows = hiertool.predict(_trunk(device), _data(device) / "test", **hardware)
        return np.array([row["path"][-1] for row in rows]), np.array([row["probabilities"][-1] for row in rows])

    (leaves, probabilities), figures = answers(device="cpu", precision="fp32"), {}
    for precision, tolerance in {"fp32": 1e-3, "bf16": 0.03, "auto": 0.03}.items():
        own_leaves, own = answers(device=device, precision=precision)
        figures[f"{precision}_gap"] = gap = float(np.abs(own - probabilities).mean())
        assert gap < tolerance, f"In {precision}, probabilities are {gap:.2g} from the CPU's"
        assert (own_leaves == leaves).mean() >= 0.95, f"In {precision}, answers differ from the CPU's"
    return figures


def export(device):
    """`export` itself compares the file with `predict`, and raises if they differ."""
    return {"max_difference": hiertool.export(_trunk(device), out="model.onnx")["max_difference"]}


def two_processes(device):
    from hiertool.engine.device import usable_devices

    if device != "cpu" and (device != "cuda" or "cuda:1" not in usable_devices()):
        raise Skipped("It needs two GPUs, and --device cuda.")
    return _learned(hiertool.train_bcnn(out="two", **_options(device, heads="pooled", devices=2)), device)


def compiled(device):
    import torch

    if device == "mps":
        raise Skipped("hiertool does not compile on MPS unless asked to.")
    torch._dynamo.utils.counters.clear()
    if _small(device):  # a whole network takes a CPU minutes to compile
        figures = _engine_gap(device, "compiled")
    else:
        figures = _learned(hiertool.train_bcnn(out="compiled", **_options(device, compile=True, heads="dense")), device)
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    assert graphs, "Nothing was compiled"
    return figures | {"graphs": graphs}


PATHS = [
    *(hardware, graph, streaming, accumulation, bf16_dropout, fp32, muon, transformer),
    *(resume, treecnn, predict, export, two_processes, compiled),
]
