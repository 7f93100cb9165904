"""Whole renders, in real Blender."""

import doctest
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import renders
import toy
import trimesh

import jaxinc
from cribgen import Clip, Model, Settings, blender, camera, pool, render
from jaxinc import UserError

SMALL = {"objects": 3, "exposures": 2, "frames": 3, "test_frames": 2, "size": 48, "clutter": 3}


@pytest.fixture(scope="module")
def whole(tmp_path_factory, bpy_works):
    out = tmp_path_factory.mktemp("render") / "toys é"
    jaxinc.render("toys", out, settings=SMALL, workers=1)
    return out


def test_a_render_has_frames_masks_boxes_and_records(whole):
    assert renders.check_boxes(whole) == 3 * (2 * 3 + 2)
    assert jaxinc.inspect(whole)["classes"] == {"car-001": 8, "duck-000": 8, "robot-002": 8}
    assert renders.picture(whole / "contact_sheet.png").std() > 20
    groups = json.loads((whole / "object_groups.json").read_text())["object_groups"]
    for path in whole.glob("t*_data/**/metadata.json"):
        record, frames = json.loads(path.read_text()), renders.frames(whole, path.parent)
        for key in "obj_pose", "obj_scale", "lamp_strengths", "lamp_locations", "seeds":
            assert len(record[key]) == len(frames)
        assert path.relative_to(whole).parts[1] not in groups[int(record["background"][-1]) - 1]
        for (pixels, mask), index in zip(frames, record["background_frames"], strict=True):
            behind = renders.picture(whole / f"backgrounds/{record['background']}/{index:04}.png")
            change = abs(pixels.astype(int) - behind)
            assert 0 < change[~mask].max() <= 10 < change[mask].mean()  # only noise, off the mask
    first, last = (renders.picture(whole / f"backgrounds/background1/000{n}.png") for n in (0, 2))
    assert abs(first.astype(int) - last).mean() > 3


@pytest.mark.slow
def test_a_killed_render_resumes_to_the_same_bytes_with_other_workers(whole, tmp_path, cli):
    settings = [f"{key}={value}" for key, value in SMALL.items()]
    arguments = ["render", "toys", "--out", "out", "--workers", "2", *settings]
    command = [Path(sys.executable).with_name("jaxinc"), *arguments]
    with subprocess.Popen(command, env={"TMPDIR": str(tmp_path)}) as process:
        while process.poll() is None and not any(Path("out").glob("train_data/*/0")):
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert "not finished" in cli("inspect", "out", code=2)
    kept = {path: path.stat().st_mtime_ns for path in Path("out").glob("train_data/*/*/*")}
    assert "finished before" in cli(*arguments)
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    assert renders.files("out") == renders.files(whole)


@pytest.mark.slow
def test_exposures_can_be_added_by_workers_that_are_restarted(whole, tmp_path, monkeypatch):
    started, start = [], blender.BlenderProcess.start
    monkeypatch.setattr(
        blender.BlenderProcess, "start", lambda *a: started.append(a[0]) or start(*a)
    )
    monkeypatch.setattr(pool, "RESTART_AFTER_REQUESTS", 3)
    out = shutil.copytree(whole, tmp_path / "out")
    shutil.rmtree(out / "train_data/robot-002/1")
    done = jaxinc.render("toys", out, settings=SMALL | {"exposures": 3}, workers=1)
    before, after = renders.files(whole), renders.files(out)
    assert (done.made, done.kept) == (4, 8)
    assert [name for name in before if before[name] != after[name]] == ["crib.json"]
    assert len(started) == 3 and all(worker.process.poll() == 0 for worker in started)


@pytest.mark.parametrize("change", [{"seed": 1}, {"exposures": 1}, {"size": 64}, {"objects": 2}])
def test_other_settings_are_refused(whole, change):
    with pytest.raises(UserError, match=f"rendered with {min(change)}="):
        jaxinc.render("toys", whole, settings=SMALL | change)


