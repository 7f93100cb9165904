"""Every parameter's gradient against PyTorch's, under XLA's default flags.

In the training step, three images go to two devices, so one row is padding. The fixtures hold a
fingerprint of each gradient, as `seeded.fingerprint` describes.
"""

from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from fixtures import seeded
from flax import nnx
from marks import slow

from jaxinc import classify, detect
from jaxinc.nn import ARCHITECTURES, get_arrays, with_arrays
from jaxinc.nn.resnet import ResNetConfig
from jaxinc.nn.vit import ViTConfig
from jaxinc.train import make_train_step, shard

pytestmark = pytest.mark.numerics

FIXTURES = Path(__file__).parent / "fixtures"
TIMM, TORCHVISION = (dict(np.load(FIXTURES / f"{name}.npz")) for name in ("timm", "torchvision"))
KEEP_GRADIENTS = optax.sgd(0, momentum=0)
CLASSIFIERS = {
    "resnet18": ARCHITECTURES["resnet18"],
    "se-bottleneck": ResNetConfig((1, 1), width=8, bottleneck=True, squeeze_excite=True),
    "vit": ViTConfig(2, 16, 2, patch=4, grid=3, layer_scale=True),
}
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


def make_classifier(name):
    def build():
        rngs = nnx.Rngs(0)
        return classify.ImageClassifier(CLASSIFIERS[name].build(rngs), seeded.CLASSES, rngs=rngs)

    blank = nnx.eval_shape(build)
    arrays = {
        path: seeded_array(path.removeprefix("backbone."), array.shape, seeded.weight)
        for path, array in get_arrays(blank).items()
    }
    pixels = seeded.pixels(8, 20) if name == "vit" else seeded.pixels(67, 90)
    return with_arrays(blank, arrays), {"pixels": np.float32(pixels), "labels": seeded.LABELS}


def assert_trains_as_timms(name, loss, gradients, statistics):
    assert float(loss) == pytest.approx(TIMM[f"training/{name}/loss"], rel=1e-4)
    found = {k.removeprefix("backbone."): v for k, v in (gradients | statistics).items()}
    recorded = (TIMM[f"training/{name}/{key}"] for key in ("names", "fingerprints"))
    # Among ResNet-18's many ReLUs, another CPU's rounding may move one across zero.
    assert_fingerprints(found, *recorded, tolerance=3e-2 if name == "resnet18" else 1e-3)


@pytest.mark.parametrize("name", [*slow("resnet18"), "se-bottleneck", "vit"])
def test_a_classifier_trains_as_timms_whatever_the_padding_holds(name):
    model, rows = make_classifier(name)
    batch = shard(rows, 3)
    assert batch.valid.tolist() == [[True, True], [True, False]]
    batch.rows["pixels"][1, 1] = 1e3 * batch.rows["pixels"][0, 0]
    step = make_train_step(model, classification_loss, KEEP_GRADIENTS)
    state, losses = step(step.init(model), batch)
    gradients = optax.tree.get(state.optimizer, "trace")
    assert_trains_as_timms(name, losses["loss"], gradients, state.buffers)


def test_a_classifier_trains_as_timms_in_a_loop_of_ones_own():
    """With no mask, XLA folds BatchNorm's count into its neighbours, and rounds copies apart."""
    model, batch = make_classifier("se-bottleneck")
    compute = nnx.value_and_grad(
        lambda model, batch: classification_loss(model, batch)["loss"].mean()
    )
    loss, state = nnx.jit(compute)(model, batch)
    gradients = {".".join(map(str, path)): grad[...] for path, grad in nnx.to_flat_state(state)}
    assert_trains_as_timms("se-bottleneck", loss, gradients, get_arrays(model, nnx.BatchStat))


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
