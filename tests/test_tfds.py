import importlib
import subprocess
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds
import toy

import jaxinc
from jaxinc.data.sources import open_dataset

NAMES = ["red", "blue", "green"]


class ToyColours(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(shape=(8, 8, 3)),
            "coarse_label": tfds.features.ClassLabel(names=["colour"]),
            "label": tfds.features.ClassLabel(names=NAMES),
        }
        return self.dataset_info_from_configs(features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {name: self._generate_examples(*part) for name, part in toy.split(NAMES).items()}

    def _generate_examples(self, images, labels):
        for key, (image, label) in enumerate(zip(images, labels, strict=True)):
            yield key, {"image": image, "label": label, "coarse_label": 0}
        yield "withheld", {"image": images[0], "label": -1, "coarse_label": 0}


class ToyBoxes(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        objects = {
            "bbox": tfds.features.BBoxFeature(),
            "label": tfds.features.ClassLabel(names=NAMES),
            "pose": tfds.features.ClassLabel(names=["left"]),
            "is_difficult": np.bool_,
        }
        features = {"image": tfds.features.Image(), "objects": tfds.features.Sequence(objects)}
        return self.dataset_info_from_configs(features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(NAMES), "test": self._generate_examples([])}

    def _generate_examples(self, labels):
        box = tfds.features.BBox(ymin=0.25, xmin=0.5, ymax=0.75, xmax=1.0)
        objects = [{"bbox": box, "label": n, "pose": 0, "is_difficult": n == "red"} for n in labels]
        yield 0, {"image": np.zeros((8, 16, 3), np.uint8), "objects": objects}


def mock(monkeypatch, name, record):
    """Give a real builder of TFDS one record in place of its downloads."""
    builder = tfds.builder_cls(name)
    monkeypatch.setattr(builder, "_split_generators", lambda *_: {"train": iter([(0, record)])})
    monkeypatch.setattr(builder, "url_infos", {})


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))


def test_a_data_set_is_prepared_and_read_exactly(capsys):
    examples = open_dataset("tfds:toy_colours").select(None, "train")
    images, labels = toy.arrays(NAMES)
    want = sorted(zip(labels, map(np.ndarray.tobytes, images), strict=True))
    assert sorted((e.label, e.image.pixels(8).tobytes()) for e in examples) == want
    assert not capsys.readouterr().out


def test_boxes_are_read_in_pixels_and_a_split_that_withholds_them_is_passed_over():
    dataset = open_dataset("tfds:toy_boxes")
    (boxed,) = dataset.select(None, "test", "train")
    assert boxed.boxes.tolist() == [[8, 2, 16, 6]] * 3 and boxed.objects == NAMES[1:]


def test_kitti_has_its_classes_under_type_and_counts_from_the_bottom(monkeypatch):
    box = tfds.features.BBox(ymin=0.5, xmin=0.25, ymax=0.875, xmax=0.5)
    car = {"type": "Van", "bbox": box, "occluded": 1, "truncated": 0, "alpha": 0, "rotation_y": 0}
    car |= {"dimensions": [1, 1, 1], "location": [1, 1, 1]}
    image = np.zeros((8, 16, 3), np.uint8)
    mock(monkeypatch, "kitti", {"image": image, "image/file_name": "0.png", "objects": [car]})
    (boxed,) = open_dataset("tfds:kitti").select(None, "train")
    assert boxed.objects == ["Van"] and boxed.boxes.tolist() == [[4, 1, 8, 4]]


def test_stanford_dogs_has_boxes_without_classes_and_is_read_as_labels(monkeypatch):
    record = {"image": np.zeros((8, 8, 3), np.uint8), "image/filename": "0.jpg", "label": 7}
    mock(
        monkeypatch,
        "stanford_dogs",
        record | {"objects": [{"bbox": tfds.features.BBox(0.0, 0.0, 1.0, 1.0)}]},
    )
    dataset = open_dataset("tfds:stanford_dogs")
    assert [example.label for example in dataset.select(None, "train")] == ["7"]
    assert dataset.account.to_json()["images"] == 1


def test_the_classes_are_the_label_names_and_need_no_record(monkeypatch):
    monkeypatch.setattr(ToyBoxes, "as_dataset", None)
    assert open_dataset("tfds:toy_boxes").classes == ("blue", "green", "red")


def test_a_run_learns_it_and_resumes(tmp_path, preset):
    results = jaxinc.run(preset, "tfds:toy_colours", tmp_path / "run")
    assert results["last"] == 1 and sorted(results["classes"]) == sorted(NAMES)
    assert jaxinc.run(preset, "tfds:toy_colours", tmp_path / "run") == results


def test_the_crib_builder_holds_each_frames_patches(tmp_path):
    from jaxinc.data.crib_tfds import Crib

    root = toy.crib(tmp_path / "crib", NAMES)
    builder = tfds.builder("crib", source=root, size=8)
    builder.download_and_prepare()
    rows = list(builder.as_dataset("train").as_numpy_iterator())
    examples = open_dataset(root).select("train")
    assert len(rows) == 24 and builder.info.splits["test"].num_examples == 12
    for row, example in zip(rows, examples, strict=True):
        assert builder.info.features["label"].int2str(row["label"]) == example.label
        assert example.image.name.endswith(f"{row['clip'].decode()}/{row['frame'].decode()}")
        np.testing.assert_array_equal(row["image"], example.image.pixels(8))
        np.testing.assert_array_equal(row["negative"], example.negative.pixels(8))

    assert len(open_dataset(f"tfds:crib/source={root},size=8").select("test")) == 12
    toy.clip(root / "train_data/red/2", "red", 7)
    assert not Crib(source=root, size=8).is_prepared()


def test_tensorflow_is_told_to_leave_the_gpu_alone(monkeypatch):
    import tensorflow as tf

    calls = []
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda *given: calls.append(given))
    for name in "tensorflow_cpu", "patch_pipeline":
        monkeypatch.delitem(sys.modules, f"jaxinc.data.{name}", raising=False)
    importlib.import_module("jaxinc.data.patch_pipeline")
    assert calls == [([], "GPU")]


def test_an_unknown_name_is_a_users_error():
    with pytest.raises(jaxinc.UserError, match="tfds:no_such_set"):
        open_dataset("tfds:no_such_set")


def test_nothing_else_imports_tensorflow():
    script = (
        "import sys, jaxinc.cli; assert 'jax' not in sys.modules; "
        "jaxinc.learn, jaxinc.run, jaxinc.predict; assert 'tensorflow' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
