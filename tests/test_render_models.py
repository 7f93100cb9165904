"""Models as users bring them, in bpy and in an installed Blender."""

import json
import subprocess

import numpy as np
import PIL.Image
import pytest
import renders
import trimesh
from renders import colour

from cribgen.blender import build_command
from jaxinc import UserError

FRONT, BACK, SIDE = (0, 0, 0, 1), (np.pi, 0, 0, 1), (np.pi / 2, 0, 0, 1)
SQUARE = "v -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n"
FACE = "f 1/1 2/2 3/3 4/4\n"

# A green cube, saved while it is being edited, in a scene that tries to get into the picture.
BLEND = """
import sys, bpy
scene, cube = bpy.context.scene, bpy.data.objects["Cube"]
paint = cube.active_material.node_tree.nodes["Principled BSDF"]
paint.inputs["Base Color"].default_value = 0.02, 0.6, 0.02, 1
bpy.data.lights[0].color, bpy.data.lights[0].energy = (1, 0, 0), 1e6
scene.view_settings.exposure = 5
hidden = cube.copy()
hidden.location, hidden.hide_render = (9, 0, 0), True
scene.collection.objects.link(hidden)
attack = f"open({sys.argv[-1] + '.ran'!r}, 'w')"
script = bpy.data.texts.new("script.py")
script.write(attack)
script.use_module = True
cube.driver_add("location", 0).driver.expression = attack + " and 0"
bpy.ops.object.mode_set(mode="EDIT")
bpy.ops.wm.save_as_mainfile(filepath=sys.argv[-1])
"""


def write_gltf(path):
    """A bar along x, which two nested quarter turns and a bone each move; it ends upright."""
    bar = trimesh.creation.box((4, 1, 1))
    count, half = len(bar.vertices), 0.5**0.5
    arrays = [
        (bar.vertices.astype("f4"), "VEC3", 5126),
        (bar.faces.ravel().astype("u4"), "SCALAR", 5125),
        (np.zeros((count, 4), "u1"), "VEC4", 5121),
        (np.eye(4, dtype="f4")[[0] * count], "VEC4", 5126),
    ]
    path.with_suffix(".bin").write_bytes(b"".join(array.tobytes() for array, *_ in arrays))
    ends = np.cumsum([array.nbytes for array, *_ in arrays]).tolist()
    accessors = [
        {"bufferView": index, "count": len(array), "type": kind, "componentType": code}
        for index, (array, kind, code) in enumerate(arrays)
    ]
    accessors[0] |= {"min": bar.bounds[0].tolist(), "max": bar.bounds[1].tolist()}
    attributes = {"POSITION": 0, "JOINTS_0": 2, "WEIGHTS_0": 3}
    gltf = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0, 3]}],
        "nodes": [
            {"rotation": [half, 0, 0, half], "translation": [50, 0, 9], "children": [1]},
            {"rotation": [0, half, 0, half], "scale": [0.01] * 3, "children": [2]},
            {"translation": [0, 30, 0]},
            {"mesh": 0, "skin": 0},
        ],
        "skins": [{"joints": [2]}],
        "meshes": [{"primitives": [{"attributes": attributes, "indices": 1}]}],
        "accessors": accessors,
        "bufferViews": [
            {"buffer": 0, "byteOffset": start, "byteLength": end - start}
            for start, end in zip([0, *ends], ends, strict=False)
        ],
        "buffers": [{"uri": path.with_suffix(".bin").name, "byteLength": ends[-1]}],
    }
    path.write_text(json.dumps(gltf))


def write_models(folder):
    def obj(name, body, materials):
        (folder / f"{name}.obj").write_text(f"mtllib {name}.mtl\n{SQUARE}{body}")
        (folder / f"{name}.mtl").write_text(materials)

    PIL.Image.new("RGB", (4, 4), (30, 30, 220)).save(folder / "blue paint.png")
    obj("textured", f"usemtl a\n{FACE}", "newmtl a\nmap_Kd blue paint.png")
    obj("lacking", f"usemtl a\n{FACE}", "newmtl a\nKd 0.02 0.6 0.02\nmap_Kd gone.png")
    sides = "newmtl a\nKd 0.6 0.02 0.02\nnewmtl b\nKd 0.02 0.02 0.6"
    obj("doubled", f"usemtl a\n{FACE}usemtl b\nf 4/4 3/3 2/2 1/1\n", sides)
    obj("overlay_attention", f"usemtl a\n{FACE}", "newmtl a\nKd 0 0 0\nKs 0 0 0\nKe 0.1 0.4 1")

    ball = trimesh.creation.icosphere(2, 800)  # an open scan, in millimetres, far from the origin
    ball.update_faces(ball.triangles_center[:, 2] > -700)
    ball.vertices += 1e5
    ball.visual.vertex_colors = 220, 30, 30, 255
    for name in "cup/scan.obj", "mug/scan.ply":
        (folder / name).parent.mkdir()
        ball.export(folder / name)
    write_gltf(folder / "rigged.gltf")


