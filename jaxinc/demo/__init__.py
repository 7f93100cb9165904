"""The demo: iCaRL and a learner that forgets, on the CRIB sample that `make sample` renders."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxinc.api.running import report, run_all
from jaxinc.api.scenarios import Experiment
from jaxinc.errors import UserError
from jaxinc.experiment.folder import REPORT
from jaxinc.experiment.results import Results
from jaxinc.reporting.files import Destination
from jaxinc.store.disk import is_vacant

SAMPLE = Path(__file__).with_name("crib-sample.zip")
METHODS = "icarl-nd", "finetune"


def run_demo(
    out: str | os.PathLike[str], *, settings: Mapping[str, Any] | None = None, restart: bool = False
) -> dict[str, Results]:
    """Unpack the sample in `out`, run or resume each method beside it, and write their report.

    Args:
        out: The folder for the sample, the runs and the report.
        settings: Above those of the preset `small/demo`.
        restart: Whether to discard the runs that `out` holds so far.

    Returns:
        Each method's results, as from `run`.
    """
    folder = Path(out)
    data, page = folder / SAMPLE.stem, Destination(folder / REPORT)
    if not is_vacant(folder, data.name, *METHODS, REPORT, page.folder.name):
        raise UserError(f"{out} exists and is not a demo: choose another --out")
    page.check()
    shutil.unpack_archive(SAMPLE, data)
    plans = {folder / name: (name, settings or {}) for name in METHODS}
    results = run_all(Experiment("small/demo", data), plans, restart)
    runs = dict(zip(METHODS, results, strict=True))
    report([folder / name for name in METHODS], page.page)
    return runs
