"""Stored models and runs: those of every released format, damaged ones, and other people's."""

import json
import shutil
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import toy
from marks import slow_but

import jaxinc
from jaxinc import UserError
from jaxinc.nn.resnet import RESNETS, ResNetConfig

FIXTURES = Path(__file__).parent / "fixtures"  # record_format_1.py says what they hold
CLASSIFIERS = "ridge", "vit", "mean-image", "lwf", "finetune", "forgot", "own"
OWN_LABELS, OWN_BOXES = "own_labels:Replay", "own_boxes:Masked"
TASKS = ["warm", "cool"]

RESNETS["narrow-c4"] = ResNetConfig((1, 1, 1, 1), width=3)


def unpack(tmp_path, monkeypatch, *archives):
    """Make the archives the working folder, and return the answers that they hold."""
    for name in archives:
        shutil.unpack_archive(FIXTURES / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for module in "own_labels", "own_boxes":
        sys.modules.pop(module, None)
    return read("answers.json")


@pytest.fixture
def labels(tmp_path, monkeypatch):
    return unpack(tmp_path, monkeypatch, "format-1.zip", "runs-1.zip")


@pytest.fixture
def boxes(tmp_path, monkeypatch):
    return unpack(tmp_path, monkeypatch, "detector-1.zip", "detector-runs-1.zip")


def read(path):
    return json.loads(Path(path).read_bytes())


def assert_includes(got, want, tolerance=1e-4):
    """`got` has all that `want` has, and may have more keys."""
    if isinstance(want, dict):
        for key in want:
            assert_includes(got[key], want[key], tolerance)
    elif isinstance(want, list):
        for one, other in zip(got, want, strict=True):
            assert_includes(one, other, tolerance)
    else:
        assert got == (pytest.approx(want, abs=tolerance) if isinstance(want, float) else want)


def assert_answers(model, recorded):
    """It predicts and describes itself as it did under the release that wrote it."""
    if recorded["inspect"]["kind"] == "classifier":
        assert_includes(
            list(map(asdict, jaxinc.predict(model, "queries"))), recorded["predictions"]
        )
    else:
        found = jaxinc.predict(model, "warm/test", min_score=0)
        for row, want in zip(found, recorded["predictions"], strict=True):
            assert_includes(list(map(asdict, row.detections[:8])), want["detections"], 2e-3)
    facts = jaxinc.inspect(model) | {"can_undo": None}  # more changes are kept now
    assert_includes(facts, recorded["inspect"] | {"can_undo": None})


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_of_format_1_answers_alike_and_is_not_rewritten(labels, name):
    before = toy.contents(".")
    assert_answers(name, labels[name])
    assert jaxinc.inspect(name)["can_undo"] == labels[name]["inspect"]["can_undo"]
    assert [change.time for change in jaxinc.history(name)][-1:] == [None]
    assert toy.contents(".") == before and "own_labels" not in sys.modules

    old = jaxinc.load(name)
    jaxinc.rename(name, "red", "rouge")
    assert read(f"{name}/jaxinc-model.json")["format"] == 2
    toy.assert_same(jaxinc.load(name), old.rename("red", "rouge"))
    jaxinc.undo(name)
    toy.assert_same(jaxinc.load(name), old)


@pytest.mark.parametrize("name", slow_but(CLASSIFIERS, "ridge", "vit", "forgot", "own"))
def test_a_classifier_of_format_1_learns_on(labels, name):
    method, old = OWN_LABELS if name == "own" else None, jaxinc.load(name)
    assert jaxinc.learn(name, "images", method=method).images == 0
    assert jaxinc.learn(name, "third", method=method).classes == (*old.classes, "green")
    if f"{name}, taught" in labels:  # nothing trains, so the releases agree
        assert_answers(name, labels[f"{name}, taught"])
    new = jaxinc.load(name)
    assert new.settings == old.settings and not list(Path(name).rglob(".unfinished"))
    for label, kept in old.memory.items():
        assert [image.digest for image in new.memory[label]] == [i.digest for i in kept[:4]]
    if old.memory:
        assert jaxinc.evaluate(name, "queries").accuracy == 1


@pytest.mark.parametrize("name", ["ridge", "forgot"])
def test_the_last_change_of_format_1_is_undone_and_redone(labels, name):
    jaxinc.undo(name)
    assert_answers(name, labels[f"{name}, undone"])
    jaxinc.redo(name)
    assert_answers(name, labels[name])


def test_what_format_1_forgot_goes_with_the_next_change_and_counts_as_new(labels):
    assert Path("forgot/jaxinc-generations/2").exists()
    assert jaxinc.learn("forgot", "second").images == 5
    assert not Path("forgot/jaxinc-generations/2").exists()
    assert [change.change for change in jaxinc.history("forgot")] == [3, 4]


def resume(folder, preset, data, **options):
    """Run to the end, and check that what was recorded before has stayed."""
    old = read(f"{folder}/results.json")
    results, done = jaxinc.run(preset, data, folder, **options), len(old["steps"])
    assert results == read(f"{folder}/results.json") and results["jaxinc_run"] == 2
    assert len(results["matrix"]) == jaxinc.load(f"{folder}/model").steps == old["planned_steps"]
    assert results["matrix"][:done] == old["matrix"] and not Path(folder, ".unfinished").exists()
    assert_includes(results["steps"][:done], old["steps"])
    assert [bool(step["losses"]) for step in results["steps"]] == [
        step >= done for step in range(old["planned_steps"])
    ]
    return results


@pytest.mark.parametrize("folder", ["run", "runs/first-step", "runs/own", "runs/finished"])
def test_a_classifiers_run_of_format_1_resumes(labels, folder):
    method, finished = OWN_LABELS if "own" in folder else None, read("runs/finished/results.json")
    if "first" not in folder:
        with pytest.raises(UserError, match=r"holds a run with lr=0\.05"):
            jaxinc.run("toy.yaml", "images", folder, method=method, settings={"lr": 0.1})
    results = resume(folder, "toy.yaml", "images", method=method)
    (before, _), (after, _) = finished["matrix"]
    assert results["matrix"] == finished["matrix"]
    assert results["backward_transfer"] == after - before


def test_a_detector_of_format_1_answers_alike_and_is_not_rewritten(boxes):
    before = toy.contents(".")
    for name in "afd", "own":
        assert_answers(name, boxes[name])
    assert_includes({task: jaxinc.evaluate("afd", task).map for task in TASKS}, boxes["afd"]["map"])
    assert toy.contents(".") == before and "own_boxes" not in sys.modules

    old = jaxinc.load("afd")
    assert [len(one.boxed.boxes) for task in old.tasks for one in task.exemplars] == [2] * 4
    jaxinc.undo("afd")
    assert_answers("afd", boxes["afd, undone"])
    jaxinc.redo("afd")
    jaxinc.rename("afd", "red", "rouge")
    toy.assert_same(jaxinc.load("afd"), old.rename("red", "rouge"))
    assert [jaxinc.learn("afd", task).images for task in TASKS] == [0, 0]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "method"), [("afd", None), ("own", OWN_BOXES)])
