"""Everything that reads format 1 of models and runs, and presents it as format 2.

Nothing is rewritten on disk until a model changes or a run is resumed. The values here are those of
the release that wrote format 1, and must not follow later defaults.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jaxinc.errors import UserError
from jaxinc.metrics.accuracy import summarise

FORMAT = 2

_Manifest = dict[str, Any]
_Groups = dict[str, dict[str, Any]]

_SHARED = {
    "optimizer": "sgd",
    "schedule": "steps",
    "backbone_lr_scale": None,
    "pixel_range": None,
    "background": None,
}
_ADDED_SETTINGS: dict[str, dict[str, Any]] = {
    "classifier": _SHARED | {"warmup": 0, "clip": None},
    "detector": _SHARED | {"options": {}},
}
_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def require_known_format(number: int, folder: Path) -> None:
    """Refuse a model or a run that a later release wrote."""
    if number > FORMAT:
        raise UserError(f"{folder} has format {number}: upgrade jaxinc to open it")


def migrate_pointer(pointer: dict[str, Any]) -> dict[str, Any]:
    """Return a model's pointer file in the present format."""
    if pointer["format"] == FORMAT:
        return pointer
    summaries = {
        pointer["previous"]: "the oldest state that an earlier release kept",
        pointer["current"]: "the last change by an earlier release",
    }
    # That change may have been a `forget`, so as it did then, the next removes all before it.
    history = [
        {"change": number, "time": None, "summary": text, "forgets": number == pointer["current"]}
        for number, text in summaries.items()
        if number is not None
    ]
    return {"format": FORMAT, "current": pointer["current"], "history": history}


def is_outdated(manifest: _Manifest) -> bool:
    """Return whether `manifest` is that of a generation which only `read_generation` can read."""
    return "format" not in manifest


def read_generation(
    folder: Path, manifest: _Manifest, load: Callable[[Path, Mapping[str, int]], dict[str, Any]]
) -> tuple[_Manifest, _Groups]:
    """Read a generation of format 1, whose arrays are one nested dictionary, as format 2.

    Args:
        folder: The generation's.
        manifest: What its manifest.json holds.
        load: Reads a checkpoint, after checking its files against some checksums.
    """
    manifest = dict(manifest)
    arrays = load(folder / "arrays", manifest.pop("checksums", {}))  # format 1 may have none
    if "epochs" in manifest:  # a snapshot, whose optimiser is gone: its stage starts again
        return {"position": None}, {}
    if not manifest:  # the features of a block of images
        return {}, {"result": {"result": arrays["result"]}}
    return _migrate_model(manifest, arrays)


def _migrate_model(manifest: _Manifest, arrays: dict[str, Any]) -> tuple[_Manifest, _Groups]:
    settings = _ADDED_SETTINGS[manifest["kind"]] | manifest["settings"]
    manifest = {"notes": {}} | manifest
    manifest |= {
        "settings": settings,
        "backbone": {"name": settings["backbone"], "image_size": 224, **_IMAGENET},
        "state": ["dict"],
        "pixel_range": [0, 65535],
        "background": "white",
        "former_names": {},
    }
    migrate = _migrate_classifier if manifest["kind"] == "classifier" else _migrate_detector
    return migrate(manifest, arrays)


def _migrate_classifier(manifest: _Manifest, arrays: dict[str, Any]) -> tuple[_Manifest, _Groups]:
    network = arrays["network"]
    groups: _Groups = {
        "backbone": network["params"] | network.get("stats", {}),
        "head": {"weights": network["head"]},
        "seen": arrays["seen"],
        "memory": arrays.get("memory", {}),
    }
    groups |= {f"classifier.{name}": {name: array} for name, array in arrays["classifier"].items()}
    if manifest["settings"]["normalize"] == "mean-image":
        normaliser = network["normaliser"]
        groups["mean_image"] = {"pixels": normaliser["mean"], "images": normaliser["images"]}
    return manifest | {"extras": ["dict"]}, groups


def _migrate_detector(manifest: _Manifest, arrays: dict[str, Any]) -> tuple[_Manifest, _Groups]:
    groups = {"frozen": arrays["fixed"], "backbone": arrays["body"]}
    # Heads shared layer4's BatchNorm with the backbone, and held only their own kernels.
    stage = {name: array for name, array in arrays["fixed"].items() if name.startswith("layer4.")}
    tasks = []
    for index, task in enumerate(manifest["tasks"]):
        own, exemplars = arrays[f"task{index}"], task["exemplars"]
        head = (stage | own["head"]).items()
        groups[f"task{index}.head"] = {k.replace("layer4.", "roi_layers.", 1): v for k, v in head}
        groups[f"task{index}.seen"] = {"digests": own["seen"]}
        groups[f"task{index}.exemplars"] = {
            str(number): own[f"exemplar{number}"] for number in range(len(exemplars))
        }
        # All tasks had the last one's settings. Each is now to keep the exemplars that it has.
        memory = max(manifest["settings"]["memory"], len(exemplars))
        tasks.append(
            {
                "name": task["name"],
                "classes": task["classes"],
                "settings": manifest["settings"] | {"scale": task["scale"], "memory": memory},
                "max_objects": task["most"],
                "former_names": {},
                "first_names": {},
                "exemplars": [
                    row
                    | {"step": 0, "classes": [c for c in row["classes"] if c in task["classes"]]}
                    for row in exemplars
                ],
                "extras": ["list", *[["dict"]] * len(exemplars)],
            }
        )
    return manifest | {"design": "c4", "tasks": tasks}, groups


def migrate_results(results: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a run's results.json in the present format."""
    if results["jaxinc_run"] == FORMAT:
        return results
    keys = "method", "code", "settings", "stream", "protocol", "data", "schedule"
    identity = {key: results[key] for key in keys if key in results}
    kind = "detector" if results["metric"] == "map" else "classifier"
    return results | {
        "jaxinc_run": FORMAT,
        "id": hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16],  # its model has this
        "settings": _ADDED_SETTINGS[kind] | results["settings"],
        "backward_transfer": summarise(results["matrix"])["backward_transfer"],
        "steps": [step | {"losses": {}, "epoch_losses": {}} for step in results["steps"]],
    }
