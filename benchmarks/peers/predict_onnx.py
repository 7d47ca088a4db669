"""A script on ONNX Runtime, with threads that decode. It prints each image's class index."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime


def load(path):
    return np.asarray(Image.open(path).convert("RGB").resize((224, 224), Image.BICUBIC)).transpose(2, 0, 1)


options = onnxruntime.SessionOptions()
options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # leaves the cores to the decoders
session, paths = onnxruntime.InferenceSession(sys.argv[1], options), Path(sys.argv[2]).read_text().splitlines()
with ThreadPoolExecutor(os.cpu_count()) as pool:
    for start in range(0, len(paths), 16):
        batch = np.stack(list(pool.map(load, paths[start : start + 16])))
        print(*session.run(None, {"images": batch})[0].argmax(1))
