"""`detector.py DATA OUT [PART ...] [--seed S]`: the default detector's accuracy, on real photos.

DATA holds bccd, playing_cards, kitti and voc100. The models stay in OUT, so the same command
resumes, and the parts share them. Each line printed is a figure of docs/results.md.
"""

import argparse
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

import jaxinc

type Records = Sequence[Any]

LOW_CARDS, HIGH_CARDS = ["nine", "ten", "jack"], ["queen", "king", "ace"]


@dataclass(frozen=True)
class Bench:
    """The data, the folder of models, and the seed."""

    data: Path
    out: Path
    seed: int

    def read(self, name: str, split: str) -> list[Any]:
        return list(jaxinc.open_dataset(self.data / name).splits[split])

    def as_dataset(self, records: Records) -> Any:
        any_boxes = jaxinc.open_dataset(self.data / "kitti")
        return replace(any_boxes, splits={"all": records}, classes=())

    def learn(self, name: str, data: Any, task: str, start: Path | None = None, **own: Any) -> Path:
        """Return the model `name`, which learns `data` as a copy of `start` or from nothing."""
        model = self.out / f"seed-{self.seed}" / name
        if start and not model.exists():
            shutil.copytree(start, model)
        data = data if isinstance(data, Path) else self.as_dataset(data)
        jaxinc.learn(model, data, task=task, settings={"seed": self.seed, **own})
        return model

    def learn_whole(self, name: str) -> Path:
        return self.learn(name, self.data / name, name)

    def score(self, model: Path, records: Records, **options: Any) -> float:
        return 100 * jaxinc.evaluate(model, self.as_dataset(records), **options).map

    def show(self, title: str, *figures: float) -> None:
        print(f"seed {self.seed}, {title}:", *(f"{figure:.2f}" for figure in figures), flush=True)


def keep_classes(records: Records, classes: Sequence[str]) -> list[Any]:
    """The images that show one of `classes`, without their other boxes."""
    return [kept for one in records if (kept := one.filter_classes(classes)).objects]


def shuffle(records: Records) -> list[Any]:
    """In an order that no model's seed changes."""
    return [records[row] for row in np.random.default_rng(0).permutation(len(records))]


def two_tasks(bench: Bench) -> None:
    """Each set alone, without its gate, and beside the other."""
    tests = {name: bench.read(name, "test") for name in ("playing_cards", "bccd")}
    models = {name: bench.learn_whole(name) for name in tests}
    if not (both := models["bccd"].with_name("both")).exists():
        jaxinc.merge(list(models.values()), both)
    for (name, test), foreign in zip(tests.items(), reversed(tests.values()), strict=True):
        ungated = bench.learn(f"{name}-ungated", bench.data / name, name, models[name], gate=None)
        scores = [bench.score(model, test) for model in (models[name], both, ungated)]
        bench.show(f"{name}: mAP alone, beside the other, and without the gate", *scores)
        bench.show(f"{name}: COCO AP", bench.score(models[name], test, ap="coco"))
        found = (jaxinc.predict(m, [one.image for one in foreign]) for m in (both, ungated))
        alarms = [fmean(sum(d.task == name for d in r.detections) for r in rows) for rows in found]
        bench.show(f"{name}: false alarms for each other picture, with checks and without", *alarms)


def halves(bench: Bench) -> None:
    """The cards as 3 + 3 classes, in one task and in two."""
    train, test = (bench.read("playing_cards", split) for split in ("train", "test"))
    low, high = (keep_classes(train, classes) for classes in (LOW_CARDS, HIGH_CARDS))
    first = bench.learn("low", low, "low")
    one_task = bench.learn("low-continued", high, "low", first)
    two = bench.learn("low-high", high, "high", first)
    scores = [bench.score(two, test, task=task) for task in ("low", "high")]
    bench.show("3 + 3 classes in one task, and in two", bench.score(one_task, test), fmean(scores))
    bench.show("the first of those two, before and after", bench.score(first, test), scores[0])


def quarters(bench: Bench, memory: int = 0) -> None:
    """The cards in four lessons."""
    train, model, scores = shuffle(bench.read("playing_cards", "train")), None, []
    for lesson in range(4):
        name = f"quarter-{lesson}-memory-{memory}"
        model = bench.learn(name, train[lesson::4], "cards", model, memory=memory)
        scores.append(bench.score(model, bench.read("playing_cards", "test")))
    bench.show(f"four lessons with memory={memory}", *scores)


def exemplars(bench: Bench) -> None:
    """The same with 20 exemplars."""
    quarters(bench, memory=20)


def additions(bench: Bench) -> None:
    """BCCD with two more of its images, and with two photos that show no cell."""
    base, test = bench.learn_whole("bccd"), bench.read("bccd", "test")
    photos = [one.filter_classes([]) for one in bench.read("voc100", "all")[:2]]
    lessons = {"images": bench.read("bccd", "val")[:2], "backgrounds": photos}
    models = [bench.learn(f"bccd-{name}", data, "bccd", base) for name, data in lessons.items()]
    scores = [bench.score(model, test) for model in (base, *models)]
    bench.show("bccd before, with 2 images, and with 2 backgrounds", *scores)


def others(bench: Bench) -> None:
    """KITTI and voc100 with a fifth held out, and the cards from 10 images a class."""
    cards, few = shuffle(bench.read("playing_cards", "train")), []
    for name in *LOW_CARDS, *HIGH_CARDS:
        missing = max(10 - sum(name in one.objects for one in few), 0)
        few += [one for one in cards if name in one.objects and one not in few][:missing]
    splits = {"few-cards": (few, bench.read("playing_cards", "test"))}
    for name in "kitti", "voc100":
        records = shuffle(bench.read(name, "all"))
        splits[name] = records[len(records) // 5 :], records[: len(records) // 5]
    for name, (train, test) in splits.items():
        model = bench.learn(name, train, name)
        scores = (bench.score(model, test, ap=kind) for kind in ("all-point", "coco"))
        bench.show(f"{name} from {len(train)} images: mAP and COCO AP", *scores)


PARTS = {f.__name__: f for f in (two_tasks, halves, quarters, exemplars, additions, others)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for part in arguments.parts or PARTS:
        PARTS[part](Bench(arguments.data, arguments.out, arguments.seed))
