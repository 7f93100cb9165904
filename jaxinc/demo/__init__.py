"""The demo: iCaRL and a learner that forgets, on the CRIB sample that `make sample` renders."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxinc.api import run
from jaxinc.engine.disk import is_vacant
from jaxinc.errors import UserError
from jaxinc.experiment.folder import Results

SAMPLE = Path(__file__).with_name("crib-sample.zip")
METHODS = "icarl-nd", "finetune"


def run_demo(
    out: str | os.PathLike[str], *, settings: Mapping[str, Any] | None = None
) -> dict[str, Results]:
    """Unpack the sample in `out`, and run or resume each method in a folder beside it."""
    folder = Path(out)
    if not is_vacant(folder, SAMPLE.stem, *METHODS):
        raise UserError(f"{out} exists and is not a demo: choose another --out")
    shutil.unpack_archive(SAMPLE, folder / SAMPLE.stem)
    return {
        name: run("small/demo", folder / SAMPLE.stem, folder / name, method=name, settings=settings)
        for name in METHODS
    }
