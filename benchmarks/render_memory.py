"""Follow one worker's resident memory while it imports and renders 200 toys. Needs Linux."""

import json
import os
from pathlib import Path

import numpy as np

from cribgen import Progress, Settings
from cribgen.bodies import prepare
from cribgen.catalogue import choose_models
from cribgen.clips import Clip
from cribgen.crew import Crew
from cribgen.folder import Folder

SETTINGS = Settings(frames=2, background="blank")


def megabytes(crew: Crew) -> float:
    (blender,) = crew.blenders.values()
    pages = int(Path(f"/proc/{blender.process.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def main() -> None:
    with Crew(workers=1) as crew:
        bodies = prepare(crew, choose_models("toys", SETTINGS), Progress())
        folder = Folder(crew.scratch / "out", SETTINGS)

        def render(clip: Clip) -> float:
            clip.render(crew, bodies, SETTINGS, folder)
            return megabytes(crew)

        with folder.claim({"poses": None}):
            sizes = list(crew.map(render, [Clip(model, 0) for model in bodies]))
    for start in range(0, len(sizes), 50):
        median, most = np.quantile(sizes[start : start + 50], [0.5, 1])
        print(f"objects {start + 1} to {start + 50}: median {median:.0f} MB, at most {most:.0f} MB")
    (out := Path(__file__).parent / "out").mkdir(exist_ok=True)
    (out / "render_memory.json").write_text(json.dumps(sizes))


if __name__ == "__main__":
    main()
