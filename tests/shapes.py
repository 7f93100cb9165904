"""A tiny detector, and easy images for it: coloured rectangles on noise."""

import json
from pathlib import Path

import numpy as np
import PIL.Image
from toy import COLOURS

from jaxinc.detect.problem import DETECTION
from jaxinc.nn.resnet import RESNETS, ResNetConfig

RESNETS["tiny-c4"] = ResNetConfig((1, 1, 1, 1), width=8)

SETTINGS = {
    "backbone": "tiny-c4",
    "pretrained": False,
    "scale": 64,
    "anchors": [24],
    "proposals": 16,
    "test_proposals": 16,
    "rois": 16,
    "lwf_rois": [8, 4, 2],
    "epochs": 25,
    "lr": 0.01,
}


def settings(method="afd", **more):
    """Those of SETTINGS that `method` uses, under `more`."""
    used = DETECTION.find_method(method).used_keys()
    return {key: value for key, value in SETTINGS.items() if key in used} | more


def arguments(method="afd", **more):
    return [f"{key}={value}" for key, value in settings(method, **more).items()]


def scenes(names, count=24, seed=0):
    """Images of 96 × 96 pixels, each with one object in its left half and one in its right."""
    rng, images, targets = np.random.default_rng(seed), [], []
    for _ in range(count):
        image, boxes = rng.integers(100, 150, (96, 96, 3), np.uint8), []
        labels = rng.choice(names, 2).tolist()
        for left, name in zip((0, 48), labels, strict=True):
            (w, h), x, y = rng.integers(28, 42, 2), left + rng.integers(6), rng.integers(54)
            image[y : y + h, x : x + w] = COLOURS[name]
            boxes.append([int(v) for v in (x, y, x + w, y + h)])
        images.append(image)
        targets.append({"boxes": boxes, "labels": labels})
    return images, targets


def voc_xml(target, size=(96, 96), extra=""):
    objects = "".join(
        f"<object><name>{name}</name>{extra}<bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for name, (x1, y1, x2, y2) in zip(target["labels"], target["boxes"], strict=True)
    )
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation><filename>wrong.jpg</filename>{sides}{objects}</annotation>"


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        PIL.Image.fromarray(content).save(path)
    else:
        Path(path).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")


def folder(root, names, count=24, seed=0):
    """XML beside the images, in two splits."""
    for split, data in ("train", scenes(names, count, seed)), ("test", scenes(names, 8, seed + 99)):
        for number, (image, target) in enumerate(zip(*data, strict=True)):
            write(Path(root, split, f"{seed}-{number}.png"), image)
            write(Path(root, split, f"{seed}-{number}.xml"), voc_xml(target))
    return Path(root)
