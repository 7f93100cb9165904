"""How the time to open a data set grows with its files, in each format and layout.

    python benchmarks/readers.py [IMAGES [LAYOUT …]]

Each data set has IMAGES images, by default 300, and then ten times as many. Where the layout
allows it, ten names repeat across all the folders, which is the hard case for pairing. The time is
CPU time, including the reading of every image's size. It exits 1 if any grows over 11 times.
"""

import logging
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

import jaxinc

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import layouts

MIN_ROUNDS = 3
MIN_SECONDS = 5
MAX_GROWTH = 11


def measure(root: Path, count: int) -> float:
    start = time.process_time()
    dataset = jaxinc.open_dataset(root)
    assert sum(map(len, dataset.splits.values())) == count
    return time.process_time() - start


def compare(layout: layouts.Layout, count: int) -> tuple[float, float]:
    """Return the seconds for `count` images and for ten times as many."""
    with tempfile.TemporaryDirectory() as scratch:
        few, many = Path(scratch, "few"), Path(scratch, "many")
        stems = [f"{number:06}" for number in range(10)]
        for root, size in (few, count), (many, 10 * count):
            layouts.save(
                root, layout.files(layouts.draw_items(random.Random(0), stems, size // 20))
            )
        # The two take turns and work for as long, so that a busy machine disturbs them alike.
        rounds: list[tuple[float, float]] = []
        while len(rounds) < MIN_ROUNDS or sum(seconds for _, seconds in rounds) < MIN_SECONDS:
            before = [measure(few, count) for _ in range(5)]
            seconds = measure(many, 10 * count)
            rounds.append((mean(before + [measure(few, count) for _ in range(5)]), seconds))
    return mean(seconds for seconds, _ in rounds), mean(seconds for _, seconds in rounds)


def main(images: str = "300", *names: str) -> int:
    logging.getLogger("jaxinc").setLevel(logging.ERROR)
    count, worst = int(images) // 20 * 20, 0.0
    print(f"| layout | {count:,} images | {10 * count:,} images | growth |\n|---|---|---|---|")
    for name in names or layouts.LAYOUTS:
        few, many = compare(layouts.LAYOUTS[name], count)
        print(f"| {name} | {few:.3f} s | {many:.2f} s | {many / few:.1f} |", flush=True)
        worst = max(worst, many / few)
    return int(worst > MAX_GROWTH)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
