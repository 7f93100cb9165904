"""Running the sides of a row in turn, so that a slow spell of the machine slows them all."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import seeded
from work import Job

from jaxinc.classify.methods import find_method
from jaxinc.classify.teaching import settings_for
from jaxinc.classify.trial import ClassificationTrial
from jaxinc.cli.process import HUGE_PAGES
from jaxinc.configs import load_preset
from jaxinc.data.sources import open_dataset
from jaxinc.data.streams import Stream
from jaxinc.nn.weights import DEFAULT_WEIGHTS, weights_file

HERE = Path(__file__).parent
ICARL = "small/cifar20"
JAXINC = [sys.executable, "-c", "import jaxinc.cli; jaxinc.cli.main()"]


class Side(NamedTuple):
    seconds: list[float]  # for each round
    first: float | None  # the first call, which compiles
    memory: float  # the process's peak on the host, in GB
    check: Any
    operations: int | None = None  # of direct convolutions and products, as PyTorch counts them


def _environment(scratch: Path) -> dict[str, str]:
    """The same allocator for both, and no compiled code from an earlier run."""
    return {
        "GLIBC_TUNABLES": HUGE_PAGES,
        **os.environ,
        "JAX_COMPILATION_CACHE_DIR": str(scratch / "jax"),
        "TORCHINDUCTOR_CACHE_DIR": str(scratch / "torch"),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # the sides share one GPU
    }


def _turn(process: subprocess.Popen[str], calls: int) -> list[dict[str, Any]]:
    time.sleep(0.3)  # the other side's threads spin for a while before they sleep
    print("\n" * calls, end="", file=process.stdin, flush=True)
    return [json.loads(process.stdout.readline()) for _ in range(calls)]


def steps(job: Job, peers: dict[str, str], rounds: int, scratch: Path) -> dict[str, Side]:
    """`peers` has a Python for `eager`, and perhaps for `compiled`."""
    seeded.write(scratch / "weights", job.backbone, 0 if job.size else job.tasks)
    job = job._replace(weights=str(scratch / "weights"))
    commands = {"ours": [sys.executable, HERE / "ours.py", json.dumps(job)]}
    for name, python in peers.items():
        own = job._replace(compiled=name == "compiled")
        commands[name] = [python, HERE / "peer.py", json.dumps(own)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": _environment(scratch)}
    with ExitStack() as stack:
        processes, turns = {}, {}
        for name, command in commands.items():
            processes[name] = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
            turns[name] = [_turn(processes[name], 3)]
        for _ in range(rounds):
            for name, process in processes.items():
                turns[name].append(_turn(process, 3))
        operations = int(processes["eager"].communicate("count\n")[0])
    return {
        name: Side(
            [float(np.median([call["seconds"] for call in turn])) for turn in timed],
            first[0]["seconds"],
            timed[-1][-1]["memory"],
            [call["check"] for call in first],
            operations,
        )
        for name, (first, *timed) in turns.items()
    }


def whole(command: list[Any], scratch: Path) -> Side:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=_environment(scratch)) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return Side([time.perf_counter() - started], None, usage.ru_maxrss / 1e6, printed)


def icarl(job: Job, peers: dict[str, str], data: Path | None, scratch: Path) -> dict[str, Side]:
    """Each side as one process, on the same exposures. `data` also brings ImageNet's weights."""
    weights = weights_file(DEFAULT_WEIGHTS[job.backbone]) if data else scratch / "weights"
    if not data:
        seeded.write(weights, job.backbone)
        data = seeded.class_folders(scratch / "data")
    values, method = load_preset(ICARL).settings, find_method("icarl-nd")
    stream = Stream.parse(values.pop("stream"))
    trial = ClassificationTrial(
        "", method, settings_for(method, values), stream, open_dataset(data)
    )
    plan = {"settings": trial.settings.model_dump(), "weights": str(weights)}
    plan["steps"] = [
        {key: [e.image.name for e in examples] for key, examples in parts}
        for (name,), shown in zip(trial.steps, trial.exposures, strict=True)
        for parts in [(("train", shown), ("test", trial.test[name]))]
    ]

    command = [*JAXINC, "run", ICARL, f"--data={data}", f"--out={scratch / 'run'}"]
    ours = whole([*command, f"weights={weights}", f"precision={job.precision}"], scratch)
    results = json.loads((scratch / "run/results.json").read_bytes())
    sides = {"ours": ours._replace(check=results["last"])}
    for name, python in peers.items():
        plan |= {"precision": job.precision, "compiled": name == "compiled"}
        (scratch / "plan.json").write_text(json.dumps(plan))
        side = whole([python, HERE / "peer_icarl.py", scratch / "plan.json"], scratch)
        sides[name] = side._replace(check=float(side.check))
    return sides
