"""Every parameter's gradient against PyTorch's, through the training step and XLA's default flags.

Each batch has three images on two devices, so one row is padding. The fixtures hold a fingerprint
of each gradient, as `seeded.fingerprint` describes.
"""

from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from fixtures import seeded
from flax import nnx

from jaxinc import classify, detect
from jaxinc.nn import ARCHITECTURES, get_arrays, with_arrays
from jaxinc.nn.resnet import ResNetConfig
from jaxinc.nn.vit import ViTConfig
from jaxinc.train import make_train_step, shard

pytestmark = pytest.mark.numerics

FIXTURES = Path(__file__).parent / "fixtures"
TIMM, TORCHVISION = (dict(np.load(FIXTURES / f"{name}.npz")) for name in ("timm", "torchvision"))
KEEP_GRADIENTS = optax.sgd(0, momentum=0)
TERMS = "rpn_class", "rpn_box", "head_class", "head_box", "distillation"


def torch_axes(name, dimensions):
    if name == "head.weights" or dimensions in (1, 3):
        return tuple(range(dimensions))
    return (3, 2, 0, 1) if dimensions == 4 else (1, 0)


def seeded_array(name, shape, weight):
    axes = torch_axes(name, len(shape))
    return weight(name, [shape[axis] for axis in axes]).transpose(np.argsort(axes))


def assert_fingerprints(arrays, names, recorded, tolerance):
    """Each array is held to its own norm, so a small one cannot hide behind the large."""
    assert sorted(arrays) == sorted(names)
    errors = {}
    for name, want in zip(names.tolist(), recorded, strict=True):
        array = np.asarray(arrays[name]).transpose(torch_axes(name, arrays[name].ndim))
        errors[name] = float(abs(seeded.fingerprint(name, array) - want).max() / (want[0] or 1))
    assert {name: error for name, error in errors.items() if not error < tolerance} == {}


def classification_loss(model, batch):
    outputs = classify.losses.Outputs.from_labels(model(batch["pixels"]), batch["labels"])
    return {"loss": classify.losses.softmax_loss(outputs)}


@pytest.mark.parametrize(
    ("name", "config", "sides", "tolerance"),
    [
        # Among so many ReLUs, rounding may put one on the other side of zero.
        ("resnet18", ARCHITECTURES["resnet18"], (67, 90), 3e-2),
        ("se-bottleneck", ResNetConfig((1, 1), 8, True, squeeze_excite=True), (67, 90), 1e-2),
        ("vit", ViTConfig(2, 16, 2, patch=4, grid=3, layer_scale=True), (8, 20), 1e-4),
    ],
    ids=["resnet18", "se-bottleneck", "vit"],
)
def test_a_classifier_trains_as_timms_whatever_the_padding_holds(name, config, sides, tolerance):
    def build():
        rngs = nnx.Rngs(0)
        return classify.ImageClassifier(config.build(rngs), seeded.CLASSES, rngs=rngs)

    blank = nnx.eval_shape(build)
    arrays = {
        path: seeded_array(path.removeprefix("backbone."), array.shape, seeded.weight)
        for path, array in get_arrays(blank).items()
    }
    model = with_arrays(blank, arrays)
    batch = shard({"pixels": np.float32(seeded.pixels(*sides)), "labels": seeded.LABELS}, 3)
    assert batch.valid.tolist() == [[True, True], [True, False]]
    batch.rows["pixels"][1, 1] = 1e3 * batch.rows["pixels"][0, 0]

    step = make_train_step(model, classification_loss, KEEP_GRADIENTS)
    state, losses = step(step.init(model), batch)
    assert float(losses["loss"]) == pytest.approx(TIMM[f"training/{name}/loss"], rel=1e-4)
    found = optax.tree.get(state.optimizer, "trace") | state.buffers  # and BatchNorm's statistics
    found = {path.removeprefix("backbone."): array for path, array in found.items()}
    recorded = (TIMM[f"training/{name}/{key}"] for key in ("names", "fingerprints"))
    assert_fingerprints(found, *recorded, tolerance)


def detection_losses(model, batch, context):
    """Faster R-CNN's losses and AFD, each times a weight, so that one program gives each alone."""
    teacher, weights = context
    settings = detect.StepSettings(proposals=seeded.PROPOSALS)
    student = model.outputs(batch.pixels, batch.sizes, settings=settings)
    before = with_arrays(model, teacher).outputs(batch.pixels, batch.sizes).map
    afd = detect.losses.afd_loss(
        student.map, before, student.top_down(batch.targets), student.cells
    )
    afd *= detect.losses.distillation_weight(before, student.cells)
    terms = student.losses(batch) | {"distillation": afd}
    return {name: weights[name] * term for name, term in terms.items()}


@pytest.fixture(scope="module")
def detector():
    def build():
        rngs, tasks = nnx.Rngs(0), {"task": list(map(str, range(seeded.BOX_CLASSES)))}
        backbone = ResNetConfig((1, 1, 1, 1), width=8).build(rngs)
        return detect.FasterRCNN(backbone, tasks, anchors=seeded.ANCHORS, rngs=rngs)

    blank = nnx.eval_shape(build)
    arrays = {
        k: seeded_array(k, v.shape, seeded.detector_weight) for k, v in get_arrays(blank).items()
    }
    return with_arrays(blank, arrays)


@pytest.mark.parametrize("term", TERMS)
def test_each_of_a_detectors_losses_has_torchvisions_gradients(detector, term):
    teacher = {
        path: seeded_array(f"teacher.{path}", array.shape, seeded.weight)
        for path, array in get_arrays(detector, nnx.Param).items()
        if path.startswith("backbone.")
    }
    spare = (0, 0), (0, 30)
    unlabelled = np.tile(np.arange(1 + seeded.BOX_CLASSES) == 0, (3, 1))
    targets = detect.Targets(
        np.pad(seeded.BOXES, (*spare, (0, 0))), np.pad(seeded.SLOTS, spare), unlabelled
    )
    sizes, keys = np.float32([[80, 64]] * 3), np.arange(6, dtype=np.uint32).reshape(3, 2)
    batch = detect.Batch(seeded.pixels(64, 80), sizes, targets, keys)

    assert jax.device_count() == 2
    step = make_train_step(detector, detection_losses, KEEP_GRADIENTS)
    weights = {name: np.float32(name == term) for name in TERMS}
    state, losses = step(step.init(detector), batch, (teacher, weights))
    assert float(losses[term]) == pytest.approx(TORCHVISION[f"detector/{term}/loss"], rel=1e-4)
    recorded = TORCHVISION["detector/names"], TORCHVISION[f"detector/{term}/fingerprints"]
    assert_fingerprints(optax.tree.get(state.optimizer, "trace"), *recorded, 1e-3)
