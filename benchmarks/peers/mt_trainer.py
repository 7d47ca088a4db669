"""mt-trainer's hierarchical training, at its own defaults, with the timm weights of hiertool's `vit-small`.

mt_trainer.py train INDEX MINUTES   stops in time, and keeps the weights that its own validation score likes best
mt_trainer.py score INDEX           prints their accuracy on the test photos

INDEX is its JSON table of path, split and label (leaf first). Its diagnostic figures are left out, since they look
class names up at GBIF. That only saves it time.
"""

import json
import os
import sys
import time
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

import torch
from mini_trainer import trainer
from mini_trainer.hierarchical.integration import HierarchicalBuilder
from mini_trainer.integrations import cls2idx_from_labels, gbif
from mini_trainer.logging import MultiLogger
from mini_trainer.train import main

START = time.perf_counter()
MODEL = {"model_type": "timm:vit_small_patch16_224.augreg_in21k_ft_in1k", "hidden": True, "droprate": 0.1}
MODEL |= {"normalized": True, "fine_tune": False, "weights": None}
CPU, HAS_BF16 = torch.device("cpu"), torch.cpu._is_avx512_bf16_supported()
# It calls a C++ compiler, which crashes under --avx2's library. This process has loaded that, and stays capped.
os.environ.pop("LD_PRELOAD", None)


def no_look_up(request, **_):
    raise RuntimeError(f"GBIF look-ups are off: {request}")


gbif.retrive_request = no_look_up


def class_spec(index):
    labels = OrderedDict(sorted((label[0], tuple(label)) for label in index["label"]))
    cls2idx = cls2idx_from_labels(labels)
    return {"cls2idx": cls2idx, "labels": labels, "num_classes": [len(level) for level in cls2idx.values()]}


def train(index_file, minutes):
    state = {"images": 0, "best": -1.0, "seconds": None}
    train_one_epoch, evaluate = trainer.train_one_epoch, trainer.evaluate

    class Logger(MultiLogger):
        def figures(self, model):
            pass

        def consume(self, **step):
            super().consume(**step)
            if step["optimizer"] is not None:
                state["images"] += len(step["batch"])
                if time.perf_counter() - START > 60 * float(minutes):
                    raise TimeoutError

    class Builder(HierarchicalBuilder):
        build_logger = Logger

    def until_the_limit(*arguments, **options):
        with suppress(TimeoutError):
            return train_one_epoch(*arguments, **options)
        state["stopped"] = time.perf_counter() - START  # the validation that follows is not charged

    def keeping_the_best(model, *arguments, **options):
        score = evaluate(model, *arguments, **options)
        if score >= state["best"]:
            state.update(best=score, seconds=state.get("stopped", time.perf_counter() - START))
            torch.save(model.state_dict(), "best.pt")
        if "stopped" in state:
            raise TimeoutError
        return score

    trainer.train_one_epoch, trainer.evaluate = until_the_limit, keeping_the_best
    Path("classes.json").write_text(json.dumps(class_spec(json.loads(Path(index_file).read_text()))))
    with suppress(TimeoutError):
        main(
            ".",
            output=".",
            name="mt",
            class_spec="classes.json",
            size=224,
            device="cpu",
            dtype="bfloat16" if HAS_BF16 else "float32",
            seed=0,
            builder=Builder,
            spec_model_dataloader_kwargs={"species": False},
            model_builder_kwargs=MODEL,
            dataloader_builder_kwargs={"batch_size": 16, "data_index": index_file},
        )
    print(json.dumps({"seconds": state["seconds"], "images": state["images"], "stopped": "stopped" in state}))


@torch.inference_mode()
def score(index_file):
    index = json.loads(Path(index_file).read_text())
    spec = class_spec(index)
    model, preprocess = HierarchicalBuilder.build_model(
        device=CPU, dtype=torch.float32, resize_size=224, **spec, **MODEL
    )
    model.load_state_dict(torch.load("best.pt"))
    tests = [
        (path, label[0]) for path, split, label in zip(index["path"], index["split"], index["label"]) if split == "test"
    ]
    loader = HierarchicalBuilder.build_inference_dataloader([path for path, _ in tests], 16, CPU, torch.float32, 224)
    with torch.autocast("cpu", torch.bfloat16, HAS_BF16):
        answers = torch.cat([model.eval()(preprocess(batch))[0].argmax(1) for batch in loader])
    truth = torch.tensor([spec["cls2idx"]["0"][leaf] for _, leaf in tests])
    print(json.dumps({"accuracy": (answers == truth).float().mean().item()}))


if __name__ == "__main__":
    {"train": train, "score": score}[sys.argv[1]](*sys.argv[2:])
