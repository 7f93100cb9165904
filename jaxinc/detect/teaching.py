"""One step of learning: new or continued heads, equation 2, and the exemplars."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxinc.config import merge
from jaxinc.data.images import DIGEST_BYTES
from jaxinc.data.loading import digests
from jaxinc.data.records import BoxedImage
from jaxinc.detect import exemplars, network
from jaxinc.detect.batches import Feed, Pool
from jaxinc.detect.inference import detect
from jaxinc.detect.methods import Method
from jaxinc.detect.model import Detector, Labelled, Task
from jaxinc.detect.objective import DetectorObjective, Weights
from jaxinc.detect.settings import Settings
from jaxinc.engine.snapshots import Snapshots
from jaxinc.engine.training import train
from jaxinc.metrics.precision import overlaps
from jaxinc.progress import log
from jaxinc.seeds import make_rng
from jaxinc.text import plural

_PRESENT = 0.3  # the score from which an unlabelled object of a known class counts as there


class Material(NamedTuple):
    """What one task learns in a step."""

    task: str
    scale: int  # if the task is new
    images: Sequence[BoxedImage]
    classes: tuple[str, ...]  # those that their data set labels


def settings_for(method: type[Method], *layers: Mapping[str, Any]) -> Settings:
    return Settings.parse(merge(method.defaults, *layers))


def boxes_digest(boxed: BoxedImage) -> bytes:
    """Identifies an image's boxes in any order. Models store these, so the recipe is fixed."""
    corners = np.rint(boxed.boxes).astype(int).tolist()
    rows = sorted(zip(boxed.labels, corners, boxed.ignored.tolist(), strict=True))
    return hashlib.sha256(json.dumps(rows).encode()).digest()[:DIGEST_BYTES]


def deduplicate(images: Sequence[BoxedImage]) -> list[BoxedImage]:
    """Each image once. Of copies whose boxes differ, the one with the most is kept."""
    kept: dict[bytes, BoxedImage] = {}
    for digest, boxed in zip(digests([one.image for one in images]), images, strict=True):
        kept[digest] = max(kept.get(digest, boxed), boxed, key=lambda one: len(one.boxes))
    if copies := len(images) - len(kept):
        log.info("left out %s, keeping the copy with the most boxes", plural(copies, "duplicate"))
    return list(kept.values())


def teach(
    model: Detector,
    method: type[Method],
    materials: Sequence[Material],
    scratch: Path | None = None,
) -> Detector:
    """The model after one more step. `scratch` is where a long step may save its progress."""
    settings, step = model.settings, model.steps + 1
    tasks, new = list(model.tasks), {}
    for material in materials:
        index = model.names.index(material.task) if material.task in model.names else len(tasks)
        tasks[index : index + 1] = [_prepared(model, material, index)]
        new[index] = Pool(tasks[index], completed(model, material), canvases=3)

    shared = not (method.frozen and model.tasks)
    trainable = range(len(tasks)) if shared else new
    rehearsed = [i for i in trainable if settings.memory and tasks[i].exemplars]
    known = range(len(model.tasks) if shared else 0)
    teachers = known if method.every_head else [i for i in new if i in known] or known[-1:]
    if method.distil is Method.distil:
        teachers = []
    pools = {index: Pool(tasks[index], tasks[index].exemplars, canvases=2) for index in rehearsed}
    feed = Feed(settings, new, pools, teachers)
    # A head with nothing to train on stays out, so that no decay or momentum reaches it.
    trained, _ = train(
        DetectorObjective(settings.compiled(), method),
        Weights(model.body if shared else {}, {i: tasks[i].head for i in (*new, *rehearsed)}),
        None,
        Weights(model.fixed | model.body, {i: tasks[i].head for i in known}),
        lambda epoch: feed.epoch(epoch, make_rng(settings.seed, "epoch", step, epoch)),
        feed.updates,
        settings.schedule(feed.updates),
        name=f"step {step}",
        snapshots=Snapshots(scratch / str(step)) if scratch else None,
    )
    tasks = [replace(task, head=trained.heads.get(i, task.head)) for i, task in enumerate(tasks)]
    for index, material in zip(new, materials, strict=True):
        tasks[index] = remembering(tasks[index], material, settings, step)
    return replace(model, body=model.body | trained.backbone, tasks=tuple(tasks), steps=step)


def _prepared(model: Detector, material: Material, index: int) -> Task:
    """The task, new or known, with a slot for each of the material's classes."""
    rng = make_rng(model.settings.seed, "head", model.steps, index)
    if index < len(model.tasks):
        task = model.tasks[index]
    else:
        last = model.tasks[-1].head if model.tasks else None
        head = network.new_head(model.settings, model.fixed, last, rng)
        task = Task(material.task, material.scale, head)
    more = [name for name in material.classes if name not in task.classes]
    seen = {boxed.image.digest: boxes_digest(boxed) for boxed in material.images}
    return replace(
        task,
        head=network.grown(task.head, len(more), rng),
        classes=(*task.classes, *more),
        most=max(task.most, *(len(boxed.objects) for boxed in material.images)),
        seen={**task.seen, **seen},
        # An exemplar whose boxes for the same classes have been corrected is out of date.
        exemplars=tuple(
            one
            for one in task.exemplars
            if one.boxed.image.digest not in seen or not set(one.classes) & set(material.classes)
        ),
    )


def completed(model: Detector, material: Material) -> list[Labelled]:
    """Where a known task's data leaves out some of its classes, the model supplies their boxes."""
    images = list(material.images)
    task = model.task(material.task) if material.task in model.names else None
    if task and (absent := set(task.classes) - set(material.classes)):
        results = detect(model, [boxed.image for boxed in images], [task])[task.name]
        for row, found in enumerate(results):
            for box, label, score in zip(*found, strict=True):
                taken = overlaps(box[None], images[row].boxes)[0].max(initial=0) > 0.3
                if label in absent and score >= _PRESENT and not taken:
                    images[row] = images[row].add_box(box, label)
    classes = (*material.classes, *(task.classes if task else ()))
    return [Labelled(boxed, classes) for boxed in images]


def remembering(task: Task, material: Material, settings: Settings, step: int) -> Task:
    """With exemplars chosen anew from those that it had and the material's images."""
    candidates = [*task.exemplars, *(Labelled(b, material.classes) for b in material.images)]
    rng = make_rng(settings.seed, "exemplars", step)
    rows = exemplars.choose([one.boxed for one in candidates], settings, rng)
    chosen = (candidates[row] for row in rows)
    copies = (Labelled(exemplars.kept(boxed, task.scale), names) for boxed, names in chosen)
    return replace(task, exemplars=tuple(copies))
