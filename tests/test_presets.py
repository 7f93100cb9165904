"""Every preset takes its first step, shrunk to a tiny network but with its own protocol."""

import pytest
import shapes
import toy
from toy import Killed, kill_at

import jaxinc
from jaxinc.classify.trial import ClassificationTrial
from jaxinc.configs import load_preset
from jaxinc.detect.trial import DetectionTrial

SHRUNK = {"backbone", "pretrained", "image_size", "batch_size", "random_features"}
SPLITS = "train", "trainval", "test", "valminusminival2014", "minival2014"


def boxed(names):
    images, targets = shapes.scenes(["red"], -(-len(names) // 2))
    for row, target in enumerate(targets):
        target["labels"] = [names[2 * row], names[(2 * row + 1) % len(names)]]
    return dict.fromkeys(SPLITS, (images, targets))


@pytest.mark.parametrize("name", jaxinc.presets())
def test_a_preset_steps_once(name, tmp_path, monkeypatch):
    if "detect" in name:
        plans = load_preset(name).settings.get("tasks", [{}])
        one_set = "span" in plans[0]
        names = [f"c{n:02}" for n in range(20)] if one_set else ["Car", "Cyclist", "Pedestrian"]
        data, trial = [boxed(names)] * (1 if one_set else len(plans)), DetectionTrial
        settings = {k: v for k, v in shapes.SETTINGS.items() if k != "lr"} | {"batch_size": 4}
    else:
        data, trial = toy.split(), ClassificationTrial
        settings = {key: toy.SETTINGS[key] for key in SHRUNK}
    kill_at(monkeypatch, trial, "evaluate", 1)
    with pytest.raises(Killed):
        jaxinc.run(name, data, tmp_path / "run", settings=settings | {"epochs": 1})
    model = jaxinc.load(tmp_path / "run/model")
    assert model.steps == 1 and model.classes and model.method == load_preset(name).method
