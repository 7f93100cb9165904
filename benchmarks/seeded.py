"""Seeded weights and images, so that the benchmark needs no network."""

from pathlib import Path

import numpy as np
import PIL.Image
import work
from safetensors.numpy import load_file, save_file

from jaxinc.detect import network
from jaxinc.detect.settings import Settings
from jaxinc.nn.backbone import Arrays
from jaxinc.nn.resnet import ARCHITECTURES
from jaxinc.nn.weights import random_weights


def write(path: Path, backbone: str, tasks: int = 0) -> None:
    """A classifier under timm's names, and for a detector `taskN.` heads and a `teacher.` body."""
    rng, design = np.random.default_rng(0), ARCHITECTURES[backbone]
    params, stats = random_weights(backbone, rng)
    last = "bn3.weight" if design.bottleneck else "bn2.weight"
    # Weak residual branches and a strong stem give maps of about unit size under fixed statistics.
    arrays = {k: v * np.float32(0.3 if k.endswith(last) else 1) for k, v in params.items()} | stats
    arrays["conv1.weight"] *= 6
    arrays["fc.weight"] = rng.normal(0, 0.02, (design.features, work.CLASSES)).astype(np.float32)
    for index in range(tasks):
        head = network.new_head(Settings(backbone=backbone), arrays, None, rng)
        head = network.grown(head, work.BOX_CLASSES, rng)
        arrays |= {f"task{index}.{name}": array for name, array in head.items()}
    for name in [k for k in params if tasks and k.startswith(("layer2", "layer3"))]:
        if (kernel := arrays[name]).ndim == 4:
            arrays[f"teacher.{name}"] = kernel * rng.normal(1, 0.5, kernel.shape).astype("f")
    flipped = {k: v.transpose(3, 2, 0, 1) if v.ndim == 4 else v.T for k, v in arrays.items()}
    save_file({name: np.ascontiguousarray(array) for name, array in flipped.items()}, path)


def read(path: str) -> Arrays:
    return {k: v.transpose(2, 3, 1, 0) if v.ndim == 4 else v.T for k, v in load_file(path).items()}


def within(arrays: Arrays, prefix: str) -> Arrays:
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}


def class_folders(root: Path, train: int = 500) -> Path:
    """20 noisy patterns at 32 pixels, with `train` images of each and a fifth as many to test."""
    rng = np.random.default_rng(0)
    for label in range(20):
        pattern = np.kron(rng.normal(128, 40, (4, 4, 3)), np.ones((8, 8, 1)))
        for split, count in ("train", train), ("test", train // 5):
            (folder := root / split / f"pattern-{label}").mkdir(parents=True)
            for index, image in enumerate(rng.normal(pattern, 60, (count, 32, 32, 3))):
                PIL.Image.fromarray(image.clip(0, 255).astype("B")).save(folder / f"{index}.png")
    return root
