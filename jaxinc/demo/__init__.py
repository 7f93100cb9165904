"""The demo: iCaRL and a learner that forgets, on the CRIB sample that `make sample` renders."""

import os
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from jaxinc.engine.disk import is_vacant
from jaxinc.errors import UserError
from jaxinc.experiment.folder import REPORT, Results
from jaxinc.reporting.files import Destination
from jaxinc.running import report, run

SAMPLE = Path(__file__).with_name("crib-sample.zip")
METHODS = "icarl-nd", "finetune"


def run_demo(
    out: str | os.PathLike[str], *, settings: Mapping[str, Any] | None = None, restart: bool = False
) -> dict[str, Results]:
    """Unpack the sample in `out`, run or resume each method beside it, and write their report."""
    folder = Path(out)
    data, page = folder / SAMPLE.stem, Destination(folder / REPORT)
    if not is_vacant(folder, data.name, *METHODS, REPORT, page.folder.name):
        raise UserError(f"{out} exists and is not a demo: choose another --out")
    page.check()
    shutil.unpack_archive(SAMPLE, data)
    learn = partial(run, "small/demo", data, settings=settings, restart=restart)
    runs = {name: learn(folder / name, method=name) for name in METHODS}
    report([folder / name for name in METHODS], page.page)
    return runs
