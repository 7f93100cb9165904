"""onnxruntime against `predict`. Trained detectors are exported in test_detect.py."""

from dataclasses import replace

import deployed
import numpy as np
import onnx
import PIL.ExifTags
import PIL.Image
import pytest
import toy

import jaxinc
from jaxinc.classify.classifiers import NearestMean
from jaxinc.classify.model import Model
from jaxinc.classify.network import initial_network
from jaxinc.classify.settings import Settings
from jaxinc.data.images import ArrayImage
from jaxinc.nn.resnet import ARCHITECTURES, Architecture
from jaxinc.nn.vit import TRANSFORMERS, Transformer

NAMES = ["007", "é <b>", "red"]


@pytest.mark.parametrize(
    ("method", "settings"),
    [("ridge", {}), ("icarl-nd", {"normalize": "mean-image"}), ("lwf", {}), ("e2eil-nd", {})],
)
def test_each_kind_of_classifier_scores_as_it_does_here(method, settings, tmp_path):
    model = toy.taught(method, toy.examples(NAMES[:2]), toy.examples(NAMES[2:]), **settings)
    session, facts = deployed.exported(model, tmp_path)
    images, _ = toy.arrays(NAMES, 3, seed=4)
    labels, scores = session.run(None, {"images": images})
    assert facts["classes"] == NAMES
    assert facts["preprocessing"]["within_the_graph"]["stretched_to"] == [8, 8]
    assert [NAMES[i] for i in labels] == [row.label for row in jaxinc.predict(model, images)]
    features = np.concatenate([*model.feature_batches([ArrayImage(i, "") for i in images])])
    expected = model.classifier.scores(model.classifier.logits(features))
    np.testing.assert_allclose(scores, expected, atol=2e-5)


def test_exemplars_never_travel(tmp_path):
    model = toy.taught("icarl-nd", toy.examples(NAMES))
    jaxinc.export(model, tmp_path / "with.onnx")
    jaxinc.export(replace(model, memory={}, seen={}), tmp_path / "without.onnx")
    assert model.memory
    assert (tmp_path / "with.onnx").read_bytes() == (tmp_path / "without.onnx").read_bytes()


@pytest.mark.parametrize(
    "name, table, design",
    [
        ("squeezed-bottlenecks", ARCHITECTURES, Architecture((2, 1), 16, True, True)),
        ("small-input", ARCHITECTURES, Architecture((1, 2), 8, small_input=True)),
        ("transformer", TRANSFORMERS, Transformer(3, 48, 2, patch=6, grid=7, taps=(1, 3))),
    ],
)
def test_other_blocks_and_any_size_of_image(name, table, design, tmp_path, monkeypatch):
    monkeypatch.setitem(table, name, design)
    settings, rng = (
        Settings(backbone=name, pretrained=False, image_size=24),
        np.random.default_rng(0),
    )
    network = initial_network(settings)
    params, stats = (
        {key: a + rng.uniform(0, 0.3, a.shape).astype("f") * (a.ndim == 1) for key, a in t.items()}
        for t in network[:2]
    )
    # Larger queries and keys make the attention far from uniform.
    params |= {key: 10 * a for key, a in params.items() if key.endswith("qkv.weight")}
    means = NearestMean(rng.normal(size=(3, design.features)) + 0.5)
    model = Model("ncm", settings, network._replace(params=params, stats=stats), NAMES, means)
    session, _ = deployed.exported(model, tmp_path)
    for height, width in [(1, 1), (12, 12), (24, 24), *rng.integers(2, 200, (8, 2))]:
        image = rng.integers(256, size=(height, width, 3), dtype=np.uint8)
        (label,), (scores,) = session.run(None, {"images": image[None]})
        (ours,) = jaxinc.predict(model, [image])
        near = 1e-5 if height == width == 24 else 2e-3  # resizing may round a pixel the other way
        assert (NAMES[label], scores[label]) == (ours.label, pytest.approx(ours.score, abs=near))


def test_photos_get_the_labels_that_predict_gives(real_data, cli):
    photos = sorted((real_data / "imagenet_samples").glob("*.JPEG"))[:24]
    names = [photo.stem for photo in photos[:12]]
    jaxinc.learn("m", (photos[:12], names), settings={"image_size": 64, "random_features": 512})
    cli("export", "m", "--out", "m.onnx")
    ours = [line.split("\t") for line in cli("predict", "m", *photos).splitlines()]
    theirs = [line.split("\t") for line in deployed.example("deploy", "m.onnx", *photos)]
    assert [row[:2] for row in theirs] == [row[:2] for row in ours]
    assert len({row[1] for row in ours}) == 12
    np.testing.assert_allclose(*([float(row[2]) for row in t] for t in (ours, theirs)), atol=0.002)


def test_the_example_reads_files_as_predict_does(cli):
    cli("learn", "m", toy.folder("data", NAMES), *toy.ARGUMENTS)
    cli("export", "m", "--out", "m.onnx")
    rng, turned = np.random.default_rng(0), PIL.Image.Exif()
    turned[PIL.ExifTags.Base.Orientation] = 6
    picture = PIL.Image.fromarray(rng.integers(256, size=(8, 8, 4), dtype=np.uint8))
    picture.save("clear.png")
    picture.convert("RGB").save("turned.jpg", exif=turned)
    picture.convert("CMYK").save("print.jpg")
    picture.convert("RGB").convert("P").save("palette.gif")
    for name in "deep.png", "deep.pgm":
        PIL.Image.fromarray(rng.integers(2**16, size=(8, 8), dtype=np.uint16)).save(name)
    PIL.Image.fromarray(rng.random((8, 8), np.float32)).save("floats.tif")
    files = ["clear.png", "turned.jpg", "print.jpg", "palette.gif", "deep.png", "deep.pgm"]
    files += ["floats.tif"]
    lines = cli("predict", "m", *files).splitlines()
    assert deployed.example("deploy", "m.onnx", *files) == lines
    assert len({line.split("\t")[2] for line in lines}) > 3


def test_only_an_earlier_export_is_replaced(cli):
    cli("learn", "m", toy.folder("data", NAMES), *toy.ARGUMENTS)
    cli("export", "m", "--out", "new/m.onnx")
    cli("forget", "m", "red")
    cli("export", "m", "--out", "new/m.onnx")
    (theirs := onnx.load("new/m.onnx")).producer_name = "pytorch"
    assert theirs.graph.output[1].type.tensor_type.shape.dim[1].dim_value == 2
    onnx.save(theirs, "theirs.onnx")
    before = toy.contents(".")
    for arguments, message in [
        (("--out", "theirs.onnx"), "theirs.onnx exists"),
        (("--out", "data"), "data exists"),
        (("--out", "x.onnx", "--task", "a"), "--task is for detection"),
        (("--out", "x.onnx", "--min-score", "0.5"), "--min-score is for detection"),
    ]:
        assert message in cli("export", "m", *arguments, code=2)
    assert toy.contents(".") == before