def test_a_detector_of_format_1_learns_on(boxes, name, method):
    if name == "afd":
        jaxinc.undo(name)  # to one task, as the runs below have, so that one program serves all
    old = jaxinc.load(name)
    assert jaxinc.learn(name, "cool", method=method, settings={"epochs": 2}).images == 8
    new = jaxinc.load(name)
    assert new.names == TASKS and [len(task.exemplars) for task in new.tasks] == [2, 2]
    assert any((new.network.trained[k] != v).any() for k, v in old.network.trained.items())
    kept = read("run/results.json")["last"]
    assert jaxinc.evaluate(name, "warm").map == pytest.approx(kept, abs=0.15)


def test_a_detectors_finished_run_of_format_1_stays_as_it_is(boxes):
    old, model = read("run/results.json"), toy.contents("run/model")
    assert resume("run", "tiny.yaml", ["warm"])["tasks"] == old["tasks"]
    assert toy.contents("run/model") == model


@pytest.mark.parametrize(
    ("name", "method", "settings"),
    [
        ("interrupted", None, {}),
        ("start", None, {"start": "run/model"}),
        ("own", OWN_BOXES, {}),
    ],
)
@pytest.mark.slow
def test_a_detectors_run_of_format_1_resumes(boxes, name, method, settings):
    settings = settings | {"epochs": 2}
    results = resume(f"runs/{name}", "tiny.yaml", TASKS, method=method, settings=settings)
    (before, _), (after, _) = results["matrix"]
    assert after == pytest.approx(before, abs=0.15)
    assert any(term.startswith("distillation") for term in results["steps"][1]["losses"])


@pytest.mark.parametrize(("kind", "folder"), [("labels", "runs/finished"), ("boxes", "run")])
def test_a_run_of_format_1_is_reported_and_not_rewritten(request, kind, folder):
    request.getfixturevalue(kind)
    before = toy.contents(folder)
    (row,) = jaxinc.report(folder, "old.html").summary
    assert row["last"] == read(f"{folder}/results.json")["last"]
    assert toy.contents(folder) == before


@pytest.mark.parametrize("name", ["ridge", "vit", "mean-image", "own"])
def test_a_classifier_of_format_1_exports(labels, name, tmp_path):
    import deployed  # tests/installed.sh has no onnxruntime

    session, facts = deployed.exported(name, tmp_path)
    recorded = labels[name]["predictions"]
    images = np.stack([PIL.Image.open(row["image"]) for row in recorded])
    slots, scores = session.run(None, {"images": images})
    assert [facts["classes"][slot] for slot in slots] == [row["label"] for row in recorded]
    np.testing.assert_allclose(scores.max(1), [row["score"] for row in recorded], atol=1e-4)


