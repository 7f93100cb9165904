"""A practitioner's year: `year.py DATA` teaches a class a step by `jaxinc learn`, at its defaults.

DATA has `train` and `test` class folders. Each lesson's folder is deleted once it is learned.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from sides import JAXINC, whole

import jaxinc

STEPS, PHOTOS = 20, 30


def main(data: Path, scratch: Path) -> None:
    model, lesson, test = scratch / "model", scratch / "lesson", scratch / "test"
    print("| step | class | accuracy, % | seconds | MB |\n|---|---|---|---|---|")
    for step, name in enumerate(sorted(p.name for p in (data / "train").iterdir())[:STEPS], 1):
        for split, folder in ("train", lesson), ("test", test):
            (folder / name).mkdir(parents=True)
            for photo in sorted((data / split / name).iterdir())[:PHOTOS]:
                shutil.copy(photo, folder / name)
        (seconds,) = whole([*JAXINC, "learn", model, lesson], scratch).seconds
        shutil.rmtree(lesson)
        accuracy = jaxinc.evaluate(model, test).accuracy
        size = sum(path.stat().st_size for path in model.rglob("*") if path.is_file()) / 1e6
        print(
            f"| {step} | {name} | {100 * accuracy:.1f} | {seconds:.0f} | {size:.0f} |", flush=True
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place:
        main(Path(sys.argv[1]), Path(place))