@pytest.fixture(scope="module", params=["bpy_works", "installed_blender"])
def shown(request, tmp_path_factory):
    blender, root = request.getfixturevalue(request.param), tmp_path_factory.mktemp("models")
    (meshes := root / "meshes é").mkdir()
    write_models(meshes)
    program = build_command(blender)[0]
    start = [program, "--background", "--python-expr"] if blender else [program, "-c"]
    subprocess.run([*start, BLEND, "--", meshes / "scripted.blend"], check=True)
    assert not list(meshes.glob("*.ran"))
    frames, done = renders.portraits(meshes, root / "out", [FRONT, BACK, SIDE], blender)
    return frames, done, root


def dominant(frame):
    """The channel that is far above both others."""
    levels = colour(frame)
    return "rgb"[levels.argmax()] if levels.max() > 1.8 * np.sort(levels)[1] else None


def test_every_box_is_sound_even_edge_on(shown):
    assert renders.check_boxes(shown[2] / "out") == 8 * 3


def test_a_missing_texture_is_named_and_not_pink(shown):
    frames, done, _ = shown
    assert done.missing == {"lacking": ["gone.png"]}
    assert (dominant(frames["lacking"][0]), dominant(frames["textured"][0])) == ("g", "b")


def test_opposed_faces_each_show_their_own_side_without_black_patches(shown):
    front, back, _ = shown[0]["doubled"]
    assert (dominant(front), dominant(back)) == ("r", "b")
    assert front[0][14:34, 14:34, 0].min() > 110 and back[0][14:34, 14:34, 2].min() > 110


@pytest.mark.parametrize("name", ["cup-scan", "mug-scan"])
def test_a_scan_has_its_colours_and_a_sane_centre_and_size(shown, name):
    for frame in shown[0][name][:2]:
        assert dominant(frame) == "r" and 0.35 < frame[1].mean() < 0.6
        np.testing.assert_allclose(np.mean(np.nonzero(frame[1]), 1), 23.5, atol=1.5)


def test_a_rigged_and_nested_gltf_turns_about_its_centre(shown):
    for _, mask in shown[0]["rigged"]:
        assert mask.any(1).sum() > 2.5 * mask.any(0).sum()
        np.testing.assert_allclose(np.mean(np.nonzero(mask), 1), 23.5, atol=0.6)


def test_a_blend_file_gives_its_meshes_and_nothing_else(shown):
    frames, _, root = shown
    assert not list(root.rglob("*.ran"))
    assert dominant(frames["scripted"][0]) == "g" and colour(frames["scripted"][0]).max() < 220
    assert frames["scripted"][0][1].mean() > 0.25  # the hidden cube would make it tiny


def test_the_view_transform_is_plain_srgb(shown):
    """Filmic and AgX, Blender's defaults, would compress and mix these channels."""
    light = np.array([0.1, 0.4, 1]) * 0.6  # the film's exposure
    want = 255 * (1.055 * light ** (1 / 2.4) - 0.055)
    np.testing.assert_allclose(colour(shown[0]["overlay_attention"][0]), want, atol=3)


def test_models_that_cannot_be_rendered_are_named_first(tmp_path, bpy_works):
    (meshes := tmp_path / "meshes").mkdir()
    trimesh.creation.box().export(meshes / "good.stl")
    trimesh.PointCloud(np.eye(3)).export(meshes / "cloud.ply")
    for name in "broken.glb", "broken2.fbx", "broken3.blend":
        (meshes / name).write_text("?")
    with pytest.raises(UserError, match=r"cloud.ply: it has no faces, like a point cloud") as error:
        renders.portraits(meshes, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    exclude = json.loads(str(error.value).rpartition("exclude=")[2])
    assert list(renders.portraits(meshes, tmp_path / "out", exclude=exclude)[0]) == ["good"]

    trimesh.creation.cone(1, 1).export(meshes / "good.stl")
    with pytest.raises(UserError, match="other models, such as good"):
        renders.portraits(meshes, tmp_path / "out", exclude=exclude)


@pytest.mark.slow
def test_all_53_real_models_render_in_their_own_colours(real_data, tmp_path, bpy_works):
    poses = [(0.7, 0.35, 0, 1.1), (4, -1, 2, 1.1)]
    frames, done = renders.portraits(real_data / "meshes", tmp_path / "out", poses, samples=2)
    assert renders.check_boxes(tmp_path / "out") == 2 * 53
    assert {name[:6]: len(files) for name, files in done.missing.items()} == {"923ce8": 5}
    for name, (frame, _) in frames.items():
        red, green, blue = frame[0][frame[1]].T.astype(int)
        assert np.mean((green * 3 < red) & (abs(red - blue) < 30) & (red > 100)) < 0.02, (
            name
        )  # pink
        assert colour(frame).max() > 40, name
    strongest = {
        "r": ["ketchup", "food_ingredient_tomato", "oven", "fuze", "fuze_ascii", "crate_tomatoes"],
        "g": ["fridge_A", "bottle", "beer"],
        "b": ["armchair", "couch", "candy", "toy_car", "fixed_top", "vehicle-truck-purple"],
    }
    for channel, names in strongest.items():
        for name in names:
            levels = colour(frames[name][0])
            assert "rgb"[levels.argmax()] == channel and np.ptp(levels) > 20, name
