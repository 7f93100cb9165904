import subprocess
import sys

import numpy as np
import pytest
import toy

import jaxinc
from jaxinc.data.sources import open_dataset

tfds = pytest.importorskip("tensorflow_datasets")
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


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))


def test_a_data_set_is_prepared_and_read_exactly(capsys):
    examples = open_dataset("tfds:toy_colours").select(None, "train")
    images, labels = toy.arrays(NAMES)
    want = sorted(zip(labels, map(np.ndarray.tobytes, images), strict=True))
    assert sorted((e.label, e.image.pixels(8).tobytes()) for e in examples) == want
    assert not capsys.readouterr().out


def test_a_run_learns_it_and_resumes(tmp_path, preset):
    results = jaxinc.run(preset, "tfds:toy_colours", tmp_path / "run")
    assert results["last"] == 1 and sorted(results["classes"]) == sorted(NAMES)
    assert jaxinc.run(preset, "tfds:toy_colours", tmp_path / "run") == results


def test_an_unknown_name_is_a_users_error():
    with pytest.raises(jaxinc.UserError, match="tfds:no_such_set"):
        open_dataset("tfds:no_such_set")


def test_nothing_else_imports_tensorflow():
    script = (
        "import sys, jaxinc.cli; assert 'jax' not in sys.modules; "
        "import jaxinc.api; assert 'tensorflow' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
