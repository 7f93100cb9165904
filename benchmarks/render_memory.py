"""Follow one worker's resident memory while it imports and renders 200 toys. Needs Linux."""

import json
import os
from pathlib import Path

import numpy as np

from cribgen import (
    Clip,
    OutputFolder,
    Progress,
    Settings,
    WorkerPool,
    prepare_meshes,
    select_models,
)

SETTINGS = Settings(frames=2, background="blank")


def measure_megabytes(pool: WorkerPool) -> float:
    """Return the resident memory of the pool's only Blender process, in MB."""
    (blender,) = pool.processes.values()
    pages = int(Path(f"/proc/{blender.process.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def main() -> None:
    with WorkerPool(workers=1) as pool:
        meshes = prepare_meshes(pool, select_models("toys", SETTINGS), Progress())
        output = OutputFolder(pool.scratch_dir / "out", SETTINGS)

        def render(clip: Clip) -> float:
            clip.render(pool, meshes, SETTINGS, output)
            return measure_megabytes(pool)

        with output.open_for_writing({"poses": None}):
            sizes = list(pool.map(render, [Clip(model, exposure=0) for model in meshes]))
    for start in range(0, len(sizes), 50):
        median, peak = np.quantile(sizes[start : start + 50], [0.5, 1])
        print(f"objects {start + 1} to {start + 50}: median {median:.0f} MB, at most {peak:.0f} MB")
    out = Path(__file__).parent / "out"
    out.mkdir(exist_ok=True)
    (out / "render_memory.json").write_text(json.dumps(sizes))


if __name__ == "__main__":
    main()
