"""Time jaxinc beside PyTorch or another checkout, print a table, and write it to benchmarks/out."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sides
from sides import Contenders, Side
from work import Job


class Row(NamedTuple):
    name: str
    job: Job
    tolerance: float  # on what the sides compute in float32, as a share of its largest value


def _classifier(kind: str, depth: int, size: int) -> Row:
    images, work = 64 if size == 64 else 16, "training step" if kind == "train" else "inference"
    name = f"ResNet-{depth} {work}, {size} px, batch {images}"
    return Row(name, Job(kind, f"resnet{depth}", images, size), 2e-3 if kind == "train" else 1e-4)


PRODUCT = Row("matrix product", Job("product", "resnet18", 1, 2048), 1e-6)
ROWS = [
    *(_classifier("train", depth, size) for size in (64, 224) for depth in (18, 34)),
    *(_classifier("infer", depth, 224) for depth in (18, 50)),
    # Each side draws its own exposures, new head rows and shuffles.
    Row("iCaRL, a whole run", Job("icarl", "resnet18", 0), 0.1),
    Row("Faster R-CNN training step, batch 4", Job("train_detector", "resnet18", 4), 0.02),
    Row("Faster R-CNN training step with AFD, batch 4", Job("distil", "resnet18", 4), 0.02),
    Row("Detector inference, one task, 4 images", Job("detect", "resnet18", 4), 1e-3),
    Row("Detector inference, three tasks, 4 images", Job("detect", "resnet18", 4, tasks=3), 1e-3),
]
# On each parameter's first update in float32, as a share of its norm. Rounding moves a few ReLUs
# across zero, which alone makes about 1%.
UPDATE_TOLERANCE = 0.05
COLUMNS = {
    "row": "{name}",
    "jaxinc, s": "{ours:.3g}",
    "PyTorch, s": "{peer:.3g} {peer_mode}",
    "ratio (quartiles)": "{ratio:.2f} ({ratio_quartiles[0]:.2f} to {ratio_quartiles[1]:.2f})",
    "first call, s": "{first_calls}",
    "GB": "{memory[ours]:.1f} / {memory[peer]:.1f}",
    "share of peak": "{shares}",
}
AGAINST_COLUMNS = {
    "row": COLUMNS["row"],
    "this checkout, s": COLUMNS["jaxinc, s"],
    "the other, s": "{peer:.3g}",
    **{key: COLUMNS[key] for key in ("ratio (quartiles)", "first call, s", "GB")},
}


def hardware() -> tuple[str, bool]:
    """A description, and whether there is an accelerator. JAX must not start in this process."""
    script = "import jax; print(jax.device_count(), jax.devices()[0].device_kind, jax.__version__)"
    count, *words, version = subprocess.check_output(
        [sys.executable, "-c", script], text=True
    ).split()
    info, device = Path("/proc/cpuinfo"), " ".join(words)
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    cpu = f"{os.cpu_count()} cores of {names[0] if names else platform.machine()}"
    return f"{count} × {device}; {cpu}; JAX {version}", device != "cpu"


def update_errors(ours: Side, peer: Side) -> dict[str, float]:
    """How far each parameter's first update is from the peer's, as a share of the latter's norm."""
    own, theirs = ours.updates or {}, peer.updates or {}
    if apart := own.keys() ^ theirs.keys():
        raise AssertionError(f"only one side trains {min(apart)}")
    return {k: float(np.linalg.norm(own[k] - v) / np.linalg.norm(v)) for k, v in theirs.items()}


def require_agreement(row: Row, measured: dict[str, Side], precision: str) -> None:
    """The losses of three steps barely show a wrong gradient in one layer, but its update does."""
    ours = np.array(measured["ours"].check)
    tolerance = max(row.tolerance, 0.05 * (precision == "bfloat16")) * abs(ours).max()
    for name, side in measured.items():
        message = f"{row.name}: the side `{name}` computes something else"
        np.testing.assert_allclose(side.check, ours, 0, tolerance, err_msg=message)
        errors = update_errors(measured["ours"], side) if precision == "float32" else {}
        if wrong := [f"{k} by {v:.0%}" for k, v in errors.items() if not v <= UPDATE_TOLERANCE]:
            raise AssertionError(f"{message}: its first update differs in {', '.join(wrong)}")