def test_restart_discards_the_render_and_nothing_else(whole, tmp_path):
    out = shutil.copytree(whole, tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    settings = SMALL | {"objects": 1, "exposures": 1, "background": "blank"}
    assert jaxinc.render("toys", out, settings=settings, workers=1, restart=True).kept == 0
    assert jaxinc.inspect(out)["classes"] == {"duck-000": 5}
    assert (out / "notes.txt").exists() and not (out / "backgrounds").exists()
    with pytest.raises(UserError, match="not a render"):
        jaxinc.render("toys", tmp_path, settings=settings, restart=True)


def test_the_example_in_the_docstring_runs(tmp_path, monkeypatch, bpy_works):
    monkeypatch.chdir(tmp_path)
    (example,) = doctest.DocTestFinder().find(render, globs={})
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_the_seed_changes_the_clips():
    clip = Clip(Model("a", Path()), 0)
    one, other = (clip.plan(Settings(seed=seed)) for seed in (0, 1))
    assert one.seeds != other.seeds and not np.allclose(one.poses, other.poses)


def test_the_recorded_pose_is_the_rendered_one(tmp_path, bpy_works):
    """A cuboid's corners, turned in NumPy by the recorded angles, give the box."""
    cuboid = trimesh.creation.box((1, 2, 4))
    cuboid.export(tmp_path / "cuboid.obj")
    settings = {"frames": 3, "test_frames": 4, "size": 96, "background": "blank"}
    jaxinc.render(tmp_path / "cuboid.obj", tmp_path / "out", settings=settings)
    corners = cuboid.vertices / np.linalg.norm(cuboid.vertices[0])
    for clip in "train_data/cuboid/0", "test_data/cuboid":
        record = json.loads((tmp_path / "out" / clip / "metadata.json").read_text())
        boxes = np.load(tmp_path / "out" / clip / "bboxes.npy")
        for angles, scale, box in zip(record["obj_pose"], record["obj_scale"], boxes, strict=True):
            unrotated = camera.convert_pose_to_matrix(np.r_[0, 0, 0, 1], 96)
            points = corners * scale[0] * np.linalg.norm(unrotated[0])
            for axis in 1, 0, 2:  # azimuth, elevation, tilt
                turn = trimesh.transformations.rotation_matrix(angles[axis], np.eye(3)[axis])
                points = points @ turn[:3, :3].T
            x, y = 48 + points[:, :2].T * [[1], [-1]] / (4 - points[None, :, 2]) / 0.3 * 48
            np.testing.assert_allclose(box + 0.5, [x.min(), x.max(), y.min(), y.max()], atol=1.5)


@pytest.mark.slow
def test_colour_alone_does_not_tell_50_toys_apart(tmp_path, bpy_works):
    settings = {"objects": 50, "frames": 1, "test_frames": 6, "size": 32, "samples": 1}
    jaxinc.render("toys", tmp_path, settings=renders.PORTRAIT | settings)  # even light helps it
    histograms = np.array(
        [
            [np.histogramdd(p[mask], 8, [(0, 256)] * 3)[0].ravel() / mask.sum() for p, mask in clip]
            for clip in (renders.frames(tmp_path, path) for path in tmp_path.glob("test_data/*"))
        ]
    )
    means = np.sqrt(histograms[:, :4].mean(1))
    guesses = (np.sqrt(histograms[:, 4:]) @ means.T).argmax(-1)
    assert 0.06 < np.mean(guesses == np.arange(50)[:, None]) < 0.5


@pytest.mark.slow
def test_scenes_have_coco_annotations_and_two_gaps(tmp_path, bpy_works):
    looks = ["photo", "night", "cartoon", "watercolor", "sketch"]
    settings = {"objects": 4, "scenes": 1, "class_sets": 2, "looks": looks, "size": 64}
    assert jaxinc.render("toys", tmp_path, settings=settings | {"samples": 2}).made == 20
    classes, tones = {}, {}
    for path in tmp_path.glob("*/annotations/instances_*.json"):
        task, split, coco = path.parts[-3], path.stem[10:], json.loads(path.read_text())
        names = {category["id"]: category["name"] for category in coco["categories"]}
        classes.setdefault(task[:4], set()).update(names.values())
        (image,) = coco["images"]
        pixels = renders.picture(tmp_path / task / split / image["file_name"])
        tones.setdefault(task[5:], []).append(pixels.mean())
        numbers = renders.picture(tmp_path / "masks" / task / split / "0000.png")
        assert {a["mask_value"] for a in coco["annotations"]} == set(numbers.flat) - {0} != set()
        for found in coco["annotations"]:
            runs = found["segmentation"]["counts"]
            mask = np.repeat(np.arange(len(runs)) % 2, runs).reshape(64, 64).T
            np.testing.assert_array_equal(mask, numbers == found["mask_value"])
            rows, columns = np.nonzero(mask)
            assert found["bbox"] == [
                columns.min(),
                rows.min(),
                np.ptp(columns) + 1,
                np.ptp(rows) + 1,
            ]
            assert (found["area"], found["object"]) == (len(rows), names[found["category_id"]])
    assert classes == {"set1": {"duck-000", "car-001"}, "set2": {"robot-002", "rattle-003"}}
    assert max(tones["night"]) < min(tones["photo"]) < max(tones["photo"]) < min(tones["sketch"])


def test_a_gpu_that_is_not_there_is_an_error(tmp_path, bpy_works, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(UserError, match="no GPU"):
        jaxinc.render("toys", tmp_path / "out", gpu=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("last_output", "advice"),
    [
        ("ImportError: libXi.so.6: cannot open shared object file", "needs libXi.so.6.*libxi6"),
        ("ModuleNotFoundError: No module named 'numpy'", "python3-numpy"),
        ("Segmentation fault", r"status 1 \(Segmentation fault\)"),
    ],
)
def test_a_blender_that_cannot_start_gets_one_line(tmp_path, last_output, advice):
    (program := tmp_path / "blender").write_text(f'#!/bin/sh\necho "{last_output}"; exit 1')
    program.chmod(0o755)
    with pytest.raises(UserError, match=advice):
        jaxinc.render("toys", tmp_path / "out", blender=program)


def test_without_bpy_one_line_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(blender, "find_spec", lambda name: None)
    monkeypatch.setattr(blender, "BPY_SCRIPTS", tmp_path)
    with pytest.raises(UserError, match=r"`render` extra.*--blender"):
        jaxinc.render("toys", tmp_path / "out")


def test_a_render_of_format_1_opens_and_grows(tmp_path, bpy_works):
    shutil.unpack_archive(Path(__file__).parent / "fixtures/crib-1.zip", tmp_path / "crib")
    settings = json.loads((tmp_path / "crib/crib.json").read_text())["settings"]
    assert jaxinc.learn(tmp_path / "m", tmp_path / "crib", settings=toy.settings()).images == 4
    done = jaxinc.render("toys", tmp_path / "crib", settings=settings | {"exposures": 2})
    assert (done.made, done.kept) == (2, 4)
