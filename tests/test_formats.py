"""Stored models and runs: those of every released format, damaged ones, and other people's."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import shapes
import toy

import jaxinc
from jaxinc import UserError

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("method", ["ridge", "icarl-nd", "lwf", "finetune"])
def test_classifiers_of_format_1_open_and_go_on_learning(tmp_path, method):
    shutil.unpack_archive(FIXTURES / "format-1.zip", tmp_path)
    recorded = json.loads((tmp_path / "predictions.json").read_text())[method]
    predictions = jaxinc.predict(tmp_path / method, tmp_path / "images")
    assert [[p.label, pytest.approx(p.score, abs=1e-4)] for p in predictions] == recorded
    assert jaxinc.learn(tmp_path / method, tmp_path / "images").images == 0
    done = jaxinc.learn(tmp_path / method, toy.arrays(["green"]))
    assert done.classes == ("blue", "red", "green")


def test_a_detectors_run_of_format_1_opens_whole(tmp_path):
    shutil.unpack_archive(FIXTURES / "detector-1.zip", tmp_path)
    recorded = json.loads((tmp_path / "recorded.json").read_text())
    results = jaxinc.run(tmp_path / "tiny.yaml", [tmp_path / "warm"], tmp_path / "run")
    assert results["tasks"] == recorded["tasks"]
    model = shutil.copytree(tmp_path / "run/model", tmp_path / "model")
    best = jaxinc.predict(model, shapes.scenes(["red"], 1, seed=9)[0], min_score=0)[0].detections[0]
    assert [best.label, pytest.approx([best.score, *best.box], abs=1e-2)] == recorded["best"]
    assert [len(one.boxed.boxes) for one in jaxinc.load(model).tasks[0].exemplars] == [2, 2]
    assert jaxinc.learn(model, tmp_path / "warm").images == 0
    assert not jaxinc.load(model).settings.balance


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    model = tmp_path_factory.mktemp("formats") / "model"
    for name in "red", "blue":
        jaxinc.learn(model, toy.arrays([name]), settings=toy.SETTINGS)
    return model


@pytest.fixture
def model(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "model")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def test_any_file_that_is_missing_cut_or_changed_is_noticed(model):
    for path, content in toy.contents(model / "jaxinc-generations/2").items():
        flipped = bytearray(content or b" ")
        flipped[0 if path.name == "manifest.json" else len(content) // 2] ^= 1
        for damaged in None, flipped, *[content[:-1]] * bool(content):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            with pytest.raises(UserError, match="damaged or incomplete"):
                jaxinc.load(model)
        path.write_bytes(content)
    (model / "jaxinc-generations/2/arrays/.DS_Store").write_text("litter")
    assert jaxinc.load(model).classes == ("red", "blue")
    shutil.rmtree(model / "jaxinc-generations/2/arrays")
    jaxinc.undo(model)
    assert jaxinc.load(model).classes == ("red",)


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("jaxinc-model.json", {"format": 99}, "format 99: upgrade jaxinc"),
        ("jaxinc-model.json", {"current": "../../other/jaxinc-generations/2"}, "json is damaged"),
        ("jaxinc-model.json", {"current": 7}, "7 is damaged or incomplete"),
        ("jaxinc-generations/2/manifest.json", {"classes": ["red"]}, "is damaged"),
        ("jaxinc-generations/2/manifest.json", {"classifier": "tree"}, "a later version"),
        ("jaxinc-generations/2/manifest.json", {"settings": {"new": 1}}, "a later version"),
    ],
)
def test_a_manifest_that_cannot_be_followed_is_named(model, file, changes, message):
    shutil.copytree(model, model.with_name("other"))
    edit(model / file, **changes)
    with pytest.raises(UserError, match=message):
        jaxinc.load(model)


def test_a_model_without_its_pointer_is_not_learned_over(model):
    (model / "jaxinc-model.json").unlink()
    before = toy.contents(model)
    with pytest.raises(UserError, match="json is missing"):
        jaxinc.load(model)
    with pytest.raises(UserError, match="not a model"):
        jaxinc.learn(model, toy.arrays(["green"]))
    assert toy.contents(model) == before


@pytest.mark.parametrize("part", ["jaxinc-model.json", "jaxinc-generations/2/arrays/d"])
def test_a_model_cannot_lead_outside_its_folder(model, tmp_path, part):
    (model / part).rename(tmp_path / "outside")
    (model / part).symlink_to(tmp_path / "outside")
    with pytest.raises(UserError, match="is a link"):
        jaxinc.load(model)


def test_a_model_cannot_have_code_imported_or_weights_read(model, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "installed.py").write_text("raise SystemExit")
    manifest = model / "jaxinc-generations/2/manifest.json"
    settings = json.loads(manifest.read_bytes())["settings"]
    settings |= {"pretrained": True, "weights": str(tmp_path / "absent.safetensors")}
    edit(manifest, method="installed:Method", settings=settings)
    assert jaxinc.predict(model, toy.pictures("red", 1))[0].label == "red"
    with pytest.raises(UserError, match="pass --method installed:Method"):
        jaxinc.learn(model, toy.arrays(["green"]))
    assert "installed" not in sys.modules


def test_a_damaged_or_newer_run_is_named(tmp_path):
    shutil.unpack_archive(FIXTURES / "format-1.zip", tmp_path)
    (tmp_path / "run/tensorboard").mkdir(exist_ok=True)
    for text, message in ('{"jaxinc_run": 99}', "upgrade jaxinc"), ("{", "results.json is damaged"):
        (tmp_path / "run/results.json").write_text(text)
        with pytest.raises(UserError, match=message):
            jaxinc.run(tmp_path / "toy.yaml", tmp_path / "images", tmp_path / "run")
