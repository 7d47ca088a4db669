"""Decoding, the cache and augmentation."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import cli, write_images
from hiertool.data.transform import NOISE, Augment
from hiertool.workflows.inputs import Inputs
from PIL import Image

from hiertool import api
from hiertool import old_cache as cache
from hiertool.data import limit, store
from hiertool.data.decode import PixelFormat, decode
from hiertool.runs import Preprocessing

ORANGE = (200, 100, 50)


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
        return store.load(Inputs.read("photos", None).images(), 4, 1).pixels.mean(axis=(1, 2, 3)).round(-2).tolist()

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
    images = Inputs.read(write_images("photos", 2, {"a": (1, 2, 3), "b": (7, 7, 7)}), None).images()
    with monkeypatch.context() as patch:
        patch.setattr(store, "decode", lambda path, **shape: "offline" if "/b/" in path else decode(path, **shape))
        assert len(store.load(images, 4, 3).pixels) == 2
    assert len(store.load(images, 4, 3).pixels) == 4


def test_the_command_lifts_pillows_limit_and_a_program_keeps_its_own():
    write_images("photos", 1, {"a": (0, 0, 0)})
    Image.new("1", (14_000, 14_000)).save("photos/a/large.png")
    assert "178,956,970 pixels" in api.data_check(data="photos")["unreadable"][0]["error"]
    assert "Warning" not in cli("data", "check", "--data=photos").stderr


@pytest.fixture
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("HIERTOOL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_failed_build_leaves_no_entry(own_cache):
    def failing():
        yield {"x": np.ones(3)}
        raise OSError(28, "No space left on device")

    with pytest.raises(OSError):
        cache.fetch(cache.key("test", 1), failing)
    assert not cache.entry_to_size()
    assert cache.fetch(cache.key("test", 1), lambda: [{"x": np.ones(2)}, {"x": np.zeros(1)}])["x"].tolist() == [1, 1, 0]


def test_commands_that_share_the_cache_build_an_entry_once(own_cache):
    builds = []

    def produce():
        builds.append(1)
        yield {"x": np.arange(100_000)}

    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(lambda _: cache.fetch(cache.key("test", 2), produce)["x"].sum(), range(4)))
    assert len(builds) == 1 and set(sums) == {np.arange(100_000).sum()}


def test_the_bound_drops_the_oldest_and_clearing_spares_other_files(own_cache, monkeypatch):
    monkeypatch.setenv("HIERTOOL_CACHE_GB", "0.0025")
    keys = [cache.key("test", number) for number in range(3)]
    for age, key in enumerate(keys):
        cache.fetch(key, lambda: [{"x": np.zeros(1_000_000, np.uint8)}])
        os.utime(own_cache / key, (age, age))
    assert [entry.name for entry in cache.entry_to_size()] == keys[1:]
    (own_cache / "my-notes").mkdir()
    assert api.cache_clear()["entries"] == 0
    assert (own_cache / "my-notes").exists()


def test_many_small_entries_stay_near_the_bound_without_a_listing_for_each(own_cache, monkeypatch):
    monkeypatch.setenv("HIERTOOL_CACHE_GB", "0.001")
    listings = []
    monkeypatch.setattr(cache, "entry_to_size", lambda listed=cache.entry_to_size: listings.append(1) or listed())
    for number in range(600):
        cache.fetch(cache.key("test", number), lambda: [{"x": np.zeros(2000, np.uint8)}])
    assert len(listings) == 120
    assert 0.99e6 < api.cache_info()["bytes"] <= 1.01e6


def test_augmentation_shifts_small_images_by_whole_pixels_and_flips():
    augment = Augment(Preprocessing(decode_size=32, size=32, channels=3, mean=(0.0,), std=(1.0,)), flip=True)
    pixels = torch.randint(0, 256, (1, 32, 32, 3), dtype=torch.uint8)
    noise = torch.tensor([[0.5, 0.7, 0.1, 0.0, 0.0, 0.5, 0.5]])  # one row up, mirrored, the hole in the top left corner
    assert noise.shape[1] == NOISE
    result = augment.augmented(pixels, noise)
    torch.testing.assert_close(result[..., 8:31, :], augment(pixels).flip(-1)[..., 9:, :])
    assert not result[..., :4, :4].any()
