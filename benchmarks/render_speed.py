"""Time the generator beside stock Cycles at 300 px, and compare both with a converged render.

Both sides render the same frames of the same scenes, and take turns. Stock Cycles has the original
generator's settings (5 samples, 2 bounces, the denoiser) and Blender's defaults otherwise. It only
writes its foregrounds; our side also composites, adds noise, and writes frames, masks and boxes.
Starting Blender and importing the models is timed on neither side.
"""

import argparse
import json
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from cribgen import Progress, Settings, pixels
from cribgen.bodies import Body, prepare
from cribgen.camera import HALF_VIEW
from cribgen.catalogue import Model, choose_models
from cribgen.clips import Clip
from cribgen.crew import AMBIENT, Crew, Frame
from cribgen.folder import Folder

CORES = os.process_cpu_count()
SETTINGS = Settings(frames=100, background="blank")
STOCK = {"samples": 5}
CONVERGED = {"samples": 512, "use_denoising": False, "use_adaptive_sampling": False}

Shot = tuple[Path, list[Frame]]


def silence() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def untuned(cycles: dict[str, Any], threads: int, shot: Shot) -> list[np.ndarray]:
    """The frames from a studio that was never tuned. This runs in a process of its own."""
    import bpy  # noqa: F401 (it makes Blender's other modules importable)

    from cribgen.worker.studio import Studio

    blend, frames = shot
    studio, path = Studio([str(blend)], SETTINGS.size, HALF_VIEW, AMBIENT), f"{blend}.png"
    studio.scene.render.threads_mode, studio.scene.render.threads = "FIXED", threads
    for key, value in cycles.items():
        setattr(studio.scene.cycles, key, value)
    pictures = []
    for frame in frames:
        studio.arrange(frame.as_json())
        studio.render(path)
        pictures.append(np.asarray(PIL.Image.open(path)))
    return pictures


def psnr(pictures: list[np.ndarray], truths: list[np.ndarray]) -> float:
    """The mean over frames, in dB, on the pixels that the converged object covers at all."""
    errors = [
        np.square(pixels.over(a, pixels.BLANK) - pixels.over(b, pixels.BLANK))[b[..., 3] > 0].mean()
        for a, b in zip(pictures, truths, strict=True)
    ]
    return float(np.mean(10 * np.log10(255**2 / np.array(errors))))


def measure(crew: Crew, bodies: dict[Model, Body], rounds: int) -> dict[str, float]:
    spawn = partial(ProcessPoolExecutor, mp_context=get_context("spawn"), initializer=silence)
    seconds: dict[str, list[float]] = {"ours": [], "stock_one": [], "stock_each": []}
    pictures: dict[str, list[np.ndarray]] = {"ours": [], "stock": [], "converged": []}
    folder = Folder(crew.scratch / "out", SETTINGS)
    with spawn(1) as one, spawn(CORES) as each, folder.claim({"poses": None}):
        for exposure in range(-1, rounds):  # the first round warms up
            clips = [Clip(model, abs(exposure) + rounds * (exposure < 0)) for model in bodies]
            shots = [sample(clip, bodies[clip.model], 1 if exposure < 0 else 4) for clip in clips]
            count = sum(len(frames) for _, frames in shots)
            for name, pool, threads in ("stock_one", one, CORES), ("stock_each", each, 1):
                started = time.perf_counter()
                stock = list(pool.map(partial(untuned, STOCK, threads), shots))
                seconds[name].append((time.perf_counter() - started) / count)
            ours = list(crew.map(lambda s: list(crew.shoot([s[0]], s[1], SETTINGS)), shots))
            if exposure < 0:
                continue
            started = time.perf_counter()
            list(crew.map(lambda clip: clip.render(crew, bodies, SETTINGS, folder), clips))
            seconds["ours"].append((time.perf_counter() - started) / len(clips) / SETTINGS.frames)

            firsts = [(blend, frames[:1]) for blend, frames in shots]
            converged = each.map(partial(untuned, CONVERGED, 1), firsts)
            for name, rows in ("ours", ours), ("stock", stock), ("converged", converged):
                pictures[name] += [row[0] for row in rows]
    result = {name: float(np.mean(values[-rounds:])) for name, values in seconds.items()}
    return result | {
        "ratio": min(result["stock_one"], result["stock_each"]) / result["ours"],
        "ours_db": psnr(pictures["ours"], pictures["converged"]),
        "stock_db": psnr(pictures["stock"], pictures["converged"]),
    }


def sample(clip: Clip, body: Body, count: int) -> Shot:
    """Frames spread evenly over the clip."""
    script, step = clip.script(SETTINGS), SETTINGS.frames // count
    indices = range(step // 2, SETTINGS.frames, step)
    return body.blend, [script.frame(index, body.hull, SETTINGS.size) for index in indices]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("meshes", nargs="?", default="toys")
    parser.add_argument("--objects", type=int, default=6, help="spread over the models")
    parser.add_argument("--rounds", type=int, default=2, help="exposures of each")
    arguments = parser.parse_args()
    models = choose_models(arguments.meshes, SETTINGS)
    models = models[:: max(len(models) // arguments.objects, 1)][: arguments.objects]
    with Crew() as crew:
        result = measure(crew, prepare(crew, models, Progress()), arguments.rounds)
    print(
        "seconds a frame: ours {ours:.3f}; stock {stock_one:.3f} in one process, {stock_each:.3f} "
        "in one for each core\nours is {ratio:.1f} times as fast as the better of those\n"
        "PSNR against a converged render: ours {ours_db:.2f} dB, stock {stock_db:.2f} dB".format(
            **result
        )
    )
    (out := Path(__file__).parent / "out").mkdir(exist_ok=True)
    (out / "render_speed.json").write_text(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
