"""onnxruntime against `predict`.

Trained detectors are exported in test_detect.py, and models of format 1 in test_formats.py.
"""

import subprocess
import sys
from collections import Counter
from dataclasses import replace

import deployed
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import PIL.ExifTags
import PIL.Image
import pytest
import shapes
import toy
from flax import nnx
from marks import slow

import jaxinc
from jaxinc.classify.classifiers import BiasedSoftmaxHead, NearestMean, SigmoidHead, SoftmaxHead
from jaxinc.classify.network import MeanImage
from jaxinc.classify.problem import CLASSIFICATION
from jaxinc.detect.problem import DETECTION
from jaxinc.detect.task import Task
from jaxinc.nn import Backbone, get_arrays
from jaxinc.nn.resnet import RESNETS, ResNetConfig
from jaxinc.nn.vit import VITS, ViTConfig
from jaxinc.utils import plugins

NAMES = ["007", "é <b>", "red"]


class FlaxLayers(Backbone):
    """A user's backbone, with each of Flax's common layers."""

    mean, std = (0.4, 0.5, 0.6), (0.3, 0.2, 0.25)

    def __init__(self, *, rngs):
        self.stem = nnx.Conv(3, 8, (3, 3), 2, rngs=rngs)
        self.batch_norm = nnx.BatchNorm(8, rngs=rngs)
        self.depthwise = nnx.Conv(8, 8, (3, 3), feature_group_count=8, kernel_dilation=2, rngs=rngs)
        self.grouped = nnx.Conv(16, 8, (3, 3), 2, padding="VALID", feature_group_count=2, rngs=rngs)
        self.group_norm = nnx.GroupNorm(8, 2, rngs=rngs)
        self.layer_norm = nnx.LayerNorm(8, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(2, 8, decode=False, rngs=rngs)
        self.linear = nnx.Linear(8, 8, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def feature_maps(self, images):
        x = nnx.silu(self.depthwise(nnx.relu(self.batch_norm(self.stem(images)))))
        pools = [pool(x, (3, 3), (2, 2), "SAME") for pool in (nnx.max_pool, nnx.avg_pool)]
        x = jnp.pad(jnp.concatenate(pools, -1), ((0, 0), (1, 0), (0, 1), (0, 0)))
        x = nnx.gelu(self.group_norm(self.grouped(x)))
        tokens = self.layer_norm(x.reshape(x.shape[0], -1, 8))
        tokens += self.dropout(nnx.tanh(self.attention(tokens)))
        return {"last": x * nnx.sigmoid(self.linear(tokens)).reshape(x.shape)}


class Function(nnx.Module):
    def __init__(self, function):
        self.function = function

    def __call__(self, x):
        return self.function(x)


def perturbed(arrays, rng):
    """Biases and statistics that are far from 0 and 1, and attention that is far from uniform."""

    def change(name, array):
        if array.ndim == 1 and array.dtype == np.float32:
            return array + rng.uniform(0, 0.3, array.shape).astype("f")
        return 10 * array if name.endswith("qkv.weight") else array

    return {name: change(name, np.asarray(array)) for name, array in arrays.items()}


def untrained(problem, method, backbone, **settings):
    name = backbone if isinstance(backbone, str) else plugins.register(backbone)
    settings |= {"backbone": name, "pretrained": False}
    return problem.create(method, problem.find_method(method).make_settings(settings, {}))


def classifier_on(backbone, size=24):
    model, rng = (
        untrained(CLASSIFICATION, "ncm", backbone, image_size=size),
        np.random.default_rng(0),
    )
    network = replace(model.network, backbone=perturbed(model.network.backbone, rng))
    means = NearestMean(rng.normal(size=(3, network.head.shape[1])) + 0.5)
    return replace(model, network=network, classes=tuple(NAMES), classifier=means)


def detector_on(backbone):
    few = {"scale": 48, "anchors": [24], "test_proposals": 8, "detections": 6}
    model, rng = untrained(DETECTION, "finetune", backbone, **few), np.random.default_rng(0)
    module = model.network.build("float32")
    module.add_task("shapes", ["red", "blue"], rngs=nnx.Rngs(0))
    head = perturbed(get_arrays(module.heads[0]), rng)
    for name in "rpn.conv", "rpn.scores", "rpn.deltas", "scores", "deltas":
        head[f"{name}.weight"] = 10 * head[f"{name}.weight"]  # so that no two boxes tie
    return model.with_task(Task("shapes", model.settings, head, ("red", "blue")))


def assert_same_scores(model, images, folder):
    session, facts = deployed.exported(model, folder)
    labels, scores = session.run(None, {"images": images})
    assert [facts["classes"][i] for i in labels] == [p.label for p in jaxinc.predict(model, images)]
    expected = model.classifier.scores(model.classifier.logits(jaxinc.embed(model, images)))
    np.testing.assert_allclose(scores, expected, atol=2e-5)
    return session, facts


def operators_that_run(folder):
    """Those of the export in `folder`, once onnxruntime has fused what it can on any CPU."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "fused.onnx")
    onnxruntime.InferenceSession(folder / "model.onnx", options)
    return Counter(node.op_type for node in onnx.load(folder / "fused.onnx").graph.node)


@pytest.fixture(scope="module")
def ridge():
    return toy.taught("ridge", toy.examples(NAMES[:2]), toy.examples(NAMES[2:]))


@pytest.mark.parametrize("kind", ["ridge", "softmax", "biased-softmax", "sigmoid"])
def test_each_kind_of_classifier_scores_as_it_does_here(ridge, kind, tmp_path):
    weights = np.random.default_rng(0).normal(0, 0.3, (3, 16))
    heads = SoftmaxHead(weights), BiasedSoftmaxHead(weights, np.arange(3.0)), SigmoidHead(weights)
    (head,) = (one for one in (ridge.classifier, *heads) if one.kind == kind)
    images, _ = toy.arrays(NAMES, 3, seed=4)
    session, facts = assert_same_scores(replace(ridge, classifier=head), images, tmp_path)
    assert [(x.name, x.type, x.shape) for x in (*session.get_inputs(), *session.get_outputs())] == [
        ("images", "tensor(uint8)", ["n", "height", "width", 3]),
        ("labels", "tensor(int64)", ["n"]),
        ("scores", "tensor(float)", ["n", 3]),
    ]
    assert (facts["kind"], facts["method"], facts["classes"]) == ("classifier", "ridge", NAMES)
    steps = facts["preprocessing"]["within_the_graph"]
    assert (steps["stretched_to"], steps["scale"]) == ([8, 8], [58.395, 57.12, 57.375])


def test_a_mean_image_is_subtracted_within_the_file(ridge, tmp_path):
    mean = MeanImage(np.random.default_rng(0).uniform(0, 255, (8, 8, 3)).astype("f"), np.int32(9))
    model = replace(ridge, network=replace(ridge.network, mean_image=mean))
    _, facts = assert_same_scores(model, toy.arrays(NAMES, 3, seed=4)[0], tmp_path)
    assert facts["preprocessing"]["within_the_graph"]["mean"] == "the mean image"


def test_exemplars_never_travel(ridge, tmp_path):
    memory = {name: [example.image for example in toy.examples([name])] for name in NAMES}
    jaxinc.export(ridge.with_memory(memory), tmp_path / "with.onnx")
    jaxinc.export(replace(ridge, seen={}), tmp_path / "without.onnx")
    assert ridge.seen and not ridge.memory
    assert (tmp_path / "with.onnx").read_bytes() == (tmp_path / "without.onnx").read_bytes()


def test_the_file_is_float32_whatever_the_precision(ridge, tmp_path):
    half = replace(ridge, settings=ridge.settings.model_copy(update={"precision": "bfloat16"}))
    jaxinc.export(half, tmp_path / "half.onnx")
    jaxinc.export(ridge, tmp_path / "full.onnx")
    assert (tmp_path / "half.onnx").read_bytes() == (tmp_path / "full.onnx").read_bytes()


@pytest.mark.parametrize(
    ("table", "config", "fused"),
    [
        # What remains beside the convolutions is resizing, the gates, the shortcuts and the head.
        (RESNETS, ResNetConfig((2, 1), 16, True, True), {"Transpose": 1, "Mul": 4, "Sub": 0}),
        pytest.param(
            RESNETS,
            ResNetConfig((1, 2), 8, small_input=True),
            {"Transpose": 1, "Mul": 1},
            marks=pytest.mark.slow,
        ),
        (
            VITS,
            ViTConfig(3, 48, 2, patch=6, grid=7, layer_scale=True, pooled_blocks=(1, 3)),
            {"LayerNormalization": 9, "Softmax": 3, "BiasGelu": 3, "Exp": 0},
        ),
    ],
    ids=["squeezed-bottlenecks", "small-input", "transformer"],
)
def test_other_blocks_and_any_size_of_image(table, config, fused, tmp_path, monkeypatch):
    monkeypatch.setitem(table, "other", config)
    model, rng = classifier_on("other"), np.random.default_rng(0)
    session, _ = deployed.exported(model, tmp_path)
    for height, width in [(1, 1), (12, 12), (24, 24), *rng.integers(2, 200, (8, 2))]:
        image = rng.integers(256, size=(height, width, 3), dtype=np.uint8)
        (label,), (scores,) = session.run(None, {"images": image[None]})
        (ours,) = jaxinc.predict(model, [image])
        near = 1e-5 if height == width == 24 else 2e-3  # resizing may round a pixel the other way
        assert (NAMES[label], scores[label]) == (ours.label, pytest.approx(ours.score, abs=near))
    operators = operators_that_run(tmp_path)
    assert {name: operators[name] for name in fused} == fused


def test_a_users_flax_layers_need_no_onnx_code(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(3, 24, 24, 3), dtype=np.uint8)
    _, facts = assert_same_scores(classifier_on(FlaxLayers), images, tmp_path)
    assert facts["preprocessing"]["within_the_graph"]["mean"] == [102, 127.5, 153]


def flattening(*, rngs):
    return Function(lambda x: nnx.avg_pool(x, (4, 4), (4, 4)).reshape(len(x), -1))


def test_a_backbone_may_take_the_length_of_its_batch(tmp_path):
    assert_same_scores(classifier_on(flattening, 8), toy.arrays(NAMES, 1)[0], tmp_path)


def sorting(*, rngs):
    return Function(lambda x: jnp.sort(x, -1))


def upsampling(*, rngs):
    return nnx.ConvTranspose(3, 3, (2, 2), (2, 2), rngs=rngs)


def rigid(*, rngs):
    return Function(lambda x: x[:, ::8, ::8] * np.ones((1, int(x.shape[1]) // 8, 1, 1), "f"))


@pytest.mark.parametrize(
    ("make", "backbone", "message"),
    [
        (classifier_on, sorting, "uses JAX's sort, which"),
        (classifier_on, upsampling, "conv_general_dilated with a dilated input"),
        pytest.param(detector_on, rigid, "traced for images of any size", marks=pytest.mark.slow),
    ],
)
def test_what_cannot_be_exported_is_named_in_one_line(make, backbone, message, tmp_path):
    with pytest.raises(jaxinc.UserError, match=message) as caught:
        jaxinc.export(make(backbone), tmp_path / "m.onnx")
    assert "\n" not in str(caught.value)
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def detector():
    return detector_on("tiny-c4")


def test_a_detectors_file_is_as_the_manual_says(detector, tmp_path):
    session, facts = deployed.exported(detector, tmp_path)
    assert [(x.name, x.type, x.shape) for x in (*session.get_inputs(), *session.get_outputs())] == [
        ("image", "tensor(uint8)", ["height", "width", 3]),
        ("boxes", "tensor(float)", ["found", 4]),
        ("scores", "tensor(float)", ["found"]),
        ("labels", "tensor(int64)", ["found"]),
        ("tasks", "tensor(int64)", ["found"]),
    ]
    assert facts.pop("preprocessing")["within_the_graph"]["short_side"] == {"shapes": 48}
    assert facts == {
        "kind": "detector",
        "method": "finetune",
        "classes": ["red", "blue"],
        "tasks": ["shapes"],
        "min_score": 0.3,
    }
    assert [one.version for one in onnx.load(tmp_path / "model.onnx").opset_import] == [18]


def test_a_detector_with_no_proposal_finds_nothing(detector, tmp_path):
    (task,) = detector.tasks
    off_the_image = np.tile(np.float32([1e3, 1e3, 0, 0]), 3)
    blind = replace(task, head=task.head | {"rpn.deltas.bias": off_the_image})
    session, _ = deployed.exported(detector.with_task(blind), tmp_path, min_score=0)
    found = session.run(None, {"image": toy.pictures("red", 1)[0]})
    assert [column.shape for column in found] == [(0, 4), (0,), (0,), (0,)]


@pytest.mark.slow
def test_tasks_that_share_classes_keep_their_own_scales_and_thresholds(detector, tmp_path):
    (task,), (images, _) = detector.tasks, shapes.scenes(["red", "yellow"], 2, seed=5)
    lenient, strict = (
        replace(task, name=name, settings=task.settings.model_copy(update=changes))
        for name, changes in (("lenient", {"nms": 0.8}), ("strict", {"nms": 0.1, "scale": 96}))
    )
    twins = replace(detector, tasks=(lenient, strict))
    assert deployed.assert_same_boxes(twins, images, tmp_path, min_score=1) == 0
    assert 0 < deployed.assert_same_boxes(twins, images, tmp_path, min_score=0) < 2 * 2 * 6
    jaxinc.export(twins, tmp_path / "one.onnx", task="strict")
    sizes = [(tmp_path / name).stat().st_size for name in ("model.onnx", "one.onnx")]
    assert sizes[0] < 1.3 * sizes[1]  # equal weights are stored once


@pytest.mark.parametrize("backbone", slow(FlaxLayers, "tiny-vit"))
def test_a_detector_on_another_backbone_finds_the_same_boxes(backbone, tmp_path):
    images = [np.tile(image, (1, 2, 1))[:48, :55] for image in shapes.scenes(["red"], 2)[0]]
    assert deployed.assert_same_boxes(detector_on(backbone), images, tmp_path, min_score=0) == 12


def test_the_example_backbone_is_exported_and_imported_only_when_named(tmp_path):
    model, data = tmp_path / "model", toy.folder(tmp_path / "data", ["blue", "red"])
    lines = deployed.example("own_backbone", model, data, tmp_path / "first.onnx")
    assert lines == [f"{tmp_path / 'first.onnx'} knows blue, red"]
    files = sorted(data.glob("*/*.png"))
    rows = [
        line.split("\t") for line in deployed.example("deploy", tmp_path / "first.onnx", *files)
    ]
    assert [label for _, label, _ in rows] == [file.parent.name for file in files]

    def export(*options):
        command = "-c", "from jaxinc.cli import main; main()", "export", model, *options
        arguments = sys.executable, "-B", *command, "--out", tmp_path / "second.onnx"
        return subprocess.run(arguments, cwd=deployed.EXAMPLES, capture_output=True, text=True)

    refused = export()
    assert refused.returncode == 2 and "pass --backbone own_backbone:SmallNet" in refused.stderr
    assert not (tmp_path / "second.onnx").exists()
    assert export("--backbone", "own_backbone:SmallNet").returncode == 0
    assert (tmp_path / "second.onnx").read_bytes() == (tmp_path / "first.onnx").read_bytes()


@pytest.mark.slow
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
    cli("learn", "m", toy.folder("data", NAMES), *toy.arguments())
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
    cli("learn", "m", toy.folder("data", NAMES), *toy.arguments())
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
