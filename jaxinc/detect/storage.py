"""A detector as a manifest and arrays. docs/models.md describes the format."""

from typing import Any, NamedTuple

import numpy as np

from jaxinc.data.images import DIGEST_BYTES, ArrayImage
from jaxinc.data.records import BoxedImage
from jaxinc.detect.model import Detector, Labelled, Task
from jaxinc.detect.settings import Settings
from jaxinc.engine.store import Store

KIND = "detector"
_COLUMNS = {"boxes": float, "difficult": bool, "crowd": bool, "areas": float}


class Stored(NamedTuple):
    model: Detector
    generation: int
    run: str | None  # the run that wrote this generation, if one did


def save(store: Store, model: Detector, parent: int | None, run: str | None = None) -> int:
    arrays: dict[str, Any] = {"fixed": model.fixed, "body": model.body}
    tasks = []
    for index, task in enumerate(model.tasks):
        seen = np.frombuffer(b"".join(a + b for a, b in task.seen.items()), np.uint8)
        own = arrays[f"task{index}"] = {
            "head": task.head,
            "seen": seen.reshape(-1, 2, DIGEST_BYTES),
        }
        exemplars = []
        for number, (boxed, classes) in enumerate(task.exemplars):
            own[f"exemplar{number}"] = boxed.image.resized(*boxed.image.size)
            facts = {"digest": boxed.image.digest.hex(), "classes": classes, "labels": boxed.labels}
            exemplars.append(facts | {key: getattr(boxed, key).tolist() for key in _COLUMNS})
        described = {key: getattr(task, key) for key in ("name", "scale", "classes", "most")}
        tasks.append(described | {"exemplars": exemplars})
    manifest = {
        "kind": KIND,
        "method": model.method,
        "tasks": tasks,
        "steps": model.steps,
        "settings": model.settings.model_dump(mode="json"),
        "run": run,
    }
    return store.write(manifest, arrays, parent)


def _task(facts: dict[str, Any], arrays: dict[str, Any]) -> Task:
    exemplars = []
    for number, row in enumerate(facts["exemplars"]):
        image = ArrayImage(arrays[f"exemplar{number}"], "exemplar", bytes.fromhex(row["digest"]))
        columns = {key: np.array(row[key], kind) for key, kind in _COLUMNS.items()}
        boxed = BoxedImage(image, labels=tuple(row["labels"]), **columns)
        exemplars.append(Labelled(boxed, tuple(row["classes"])))
    return Task(
        name=facts["name"],
        scale=facts["scale"],
        head=arrays["head"],
        classes=tuple(facts["classes"]),
        most=facts["most"],
        seen={image.tobytes(): boxes.tobytes() for image, boxes in arrays["seen"]},
        exemplars=tuple(exemplars),
    )


def load(store: Store) -> Stored:
    with store.intact():
        return _stored(*store.read())


def _stored(generation: int, manifest: dict[str, Any], arrays: dict[str, Any]) -> Stored:
    model = Detector(
        method=manifest["method"],
        settings=Settings.model_validate(manifest["settings"]),
        fixed=arrays["fixed"],
        body=arrays["body"],
        tasks=tuple(_task(task, arrays[f"task{i}"]) for i, task in enumerate(manifest["tasks"])),
        steps=manifest["steps"],
    )
    return Stored(model, generation, manifest["run"])
