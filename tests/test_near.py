"""Sketches, near copies and bursts, on generated pictures."""

import io
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from sklearn.datasets import load_digits

from hiertool.data.identity import id_of
from hiertool.data.near import linked, near_matches, near_sets
from hiertool.data.sketch import SKETCH_BYTES, signatures, sketch
from hiertool.data.splits import assign, seen
from hiertool.data.table import ImageTable


def picture(values):
    return Image.fromarray(np.clip(values, 0, 255).astype(np.uint8))


def photo(rng, size=(96, 72)):
    """Patches of colour at several scales, as a photo has."""
    layers = [picture(rng.normal(128, 35, (side, side, 3))).resize(size) for side in (2, 4, 9, 20)]
    return picture(np.sum(layers, axis=0) - 3 * 128)


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def cropped_copy(image, rng):
    left, top, right, bottom = rng.uniform(0, 0.1, 4) * (image.size * 2)
    part = image.crop((left, top, image.width - right, image.height - bottom))
    return saved(part.resize((80, 60)), "JPEG", quality=70)


def frames(rng, count):
    """A camera that pans too fast for two frames to be near copies."""
    light = picture(rng.normal(128, 40, (2, count // 10 + 1, 3))).resize((96 + 24 * count, 72))
    detail = picture(rng.normal(128, 20, (12, 16 + 4 * count, 3))).resize(light.size)
    scene = picture(np.sum([light, detail], axis=0) - 128)
    return [scene.crop((24 * step, 0, 24 * step + 96, 72)) for step in range(count)]


def read(contents, labels=None, files=None):
    labels = labels or ["a"] * len(contents)
    files = files or [f"{label}/{row}.png" for row, label in enumerate(labels)]
    images = ImageTable.of(Path(), files, [(label,) for label in labels])
    sketches = np.stack([sketch(io.BytesIO(content)) for content in contents])
    return replace(images, ids=np.array([id_of(content) for content in contents], np.uint64)), sketches


def sets_of(*arguments, **options):
    return sorted(rows.tolist() for rows in near_sets(*read(*arguments, **options)))


def share_kept_whole(units, length):
    return (units.reshape(-1, length) == units[::length, None]).all(1).mean()


@pytest.fixture(scope="module")
def photos_and_copies():
    """300 photos, and then a cropped copy of each of the first 100, under any label."""
    rng = np.random.default_rng(0)
    photos = [photo(rng) for _ in range(300)]
    contents = [saved(image, "BMP") for image in photos] + [cropped_copy(image, rng) for image in photos[:100]]
    return read(contents, rng.choice(list("abcd"), 400).tolist())


def test_a_sketch_is_of_what_a_viewer_shows_and_a_bad_file_gives_a_reason():
    image = photo(np.random.default_rng(0))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    upright = sketch(io.BytesIO(saved(image)))
    assert upright.shape == (SKETCH_BYTES,) and upright.dtype == np.uint8
    assert (sketch(io.BytesIO(saved(image.rotate(180), exif=exif))) == upright).all()
    for content in (b"", saved(image)[:-500], saved(image, "JPEG")[:-500]):
        assert isinstance(sketch(io.BytesIO(content)), str)


def test_cropped_copies_are_linked_whatever_their_labels_and_nothing_else_is(photos_and_copies, capsys):
    images = linked(*photos_and_copies)
    found = images.units[300:] == images.units[:100]
    assert found.sum() >= 97 and len(set(images.units)) == 400 - found.sum()
    assert (images.units[:100] == np.minimum(images.ids[:100], images.ids[300:]))[found].all()
    assert f"Found {2 * found.sum()} copies" in capsys.readouterr().err


def test_links_do_not_depend_on_the_order_of_rows_or_on_label_numbers(photos_and_copies):
    images, sketches = photos_and_copies
    order = np.random.default_rng(0).permutation(len(images))
    shuffled = replace(images, labels=3 - images.labels)[order]
    assert (linked(shuffled, sketches[order]).units == linked(images, sketches).units[order]).all()


def test_signatures_find_the_copies_of_an_earlier_runs_images(photos_and_copies):
    images = linked(*photos_and_copies)
    matches = near_matches(images.signatures[200:], images.signatures[:200])
    assert (matches[:100] == -1).all()
    assert (matches[100:] == np.arange(100)).sum() >= 70 and (
        (matches[100:] == np.arange(100)) | (matches[100:] < 0)
    ).all()
    earlier = replace(images[:200], splits=np.array(["train", "test"] * 100))
    assert (seen(images[300:], earlier) == earlier.splits[:100]).sum() >= 70
    assert set(seen(images[200:300], earlier)) == {""}


def test_missing_signatures_match_nothing():
    blank = signatures(sketch(io.BytesIO(saved(Image.new("L", (9, 9)))))[None])
    assert blank.shape == (1, 96) and near_matches(blank, blank).tolist() == [0]
    for missing in (np.zeros((1, 0), np.uint8), np.zeros((1, 96), np.uint8)):
        assert near_matches(blank, missing).tolist() == near_matches(missing, missing).tolist() == [-1]
        assert near_matches(missing, blank).tolist() == [-1]


def test_groups_join_copies_transitively_but_are_no_near_set():
    rng = np.random.default_rng(0)
    one, two, three = (photo(rng) for _ in range(3))
    images, sketches = read([saved(one), saved(one, "BMP"), saved(two), saved(two), saved(three)])
    images = replace(images, groups=np.array(["", "g", "g", "", ""], object))
    assert linked(images, sketches).units.tolist() == [images.ids[:4].min()] * 4 + [images.ids[4]]
    assert sorted(rows.tolist() for rows in near_sets(images, sketches)) == [[0, 1], [2, 3]]
    assert len(linked(images[:0], sketches[:0])) == 0 and near_sets(images[:1], sketches[:1]) == []


def test_bursts_are_found_by_natural_name_order_and_only_then():
    rng = np.random.default_rng(0)
    contents = [saved(frame, "BMP") for _ in range(30) for frame in frames(rng, 6)]
    units = linked(*read(contents)).units
    assert share_kept_whole(units, 6) >= 0.9 and len(set(units)) >= 15
    assert len(set(linked(*read(contents, files=[f"{n}.png" for n in rng.permutation(180)])).units)) > 160


def timed(image, seconds):
    exif = Image.Exif()
    moment = datetime(2020, 5, 1) + timedelta(seconds=seconds)
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = moment.strftime("%Y:%m:%d %H:%M:%S")
    return saved(image, "JPEG", exif=exif)


def test_bursts_are_found_by_capture_time_unless_the_clock_stood_still():
    rng = np.random.default_rng(0)
    shots = [(frame, 3600 * burst + step) for burst in range(20) for step, frame in enumerate(frames(rng, 3))]
    files = [f"{n}.jpg" for n in rng.permutation(60)]
    assert sets_of([timed(*shot) for shot in shots], files=files) == np.arange(60).reshape(20, 3).tolist()
    assert sets_of([timed(frame, 0) for frame, _ in shots], files=files) == []


def flat_colour(rng, label):
    return picture(rng.normal(60 + 40 * label, 9, 3) + rng.normal(0, 12, (16, 16, 3)))


def one_pattern(rng, label, size=32, noise=25):
    blocks = np.random.default_rng(label).uniform(0, 255, (4, 4, 3)).repeat(size // 4, 0).repeat(size // 4, 1)
    return picture(blocks + rng.normal(0, noise, blocks.shape))


def camera_trap(rng, label):
    scene = photo(np.random.default_rng(0))
    scene.paste(photo(rng, (20, 16)), (int(rng.integers(76)), int(rng.integers(56))))
    return scene


def product_on_white(rng, label):
    shot = Image.new("RGB", (96, 96), "white")
    shot.paste(photo(rng, (40, 70)), (28, 13))
    return shot


def one_pattern_with_fine_noise(rng, label):
    return one_pattern(rng, label, size=128)


@pytest.mark.parametrize("draw", [flat_colour, one_pattern, one_pattern_with_fine_noise, camera_trap, product_on_white])
def test_look_alikes_do_not_starve_the_splits(draw):
    rng = np.random.default_rng(0)
    labels = np.repeat(range(4), 30)
    images = linked(*read([saved(draw(rng, label), "BMP") for label in labels], labels.tolist()))
    assert len(set(images.units)) >= 115
    assert np.bincount(assign(images, 0.1, 0).part("test").labels).tolist() == [3] * 4
    assert (near_matches(images.signatures[::5], np.delete(images.signatures, np.s_[::5], 0)) >= 0).sum() <= 1


@pytest.mark.parametrize("draw", [flat_colour, one_pattern, one_pattern_with_fine_noise, camera_trap, product_on_white])
def test_another_format_of_one_picture_is_found_among_look_alikes(draw):
    rng = np.random.default_rng(0)
    pictures = [draw(rng, row % 2) for row in range(40)]
    contents = [*map(saved, pictures), saved(pictures[0], "BMP"), saved(pictures[1], "JPEG")]
    found = sets_of(contents, [0, 1] * 21)
    assert [0, 40] in found and [1, 41] in found


def test_a_pattern_whose_noise_jpeg_has_smoothed_is_no_near_copy():
    rng = np.random.default_rng(0)
    labels = np.repeat(range(4), 30).tolist()
    assert sets_of([saved(one_pattern(rng, label, 64, 10), "JPEG") for label in labels], labels) == []


def test_digits_are_not_copies_of_each_other():
    digits = load_digits()
    contents = [saved(picture(image * 16), "BMP") for image in digits.images]
    assert len(set(linked(*read(contents, digits.target.tolist())).units)) > 0.97 * len(contents)


def test_a_class_that_is_one_video_is_divided_with_a_warning(capsys):
    rng = np.random.default_rng(0)
    contents = [saved(frame, "BMP") for _ in range(2) for frame in frames(rng, 50)]
    images = linked(*read(contents, ["a"] * 50 + ["b"] * 50))
    assert "runs of one scene" in capsys.readouterr().err
    assert set(assign(images, 0.1, 0).splits) == {"train", "val", "test"}
