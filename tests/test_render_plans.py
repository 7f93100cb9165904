"""What the generator decides before Blender starts."""

import json
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from cribgen import RenderError, Settings, camera, compositing, poses
from cribgen.backgrounds import plan_backgrounds
from cribgen.catalogue import select_models
from cribgen.clips import plan_clips
from cribgen.lights import sample_lamps
from cribgen.toys import Toy


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


@pytest.mark.parametrize("seed", range(30))
def test_motion_is_linear_between_key_frames_and_never_too_fast(seed):
    motion = poses.sample_trajectory(np.random.default_rng(seed), Settings(key_frames=4))
    bends = abs(np.diff(motion, 2, axis=0)).max(1) > 1e-9
    assert motion.shape == (100, 4) and bends.sum() == 2
    assert abs(np.diff(motion[:, :3], axis=0)).max() <= 2 * np.pi / 40
    assert motion[:, 3].min() > 0.3 and motion[:, 3].max() <= 1.1


def test_test_views_are_uniform_over_rotations():
    views = poses.sample_test_poses(np.random.default_rng(0), 4000)
    rotations = np.array([camera.convert_pose_to_matrix(view, 300)[:3, :3] for view in views])
    rotations /= np.linalg.norm(rotations, axis=1, keepdims=True)
    # Under Haar's measure, every entry of a rotation is uniform on [-1, 1].
    assert stats.kstest(rotations.reshape(-1, 9), stats.uniform(-1, 2).cdf).pvalue.min() > 0.001


def test_a_users_poses_are_passed_through(tmp_path):
    keys = [[0, 0, 0, 0.5], [2, 1, 0, 1], [0, 1, 4, 1]]
    (tmp_path / "poses.json").write_text(json.dumps({"pose_list": keys}), "utf-8-sig")
    motion = poses.load_trajectory(tmp_path / "poses.json", 5)
    np.testing.assert_allclose(motion, [keys[0], [1, 0.5, 0, 0.75], keys[1], [1, 1, 2, 1], keys[2]])
    with pytest.raises(RenderError, match="--frames 3"):
        poses.load_trajectory(tmp_path / "poses.json", 2)
    (tmp_path / "poses.json").write_text("[[0, 0, 0, 1.5]]")
    with pytest.raises(RenderError, match="scale"):
        poses.load_trajectory(tmp_path / "poses.json", 5)


@pytest.mark.parametrize("size", [32, 300])
def test_the_unit_sphere_fills_the_frame_but_for_its_margin(size):
    points = np.random.default_rng(0).normal(size=(100_000, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    matrix = camera.convert_pose_to_matrix(np.array([1, 2, 3, 1.1]), size)
    seen = camera.project_points(points, matrix, camera.CLIP_CAMERA, size)
    np.testing.assert_allclose([seen.min(), size - seen.max()], camera.MARGIN, atol=0.02)


def test_the_rigs_are_the_originals():
    rng = np.random.default_rng(0)
    rigs = [sample_lamps(rng, Settings()) for _ in range(400)]
    kinds = Counter((rig[0].kind, len(rig)) for rig in rigs)
    assert set(kinds) == {("point", 4), ("rod", 3)} and min(kinds.values()) > 170
    for rig in rigs:
        assert len({lamp.kelvin for lamp in rig}) == 1 and 4000 <= rig[0].kelvin < 6000
        for kind, (x, y, z), yaw, watts, _ in rig:
            if kind == "point":
                assert abs(np.array([abs(x) - 2.5, abs(y) - 2.5, z - 3])).max() <= 1
                assert 50 <= watts < 1200
            else:
                assert (x, z) == (0, 3) and abs(y) in (0, 0.5, 4.5)
                assert 5 <= watts < 225 and abs(yaw) <= np.pi / 3


def test_compositing_and_noise():
    foreground = np.array([[[200, 0, 100, 51]]], np.uint8)
    np.testing.assert_allclose(
        compositing.alpha_composite(foreground, 100), [[[120, 80, 100]]], 1e-6
    )
    noisy = compositing.add_noise(np.full((200, 200, 3), 127.0), 10, np.random.default_rng(0))
    assert noisy.mean() == pytest.approx(127, abs=0.1) and noisy.std() == pytest.approx(
        2.9, abs=0.1
    )


@pytest.mark.parametrize("categories", [False, True])
@pytest.mark.parametrize("objects", [1, 2, 3, 25])
@pytest.mark.parametrize("backgrounds", [1, 8])
def test_no_background_shows_its_foreground_or_its_category(objects, backgrounds, categories):
    settings = Settings(objects=objects, backgrounds=backgrounds, categories=categories, frames=2)
    settings = settings.model_copy(update={"instances": 3, "test_instances": 2, "test_frames": 1})
    models = select_models("toys", settings)
    for clip in plan_clips(models, plan_backgrounds(models, settings), None, settings):
        shown = clip.plan(settings).background.models[1:]
        names = {model.name for model in shown} | {model.name.split("-")[0] for model in shown}
        assert clip.model.label not in names and all(model.train for model in shown)
        assert len(shown) == 25 or (objects, backgrounds, categories) == (25, 1, True)


@pytest.mark.slow
def test_200_toys_differ_but_share_shapes_and_palettes():
    assert len({model.name for model in select_models("toys", Settings())}) == 200
    meshes = [Toy(0, number).build_mesh() for number in range(200)]
    shapes = [mesh.vertices.tobytes() for mesh in meshes]
    palettes = [mesh.texture[:288:96, 0].tobytes() for mesh in meshes]
    assert len(set(zip(shapes, palettes, strict=True))) == 200
    assert (len(set(shapes)), len(set(palettes))) == (160, 16)
    assert Toy(0, 7).build_mesh().vertices.tobytes() == shapes[7]
    assert Toy(1, 7).build_mesh().vertices.tobytes() != shapes[7]


def test_every_setting_has_a_description_that_fits_a_table_cell():
    for key, field in Settings.model_fields.items():
        assert field.description and field.description.endswith("."), key
        assert not any(text in field.description for text in ("|", "](", "\n")), key


def test_models_get_distinct_names(tmp_path):
    files = "cup/scan.obj", "mug/scan.obj", "Pot.GLB", "pot.fbx", "e\u0301.stl", "._x.obj", "x.mtl"
    names = [model.name for model in select_models(touch(tmp_path, *files), Settings())]
    assert sorted(names) == ["Pot-GLB", "cup-scan", "mug-scan", "pot-fbx", "é"]


def test_shapenets_layout_holds_out_instances(tmp_path):
    files = [f"{c}/{c}{n}/models/model_normalized.obj" for c in ("car", "mug") for n in range(6)]
    settings = Settings(instances=3, test_instances=2)
    clips = plan_clips(select_models(touch(tmp_path, *files), settings), [], None, settings)
    assert [clip.path for clip in clips[:6]] == [
        *(f"train_data/car/car{n}/0" for n in range(3)),
        *(f"test_data/car/car{n}" for n in (3, 4)),
        "train_data/mug/mug0/0",
    ]
    with pytest.raises(RenderError, match="only 2 categories"):
        select_models(tmp_path, Settings(objects=3))
