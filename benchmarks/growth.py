"""Start-up time, and how time and memory grow with a stream and with the data. Linux only."""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import seeded
from sides import JAXINC, whole

import jaxinc

SEEDED = "pretrained=false"


def start_up(scratch: Path) -> None:
    def seconds(*arguments: object) -> float:
        _, *later = (whole([*JAXINC, *arguments], scratch).seconds[0] for _ in range(4))
        return float(np.median(later))

    data = seeded.class_folders(scratch / "few", 2)
    whole([*JAXINC, "learn", scratch / "model", data, SEEDED], scratch)
    print(f"--help: {seconds('--help'):.2f} s")
    print(
        f"predict, again: {seconds('predict', scratch / 'model', min(data.rglob('*.png'))):.2f} s"
    )


def more_images(scratch: Path) -> None:
    sets = [seeded.class_folders(scratch / str(count), count) for count in (50, 500)]
    for method, own in ("ridge", []), ("finetune", ["epochs=1"]):
        options = [f"--method={method}", SEEDED, "image_size=32", *own]
        # The first call is only to compile.
        _, few, many = (
            whole([*JAXINC, "learn", scratch / f"{method}{turn}", data, *options], scratch)
            for turn, data in enumerate([sets[0], *sets])
        )
        print(
            f"{method}, 1,000 → 10,000 images: {few.seconds[0]:.0f} → {many.seconds[0]:.0f} s, "
            f"{few.memory:.2f} → {many.memory:.2f} GB"
        )


def long_stream(scratch: Path) -> None:
    """Each exposure is a new class. iCaRL's memory is full from the 20th on."""
    settings = {"backbone": "resnet32", "pretrained": False, "image_size": 16}
    settings |= {"memory": 202, "epochs": 1, "batch_size": 110}
    rng, rows = np.random.default_rng(0), []
    for exposure in range(202):
        data = rng.integers(256, size=(10, 16, 16, 3), dtype=np.uint8), [exposure] * 10
        started = time.perf_counter()
        jaxinc.learn(scratch / "stream", data, method="icarl-nd", settings=settings)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        rows.append((time.perf_counter() - started, peak))
    early, late = (np.median(rows[number - 3 : number + 2], 0) for number in (20, 200))
    print(f"exposure 20 → 200: {early[0]:.2f} → {late[0]:.2f} s, {early[1]:.2f} → {late[1]:.2f} GB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for part in start_up, more_images, long_stream:
            if part.__name__ in sys.argv or len(sys.argv) == 1:
                part(Path(folder))
