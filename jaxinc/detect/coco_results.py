"""Detections in COCO's results format, under the ids of an annotation file."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from jaxinc.data.boxed.files import SET_BYTES, content, stem
from jaxinc.data.records import class_name
from jaxinc.data.unreadable import Unreadable
from jaxinc.detect.results import Detected
from jaxinc.errors import UserError
from jaxinc.store.disk import require_ours, write_bytes
from jaxinc.utils.progress import log

_SIGNATURE = rb'\A\[(\]\Z|\{"jaxinc_task")'


class CocoResults:
    """Without `annotations` the ids are names, so that no evaluator takes them for another's."""

    def __init__(
        self, out: Path, annotations: Path | None, images: Sequence[str], classes: Sequence[str]
    ) -> None:
        require_ours(out, _SIGNATURE, "file of results")
        self.out = out
        self.images: Sequence[Any] = images
        self.categories: dict[str, Any] = {name: name for name in classes}
        if annotations is not None:
            self._number(annotations)

    def _number(self, path: Path) -> None:
        listed: dict[str, list[tuple[tuple[str, ...], Any]]] = {}
        try:
            coco = json.loads(content(path, SET_BYTES))
            ids = {class_name(one["name"]).strip(): one["id"] for one in coco["categories"]}
            for one in coco["images"]:
                parts = PureWindowsPath(class_name(one["file_name"])).parts
                listed.setdefault(stem(one["file_name"]), []).append((parts, one["id"]))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise UserError(f"{path} is not COCO JSON ({error!r}): pass the annotations") from error

        def image_id(name: str) -> Any:
            choices, own = listed.get(stem(name), []), Path(class_name(name)).absolute().parts
            if len(choices) > 1:
                choices = [(parts, id) for parts, id in choices if own[-len(parts) :] == parts]
            if len(choices) != 1:
                raise UserError(f"{path} does not list {name} just once: pass the images it lists")
            return choices[0][1]

        names, self.images = self.images, list(map(image_id, self.images))
        counts = Counter(self.images)
        if twins := [name for name, id in zip(names, self.images, strict=True) if counts[id] > 1]:
            raise UserError(f"{twins[0]} and another image have one id in {path}: pass only one")
        unknown = sorted(self.categories.keys() - ids.keys())
        if len(unknown) == len(self.categories):
            raise UserError(f"{path} has none of the model's classes: compare the names")
        if unknown:
            log.warning("%s leaves out %s, which %s lacks", self.out, ", ".join(unknown), path)
        self.categories = ids

    def write(self, predictions: Sequence[Detected | Unreadable]) -> None:
        rows = [
            {
                "jaxinc_task": one.task,
                "image_id": image,
                "category_id": self.categories[one.label],
                "bbox": [*one.box[:2], one.box[2] - one.box[0], one.box[3] - one.box[1]],
                "score": one.score,
            }
            for image, prediction in zip(self.images, predictions, strict=True)
            if isinstance(prediction, Detected)
            for one in prediction.detections
            if one.label in self.categories
        ]
        write_bytes(self.out, json.dumps(rows).encode())