def test_a_detector_of_format_1_exports(boxes, tmp_path):
    import deployed

    session, facts = deployed.exported("afd", tmp_path, min_score=0.3)
    for row in boxes["afd"]["predictions"]:
        image = np.array(PIL.Image.open(row["image"]))
        corners, scores, slots, tasks = session.run(None, {"image": image})
        names = [
            (facts["tasks"][t], facts["classes"][c]) for t, c in zip(tasks, slots, strict=True)
        ]
        want = [one for one in row["detections"] if one["score"] >= 0.32]  # clear of the cut
        assert want and len(want) <= len(names) <= len(row["detections"])
        for one in want:  # scores that all but tie may swap places
            close = (abs(corners - one["box"]).max(1) < 0.5) & (abs(scores - one["score"]) < 0.005)
            assert (one["task"], one["label"]) in [names[k] for k in np.flatnonzero(close)]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    model = tmp_path_factory.mktemp("formats") / "model"
    for name in "red", "blue":
        jaxinc.learn(model, toy.arrays([name]), settings=toy.settings())
    return model


@pytest.fixture
def model(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "model")


def edit(path, **changes):
    path.write_text(json.dumps(read(path) | changes))


@pytest.mark.parametrize("version", [1, 2])
def test_any_file_that_is_missing_cut_or_changed_is_noticed(model, labels, version):
    model = Path("ridge") if version == 1 else model
    generation, classes = model / "jaxinc-generations/2", jaxinc.load(model).classes
    arrays = generation / "arrays"
    if version == 2:
        (name,) = read(generation / "manifest.json")["checkpoints"]
        arrays = model / "jaxinc-generations/arrays" / name
    for path, content in (toy.contents(generation) | toy.contents(arrays)).items():
        flipped = bytearray(content or b" ")
        flipped[0 if path.name == "manifest.json" else len(content) // 2] ^= 1
        for damaged in None, flipped, *[content[:-1]] * bool(content):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            with pytest.raises(UserError, match="damaged or incomplete"):
                jaxinc.load(model)
        path.write_bytes(content)
    (arrays / ".DS_Store").write_text("litter")
    assert jaxinc.load(model).classes == classes
    shutil.rmtree(arrays)
    jaxinc.undo(model)
    assert jaxinc.load(model).classes == classes[:-1]


def listing(*changes, **entry):
    history = [{"change": n, "time": None, "summary": ""} | entry for n in changes]
    return {"current": changes[-1], "history": history}


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("jaxinc-model.json", {"format": 99}, "format 99: upgrade jaxinc"),
        ("jaxinc-model.json", listing("../../other/jaxinc-generations/2"), "json is damaged"),
        ("jaxinc-model.json", {"current": 7}, "json is damaged"),
        ("jaxinc-model.json", listing(2, 1, 2), "json is damaged"),
        ("jaxinc-model.json", listing(2, summary=None), "json is damaged"),
        ("jaxinc-model.json", listing(7), "7 is damaged or incomplete"),
        ("jaxinc-generations/2/manifest.json", {"checkpoints": ["../../../other"]}, "is damaged"),
        ("jaxinc-generations/2/manifest.json", {"classes": ["red"]}, "is damaged"),
        ("jaxinc-generations/2/manifest.json", {"classifier": "tree"}, "a later version"),
        ("jaxinc-generations/2/manifest.json", {"settings": {"optimizer": "x"}}, "a later version"),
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


@pytest.mark.parametrize("part", ["jaxinc-model.json", "jaxinc-generations/arrays/*/d"])
def test_a_model_cannot_lead_outside_its_folder(model, tmp_path, part):
    (path := min(model.glob(part))).rename(tmp_path / "outside")
    path.symlink_to(tmp_path / "outside")
    with pytest.raises(UserError, match="is a link"):
        jaxinc.load(model)


def test_a_model_cannot_have_code_imported_or_weights_read(model, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "installed.py").write_text("raise SystemExit")
    manifest = model / "jaxinc-generations/2/manifest.json"
    settings = read(manifest)["settings"]
    settings |= {"pretrained": True, "weights": str(tmp_path / "absent.safetensors")}
    edit(manifest, method="installed:Method", settings=settings)
    assert jaxinc.predict(model, toy.pictures("red", 1))[0].label == "red"
    with pytest.raises(UserError, match="pass --method installed:Method"):
        jaxinc.learn(model, toy.arrays(["green"]))
    assert "installed" not in sys.modules


def test_a_damaged_or_newer_run_is_named(labels):
    Path("run/tensorboard").mkdir()
    for text, message in ('{"jaxinc_run": 99}', "upgrade jaxinc"), ("{", "results.json is damaged"):
        Path("run/results.json").write_text(text)
        with pytest.raises(UserError, match=message):
            jaxinc.run("toy.yaml", "images", "run")
