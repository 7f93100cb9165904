"""`FasterRCNN` as a plain Flax module, and detectors on other backbones."""

import detectors
import jax
import numpy as np
import optax
import pytest
import shapes
from detectors import TERMS, WARM
from flax import nnx

import jaxinc
from jaxinc import UserError
from jaxinc.detect import FasterRCNN, Limits, StepSettings, make_batch
from jaxinc.nn.state import get_arrays

same = np.testing.assert_array_equal


class Patches(nnx.Module):
    """A user's backbone of Flax's own layers, with a stride of 8 and 12 channels."""

    def __init__(self, *, rngs):
        self.conv = nnx.Conv(3, 12, (8, 8), strides=8, rngs=rngs)
        self.norm = nnx.BatchNorm(12, rngs=rngs)
        self.dropout = nnx.Dropout(0.05, rngs=rngs)

    def __call__(self, images):
        return self.dropout(nnx.relu(self.norm(self.conv(images))))


def detector(backbone="tiny-c4", **tasks):
    return FasterRCNN(backbone, tasks, anchors=[24], pretrained=False, rngs=nnx.Rngs(0))


def arrays(module, *selection):
    return jax.device_get(get_arrays(module, *selection))


@pytest.mark.slow
def test_it_trains_under_nnx_jit_grad_and_optimizer():
    model = detector(Patches, other=["car"], warm=WARM)
    batch = make_batch(jaxinc.open_dataset(shapes.scenes(WARM, 2)).select(None), WARM, 64)
    optimizer = nnx.Optimizer(model, optax.adam(0.01), wrt=nnx.Param)
    before, params = arrays(model), arrays(model, nnx.Param)

    @nnx.jit
    def step(model, optimizer, batch):
        def loss(model):
            settings = StepSettings(proposals=8, rois=16)
            terms = model.outputs(batch.pixels, batch.sizes, "warm", settings).losses(batch)
            return sum(terms.values()).mean(), terms

        grads, terms = nnx.grad(loss, has_aux=True)(model)
        optimizer.update(model, grads)
        return terms

    first, *_, last = (step(model, optimizer, batch) for _ in range(30))
    assert {name: term.shape for name, term in first.items()} == dict.fromkeys(TERMS, (2,))
    assert sum(last.values()).mean() < sum(first.values()).mean()
    assert all(last[name].mean() < first[name].mean() / 2 for name in ("rpn_class", "head_class"))
    moved = {name for name, array in arrays(model).items() if (array != before[name]).any()}
    wanted = {name for name in params if not name.startswith("heads.0")}
    assert moved == wanted | {"backbone.network.dropout.rngs.count"}
    assert not any(".norm." in name for name in params)


def test_a_resnets_stem_first_stage_and_batch_norm_do_not_train():
    model = detector(warm=WARM)
    names = arrays(model, nnx.Param)
    assert {name.split(".")[1] for name in names if "backbone" in name} == {"layer2", "layer3"}
    assert not any(".bn" in name or "downsample.1" in name for name in names)
    jax.tree.map(same, arrays(model.heads[0].roi_layers), arrays(model.backbone.layer4))


