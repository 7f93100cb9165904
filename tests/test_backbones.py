"""The answers in fixtures/timm.npz are timm's own. test_gradients.py has those of training."""

import json
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from fixtures import seeded
from flax import nnx
from marks import slow, slow_but
from safetensors.numpy import save_file

from jaxinc import UserError
from jaxinc.nn import (
    ARCHITECTURES,
    Backbone,
    FeatureInfo,
    create_backbone,
    freeze_batch_norm,
    get_arrays,
)
from jaxinc.nn.resnet import ResNetConfig
from jaxinc.train import make_train_step, shard

TIMM = dict(np.load(Path(__file__).parent / "fixtures" / "timm.npz"))
VIT = "vit_tiny_patch16_224"


def assert_close(got, want, tolerance=1e-4):
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max())


@jax.jit
def _run(backbone, images):
    maps = backbone.feature_maps(images)
    return backbone(images), {name: x.mean(-1) for name, x in maps.items()}


def features_and_maps(backbone, images):
    """The pooled features, and each map's mean over its channels."""
    backbone.eval()
    return _run(backbone, images)


@pytest.fixture(scope="module")
def timm_file(tmp_path_factory):
    """Writes seeded weights as timm would, with its classifier and its counters."""
    folder = tmp_path_factory.mktemp("weights")

    def write(name):
        if not (path := folder / f"{name}.safetensors").exists():
            shapes = json.loads(str(TIMM[f"{name}/shapes"]))
            tensors = {k: seeded.weight(k, s) if s else np.array(7) for k, s in shapes.items()}
            classifier = "head.bias" if name == VIT else "fc.bias"
            save_file(tensors | {classifier: np.zeros(1000, np.float32)}, path)
        return str(path)

    return write


