"""jaxinc's side of each row, built from its public modules, losses, optimiser and training step."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
import optax
import seeded
import work
from flax import nnx
from jax import Array
from seeded import Arrays
from work import Job, Work

from jaxinc import classify, detect
from jaxinc.nn import get_arrays, with_arrays
from jaxinc.train import OptimizerConfig, make_optimizer, make_train_step, replicate, shard

SGD = OptimizerConfig(momentum=work.MOMENTUM, weight_decay=work.WEIGHT_DECAY)


def product(job: Job) -> Work:
    matrix = jax.numpy.full((job.size, job.size), 0.5, job.precision)
    square = jax.jit(lambda x: x @ x)
    return Work(lambda: square(matrix)[0, 0].item())


def _training(
    model: nnx.Module,
    loss_fn: Callable[..., dict[str, Array]],
    config: OptimizerConfig,
    batch: Any,
    context: Any = None,
) -> Work:
    update = make_train_step(model, loss_fn, make_optimizer(config, work.LR))
    state, context = update.init(model), context and replicate(context)

    def step() -> float:
        nonlocal state
        state, losses = jax.block_until_ready(update(state, batch, context))
        return float(sum(jax.device_get(losses).values()))

    return Work(step, lambda: seeded.to_torch(optax.tree.get(state.optimizer, "trace")))


def _map_batches(model: nnx.Module, function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function(model, *rows)` in evaluation mode, for arrays that `shard` laid out."""
    model.eval()
    graph, state = nnx.split(model)
    run = jax.pmap(lambda state, rows: function(nnx.merge(graph, state), *rows), in_axes=(None, 0))
    return partial(run, replicate(state))


def _classifier(job: Job) -> classify.ImageClassifier:
    return seeded.load(partial(seeded.make_classifier, job), job.weights)


def train(job: Job) -> Work:
    def loss_fn(model: classify.ImageClassifier, batch: tuple[Array, Array]) -> dict[str, Array]:
        pixels, labels = batch
        outputs = classify.losses.Outputs.from_labels(model(pixels), labels)
        return {"classification": classify.losses.softmax_loss(outputs)}

    return _training(_classifier(job), loss_fn, SGD, shard(work.labelled(job), job.images))


def infer(job: Job) -> Work:
    run = _map_batches(_classifier(job), classify.ImageClassifier.features)
    pixels, _ = work.labelled(job)
    return Work(lambda: np.asarray(run(shard([pixels], job.images).rows)))


def _detector(job: Job) -> detect.FasterRCNN:
    return seeded.load(partial(seeded.make_detector, job), job.weights)


def _detector_losses(
    model: detect.FasterRCNN, batch: detect.Batch, teacher: Arrays | None = None
) -> dict[str, Array]:
    student = model.outputs(batch.pixels, batch.sizes)
    terms = student.losses(batch)
    if teacher is not None:  # it shares the frozen layers with the student
        before = with_arrays(model, teacher).outputs(batch.pixels, batch.sizes).map
        top_down = student.top_down(batch.targets)
        weight = detect.losses.distillation_weight(before, student.cells, work.DISTIL)
        afd = detect.losses.afd_loss(student.map, before, top_down, student.cells)
        terms["distillation"] = weight * afd
    return terms


def train_detector(job: Job, distil: bool = False) -> Work:
    model, teacher = _detector(job), None
    if distil:
        names = get_arrays(model, nnx.Param)
        teacher = seeded.read(job.weights, [n for n in names if n.startswith("backbone.")], True)
    config = replace(SGD, clip=work.CLIP, decay_biases=False)
    batch = shard(seeded.detector_batch(job), job.images)
    return _training(model, _detector_losses, config, batch, teacher)


def _detect_all(model: detect.FasterRCNN, pixels: Array, sizes: Array) -> list[detect.Detections]:
    shared = model.outputs(pixels, sizes)  # one pass of the backbone
    return [replace(shared, head=head).detect(detect.Limits()) for head in model.heads]


def detect_tasks(job: Job) -> Work:
    run, batch = _map_batches(_detector(job), _detect_all), seeded.detector_batch(job)
    size = jax.device_count() * (1 if jax.default_backend() == "cpu" else 4)  # as in `predict`

    def step() -> np.ndarray:
        scores = []
        for start in range(0, job.images, size):
            rows = [array[start : start + size] for array in (batch.pixels, batch.sizes)]
            found = jax.device_get(run(shard(rows, size).rows))
            scores.append([task.scores.reshape(size, -1) for task in found])
        return np.concatenate(scores, 1)[:, : job.images, : work.BEST]

    return Work(step)


if __name__ == "__main__":
    kinds = {kind.__name__: kind for kind in (product, train, infer, train_detector)}
    work.serve(kinds | {"distil": partial(train_detector, distil=True), "detect": detect_tasks})
