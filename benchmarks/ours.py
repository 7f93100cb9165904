"""jaxinc's side of each row: the product's own compiled functions."""

from functools import partial
from typing import Any

import jax
import numpy as np
import seeded
import work
from work import Job, Step

from jaxinc.classify import network as classifier
from jaxinc.classify.losses import softmax_loss
from jaxinc.classify.objective import Batch, ClassifierObjective, Context
from jaxinc.classify.settings import Settings
from jaxinc.data.sources import open_images
from jaxinc.detect import inference, methods, network, settings
from jaxinc.detect.matching import Targets
from jaxinc.detect.model import Detector, Task
from jaxinc.detect.objective import DetectorObjective, Role, Weights
from jaxinc.detect.views import Part
from jaxinc.engine import parallel
from jaxinc.engine.training import Objective, Rates, State, compiled_step

RATES = Rates(*map(np.float32, (work.LR, work.MOMENTUM, work.WEIGHT_DECAY)))


def product(job: Job) -> Step:
    matrix = jax.numpy.full((job.size, job.size), 0.5, job.precision)
    square = jax.jit(lambda x: x @ x)
    return lambda: square(matrix)[0, 0].item()


def _updates(objective: Objective, params: Any, stats: Any, shared: Any, batch: Any) -> Step:
    state = parallel.replicate(State(params, stats, jax.tree.map(np.zeros_like, params)))
    update, shared = compiled_step(objective), parallel.replicate(shared)

    def step() -> float:
        nonlocal state
        state, loss = jax.block_until_ready(update(state, shared, batch))
        return float(loss)

    return step


def _chosen(job: Job) -> dict[str, Any]:
    return {"backbone": job.backbone, "precision": job.precision, "pretrained": False}


def _classifier(job: Job) -> tuple[Settings, classifier.Network]:
    chosen, arrays = Settings(**_chosen(job), image_size=job.size), seeded.read(job.weights)
    blank = classifier.initial_network(chosen)
    params, stats = ({name: arrays[name] for name in part} for part in (blank.params, blank.stats))
    return chosen, blank._replace(params=params, stats=stats, head=arrays["fc.weight"].T)


def train(job: Job) -> Step:
    (chosen, net), known = _classifier(job), np.ones((1, work.CLASSES), bool)
    batch = Batch(*work.labelled(job), np.zeros((job.images, 2), np.uint32))
    return _updates(
        ClassifierObjective(job.backbone, "none", softmax_loss, (), chosen.precision),
        (net.params, net.head),
        net.stats,
        (Context(net.normaliser, known, ~known, None), RATES),
        parallel.shard(batch, job.images),
    )


def infer(job: Job) -> Step:
    (chosen, net), (pixels, _) = _classifier(job), work.labelled(job)
    run = classifier.compiled_features(job.backbone, chosen.precision)
    shared = parallel.replicate((net.params, net.stats, net.normaliser))
    return lambda: np.asarray(run(shared, parallel.shard(pixels, job.images)[0]))


def _detector(job: Job) -> Detector:
    chosen, arrays = settings.Settings(**_chosen(job)), seeded.read(job.weights)
    fixed, body = ({name: arrays[name] for name in p} for p in network.initial_backbone(chosen))
    classes = tuple(map(str, range(work.BOX_CLASSES)))
    heads = (seeded.within(arrays, f"task{index}.") for index in range(job.tasks))
    tasks = tuple(Task(str(i), min(work.CANVAS), head, classes) for i, head in enumerate(heads))
    return Detector("afd", chosen, fixed, body, tasks)


def train_detector(job: Job, distil: bool = False) -> Step:
    model, (pixels, boxes, slots) = _detector(job), work.boxed(job)
    spare = (0, 0), (0, 32 - work.BOXES)  # as the product pads them
    unlabelled = np.tile(np.arange(1 + work.BOX_CLASSES) == 0, (job.images, 1))
    targets = Targets(np.pad(boxes, (*spare, (0, 0))), np.pad(slots, spare), unlabelled)
    keys = np.random.default_rng(0).integers(1 << 32, size=(job.images, 2), dtype=np.uint32)
    sizes = np.tile(np.float32(work.CANVAS), (job.images, 1))
    part, mask = parallel.shard(Part(pixels, sizes, targets, keys), job.images)
    role, heads = Role(False, 0, 0 if distil else -1), {0: model.tasks[0].head}
    before = Weights(model.fixed | seeded.within(seeded.read(job.weights), "teacher."), heads)
    return _updates(
        DetectorObjective(model.settings.compiled(), methods.AFD),
        Weights(model.body, heads),
        None,
        (before, RATES._replace(bias_decay=np.float32(0), clip=np.float32(work.CLIP))),
        ({role: part}, {role: mask}),
    )


def detect(job: Job) -> Step:
    model, images = _detector(job), open_images(work.boxed(job)[0])

    def step() -> list[list[np.ndarray]]:
        found = inference.detect(model, images, model.tasks)
        return [[one.scores[: work.BEST] for one in task] for task in found.values()]

    return step


if __name__ == "__main__":
    kinds = {kind.__name__: kind for kind in (product, train, infer, train_detector, detect)}
    work.serve(kinds | {"distil": partial(train_detector, distil=True)})
