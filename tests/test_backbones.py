"""The answers in fixtures/timm.npz are timm's own."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fixtures import seeded
from safetensors.numpy import save_file

from jaxinc import UserError
from jaxinc.nn import backbone
from jaxinc.nn.norm import Training
from jaxinc.nn.weights import pretrained_weights, random_weights

TIMM = dict(np.load(Path(__file__).parent / "fixtures" / "timm.npz"))
features = jax.jit(backbone.apply, static_argnums=0)


def assert_close(got, want, tolerance=1e-4):
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max())


def timm_file(name, folder):
    shapes = json.loads(str(TIMM[f"{name}/shapes"]))
    tensors = {k: seeded.weight(k, s) if s else np.array(7) for k, s in shapes.items()}
    save_file(tensors | {"fc.bias": np.zeros(1000, np.float32)}, folder / "weights.safetensors")
    return str(folder / "weights.safetensors")


@pytest.mark.parametrize("name", ["resnet18", "resnet34", "resnet50", "seresnet50", "resnet32"])
def test_a_local_file_under_timms_names_gives_timms_features(name, tmp_path):
    weights = pretrained_weights(name, timm_file(name, tmp_path))
    assert_close(features(name, *weights, seeded.images())[0], TIMM[name])


@pytest.mark.parametrize("source", seeded.PRETRAINED)
def test_imagenet_weights_give_timms_features(source):
    name = source.partition(".")[0]
    weights = pretrained_weights(name, source)
    assert_close(features(name, *weights, seeded.images())[0], TIMM[source])


def test_dinov2_pools_timms_tokens():
    early, last = TIMM["dinov2/tokens"][:, 0]
    bell = np.exp(-0.5 * (np.array([-1, 0, 1]) / 3 / 0.175) ** 2)
    pooled = [np.outer(bell, bell).ravel() @ tokens[1:] for tokens in (early, last)]
    want = np.concatenate([part / np.sqrt(np.mean(part**2)) for part in (*pooled, last[0])])
    weights = pretrained_weights("dinov2")
    for precision, tolerance in ("float32", 1e-4), ("bfloat16", 3e-2):
        got, _ = features("dinov2", *weights, jnp.asarray(seeded.square(), precision))
        assert_close(got[0], want, tolerance)


def test_training_mode_matches_timm_whatever_the_padding_holds(tmp_path):
    params, stats = pretrained_weights("resnet18", timm_file("resnet18", tmp_path))
    x = np.concatenate([seeded.images(), 1e3 * seeded.images()[:1]])

    def loss(params):
        mode = Training(jnp.array([True, True, False]))
        out, updated = backbone.apply("resnet18", params, stats, x, mode)
        return jnp.square(out[:2]).mean(), (out[:2], updated)

    grads, (out, updated) = jax.jit(jax.grad(loss, has_aux=True))(params)
    assert_close(out, TIMM["training/features"])
    grads["conv1.weight"] = grads["conv1.weight"].transpose(3, 2, 0, 1)
    for key in "conv1.weight", "bn1.weight", "layer2.0.bn1.bias":
        assert_close(grads[key], TIMM[f"training/grad/{key}"], 1e-3)
    for key in "bn1.running_mean", "layer4.1.bn2.running_var":
        assert_close(updated[key], TIMM[f"training/stat/{key}"])


def test_weights_that_do_not_fit_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"does not fit resnet18 at layer1\.2"):
        pretrained_weights("resnet18", timm_file("resnet34", tmp_path))
    (tmp_path / "model.pth").write_bytes(b"PK not safetensors")
    for name in "model.pth", "absent.safetensors":
        with pytest.raises(UserError, match=name):
            pretrained_weights("resnet18", str(tmp_path / name))
    with pytest.raises(UserError, match="pretrained=false"):
        pretrained_weights("resnet32")


def test_random_weights_are_kaiming_normal():
    params, stats = random_weights("resnet18", np.random.default_rng(0))
    assert sum(array.size for array in params.values()) == 11_689_512 - 513_000  # less its fc
    assert params["layer2.0.conv1.weight"].std() == pytest.approx((2 / 9 / 128) ** 0.5, rel=0.02)
    assert (params["bn1.weight"][0], params["bn1.bias"][0], stats["bn1.running_var"][0]) == (
        1,
        0,
        1,
    )