def measure(row: Row, arguments: argparse.Namespace) -> dict[str, Side]:
    contenders = Contenders({"ours": sides.HERE.parent}, {})
    if arguments.against:
        contenders.checkouts["other"] = arguments.against.absolute()
    else:
        contenders.peers["eager"] = arguments.peer
        if not arguments.eager and row.job.kind != "product":
            contenders.peers["compiled"] = arguments.peer
    job = row.job._replace(precision=arguments.precision)
    with tempfile.TemporaryDirectory() as scratch:
        if job.kind == "icarl":
            measured = sides.icarl(job, contenders, arguments.data, Path(scratch))
        else:
            measured = sides.steps(job, contenders, arguments.rounds, Path(scratch))
    require_agreement(row, measured, job.precision)
    return measured


def summary(row: Row, measured: dict[str, Side], peak: float) -> dict[str, Any]:
    medians = {name: float(np.median(side.seconds)) for name, side in measured.items()}
    mode = min((name for name in measured if name != "ours"), key=medians.get)
    pair = {"ours": measured["ours"], "peer": measured[mode]}
    ratios = np.divide(pair["peer"].seconds, pair["ours"].seconds)
    operations = pair["peer"].operations
    return {
        "name": row.name,
        "ours": medians["ours"],
        "peer": medians[mode],
        "ratio": medians[mode] / medians["ours"],
        "peer_mode": mode,
        "seconds": medians,
        "ratio_quartiles": np.quantile(ratios, [0.25, 0.75]).tolist(),
        "accuracy": {n: side.check for n, side in pair.items() if row.job.kind == "icarl"},
        "update_error": max(update_errors(*pair.values()).values(), default=None),
        "first_call": {name: side.first for name, side in pair.items()},
        "memory": {name: side.memory for name, side in pair.items()},
        "share_of_peak": operations and [operations / medians[n] / peak for n in ("ours", mode)],
    }


def line(result: dict[str, Any], columns: dict[str, str]) -> str:
    firsts = " / ".join(f"{s:.0f}" for s in result["first_call"].values() if s is not None)
    shares = " / ".join(f"{share:.0%}" for share in result["share_of_peak"] or ())
    return f"| {' | '.join(columns.values())} |".format(**result, first_calls=firsts, shares=shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", default=sys.executable, help="a Python with torchvision")
    parser.add_argument("--against", type=Path, help="a checkout of jaxinc, in place of PyTorch")
    parser.add_argument("--rows", default="", help="a pattern for the names of the rows to run")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile")
    parser.add_argument("--data", type=Path, help="20 classes for iCaRL, in place of seeded ones")
    arguments = parser.parse_args()
    if arguments.against and not (arguments.against / "benchmarks/ours.py").is_file():
        parser.error(f"{arguments.against} has no benchmarks/ours.py: name a checkout of jaxinc")
    columns, file = (AGAINST_COLUMNS, "against") if arguments.against else (COLUMNS, "results")
    machine, accelerator = hardware()
    arguments.precision = "bfloat16" if accelerator else "float32"

    size = PRODUCT.job.size * (4 if accelerator else 1)
    product = measure(PRODUCT._replace(job=PRODUCT.job._replace(size=size)), arguments)
    peak = 2 * size**3 / min(min(side.seconds) for side in product.values())
    print(f"{machine}; {arguments.precision}; a peak of {peak / 1e9:.0f} GFLOP/s\n")
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    results, out = [], sides.HERE / "out"
    out.mkdir(exist_ok=True)
    for row in (row for row in ROWS if re.search(arguments.rows, row.name)):
        result = summary(row, measure(row, arguments), peak)
        results.append(result | {"hardware": machine, "peak": peak})
        print(line(result, columns), flush=True)
        (out / f"{file}.json").write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
