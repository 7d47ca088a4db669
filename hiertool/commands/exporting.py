"""`export`: a run as one ONNX file, checked against `predict`."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np

from hiertool import files
from hiertool.config.checked import check_choice
from hiertool.data.decode import decode
from hiertool.errors import HiertoolError, InputError
from hiertool.files import PathLike
from hiertool.methods import method_of
from hiertool.model.choosing import SAMPLE
from hiertool.model.converted import EXACT
from hiertool.model.runtime import Session
from hiertool.runs import Run
from hiertool.runs.manifest import FORMAT_VERSION
from hiertool.scoring.answers import Question
from hiertool.scoring.backoff import MIN_CONFIDENCE, MIN_FAMILIARITY, UNSEEN
from hiertool.tree.write import to_dict

ExportPrecision = Literal["fp32", "int8"]
TOLERANCE = 1e-3
INT8_TOLERANCE = 0.05  # of the probability that rounding moves, on average over the images
OUTPUTS = ("probabilities", "familiarity")
TARGETS = (0.8, 0.9, 0.95, 0.99)


def _metadata(run: Run, unseen: float) -> dict[str, str]:
    format, validation, thresholds = run.manifest.preprocessing.format, run.validation(), {}
    for target in TARGETS:
        with suppress(InputError):  # too few validation images for this one
            thresholds[str(target)] = validation.threshold(target, unseen)
    values = {
        "hiertool": {"format_version": FORMAT_VERSION, "method": run.manifest.method},
        "labels": [path[-1] for path in run.tree.leaves],
        "tree": to_dict(run.tree),
        "resize": {
            "size": format.size,
            "mode": "L" if format.channels == 1 else "RGB",
            "filter": "bicubic",
            "crop": False,
            "pad": format.pad,
            "value_range": format.value_range,
        },
        "thresholds": thresholds,
        "answers": {
            "min_confidence": MIN_CONFIDENCE,
            "min_familiarity": MIN_FAMILIARITY if unseen else 0,
            "unseen": unseen,
        },
    }
    return {key: json.dumps(value) for key, value in values.items()}


def _samples(run: Run, precision: ExportPrecision) -> np.ndarray:
    """Some of the run's own images. Coloured blocks can check fp32 without them, but cannot calibrate int8."""
    format, paths = run.manifest.preprocessing.format, run.images.paths
    decoded = [decode(path, format) for path in paths[:: max(1, len(paths) // SAMPLE)]]
    if precision == "fp32":
        decoded += [
            decode(blocks, format) for blocks in np.random.default_rng(0).integers(0, 256, (3, 6, 6, 3), np.uint8)
        ]
    readable = [pixels for pixels in decoded if not isinstance(pixels, str)]
    if len(readable) < 2:
        raise InputError(
            f"int8 is fitted to the run's images, which are no longer in {run.images.root}. Put them back."
        )
    return np.stack(readable)


def _checked(file: Path, pixels: np.ndarray, expected: np.ndarray, precision: ExportPrecision) -> float:
    """The largest difference between the file's probabilities and `predict`'s, if they agree."""
    session = Session(file)
    differences = np.abs(np.concatenate([session(part)[0] for part in (pixels[:1], pixels[1:])]) - expected)
    moved, tolerance = differences.max(), TOLERANCE
    if precision == "int8":
        moved, tolerance = differences.sum(axis=1).mean() / 2, INT8_TOLERANCE
    if not moved <= tolerance:
        raise HiertoolError(f"The exported model differs from `predict` by {moved:.2g}, so it was not written.")
    return float(differences.max())


def export(
    run: PathLike, out: PathLike = "model.onnx", *, precision: ExportPrecision = "fp32", unseen: float = UNSEEN
) -> dict[str, Any]:
    """Write the model, from uint8 `images` (batch, size, size, channels) to `probabilities` and `familiarity`.

    Weights of over 2 GB go in a second file, `out` with `.data` added.
    """
    check_choice("precision", precision, ExportPrecision)
    Question(unseen=unseen)  # refuses a share that is out of range
    opened = Run.open(run)
    target = files.output_path(out, (".onnx",), inputs=opened.inputs())

    import onnx
    import torch

    from hiertool.model.onnx import NotConvertible, is_large, quantised, save, to_onnx
    from hiertool.model.whole import Whole

    model, pixels = method_of(opened).model(opened, EXACT), _samples(opened, precision)
    expected, whole = model(pixels).probabilities, Whole(model)
    target = target.resolve()  # a link stays, and its file is replaced
    weights = files.output_path(f"{target}.data", inputs=opened.inputs()) if is_large(whole) else None
    try:
        examples = [torch.from_numpy(pixels[:2])]
        converted = to_onnx(whole, examples, ["images"], OUTPUTS, any_size=precision == "fp32")
        converted = quantised(converted, pixels) if precision == "int8" else converted
    except NotConvertible as error:
        raise InputError(f"{opened.path} cannot be exported. {error}") from None
    own = {entry.key: entry.value for entry in converted.metadata_props}
    onnx.helper.set_model_props(converted, own | _metadata(opened, unseen))

    # The files are checked under their own names, since a large model names its weights' file.
    written = [weights, target] if weights else [target]
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as scratch:
        save(converted, Path(scratch, target.name), weights.name if weights else None)
        del converted
        difference = _checked(Path(scratch, target.name), pixels, expected, precision)
        for path in written:
            files.put_in_place(Path(scratch, path.name), path)
    return {
        "file": str(Path(out)),
        "bytes": sum(path.stat().st_size for path in written),
        "images_checked": len(pixels),
        "max_difference": difference,
    } | ({"weights_file": str(weights)} if weights else {})
