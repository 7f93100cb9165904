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
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from cribgen import (
    DEFAULT_AMBIENT,
    Clip,
    FrameSpec,
    Model,
    OutputFolder,
    PreparedMesh,
    Progress,
    Settings,
    WorkerPool,
    camera,
    compositing,
    prepare_meshes,
    select_models,
)

CORES = os.process_cpu_count()
SETTINGS = Settings(frames=100, background="blank")
STOCK = {"samples": 5}
CONVERGED = {"samples": 512, "use_denoising": False, "use_adaptive_sampling": False}


class Job(NamedTuple):
    """Some frames of one object."""

    blend_file: Path
    frames: list[FrameSpec]


def silence_stdout() -> None:
    """Discard what Blender prints in this process."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def render_stock(cycles: dict[str, Any], threads: int, job: Job) -> list[np.ndarray]:
    """Render a job without `Renderer.tune`. This imports bpy, so run it in a process of its own.

    Args:
        cycles: The properties of `scene.cycles` to change from Blender's defaults.
        threads: The number of CPU threads.
        job: The frames to render.

    Returns:
        uint8 [size, size, 4] for each frame.
    """
    import bpy  # noqa: F401 (it makes Blender's other modules importable)

    from cribgen.worker.renderer import Renderer

    renderer = Renderer([str(job.blend_file)], SETTINGS.size, camera.TAN_HALF_FOV, DEFAULT_AMBIENT)
    renderer.scene.render.threads_mode = "FIXED"
    renderer.scene.render.threads = threads
    for key, value in cycles.items():
        setattr(renderer.scene.cycles, key, value)
    path = f"{job.blend_file}.png"
    images = []
    for frame in job.frames:
        renderer.set_frame(frame.to_json())
        renderer.render(path)
        images.append(np.asarray(PIL.Image.open(path)))
    return images


def compute_psnr(images: list[np.ndarray], references: list[np.ndarray]) -> float:
    """Return the mean PSNR of RGBA frames in dB, on the pixels where the reference has alpha."""
    composite = partial(compositing.alpha_composite, background=compositing.BLANK_GREY)
    errors = [
        np.square(composite(image) - composite(reference))[reference[..., 3] > 0].mean()
        for image, reference in zip(images, references, strict=True)
    ]
    return float(np.mean(10 * np.log10(255**2 / np.array(errors))))


def measure(pool: WorkerPool, meshes: dict[Model, PreparedMesh], rounds: int) -> dict[str, float]:
    """Return the seconds a frame and the PSNR of both sides, over `rounds` exposures a model."""
    spawn = partial(
        ProcessPoolExecutor, mp_context=get_context("spawn"), initializer=silence_stdout
    )
    seconds: dict[str, list[float]] = {"ours": [], "stock_one": [], "stock_each": []}
    images: dict[str, list[np.ndarray]] = {"ours": [], "stock": [], "converged": []}
    output = OutputFolder(pool.scratch_dir / "out", SETTINGS)

    def render_ours(job: Job) -> list[np.ndarray]:
        return list(pool.render_frames([job.blend_file], job.frames, SETTINGS))

    warmup_exposure = rounds + 1
    with spawn(1) as single, spawn(CORES) as per_core, output.open_for_writing({"poses": None}):
        for exposure in [warmup_exposure, *range(rounds)]:
            is_warmup = exposure == warmup_exposure
            clips = [Clip(model, exposure) for model in meshes]
            jobs = [make_job(clip, meshes[clip.model], 1 if is_warmup else 4) for clip in clips]
            num_frames = sum(len(job.frames) for job in jobs)
            for name, executor, threads in (
                ("stock_one", single, CORES),
                ("stock_each", per_core, 1),
            ):
                started = time.perf_counter()
                stock = list(executor.map(partial(render_stock, STOCK, threads), jobs))
                seconds[name].append((time.perf_counter() - started) / num_frames)
            ours = list(pool.map(render_ours, jobs))
            if is_warmup:
                continue
            started = time.perf_counter()
            list(pool.map(lambda clip: clip.render(pool, meshes, SETTINGS, output), clips))
            seconds["ours"].append((time.perf_counter() - started) / len(clips) / SETTINGS.frames)

            first_frames = [Job(job.blend_file, job.frames[:1]) for job in jobs]
            converged = per_core.map(partial(render_stock, CONVERGED, 1), first_frames)
            for name, results in ("ours", ours), ("stock", stock), ("converged", converged):
                images[name] += [frames[0] for frames in results]
    result = {name: float(np.mean(values[-rounds:])) for name, values in seconds.items()}
    return result | {
        "ratio": min(result["stock_one"], result["stock_each"]) / result["ours"],
        "ours_db": compute_psnr(images["ours"], images["converged"]),
        "stock_db": compute_psnr(images["stock"], images["converged"]),
    }


def make_job(clip: Clip, mesh: PreparedMesh, num_frames: int) -> Job:
    """Pick `num_frames` frames that are spread evenly over the clip."""
    plan = clip.plan(SETTINGS)
    step = SETTINGS.frames // num_frames
    indices = range(step // 2, SETTINGS.frames, step)
    return Job(
        mesh.blend_file, [plan.make_frame(index, mesh.hull, SETTINGS.size) for index in indices]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("meshes", nargs="?", default="toys")
    parser.add_argument("--objects", type=int, default=6, help="spread over the models")
    parser.add_argument("--rounds", type=int, default=2, help="exposures of each")
    arguments = parser.parse_args()
    models = select_models(arguments.meshes, SETTINGS)
    models = models[:: max(len(models) // arguments.objects, 1)][: arguments.objects]
    with WorkerPool() as pool:
        result = measure(pool, prepare_meshes(pool, models, Progress()), arguments.rounds)
    print(
        "seconds a frame: ours {ours:.3f}; stock {stock_one:.3f} in one process, {stock_each:.3f} "
        "in one for each core\nours is {ratio:.1f} times as fast as the better of those\n"
        "PSNR against a converged render: ours {ours_db:.2f} dB, stock {stock_db:.2f} dB".format(
            **result
        )
    )
    out = Path(__file__).parent / "out"
    out.mkdir(exist_ok=True)
    (out / "render_speed.json").write_text(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
