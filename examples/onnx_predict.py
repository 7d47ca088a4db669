"""Classify images with a model from `hiertool export`, using only onnxruntime, NumPy and Pillow.

Usage: python onnx_predict.py model.onnx IMAGE...
"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

TARGET_ACCURACY = "0.95"

session = onnxruntime.InferenceSession(sys.argv[1])
meta = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items() if "." not in key}
size, leaves = meta["resize"]["size"], meta["tree"]["leaves"]
threshold = meta["thresholds"].get(TARGET_ACCURACY, 0)  # absent if the run had too few validation images

for file in sys.argv[2:]:
    with Image.open(file) as image:
        image.draft(None, (size, size))
        image = ImageOps.exif_transpose(image).convert(meta["resize"]["mode"]).resize((size, size), Image.BICUBIC)
    (shares,) = session.run(None, {"images": np.asarray(image).reshape(1, size, size, -1)})[0]
    path = leaves[shares.argmax()]
    along = [float(shares[[leaf[: n + 1] == path[: n + 1] for leaf in leaves]].sum()) for n in range(len(path))]
    answer = [name for name, share in zip(path, along) if share > threshold]
    print(json.dumps({"file": file, "path": path, "probabilities": along, "answer": answer}))
