"""`export`: a run as one ONNX file, checked against `predict`."""

import json
import logging
import sys
import warnings
from contextlib import redirect_stdout, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from hiertool import files
from hiertool.config.settings import Hardware
from hiertool.data.decode import PixelFormat, decode
from hiertool.errors import HiertoolError, InputError
from hiertool.files import PathLike
from hiertool.runs import Run
from hiertool.runs.manifest import FORMAT_VERSION
from hiertool.tree.write import to_dict
from hiertool.workflows.scored import Validation

TOLERANCE = 1e-3
TARGETS = (0.8, 0.9, 0.95, 0.99)
CHECKED_IMAGES = 16


def _metadata(run: Run) -> dict[str, str]:
    shape, validation, thresholds = run.manifest.preprocessing, Validation.of(run), {}
    for target in TARGETS:
        with suppress(InputError):  # too few validation images for this one
            thresholds[str(target)] = validation.threshold(target)
    values = {
        "hiertool": {"format_version": FORMAT_VERSION, "method": run.manifest.method},
        "labels": [path[-1] for path in run.tree.leaves],
        "tree": to_dict(run.tree),
        "resize": {
            "size": shape.decode_size,
            "mode": "L" if shape.channels == 1 else "RGB",
            "filter": "bicubic",
            "crop": False,
        },
        "thresholds": thresholds,
    }
    return {key: json.dumps(value) for key, value in values.items()}


def _samples(run: Run) -> np.ndarray:
    """Some of the run's own images, if they are at hand, and a few of coloured blocks."""
    shape, paths = run.manifest.preprocessing, run.images.paths
    blocks = np.random.default_rng(0).integers(0, 256, (3, 6, 6, 3), np.uint8)
    sources = [*blocks, *paths[:: max(1, len(paths) // CHECKED_IMAGES)]]
    decoded = (decode(source, PixelFormat(shape.decode_size, shape.channels)) for source in sources)
    return np.stack([pixels for pixels in decoded if not isinstance(pixels, str)])


def export(run: PathLike, out: PathLike = "model.onnx") -> dict[str, Any]:
    """Write the model, from uint8 `images` (batch, size, size, channels) to `probabilities` (batch, leaves)."""
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError("Export needs the onnx extra. In hiertool's source folder: pip install '.[onnx]'")
    opened, target = Run.open(run), files.output_path(out, (".onnx",))

    import onnxruntime
    import torch

    from hiertool.engine import inference
    from hiertool.engine.device import choose
    from hiertool.methods.classifier import Classifier, Exportable

    device, pixels = choose(Hardware(device="cpu", precision="fp32")), _samples(opened)
    classifier = Classifier(opened, device)
    expected = inference.run(classifier, [pixels], device)[0]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):
        program = torch.onnx.export(
            Exportable(classifier),
            (torch.from_numpy(pixels[:2]),),
            input_names=["images"],
            output_names=["probabilities"],
            dynamic_shapes=({0: "batch"},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props.update(_metadata(opened))
    for node in program.model.graph.all_nodes():  # the exporter's notes hold paths on this computer
        node.metadata_props.clear()
    content = program.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    actual = np.concatenate([session.run(None, {"images": part})[0] for part in (pixels[:1], pixels[1:])])
    if not (difference := float(np.abs(actual - expected).max())) <= TOLERANCE:
        raise HiertoolError(f"The exported model differs from `predict` by {difference:.2g}, so it was not written.")
    files.write(target, content)
    return {"file": str(Path(out)), "bytes": len(content), "images_checked": len(pixels), "max_difference": difference}
