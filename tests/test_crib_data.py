import doctest
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import toy

import jaxinc
from jaxinc import UserError
from jaxinc.data import crib_dataset
from jaxinc.data.holdout import hold_out_by_class
from jaxinc.data.loading import decode
from jaxinc.data.patches import Box, negative_box
from jaxinc.data.records import by_class, by_clip
from jaxinc.data.sources import open_dataset, open_images
from jaxinc.data.streams import Stream


@pytest.mark.parametrize("size", [4, 20])
@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_patches_are_pillows_crops(tmp_path, size, suffix):
    clip = toy.clip(tmp_path / "train_data/red/0", "red", 0)
    for path in sorted(clip.glob("*.png")) if suffix == "jpg" else ():
        PIL.Image.open(path).save(path.with_suffix(".jpg"))
        path.unlink()
    examples = open_dataset(tmp_path).select("train")
    images = [e.image for e in examples] + [e.negative for e in examples]
    boxes = [(x1, y1, x2 + 1, y2 + 1) for x1, x2, y1, y2 in np.load(clip / "bboxes.npy")]
    boxes += [e.negative.frame.negative for e in examples]
    for got, image, box in zip(decode(images, size), images, boxes, strict=True):
        want = PIL.Image.open(image.name).crop(box).resize((size, size), PIL.Image.BILINEAR)
        np.testing.assert_allclose(got.astype(int), want, atol=1)
    assert decode(images[:4], size)[..., 0].mean() > 160 > decode(images[4:], size)[..., 0].mean()
    assert len({image.digest for image in images}) == 8


def test_a_negative_misses_the_object_and_is_never_a_sliver():
    rng, corners = np.random.default_rng(0), set()
    for _ in range(2000):
        width, height = rng.integers(2, 300, 2)
        (left, right), (top, bottom) = (
            np.sort(rng.choice(n + 1, 2, False)) for n in (width, height)
        )
        patch = negative_box(Box(left, top, right, bottom), width, height, rng)
        if patch is None:
            assert (right - left, bottom - top) == (width, height)
            continue
        assert 0 <= patch.left < patch.right <= width and 0 <= patch.top < patch.bottom <= height
        sides = patch.right <= left, patch.left >= right, patch.bottom <= top, patch.top >= bottom
        assert any(sides) and 0.5 <= (patch.right - patch.left) / (patch.bottom - patch.top) <= 2
        corners.add(sides)
    assert len(corners) == 8
    assert negative_box(Box(0, 0, 9, 7), 9, 7, rng) is None


def test_the_original_generators_trees(tmp_path):
    root = toy.crib(tmp_path, ["red", "007"], 11, train="render_data")
    toy.clip(root / "pose_list_data/red", "red", 50)
    (root / "render_data/red/0/._0000.png").write_text("litter")
    facts = jaxinc.inspect(root)
    assert facts["format"] == "crib" and facts["classes"] == {"007": 48, "red": 52}
    assert facts["clips"] == {"train": 22, "test": 2, "poses": 1} and facts["boxes"] == 100
    clips = by_clip(by_class(open_dataset(root).select("train"))["red"])
    assert [clip[0].clip for clip in clips] == [f"red/{number}" for number in range(11)]


def test_any_folder_of_a_tree_keeps_its_classes(tmp_path, monkeypatch):
    root = toy.crib(tmp_path, ["red", "blue"])
    monkeypatch.chdir(root / "train_data/red/1")
    assert jaxinc.inspect(root / "test_data")["classes"] == {"blue": 4, "red": 4}
    assert jaxinc.inspect(root / "train_data/red")["classes"] == {"red": 8}
    assert jaxinc.inspect(".")["classes"] == {"red": 4}
    shutil.copytree(".", root / "elsewhere")
    with pytest.raises(UserError, match="--unsupervised"):
        jaxinc.inspect(root / "elsewhere")


def boxes(change):
    return lambda clip: np.save(clip / "bboxes.npy", change(np.load(clip / "bboxes.npy")))


def manifest(**entries):
    whole = {"crib": 1, "finished": True, "settings": {"scenes": 0}} | entries
    return lambda clip: (clip.parents[2] / "crib.json").write_text(json.dumps(whole))


