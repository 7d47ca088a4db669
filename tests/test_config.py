"""Settings, config files and schedules."""

from pathlib import Path

import pytest

from hiertool import InputError, presets
from hiertool.config.schedule import Schedule, read_schedule
from hiertool.config.settings import FlatSettings, resolve
from hiertool.methods.bcnn import BcnnSettings
from hiertool.tree.read import read_tree


def test_flags_override_the_config_which_overrides_defaults():
    Path("sub/photos").mkdir(parents=True)
    Path("sub/c.yaml").write_text("lr: 1e-3\nbatch-size: 16\npretrained: no\ndata: photos\ntree: cifar10.yaml\n")
    settings = resolve(FlatSettings, {"batch_size": 8, "lr": None}, "sub/c.yaml")
    assert (settings.lr, settings.batch_size, settings.pretrained, settings.seed) == (0.001, 8, False, 0)
    assert (Path(*settings.data), settings.tree) == (Path("sub/photos"), "cifar10.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch: 3", "'epoch' is not a setting.*epochs"),
        ("lr: 0,003", "lr is '0,003'"),
        ("lr: 1\nlr: 2", "lines 1 and 2"),
        ("lr:1", "space after"),
    ],
)
def test_a_bad_config_is_refused(text, message):
    Path("c.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        resolve(FlatSettings, {}, "c.yaml")


def test_weights_switch_at_the_start_of_the_stated_epochs():
    schedule = read_schedule("bt.yaml")
    assert schedule.weights_at(3, 9 * 100 - 1, 100, 60) == pytest.approx([0.98, 0.01, 0.01])
    assert schedule.weights_at(3, 9 * 100, 100, 60) == pytest.approx([0.1, 0.8, 0.1])
    assert schedule.weights_at(3, 29 * 100 - 1, 100, 60) == pytest.approx([0.1, 0.2, 0.7])
    assert schedule.weights_at(3, 29 * 100, 100, 60) == [0, 0, 1]


def test_other_epochs_move_the_switches_to_the_step():
    first_weights = [read_schedule("bt.yaml").weights_at(3, step, 100, 6)[0] for step in (89, 90, 289, 290)]
    assert first_weights == pytest.approx([0.98, 0.1, 0.1, 0])


def test_weights_are_rescaled_and_have_a_default_at_any_depth():
    assert Schedule(loss_weights=[1, 3]).weights_at(2, 0, 1, 1) == [0.25, 0.75]
    assert Schedule().weights_at(4, 0, 1, 1) == pytest.approx([0.1, 0.1, 0.1, 0.7])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("loss_weights: {0: [1, 1]}", "greater than 0"),
        ("loss_weights: {2: [1, 1]}", "epoch 1"),
        ("loss_weights: {1: [1, 1], 01: [1, 2]}", "twice"),
        ("loss_weights: {1: [1, 1], 2: [1]}", "same number"),
        ("loss_weights: {1: [0, 0]}", "all be zero"),
        ("loss_weights: {1: [-1, 2]}", "greater than or equal"),
        ("epochs: 5\nlr: {1: 0.1, 9: 0.01}", "epoch 9"),
    ],
)
def test_a_bad_schedule_is_refused(text, message):
    Path("s.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_schedule("s.yaml")


@pytest.mark.parametrize("name", [name for name in presets.names() if name.startswith("paper-")])
def test_paper_presets_follow_the_paper_for_both_methods(name):
    for model in (FlatSettings, BcnnSettings):
        settings = resolve(model, {}, name)
        assert (settings.val_fraction, settings.augment, settings.weight_decay, settings.batch_size) == (
            0,
            False,
            0,
            128,
        )
        assert len(settings.schedule.loss_weights[1]) == read_tree(settings.tree).depth
