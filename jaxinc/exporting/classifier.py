"""A classifier as ONNX, from pixels to labels. Its exemplars and running sums stay behind."""

import jax
import numpy as np
from jax import Array

from jaxinc.classify.model import ClassifierModel
from jaxinc.classify.module import ImageClassifier
from jaxinc.data.images import draft_size
from jaxinc.exporting import resizing
from jaxinc.exporting.graph import Graph, Outputs
from jaxinc.exporting.tensor import Tensor
from jaxinc.exporting.tracing import FixedSizeError, trace


def _classify(module: ImageClassifier, pixels: Array) -> tuple[Array, Array]:
    logits = module(pixels)
    return logits, module.head.scores(logits)


def _classify_each(module: ImageClassifier, pixels: Array) -> tuple[Array, Array]:
    """For a backbone that needs its batch's size as a number, as `len(x)` does: it sees 1."""
    logits = jax.vmap(lambda image: module(image[None])[0])(pixels)
    return logits, module.head.scores(logits)


def export_classifier(model: ClassifierModel) -> bytes:
    """Return the ONNX file of `model`, which takes any number of images of any one size."""
    graph, size = Graph(), model.settings.image_size
    module = model.network.build("float32", model.classifier)
    images = graph.input("images", ["n", "height", "width", 3])
    shape = graph.symbol(graph.Shape(images, end=1)), size, size, 3
    pixels = Tensor(resizing.resize(images, [size], [size]), shape, resizing.CHANNELS_FIRST)
    try:
        logits, scores = trace(_classify, module, pixels)
    except FixedSizeError:
        logits, scores = trace(_classify_each, module, pixels)

    outputs: Outputs = {
        "labels": (graph.ArgMax(logits.arrange(), axis=1, keepdims=0), np.int64, ["n"]),
        "scores": (scores.arrange(), np.float32, ["n", len(model.classes)]),
    }
    steps = {"stretched_to": [size, size], "resizing": resizing.RESIZING}
    if module.mean_image is None:
        steps |= resizing.describe_normalization(module.backbone)
    else:
        steps |= {"mean": "the mean image", "scale": [255.0] * 3}
    preprocessing = {
        **resizing.describe_input(model.decoding),
        "jpeg_draft": draft_size(size, size),
        "within_the_graph": steps,
    }
    metadata = {"kind": "classifier", "method": model.method, "classes": model.classes}
    return graph.serialize(outputs, metadata | {"preprocessing": preprocessing})
