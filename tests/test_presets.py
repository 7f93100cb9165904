"""Every preset takes its first step, shrunk to a tiny network but with its own protocol."""

import detectors
import pytest
import shapes
import toy
from marks import slow
from toy import Killed, kill_at

import jaxinc
from jaxinc.classify.scenario import ClassStream
from jaxinc.detect.scenario import TaskStream
from jaxinc.experiment.presets import load_preset

SHRUNK = {"backbone", "pretrained", "image_size", "batch_size", "random_features", "epochs"}
SPLITS = "train", "trainval", "test", "valminusminival2014", "minival2014"


def boxed(names):
    images, targets = shapes.scenes(["red"], -(-len(names) // 2))
    for row, target in enumerate(targets):
        target["labels"] = [names[2 * row], names[(2 * row + 1) % len(names)]]
    return dict.fromkeys(SPLITS, (images, targets))


@pytest.mark.parametrize("trains", [False, *slow(True)])
@pytest.mark.parametrize("name", jaxinc.presets())
def test_a_preset_steps_once(name, trains, tmp_path, monkeypatch):
    if not trains:  # it still reads the batches, but compiles no update of its own
        detectors.skip_training(monkeypatch)
    method = load_preset(name).method
    if "detect" in name:
        plans = load_preset(name).settings.get("tasks", [{}])
        one_set = "span" in plans[0]
        names = [f"c{n:02}" for n in range(20)] if one_set else ["Car", "Cyclist", "Pedestrian"]
        data, scenario = [boxed(names)] * (1 if one_set else len(plans)), TaskStream
        settings = shapes.settings(method, batch_size=4, epochs=1)
        del settings["lr"]
    else:
        data, scenario = toy.split(), ClassStream
        settings = {k: 1 if k == "epochs" else v for k, v in toy.settings(method).items()}
        settings = {key: settings[key] for key in SHRUNK & settings.keys()}
    kill_at(monkeypatch, scenario, "evaluate", 1)
    with pytest.raises(Killed):
        jaxinc.run(name, data, tmp_path / "run", settings=settings)
    model = jaxinc.load(tmp_path / "run/model")
    assert model.steps == 1 and model.classes and model.method == method