def test_tasks_and_classes_come_and_go():
    model, rngs = detector(Patches, pets=["cat", "dog"]), nnx.Rngs(1)
    pets = arrays(model.heads[0])
    model.add_task("cars", ["car"], rngs=rngs)
    jax.tree.map(same, arrays(model.heads[1].rpn), arrays(model.heads[0].rpn))
    assert model.heads[1].rpn.conv.weight is not model.heads[0].rpn.conv.weight

    model.add_classes(["hen", "owl"], "pets", rngs=rngs)
    grown = arrays(model.heads[0])
    same(grown["scores.weight"][:, :3], pets["scores.weight"])
    model.remove_class("dog", "pets")
    model.rename_class("cat", "lynx", "pets")
    model.rename_task("pets", "wild")
    model.add_classes(["bus"], rngs=rngs)
    assert model.tasks == {"wild": ("lynx", "hen", "owl"), "cars": ("car", "bus")}
    wild = arrays(model.heads[0])
    same(wild["scores.weight"], grown["scores.weight"][:, [0, 1, 3, 4]])
    same(wild["deltas.weight"], np.delete(grown["deltas.weight"], range(8, 12), 1))

    for change, message in [
        (lambda: model.add_task("cars", ["van"], rngs=rngs), "'cars' is taken"),
        (lambda: model.add_task("vans", "van", rngs=rngs), "pass a list"),
        (lambda: model.add_classes("van", rngs=rngs), "pass a list"),
        (lambda: model.add_classes(["bus"], rngs=rngs), "'bus' is taken"),
        (lambda: model.rename_task("wild", "cars"), "'cars' is taken"),
        (lambda: model.rename_class("hen", "owl", "wild"), "'owl' is taken"),
        (lambda: model.remove_class("hen"), "no class hen"),
        (lambda: model.remove_task("wlid"), "did you mean wild"),
    ]:
        with pytest.raises(UserError, match=message):
            change()
    assert model.tasks == {"wild": ("lynx", "hen", "owl"), "cars": ("car", "bus")}

    cars = arrays(model.heads[1])
    model.remove_task("wild")
    jax.tree.map(same, arrays(model.heads[0]), cars)
    pixels, limits = np.zeros((2, 32, 48, 3), np.uint8), Limits(20, 10, 5)
    assert nnx.eval_shape(lambda model: model(pixels, limits=limits), model).boxes.shape == (
        2,
        5,
        4,
    )
    model.remove_task("cars")
    with pytest.raises(UserError, match="no task yet"):
        model(pixels)


@pytest.mark.parametrize(
    ("backbone", "stride", "channels"), [("tiny-c4", 16, 32), ("tiny-vit", 4, 16), (Patches, 8, 12)]
)
def test_strides_and_channels_come_from_the_backbone(backbone, stride, channels):
    def run(model):
        outputs = model.outputs(np.zeros((1, 32, 48, 3), np.uint8))
        assert outputs.map.shape == (1, 32 // stride, 48 // stride, channels)
        assert outputs.rpn[1].shape == (1, *outputs.anchors.shape)
        assert outputs.head.stride == stride
        return outputs.outputs(np.zeros((1, 5, 4)))

    logits, deltas = nnx.eval_shape(run, model := detector(backbone, warm=WARM))
    assert (logits.shape, deltas.shape) == ((1, 5, 3), (1, 5, 3, 4))
    assert (model.feature.stride, model.feature.channels) == (stride, channels)


def test_a_backbone_without_a_map_is_refused():
    class Pooled(Patches):
        def __call__(self, images):
            return super().__call__(images).mean((1, 2))

    with pytest.raises(UserError, match="needs a feature map"):
        detector(Pooled)


@pytest.mark.parametrize(
    ("backbone", "channels", "more"),
    [
        pytest.param("tiny-vit", 16, {"lr": 0.003}, id="vit"),
        pytest.param(Patches, 12, {"lr": 0.03}, id="own"),
    ],
)
@pytest.mark.slow
def test_another_backbone_learns_and_predicts(tmp_path, backbone, channels, more):
    settings = shapes.settings(backbone=backbone, scale=32, anchors=[12], epochs=20, **more)
    jaxinc.learn(tmp_path, shapes.scenes(WARM), task="warm", method="afd", settings=settings)
    model, data = jaxinc.load(tmp_path), shapes.scenes(WARM, 8, seed=5)
    assert jaxinc.evaluate(model, data).map > 0.5
    assert all(row.detections for row in jaxinc.predict(model, data[0]))
    assert jaxinc.embed(model, data[0]).shape == (8, channels)


def test_embed_leaves_out_the_padding_of_the_canvas():
    settings = jaxinc.detect.Settings(**shapes.settings(backbone=Patches))
    model = detectors.untrained(detectors.task_data("task", ["a"], settings, [(64, 64)]))
    image = np.random.default_rng(0).integers(256, size=(64, 72, 3), dtype=np.uint8)
    want = np.mean(model.module.feature_map(image[None]), (1, 2))  # 9 cells of the canvas's 11
    np.testing.assert_allclose(jaxinc.embed(model, image), want, atol=1e-5)
