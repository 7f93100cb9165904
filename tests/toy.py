"""A tiny backbone and easy images, so that whole experiments take a second."""

import zlib
from pathlib import Path

import jax
import numpy as np
import PIL.Image

from jaxinc.classify import Exposure
from jaxinc.classify.problem import CLASSIFICATION
from jaxinc.core.driver import learn_step
from jaxinc.data.sources import open_dataset
from jaxinc.nn.resnet import RESNETS, ResNetConfig
from jaxinc.nn.vit import VITS, ViTConfig

RESNETS["tiny"] = ResNetConfig((1,), width=16)
VITS["tiny-vit"] = ViTConfig(2, 16, 2, patch=4, grid=3, layer_scale=True, pooled_blocks=(1, 2))

SETTINGS = {
    "backbone": "tiny",
    "pretrained": False,
    "image_size": 8,
    "epochs": 2,
    "balance_epochs": 1,
    "batch_size": 8,
    "lr": 0.05,
    "augment": "flip",
    "memory": 12,
    "random_features": 64,
}
COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 220, 30),
    "blue": (30, 30, 220),
    "yellow": (220, 220, 30),
}


def settings(method="ridge", **more):
    """Those of SETTINGS that `method` uses, under `more`."""
    used = CLASSIFICATION.find_method(method).used_keys()
    return {key: value for key, value in SETTINGS.items() if key in used} | more


def arguments(method="ridge", **more):
    return [f"{key}={value}" for key, value in settings(method, **more).items()]


def pictures(name, count, seed=0):
    """Noisy squares of the class's own colour."""
    code = zlib.crc32(name.encode())
    colour = COLOURS.get(name, np.random.default_rng(code).integers(30, 220, 3))
    noise = np.random.default_rng([code, seed]).normal(0, 20, (count, 8, 8, 3))
    return np.clip(colour + noise, 0, 255).astype(np.uint8)


def arrays(names, count=6, seed=0):
    images = np.concatenate([pictures(name, count, seed) for name in names])
    return images, [name for name in names for _ in range(count)]


def split(names=tuple(COLOURS), count=6):
    return {"train": arrays(names, count), "test": arrays(names, 4, seed=1)}


def examples(names, count=6, seed=0):
    return open_dataset(arrays(names, count, seed)).select(None)


def folder(root, names, count=6, seed=0):
    for name in names:
        (Path(root) / name).mkdir(parents=True, exist_ok=True)
        for index, picture in enumerate(pictures(name, count, seed)):
            PIL.Image.fromarray(picture).save(Path(root) / name / f"{seed}-{index:03}.png")
    return root


def clip(place, name, seed, frames=4):
    """As the original generator lays one out: a patch of the colour `name` on a grey ground."""
    Path(place).mkdir(parents=True)
    rng, boxes = np.random.default_rng(seed), []
    for index, patch in enumerate(pictures(name, frames, seed)):
        frame, (x, y) = rng.integers(110, 140, (24, 32, 3), np.uint8), rng.integers(1, 14, 2)
        frame[y : y + 6, x : x + 8] = patch[:6]
        PIL.Image.fromarray(frame).save(Path(place) / f"{index:04}.png")
        boxes.append((x, x + 7, y, y + 5))
    np.save(Path(place) / "bboxes.npy", np.array(boxes, float))
    return Path(place)


def crib(root, names=tuple(COLOURS), exposures=2, train="train_data"):
    for number, name in enumerate(names):
        clip(Path(root, "test_data", name), name, 100 * number + 99)
        for exposure in range(exposures):
            clip(Path(root, train, name, str(exposure)), name, 100 * number + exposure)
    return Path(root)


def taught(method, *steps, **more):
    """A model in memory after `steps`, each a list of examples."""
    chosen = CLASSIFICATION.find_method(method).make_settings(SETTINGS, more)
    model = CLASSIFICATION.create(method, chosen)
    for step in steps:
        model, _ = learn_step(CLASSIFICATION, model, Exposure.from_examples(step))
    return model


def assert_same(one, other):
    """Two models of either kind would be stored with the same bits."""

    def stored(model):
        manifest, arrays = model.pack()
        state, arrays["state"] = model.codec.encode(dict(model.state))
        return (manifest, state, model.steps), arrays

    (facts, arrays), (other_facts, other_arrays) = stored(one), stored(other)
    assert facts == other_facts
    jax.tree.map(np.testing.assert_array_equal, arrays, other_arrays)


def contents(root):
    return {path: path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}


class Killed(BaseException):
    pass


def kill_at(monkeypatch, owner, name, call):
    original, calls = getattr(owner, name), []

    def doomed(*arguments, **named):
        calls.append(None)
        if len(calls) == call:
            raise Killed
        return original(*arguments, **named)

    monkeypatch.setattr(owner, name, doomed)
    return calls
