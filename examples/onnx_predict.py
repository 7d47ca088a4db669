"""Classify images with a model from `hiertool export`, as `hiertool predict` does.

It needs only onnxruntime, NumPy and Pillow; and pillow-heif for HEIC files.
"""

import argparse
import io
import json
import os
from contextlib import suppress

import numpy as np
from PIL import Image, ImageCms, ImageOps


def to_8_bits(image, value_range):
    """A 16-bit or float image in grey, by the range that the model was trained with, or else by its own type."""
    values = np.asarray(image, np.float32)
    if not value_range:
        whites = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
        top = np.nan_to_num(values, posinf=0).max()
        value_range = 0, next((white for white in whites if top <= 1.25 * white), 65535)
    low, high = value_range
    values = np.nan_to_num(values, nan=low).clip(low, high)
    return Image.fromarray(((values - low) * (255 / (high - low))).round().astype(np.uint8))


def viewed(image, value_range):
    """What a viewer shows: upright, 8 bits of sRGB or grey, on white."""
    image.load()
    profile = image.info.get("icc_profile")
    with suppress(Exception):  # faulty EXIF costs no picture
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = to_8_bits(image, value_range)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("RGB")
    if profile and image.mode != "L":
        with suppress(ImageCms.PyCMSError, OSError):  # nor does a faulty profile
            own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if "srgb" not in ImageCms.getProfileDescription(own).casefold():
                image = ImageCms.profileToProfile(image, own, ImageCms.createProfile("sRGB"), outputMode="RGB")
    return image.convert("RGB") if image.mode == "CMYK" else image


def padded(image, size):
    """The image in its own aspect, centred on a square of its border's colour."""
    width, height = (max(1, round(side * size / max(image.size))) for side in image.size)
    image = image.resize((width, height), Image.Resampling.BICUBIC)
    pixels = np.atleast_3d(np.asarray(image))
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    square = Image.new(image.mode, (size, size), tuple(np.median(border, axis=0).astype(int).tolist()))
    square.paste(image, ((size - width) // 2, (size - height) // 2))
    return square


def prepared(file, resize):
    """uint8 (size, size, channels), as the model's `resize` metadata asks."""
    size = resize["size"]
    with Image.open(file) as image:
        image.draft(None, (size, size))  # a JPEG is decoded no larger than it must be
        image = viewed(image, resize["value_range"]).convert(resize["mode"])
    image = padded(image, size) if resize["pad"] else image.resize((size, size), Image.Resampling.BICUBIC)
    return np.asarray(image).reshape(size, size, -1)


def answered(shares, familiarity, meta, target):
    """The best leaf's path, and as much of it as is sure enough to stand as the answer."""
    leaves, rules = meta["tree"]["leaves"], meta["answers"]
    path = leaves[shares.argmax()]
    along = [float(shares[[leaf[: n + 1] == path[: n + 1] for leaf in leaves]].sum()) for n in range(len(path))]
    threshold = max(meta["thresholds"].get(target, 0), rules["min_confidence"])
    count = sum(share > threshold for share in along)
    if familiarity < rules["min_familiarity"]:  # never so where it is NaN, as when a run cannot tell
        count = 0
    return {
        "path": path,
        "probabilities": along,
        "answer": path[:count],
        "confidence": along[count - 1] if count else 0.0,
        "familiarity": None if np.isnan(familiarity) else round(float(familiarity), 3),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("files", nargs="+")
    parser.add_argument("--target-accuracy", help="back off up the tree: 0.8, 0.9, 0.95 or 0.99")
    options = parser.parse_args()

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # otherwise ONNX Runtime reports to its maker as it loads
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()

    session = onnxruntime.InferenceSession(options.model)
    texts = session.get_modelmeta().custom_metadata_map
    meta = {key: json.loads(texts[key]) for key in ("resize", "tree", "thresholds", "answers")}
    if options.target_accuracy and options.target_accuracy not in meta["thresholds"]:
        parser.error(f"this model's validation images support the targets {list(meta['thresholds'])}")
    for file in options.files:
        (shares,), (familiarity,) = session.run(None, {"images": prepared(file, meta["resize"])[None]})
        print(json.dumps({"file": file} | answered(shares, familiarity, meta, options.target_accuracy)))


if __name__ == "__main__":
    main()
