"""Classify images with a model from `hiertool export`, using only onnxruntime, NumPy and Pillow."""

import argparse
import json

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("files", nargs="+")
parser.add_argument("--target-accuracy", help="back off up the tree: 0.8, 0.9, 0.95 or 0.99")
options = parser.parse_args()

session = onnxruntime.InferenceSession(options.model)
meta = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items() if "." not in key}
size, leaves = meta["resize"]["size"], meta["tree"]["leaves"]
if options.target_accuracy and options.target_accuracy not in meta["thresholds"]:
    parser.error(f"this model's validation images support the targets {list(meta['thresholds'])}")
threshold = max(meta["thresholds"].get(options.target_accuracy, 0), meta["answers"]["min_confidence"])

for file in options.files:
    with Image.open(file) as image:
        image.draft(None, (size, size))
        image = ImageOps.exif_transpose(image).convert(meta["resize"]["mode"]).resize((size, size), Image.BICUBIC)
    (shares,), (familiarity,) = session.run(None, {"images": np.asarray(image).reshape(1, size, size, -1)})
    path = leaves[shares.argmax()]
    along = [float(shares[[leaf[: n + 1] == path[: n + 1] for leaf in leaves]].sum()) for n in range(len(path))]
    answer = [name for name, share in zip(path, along) if share > threshold]
    if familiarity < meta["answers"]["min_familiarity"]:  # never so where it is NaN, as when a run cannot tell
        answer = []
    print(json.dumps({"file": file, "path": path, "probabilities": along, "answer": answer}))