def rotated(clip):
    exif = PIL.Image.Exif()
    exif[274] = 6
    PIL.Image.open(clip / "0001.png").save(clip / "0001.png", exif=exif)


def truncated(clip):
    (clip / "0002.png").write_bytes((clip / "0002.png").read_bytes()[:500])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (boxes(np.zeros_like), "all-zero"),
        (boxes(lambda rows: rows * [[1], [1], [0], [1]]), "all-zero boxes, from row 2"),
        (boxes(lambda rows: rows[:3]), "for 4 frames"),
        (boxes(lambda rows: rows[:, ::-1]), "not a box"),
        (boxes(lambda rows: rows * np.nan), "not a box"),
        (boxes(lambda rows: rows + 30), "outside 0000.png"),
        (lambda clip: (clip / "bboxes.npy").unlink(), "bboxes.npy is missing"),
        (lambda clip: (clip / "bboxes.npy").write_text("?"), "bboxes.npy is damaged"),
        (lambda clip: (clip / "0001.png").write_text("?"), "0001.png is damaged"),
        (truncated, "0002.png is damaged"),
        (rotated, "0001.png has an EXIF rotation"),
        (manifest(finished=False), "not finished"),
        (manifest(crib=2), "upgrade"),
        (manifest(settings={"scenes": 5}), "detection"),
        (lambda clip: shutil.copytree(clip, clip.parents[2] / "render_data/red/0"), "both"),
    ],
)
def test_a_faulty_tree_is_refused_by_name(tmp_path, spoil, message):
    spoil(toy.crib(tmp_path / "crib", ["red"]) / "train_data/red/1")
    with pytest.raises(UserError, match=message):
        jaxinc.learn(tmp_path / "m", tmp_path / "crib", settings=toy.settings())
    assert not (tmp_path / "m").exists()


def test_each_showing_is_a_fresh_clip_and_new_instances_come_first(tmp_path):
    for number, place in enumerate(["car/a/0", "car/a/1", "car/b/0", "car/b/1", "cup/c/0"]):
        toy.clip(tmp_path / "train_data" / place, "red", number)
    pool = by_class(open_dataset(tmp_path).select("train"))
    (tmp_path / "order.txt").write_bytes(b"\xef\xbb\xbfcar\r\ncup \r\n\r\ncar\r\ncar")
    stream = Stream(steps=str(tmp_path / "order.txt"))
    shown = stream.exposures(pool, stream.schedule(list(pool), 0), 0)
    assert [[e.clip for e in step] for step in shown] == [
        [place] * 4 for place in ("car/a/0", "cup/c/0", "car/b/0", "car/a/1")
    ]
    with pytest.raises(UserError, match="cup 2 times, but it has only 1 clip"):
        stream.exposures(pool, [["cup"], ["cup"]], 0)


def test_holding_out_never_splits_a_clip(tmp_path):
    examples = open_dataset(toy.crib(tmp_path, ["red", "blue"], 5)).select("train")
    kept, held = hold_out_by_class(examples, 0.2, 0, "validation")
    assert len(held) == 8 and not {e.clip for e in held} & {e.clip for e in kept}


def test_a_run_counts_objects_and_its_model_crops_frames(tmp_path, preset):
    root, settings = toy.crib(tmp_path / "crib"), {"stream.repeats": 2}
    results = jaxinc.run(preset, root, tmp_path / "run", method="icarl-nd", settings=settings)
    order = [step[0] for step in results["schedule"]]
    seen = [len(set(order[:end])) for end in range(1, 9)]
    assert [step["unique_seen"] for step in results["steps"]] == seen and results["last"] == 1

    model = jaxinc.load(tmp_path / "run/model")
    clip = jaxinc.predict(model, root / "test_data/blue")
    alone = jaxinc.predict(model, root / "test_data/blue/0002.png")
    assert {row.label for row in clip} == {"blue"}
    assert alone[0].score == pytest.approx(clip[2].score, abs=1e-5) and alone[0].score > 0.99


