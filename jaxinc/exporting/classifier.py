"""A classifier as ONNX, from pixels to labels. Its exemplars and running sums stay behind."""

import numpy as np

from jaxinc.classify.classifiers import Classifier, NearestMean, SigmoidHead, SoftmaxHead, unit
from jaxinc.classify.model import Model
from jaxinc.classify.ridge import RidgeClassifier
from jaxinc.data.images import draft_size
from jaxinc.exporting import layers, vit
from jaxinc.exporting.graph import Graph, Outputs, Value
from jaxinc.nn.backbone import designs
from jaxinc.nn.vit import Transformer


def _logits_and_scores(features: Value, classifier: Classifier | None) -> tuple[Value, Value]:
    graph = features.graph
    if isinstance(classifier, SoftmaxHead | SigmoidHead):
        logits = features @ classifier.weights.T.astype(np.float32)
        squash = graph.Softmax if isinstance(classifier, SoftmaxHead) else graph.Sigmoid
        return logits, squash(logits)
    vectors = features / graph.Max(graph.ReduceL2(features, [1]), 1e-12)
    if isinstance(classifier, RidgeClassifier):
        vectors, weights = graph.Relu(vectors @ classifier.projection), classifier.weights
    else:
        assert isinstance(classifier, NearestMean)
        weights = unit(classifier.sums)
    logits = vectors @ weights.T.astype(np.float32)
    return logits, graph.Clip(logits, 0.0, 1.0)


def classifier_file(model: Model) -> bytes:
    graph, network, size = Graph(), model.network, model.settings.image_size
    arrays, design = network.params | network.stats, designs()[model.settings.backbone]
    mean, scale, _ = network.normaliser

    x = layers.resized(graph.input("images", ["n", "height", "width", 3]), [size], [size])
    x = (x - mean.transpose(2, 0, 1)) / scale.transpose(2, 0, 1)
    if isinstance(design, Transformer):
        features = vit.features(x, arrays, design, size)
    else:
        x = layers.stages(layers.stem(x, arrays, design), arrays, design, 1, len(design.depths))
        features = layers.pooled(x)
    logits, scores = _logits_and_scores(features, model.classifier)
    outputs: Outputs = {
        "labels": (graph.ArgMax(logits, axis=1, keepdims=0), np.int64, ["n"]),
        "scores": (scores, np.float32, ["n", len(model.classes)]),
    }
    preprocessing = {
        "input": layers.PIXELS,
        "jpeg_draft": draft_size(size, size),
        "within_the_graph": {
            "stretched_to": [size, size],
            "resizing": layers.RESIZING,
            "mean": mean.ravel().tolist() if mean.size == 3 else "the mean image",
            "scale": scale.ravel().tolist(),
        },
    }
    facts = {"kind": "classifier", "method": model.method, "classes": model.classes}
    return graph.file(outputs, facts | {"preprocessing": preprocessing})
