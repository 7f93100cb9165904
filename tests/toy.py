"""A tiny backbone and easy images, so that whole experiments take a second."""

import zlib
from pathlib import Path

import jax
import numpy as np
import PIL.Image

from jaxinc.classify.methods import find_method
from jaxinc.classify.model import Model
from jaxinc.classify.network import initial_network
from jaxinc.classify.teaching import settings_for, teach
from jaxinc.data.sources import open_dataset
from jaxinc.nn.resnet import ARCHITECTURES, Architecture
from jaxinc.nn.vit import TRANSFORMERS, Transformer

ARCHITECTURES["tiny"] = Architecture((1,), width=16)
TRANSFORMERS["tiny-vit"] = Transformer(2, 16, 2, patch=4, grid=3, taps=(1, 2))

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
ARGUMENTS = [f"{key}={value}" for key, value in SETTINGS.items()]
COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 220, 30),
    "blue": (30, 30, 220),
    "yellow": (220, 220, 30),
}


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


def taught(method, *steps, **settings):
    """A model in memory after `steps`, each a list of examples."""
    chosen = settings_for(find_method(method), SETTINGS, settings)
    model = Model(method, chosen, initial_network(chosen))
    for step in steps:
        model = teach(model, find_method(method), step)
    return model


def assert_same(one, other):
    """Two models agree to the last bit."""

    def state(model):
        memory = {name: [image.pixels(8) for image in kept] for name, kept in model.memory.items()}
        return model.network, vars(model.classifier), memory

    assert (one.classes, one.steps, one.seen) == (other.classes, other.steps, other.seen)
    jax.tree.map(np.testing.assert_array_equal, state(one), state(other))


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