@pytest.fixture
def publish(timm_file, tmp_path, monkeypatch):
    """Puts a repository of timm's into an empty cache of Hugging Face's, which stays offline."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def publish(name, weights, **config):
        repository, revision = tmp_path / f"models--timm--{name}", "0" * 40
        (files := repository / "snapshots" / revision).mkdir(parents=True)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(revision)
        (files / "model.safetensors").symlink_to(timm_file(weights))
        (files / "config.json").write_text(json.dumps({"architecture": weights} | config))
        return files

    return publish


@pytest.mark.parametrize("name", ["resnet18", *slow("resnet34", "resnet50", "resnet32")])
def test_a_local_file_under_timms_names_gives_timms_features(name, timm_file):
    backbone = create_backbone(name, weights=timm_file(name))
    assert_close(features_and_maps(backbone, seeded.images())[0], TIMM[name])


@pytest.mark.parametrize("source", slow_but(seeded.PRETRAINED, "resnet18.tv_in1k"))
def test_imagenet_weights_give_timms_features(source):
    assert_close(features_and_maps(create_backbone(source), seeded.images())[0], TIMM[source])


@pytest.mark.parametrize(
    ("name", "prefix"),
    [("resnet18", ""), pytest.param("seresnet50", "timm/", marks=pytest.mark.slow), (VIT, "")],
)
def test_a_timm_name_brings_its_network_mean_and_deviation(name, prefix, publish):
    mean, std = np.array([0.1, 0.2, 0.3]), np.array([0.5, 0.25, 0.125])
    publish(f"{name}.seeded", name, pretrained_cfg={"mean": mean.tolist(), "std": std.tolist()})
    backbone = create_backbone(f"{prefix}{name}.seeded")
    pixels = 255 * (seeded.images() * std + mean)
    features, _ = features_and_maps(backbone, backbone.normalize(np.float32(pixels)))
    assert_close(features, TIMM[name])
    assert features.shape == (2, backbone.num_features)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "side"), seeded.LARGE.items())
def test_large_transformers_give_timms_features(name, side):
    backbone = create_backbone(name)
    np.testing.assert_array_equal([backbone.mean, backbone.std], TIMM[f"{name}/statistics"])
    assert_close(features_and_maps(backbone, seeded.square(side))[0], TIMM[name])


def test_dinov2_pools_timms_tokens():
    early, last = TIMM["dinov2/tokens"][:, 0]
    bell = np.exp(-0.5 * (np.array([-1, 0, 1]) / 3 / 0.175) ** 2)
    pooled = [np.outer(bell, bell).ravel() @ tokens[1:] for tokens in (early, last)]
    want = np.concatenate([part / np.sqrt(np.mean(part**2)) for part in (*pooled, last[0])])
    backbone, run = create_backbone("dinov2"), jax.jit(lambda backbone, x: backbone(x))
    for precision, tolerance in ("float32", 1e-4), ("bfloat16", 3e-2):
        assert_close(run(backbone, jnp.asarray(seeded.square(), precision))[0], want, tolerance)


def test_a_resnets_maps_are_timms_stages(timm_file):
    backbone = create_backbone("resnet18", weights=timm_file("resnet18"))
    assert backbone.feature_info == tuple(
        FeatureInfo(f"layer{k}", stride=2 << k, channels=32 << k) for k in (1, 2, 3, 4)
    )
    _, maps = features_and_maps(backbone, seeded.images())
    for name in backbone.strides:
        assert_close(maps[name], TIMM[f"resnet18/{name}"])


def test_a_transformers_maps_are_timms_patches(timm_file):
    backbone = create_backbone(VIT, weights=timm_file(VIT))
    assert backbone.strides == {f"block{k}": 16 for k in range(1, 13)}
    _, maps = features_and_maps(backbone, seeded.images())
    assert_close(maps["block12"], TIMM[f"{VIT}/block12"])


@pytest.mark.parametrize("name", ["resnet32", "seresnet26", "dinov2"])
def test_the_maps_have_their_declared_strides_and_channels(name):
    backbone = nnx.eval_shape(lambda: ARCHITECTURES[name].build(nnx.Rngs(0)))
    backbone.eval()
    images = jax.ShapeDtypeStruct((1, 224, 448, 3), np.float32)
    maps = jax.eval_shape(lambda module, x: module.feature_maps(x), backbone, images)
    assert {key: x.shape for key, x in maps.items()} == {
        key: (1, 224 // stride, 448 // stride, channels)
        for key, stride, channels in backbone.feature_info
    }


def test_weights_that_do_not_fit_are_refused(timm_file, tmp_path):
    with pytest.raises(UserError, match=r"does not fit resnet18 at layer1\.2"):
        create_backbone("resnet18", weights=timm_file("resnet34"))
    (tmp_path / "model.pth").write_bytes(b"PK not safetensors")
    for name in "model.pth", "absent.safetensors":
        with pytest.raises(UserError, match=name):
            create_backbone("resnet18", weights=str(tmp_path / name))
    with pytest.raises(UserError, match="pretrained=false"):
        create_backbone("resnet32")


@pytest.mark.parametrize("name", ["resnetaa50", "timm/resnetaa50.a1h_in1k", "resnet50d"])
def test_a_variant_is_refused_by_its_name(name):
    with pytest.raises(UserError, match=f"backbone={name} is not implemented"):
        create_backbone(name)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"architecture": "resnetblur18"}, "is for resnetblur18, not for resnet18"),
        ({"model_args": {"act_layer": "silu"}}, "is for a variant of resnet18"),
        ({"global_pool": "max"}, "is for a variant of resnet18"),
        ({"pretrained_cfg": {"mean": [0.5]}}, "three numbers"),
        ({"pretrained_cfg": {"std": [1, 0, 1]}}, "three numbers"),
        ({"pretrained_cfg": {"std": "imagenet"}}, "three numbers"),
    ],
)
def test_a_config_that_does_not_fit_is_refused_though_the_shapes_do(config, message, publish):
    files = publish("resnet18.odd", "resnet18", **config)
    with pytest.raises(UserError, match=message):
        create_backbone("resnet18.odd")
    with pytest.raises(UserError, match=message):
        create_backbone("resnet18", weights=str(files / "model.safetensors"))


def test_a_name_that_cannot_be_downloaded_is_one_line(publish):
    with pytest.raises(UserError, match=r"cannot download timm/resnet18\.absent"):
        create_backbone("resnet18.absent")


def test_random_weights_are_kaiming_normal():
    blank = nnx.eval_shape(lambda: ARCHITECTURES["resnet18"].build(nnx.Rngs(0)))
    sizes = [array.size for array in get_arrays(blank, nnx.Param).values()]
    assert sum(sizes) == 11_689_512 - 513_000  # torchvision's count, less its fc
    arrays = get_arrays(ResNetConfig((1,), width=64).build(nnx.Rngs(0)))
    assert np.std(arrays["conv1.weight"]) == pytest.approx((2 / 49 / 64) ** 0.5, rel=0.03)
    assert [arrays[f"bn1.{key}"][0] for key in ("weight", "bias", "running_var")] == [1, 0, 1]


class Plain(nnx.Module):
    """A user's module of Flax's own layers, which returns one map."""

    mean, std = (0.5, 0.5, 0.5), (0.25, 0.25, 0.25)

    def __init__(self, *, rngs):
        self.conv = nnx.Conv(3, 6, (4, 4), 4, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(6, momentum=0.5, rngs=rngs)

    def __call__(self, images):
        return jnp.tanh(self.norm(self.conv(images)))


class Pyramid(Backbone):
    def __init__(self, *, pretrained, rngs):
        self.pretrained = pretrained

    def feature_maps(self, images):
        return {"fine": images[:, ::2, ::2], "coarse": images[:, ::8, ::8, :2]}


def test_a_users_module_becomes_a_backbone():
    pixels, plain = seeded.pixels(8, 12), Plain(rngs=nnx.Rngs(3))
    plain.eval()
    want = plain((np.float32(pixels) / 255 - 0.5) / 0.25).mean((1, 2))
    for source in Plain, f"{__name__}:Plain":
        backbone = create_backbone(source, rngs=nnx.Rngs(3))
        assert (backbone.num_features, backbone.feature_info) == (6, (("output", 4, 6),))
        assert_close(features_and_maps(backbone, backbone.normalize(pixels))[0], want)


@pytest.mark.parametrize("pretrained", [False, True])
def test_a_users_backbone_has_its_maps_measured_in_order(pretrained):
    backbone = create_backbone(Pyramid, pretrained=pretrained)
    assert backbone.feature_info == (("fine", 2, 3), ("coarse", 8, 2))
    assert (backbone.num_features, backbone.pretrained) == (2, pretrained)


def test_a_factory_is_imported_by_its_name(tmp_path, monkeypatch):
    source = "from flax import nnx\ndef make(rngs):\n    return nnx.Linear(3, 5, rngs=rngs)\n"
    (tmp_path / "own_network.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert create_backbone("own_network:make").feature_info == (("output", 1, 5),)
        for name, message in ("nnx", "is not a backbone"), ("absent", "has no absent"):
            with pytest.raises(UserError, match=message):
                create_backbone(f"own_network:{name}")
        with pytest.raises(UserError, match="weights= is for timm's networks"):
            create_backbone("own_network:make", weights="resnet18.a1_in1k")
    finally:
        del sys.modules["own_network"]


@pytest.mark.parametrize(
    "function", [lambda x: x[..., 0], lambda x: (x, x), lambda x: {"map": x}, lambda x: x.sum()]
)
def test_a_module_that_returns_neither_features_nor_a_map_is_refused(function):
    with pytest.raises(UserError, match=r"features \[n, d\] or one map"):
        create_backbone(lambda rngs: nnx.Sequential(function))


def cubic_loss(module, images):
    return {"loss": (module(images) + 0.3) ** 3}


@pytest.mark.numerics
@pytest.mark.parametrize("frozen", [False, True])
def test_flaxs_batch_norm_honours_padding_and_devices(frozen):
    """The answer is Flax's own layer, on one device and with no padding."""
    images = seeded.noise("rows", (3, 8, 8, 3)) + np.float32([0, 1, 3]).reshape(3, 1, 1, 1)
    ours, flaxs = Plain(rngs=nnx.Rngs(0)), Plain(rngs=nnx.Rngs(0))
    if frozen:
        freeze_batch_norm(ours)
        flaxs.eval()
    grads = nnx.jit(nnx.grad(lambda module: cubic_loss(module, images)["loss"].mean()))(flaxs)
    want = get_arrays(flaxs)
    for path, grad in nnx.to_flat_state(grads):
        if not (frozen and path[0] == "norm"):
            want[".".join(path)] -= grad[...]

    batch = shard(images, 3)
    batch.rows[1, 1] = 1e3  # the padding
    step = make_train_step(ours, cubic_loss, optax.sgd(1))
    step.update_module(ours, step(step.init(ours), batch)[0])
    for name, array in get_arrays(ours).items():
        assert_close(array, want[name])
