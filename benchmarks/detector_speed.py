"""`detector_speed.py DATA [OTHER_CHECKOUT OTHER_PYTHON]`: the default detector's speed.

It times `jaxinc learn` on DATA as a whole process with an empty compilation cache, and the same in
another checkout if one is given. Then it times `predict` on DATA's test split with 1 task and 10.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from sides import JAXINC, whole

import jaxinc

TASKS, IMAGES, ROUNDS = 10, 20, 3


def time_learning(data: Path, scratch: Path, other: list[str]) -> None:
    ours = whole([*JAXINC, "learn", scratch / "model", data], scratch / "ours")
    print(f"learn: {ours.seconds[0]:.0f} s, {ours.memory:.1f} GB", flush=True)
    if other:
        checkout, python = other
        command = [python, "-P", "-c", "import jaxinc.cli; jaxinc.cli.main()", "learn"]
        theirs = whole([*command, scratch / "theirs", data], scratch / "other", Path(checkout))
        ratio = theirs.seconds[0] / ours.seconds[0]
        print(f"the other: {theirs.seconds[0]:.0f} s, {theirs.memory:.1f} GB; ratio {ratio:.2f}")


def time_predicting(model: Path, data: Path, scratch: Path) -> None:
    """The tasks are copies with other names, so all fire on every picture: the dearest case."""
    copies = [shutil.copytree(model, scratch / f"copy{k}") for k in range(TASKS)]
    for copy in copies:
        (task,) = jaxinc.load(copy).tasks
        for name in task.name, *task.classes:
            jaxinc.rename(copy, name, f"{name}-{copy.name}")
    models = jaxinc.load(model), jaxinc.merge(copies, scratch / "merged")
    images = [one.image for one in jaxinc.open_dataset(data).select(None, "test")[:IMAGES]]
    seconds: list[list[float]] = [[], []]
    for _ in range(1 + ROUNDS):
        for loaded, own in zip(models, seconds, strict=True):
            started = time.perf_counter()
            jaxinc.predict(loaded, images)
            own.append((time.perf_counter() - started) / len(images))
    one, many = (median(own[1:]) for own in seconds)
    print(f"predict, an image: {one:.3f} s, with {TASKS} tasks {many:.3f} s; {many / one:.2f} ×")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place:
        time_learning(Path(sys.argv[1]), Path(place), sys.argv[2:])
        time_predicting(Path(place, "model"), Path(sys.argv[1]), Path(place))
