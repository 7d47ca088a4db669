"""The cache of rows, and images' ids."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from hiertool import InputError, cache
from hiertool.cache import place, shards
from hiertool.data import identity


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("HIERTOOL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def multiples(ids, width=3, made=None, name="test"):
    """Row `i` is full of `i`. `made` collects the ids that had to be computed."""
    ids = np.array(ids, np.uint64)

    def produce(missing):
        for position in missing:
            if made is not None:
                made.append(int(ids[position]))
            yield np.array([position]), [np.full((1, width), ids[position], np.int32)]

    return cache.rows([cache.key(name, width)], ids, produce)[0]


@pytest.mark.parametrize("width", [3, 10_000])
def test_a_changed_set_costs_only_its_new_rows(width):
    multiples([5, 6, 7], width)
    rows = multiples([7, 9, 5, 9], width, made := [])
    assert made == [9]
    assert rows.shape == (4, width)
    assert rows[:][:, -1].tolist() == [7, 9, 5, 9]
    assert rows[np.array([2, 1])][:, 0].tolist() == [5, 9]


@pytest.mark.parametrize("damage", ["cut", "empty", "zeros", "one row"])
def test_a_damaged_shard_is_rebuilt(damage, capsys):
    multiples([5, 6, 7])
    (shard,) = cache.shard_to_size()
    whole = shard.read_bytes()
    damaged = {"cut": whole[:50], "empty": b"", "zeros": bytes(len(whole)), "one row": bytes(12) + whole[12:]}
    shard.write_bytes(damaged[damage])
    assert multiples([5, 6, 7])[:][:, 0].tolist() == [5, 6, 7]
    assert "damaged" in capsys.readouterr().err


def test_a_failed_build_keeps_its_whole_shards_and_no_other(monkeypatch):
    def failing(missing):
        yield missing[:2], [np.full((2, 3), 5, np.int32)]
        yield missing[2:3], [np.full((1, 3), 5, np.int32)]
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(shards, "FULL_BYTES", 24)
    with pytest.raises(OSError):
        cache.rows([cache.key("test", 3)], np.array([1, 2, 3], np.uint64), failing)
    assert len(cache.shard_to_size()) == 1
    assert multiples([1, 2, 3])[:][:, 0].tolist() == [5, 5, 3]


def test_commands_that_share_the_cache_build_a_row_once():
    made = []
    with ThreadPoolExecutor(4) as pool:
        sums = list(pool.map(lambda _: multiples(range(1, 200), made=made)[:].sum(), range(4)))
    assert len(made) == 199 and set(sums) == {3 * sum(range(200))}


def test_the_bound_drops_the_oldest_and_clearing_spares_other_files(own_cache, monkeypatch):
    monkeypatch.setenv("HIERTOOL_CACHE_GB", "0.0025")
    keys = [cache.key("test", number) for number in range(3)]
    for age, key in enumerate(keys):
        cache.blob(key, lambda: bytes(1_000_000))
        os.utime(next((own_cache / key).iterdir()), (age, age))
    assert [shard.parent.name for shard in cache.shard_to_size()] == keys[1:]
    (own_cache / "my-notes").mkdir()
    (own_cache / "my-notes/a").touch()
    cache.clear()
    assert not cache.shard_to_size() and (own_cache / "my-notes/a").exists()


def test_many_small_entries_stay_near_the_bound_without_a_listing_for_each(monkeypatch):
    monkeypatch.setenv("HIERTOOL_CACHE_GB", "0.001")
    listings = []
    monkeypatch.setattr(place, "shard_to_size", lambda listed=place.shard_to_size: listings.append(1) or listed())
    for number in range(600):
        cache.blob(cache.key("test", number), lambda: bytes(2000))
    assert len(listings) == 120
    assert 0.99e6 < sum(cache.shard_to_size().values()) <= 1.011e6


def test_a_cache_that_cannot_be_written_names_the_remedy(own_cache):
    own_cache.touch()
    with pytest.raises(InputError, match="Set HIERTOOL_CACHE"):
        multiples([1])


def test_an_id_follows_the_content_and_a_passing_failure_is_not_kept(monkeypatch):
    for name, content in (("a", "one"), ("b", "one"), ("c", "two")):
        Path(name).write_text(content)
    with monkeypatch.context() as patch:
        patch.setattr(identity, "_read_id", lambda path: 0)
        assert identity.content_ids(["a", "b"]).tolist() == [0, 0]
    one, two = identity.id_of(b"one"), identity.id_of(b"two")
    assert identity.content_ids(["a", "b", "c", "gone"]).tolist() == [one, one, two, 0]
    before = Path("a").stat()
    Path("a").write_text("two")
    os.utime("a", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert identity.content_ids(["a", "b"]).tolist() == [two, one]