def test_the_tf_dataset_holds_what_a_render_stores(tmp_path, monkeypatch):
    root = tmp_path / "toys"
    shutil.unpack_archive(Path(jaxinc.__file__).parent / "demo/crib-sample.zip", root)
    names = sorted(path.name for path in (root / "train_data").iterdir())
    dataset = crib_dataset(root, "train", 12)
    rows = list(dataset.as_numpy_iterator())
    assert dataset.class_names == names and dataset.element_spec["image"].shape == (12, 12, 3)
    assert dataset.cardinality() == len(rows) == len(list(root.glob("train_data/*/*/0*.*")))
    for row in rows:
        clip, frame = root / "train_data" / row["clip"].decode(), row["frame"].decode()
        index = int(Path(frame).stem)
        assert names[row["label"]] == row["name"].decode() == clip.parent.name
        pose = json.loads((clip / "metadata.json").read_text())["obj_pose"][index]
        np.testing.assert_allclose(row["pose"], pose, atol=1e-6)
        x1, x2, y1, y2 = np.load(clip / "bboxes.npy")[index]
        box = x1, y1, x2 + 1, y2 + 1
        assert tuple(row["box"]) == box
        crop = PIL.Image.open(clip / frame).crop(box).resize((12, 12), PIL.Image.BILINEAR)
        np.testing.assert_allclose(row["image"].astype(int), crop, atol=1)
    examples = open_dataset(root).select("train")
    for key in "image", "negative":
        learned = decode([getattr(example, key) for example in examples], 12)
        np.testing.assert_array_equal(np.stack([row[key] for row in rows]), learned, strict=True)
    assert open_images(examples[0].image) == [examples[0].image]

    monkeypatch.chdir(tmp_path)
    (example,) = doctest.DocTestFinder().find(crib_dataset, globs={})
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_the_tf_dataset_keeps_labels_across_splits_and_marks_what_is_missing(tmp_path):
    root = toy.crib(tmp_path, ["red", "blue", "é"], 1)
    shutil.rmtree(root / "test_data/blue")
    (root / "test_data/red/metadata.json").write_text("{}")
    np.save(root / "test_data/é/bboxes.npy", [[0, 31, 0, 23]] * 4)  # no room for a negative
    dataset = crib_dataset(root, "test", 4)
    (batch,) = dataset.batch(99).as_numpy_iterator()
    assert dataset.class_names == ["blue", "red", "é"] and batch["name"][-1].decode() == "é"
    assert batch["label"].tolist() == [1] * 4 + [2] * 4
    assert batch["pose"].shape == (8, 3) and np.isnan(batch["pose"]).all()
    has_pixels = batch["negative"].any((1, 2, 3)).tolist()
    assert batch["has_negative"].tolist() == has_pixels == [True] * 4 + [False] * 4
    assert len(crib_dataset(root)) == 12 and len(crib_dataset(root / "test_data/red")) == 4


def test_the_tf_dataset_names_a_mistake(tmp_path):
    root = toy.crib(tmp_path / "crib", ["red"], 1)
    for arguments, message in [
        ((tmp_path / "absent",), "not CRIB data"),
        ((None,), "not CRIB data"),
        ((root, "tset"), "did you mean test"),
        ((root, 64), "split=64"),
        ((root, "test", 0), "size=0"),
        ((root, "test", 2.5), "size=2.5"),
    ]:
        with pytest.raises(UserError, match=message):
            crib_dataset(*arguments)
    for text, message in ("[", "is damaged"), ('{"obj_pose": [[1, 2, 3]]}', "for 4 frames"):
        (root / "test_data/red/metadata.json").write_text(text)
        with pytest.raises(UserError, match=message):
            crib_dataset(root, "test")


def test_the_packages_names_load_neither_jax_nor_tensorflow():
    script = (
        "import sys; from jaxinc.data import *; crib_dataset, open_dataset, Example, BoxedImage; "
        "assert not {'jax', 'tensorflow'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_account_has_the_frames_and_any_image_in_no_clip(tmp_path):
    root = toy.crib(tmp_path, ["red"])
    frames = list(root.rglob("*.png"))
    (root / "preview.png").write_bytes(frames[0].read_bytes())
    account = open_dataset(root).account.to_json()
    assert account["images"] == len(frames)
    assert [row["example"] for row in account["left_out"]] == [str(root / "preview.png")]
