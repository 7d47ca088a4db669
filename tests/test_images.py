"""Decoding, the cache and augmentation."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import cli, write_images
from pictures import swapped_profile
from PIL import Image

from hiertool import api
from hiertool.data import decode as decoding
from hiertool.data import limit, pixels
from hiertool.data.decode import PixelFormat, decode, survey, view
from hiertool.data.preparing import prepared
from hiertool.data.sources import read_source
from hiertool.model.transform import NOISE, Augment
from hiertool.runs import Preprocessing

ORANGE = (200, 100, 50)
FILES = Path(__file__).parent / "fixtures" / "files"


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        *(
            (f"a.{suffix}", Image.new("RGB", (20, 12), ORANGE), ORANGE)
            for suffix in ("JPG", "tiff", "webp", "bmp", "gif")
        ),
        ("grey.png", Image.new("L", (9, 9), 77), (77, 77, 77)),
        ("palette.png", Image.new("RGB", (9, 9), ORANGE).quantize(), ORANGE),
        ("cmyk.jpg", Image.new("RGB", (9, 9), ORANGE).convert("CMYK"), ORANGE),
        ("clear.png", Image.new("RGBA", (9, 9), (0, 0, 0, 0)), (255, 255, 255)),
        ("deep.png", Image.fromarray(np.full((9, 9), 100 * 257, np.uint16)), (100, 100, 100)),
        ("float.tiff", Image.new("F", (9, 9), 0.5), (128, 128, 128)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_image_decodes_to_what_a_viewer_shows(name, image, expected):
    image.save(name)
    assert np.abs(decode(name, PixelFormat(8, 3)) - np.array(expected)).max() <= 3


def test_exif_rotation_is_applied():
    upright = np.zeros((64, 64, 3), np.uint8)
    upright[:32] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save("turned.jpg", exif=exif)
    pixels = decode("turned.jpg", PixelFormat(8, 3))
    assert pixels[0].min() > 240 and pixels[-1].max() < 15


@pytest.mark.parametrize(
    ("name", "size"),
    [("resolution-as-text.jpg", (8, 12)), ("large-profile.png", (12, 8)), ("exif-not-tiff.png", (12, 8))],
)
def test_faulty_metadata_costs_no_picture(name, size):
    image = view(FILES / name)
    assert image.size == size and np.asarray(image).std() > 50


def test_an_iphones_photo_is_read_in_a_folder():
    Path("d/gull").mkdir(parents=True)
    Path("d/gull/1.HEIC").write_bytes((FILES / "gull.HEIC").read_bytes())
    (path,) = read_source("d").images.paths
    assert decode(path, PixelFormat(64, 3)).mean(axis=(0, 1)) == pytest.approx([127, 124, 108], abs=3)


def test_a_colour_profile_is_applied():
    Image.new("RGB", (9, 9), ORANGE).save("wide.png", icc_profile=swapped_profile())
    assert np.abs(decode("wide.png", PixelFormat(8, 3)) - np.array(ORANGE[::-1])).max() <= 3


@pytest.mark.parametrize(("white", "top"), [(1, 1.02), (255, 260)])
def test_a_float_image_a_little_above_white_does_not_turn_black(white, top):
    values = np.full((8, 8), 0.4 * white, np.float32)
    values[0, 0] = top
    Image.fromarray(values).save("a.tif")
    assert decode("a.tif", PixelFormat(8, 1))[[0, 4], [0, 4], 0].tolist() == [255, 102]


@pytest.mark.parametrize(("kind", "levels"), [(np.uint16, (27300, 28800, 30300)), (np.float32, (-3.0, 1.0, 5.0))])
def test_a_set_of_deep_images_has_one_range(kind, levels):
    files = [f"{number}.tif" for number in range(3)]
    for file, level in zip(files, levels):
        Image.fromarray(np.full((8, 8), level, kind)).save(file)
    format = PixelFormat(8, 1, survey(files).value_range)
    assert [decode(file, format).mean() for file in files] == pytest.approx([0, 128, 255], abs=20)


def test_a_large_image_shrinks_in_tiles_to_the_same_picture(monkeypatch):
    Image.radial_gradient("L").convert("RGBA").save("a.png")
    whole = decode("a.png", PixelFormat(16, 3))
    monkeypatch.setattr(decoding, "LARGE", 1000)
    monkeypatch.setattr(decoding, "TILE", 100)
    assert view("a.png").size == (64, 64)
    assert np.abs(decode("a.png", PixelFormat(16, 3)) - whole.astype(int)).max() <= 2


def test_unreadable_files_give_their_reason(monkeypatch):
    Image.effect_noise((200, 200), 50).save("whole.jpg")
    Path("cut.jpg").write_bytes(Path("whole.jpg").read_bytes()[:3000])
    Path("empty.jpg").touch()
    assert "truncated" in decode("cut.jpg", PixelFormat(8, 3))
    assert "empty" in decode("empty.jpg", PixelFormat(8, 3))
    assert "No such file" in decode("gone.jpg", PixelFormat(8, 3))
    monkeypatch.setattr(limit, "MAX_PIXELS", 10_000)
    assert "10,000 pixels" in decode("whole.jpg", PixelFormat(8, 3))


def test_the_cache_notices_changed_added_and_removed_images(capsys):
    folder = write_images("photos", 2, {"a": (0, 0, 0), "b": (0, 0, 0)})

    def brightness():
        images = prepared(read_source("photos").images, None, link=False)
        return pixels.pixels(images, PixelFormat(4, 1))[:].mean(axis=(1, 2, 3)).round(-2).tolist()

    assert brightness() == [0, 0, 0, 0]
    before = (folder / "a/0-000.png").stat()
    Image.new("L", (4, 4), 200).save(folder / "a/0-000.png")
    os.utime(folder / "a/0-000.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    Image.new("L", (4, 4), 100).save(folder / "b/new.png")
    (folder / "b/0-000.png").unlink()
    (folder / "a/0-001.png").write_bytes(b"")
    assert brightness() == [200, 0, 100]
    assert "0-001.png" in capsys.readouterr().err


def test_a_failure_that_has_passed_is_not_kept(monkeypatch):
    images = read_source(write_images("photos", 2, {"a": (1, 2, 3), "b": (7, 7, 7)})).images
    with monkeypatch.context() as patch:
        patch.setattr(pixels, "sketch", lambda file, value_range: "offline")
        assert len(prepared(images, None)) == 0
    assert len(prepared(images, None)) == 4


def test_the_command_lifts_pillows_limit_and_a_program_keeps_its_own():
    write_images("photos", 1, {"a": (0, 0, 0)})
    Image.new("1", (14_000, 14_000)).save("photos/a/large.png")
    assert "178,956,970 pixels" in api.data_check(data="photos")["unreadable"][0]["error"]
    assert "Warning" not in cli("data", "check", "--data=photos").stderr


def test_augmentation_shifts_small_images_by_whole_pixels_and_flips():
    augment = Augment(Preprocessing(decode_size=32, size=32, channels=3, mean=(0.0,), std=(1.0,)), flip=True)
    pixels = torch.randint(0, 256, (1, 32, 32, 3), dtype=torch.uint8)
    noise = torch.tensor([[0.5, 0.7, 0.1, 0.0, 0.0, 0.5, 0.5]])  # one row up, mirrored, the hole in the top left corner
    assert noise.shape[1] == NOISE
    result = augment.augmented(pixels, noise)
    torch.testing.assert_close(result[..., 8:31, :], augment(pixels).flip(-1)[..., 9:, :])
    assert not result[..., :4, :4].any()
