"""Pretrained ResNet-18 on photographs. These run when JAXINC_TEST_DATA names the data's folder."""

import csv
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import jaxinc
from jaxinc.classify.network import Network
from jaxinc.classify.settings import Settings
from jaxinc.data.images import FileImage
from jaxinc.nn.resnet import RESNETS
from jaxinc.nn.weights import weights_file

SMALL = {"image_size": 64, "random_features": 2048}


@pytest.mark.slow
def test_top_1_on_imagenet_photos(real_data):
    folder = real_data / "imagenet_samples"
    rows = list(csv.DictReader((folder / "labels.csv").read_text().splitlines()))
    images = [FileImage(folder / row["file"]) for row in rows]
    features = Network.create(Settings()).features(images, Settings())
    head = load_file(weights_file(RESNETS["resnet18"].default_weights))
    predicted = (features @ head["fc.weight"].T + head["fc.bias"]).argmax(1)
    accuracy = np.mean(predicted == [int(row["class_index"]) for row in rows])
    print(f"top-1: {accuracy:.3f}")
    assert len(rows) == 55 and accuracy >= 0.7  # its published top-1 is 0.698


@pytest.mark.slow
def test_counts_are_those_of_the_datas_readme(real_data):
    facts = jaxinc.inspect(real_data / "cifar20")
    assert facts["splits"] == {"test": 2000, "train": 10000}
    assert list(facts["classes"].values()) == [600] * 20


def copy(real_data, target, counts):
    for name, count in counts.items():
        (target / name).mkdir(parents=True)
        for path in sorted((real_data / "cifar20/train" / name).iterdir())[:count]:
            shutil.copyfile(path, target / name / path.name)
    return target


@pytest.mark.slow
def test_three_lessons_predict_as_one(real_data, tmp_path):
    lessons = [{"wolf": 40, "bed": 40}, {"orange": 40}, {"castle": 40, "spider": 40}]
    for counts in lessons:
        jaxinc.learn(tmp_path / "three", copy(real_data, tmp_path / "x", counts), settings=SMALL)
        shutil.rmtree(tmp_path / "x")
    everything = copy(real_data, tmp_path / "x", lessons[0] | lessons[1] | lessons[2])
    jaxinc.learn(tmp_path / "one", everything, settings=SMALL)
    three, one = (jaxinc.evaluate(tmp_path / m, real_data / "cifar20") for m in ("three", "one"))
    assert three == one and one.accuracy > 0.8


@pytest.mark.slow
def test_a_class_of_5_is_found_beside_one_of_500(real_data, tmp_path):
    data = copy(real_data, tmp_path / "data", {"bed": 5, "wolf": 500})
    jaxinc.learn(tmp_path / "model", data, settings=SMALL)
    per_class = jaxinc.evaluate(tmp_path / "model", real_data / "cifar20").per_class
    print(per_class)
    assert min(per_class.values()) > 0.7


@pytest.mark.slow
def test_icarl_keeps_what_lwf_forgets(real_data, tmp_path):
    settings = {"stream.classes": 3, "stream.images": 40, "batch_size": 40, "epochs": 3}
    icarl, lwf = (
        jaxinc.run(
            "small/cifar20", real_data / "cifar20", tmp_path / m, method=m, settings=settings
        )
        for m in ("icarl-nd", "lwf")
    )
    assert icarl["last"] > 0.65 and icarl["last"] > lwf["last"] + 0.15
