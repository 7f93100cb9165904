"""Time the ResNet training step beside PyTorch's, and write benchmarks/out/results.json.

Both sides start from the same seeded weights and images, with the same allocator settings and all
the cores. They take turns, so a slow spell of the machine slows both.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import worker
from safetensors.numpy import save_file

from jaxinc.cli.process import HUGE_PAGES
from jaxinc.nn.resnet import ARCHITECTURES
from jaxinc.nn.weights import random_weights

HERE = Path(__file__).parent
ROWS = [("resnet18", 64, 64), ("resnet18", 224, 16), ("resnet34", 64, 64), ("resnet34", 224, 16)]


def write_weights(backbone: str, path: str) -> None:
    rng = np.random.default_rng(0)
    params, stats = random_weights(backbone, rng)
    arrays = {
        k: v.transpose(3, 2, 0, 1).copy() if v.ndim == 4 else v for k, v in (params | stats).items()
    }
    head = rng.normal(0, 0.02, (worker.CLASSES, ARCHITECTURES[backbone].features))
    save_file(arrays | {"fc.weight": head.astype(np.float32)}, path)


def turn(side: subprocess.Popen[str], updates: int) -> np.ndarray:
    """[updates, (seconds, loss)]."""
    time.sleep(0.3)  # the other side's threads spin for a while before they sleep
    print("\n" * updates, end="", file=side.stdin, flush=True)
    return np.array([side.stdout.readline().split() for _ in range(updates)], float)


def measure(backbone: str, size: int, images: int, peer: str, rounds: int) -> dict[str, Any]:
    with ExitStack() as stack:
        weights = f"{stack.enter_context(tempfile.TemporaryDirectory())}/weights.safetensors"
        write_weights(backbone, weights)
        sides = [
            stack.enter_context(
                subprocess.Popen(
                    [python, HERE / script, backbone, str(size), str(images), weights],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                    env={"GLIBC_TUNABLES": HUGE_PAGES} | dict(os.environ),
                )
            )
            for python, script in [(sys.executable, "step_jaxinc.py"), (peer, "step_torch.py")]
        ]
        first = [turn(side, 3) for side in sides]
        np.testing.assert_allclose(first[0][:, 1], first[1][:, 1], 2e-3, err_msg="losses differ")
        turns = np.array([[turn(side, 4)[:, 0] for side in sides] for _ in range(rounds)])
    ours, theirs = np.median(turns, axis=(0, 2))
    ratios = np.median(turns[:, 1], axis=1) / np.median(turns[:, 0], axis=1)
    return {
        "name": f"{backbone} training step, {size} px, batch {images}",
        "ours": ours,
        "peer": theirs,
        "ratio": theirs / ours,
        "ratio_quartiles": np.quantile(ratios, [0.25, 0.75]).tolist(),
        "our_first_step": first[0][0, 0],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", default=sys.executable, help="a Python with torch and timm")
    parser.add_argument("--rounds", type=int, default=10)
    arguments = parser.parse_args()
    print("| row | ours, s | PyTorch, s | ratio (quartiles) | our first step, s |")
    print("|---|---|---|---|---|")
    results = []
    for row in ROWS:
        results.append(result := measure(*row, arguments.peer, arguments.rounds))
        line = "| {name} | {ours:.3f} | {peer:.3f} | {ratio:.2f} ({0:.2f} to {1:.2f}) "
        line += "| {our_first_step:.0f} |"
        print(line.format(*result["ratio_quartiles"], **result), flush=True)
    (HERE / "out").mkdir(exist_ok=True)
    (HERE / "out" / "results.json").write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
