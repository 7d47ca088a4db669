"""Pictures that a plain `convert("RGB")` gets wrong."""

import numpy as np
from PIL import Image, ImageCms


def swapped_profile():
    """A colour profile that is far from sRGB: its red and blue have changed places."""
    content = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    content = content.replace(b"rXYZ", b"_XYZ").replace(b"bXYZ", b"rXYZ").replace(b"_XYZ", b"bXYZ")
    return content.replace("sRGB".encode("utf-16-be"), "wide".encode("utf-16-be"))


def odd_pictures():
    """Write one of each kind in the working folder, and give their names."""
    rng = np.random.default_rng(0)
    colours = rng.integers(0, 256, (5, 9, 4), np.uint8)
    photo = Image.fromarray(colours[..., :3]).resize((90, 50))
    exif = Image.Exif()
    exif[0x0112] = 6
    name_to_picture = {
        "clear.png": (Image.fromarray(colours), {}),
        "palette.gif": (photo.quantize(8), {"transparency": 0}),
        "dark16.png": (Image.fromarray(rng.integers(0, 4000, (20, 30), np.uint16)), {}),
        "float.tif": (Image.fromarray(rng.random((20, 30), np.float32) * 1.02), {}),
        "turned.jpg": (photo, {"exif": exif}),
        "turned.tif": (photo, {"exif": exif}),
        "wide.png": (photo, {"icc_profile": swapped_profile()}),
        "faulty-profile.jpg": (photo, {"icc_profile": b"none"}),
        "cmyk.jpg": (photo.convert("CMYK"), {}),
    }
    for name, (picture, options) in name_to_picture.items():
        picture.save(name, **options)
    return list(name_to_picture)
