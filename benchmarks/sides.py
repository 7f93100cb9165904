"""Running the sides of a row in turn, so that a slow spell of the machine slows them all."""

import json
import os
import subprocess
import sys
import sysconfig
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import seeded
from work import Job

import jaxinc
from jaxinc.nn import ARCHITECTURES, weights_file

HERE = Path(__file__).absolute().parent
ICARL = "small/cifar20"
JAXINC = [sys.executable, Path(sysconfig.get_path("scripts"), "jaxinc")]


class Contenders(NamedTuple):
    checkouts: dict[str, Path]  # of jaxinc: `ours`, and perhaps `other`
    peers: dict[str, str]  # a Python with PyTorch for `eager`, and perhaps for `compiled`


class Side(NamedTuple):
    seconds: list[float]  # for each round
    first: float | None  # the first call, which compiles
    memory: float  # the process's peak on the host, in GB
    check: Any
    operations: int | None = None  # of direct convolutions and products, as PyTorch counts them
    updates: dict[str, np.ndarray] | None = None  # each parameter's first, over the learning rate


def _environment(scratch: Path, checkout: Path = HERE.parent) -> dict[str, str]:
    """The command's allocator for every side, and no compiled code from an earlier run."""
    return {
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, (checkout, checkout / "render"))),
        "JAX_COMPILATION_CACHE_DIR": str(scratch / "jax"),
        "TORCHINDUCTOR_CACHE_DIR": str(scratch / "torch"),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # the sides share one GPU
    }


def _write_weights(job: Job, scratch: Path) -> Job:
    """In a process of its own, since JAX must not start in this one."""
    job = job._replace(weights=str(scratch / "weights"))
    command = [sys.executable, HERE / "seeded.py", json.dumps(job)]
    subprocess.run(command, env=_environment(scratch), check=True)
    return job


def _ask(process: subprocess.Popen[str], request: str = "") -> str:
    print(request, file=process.stdin, flush=True)
    if not (answer := process.stdout.readline()):
        raise subprocess.CalledProcessError(process.wait(), process.args)
    return answer


def _turn(process: subprocess.Popen[str], calls: int) -> list[dict[str, Any]]:
    time.sleep(0.3)  # the other side's threads spin for a while before they sleep
    return [json.loads(_ask(process)) for _ in range(calls)]


def _read_momentum(process: subprocess.Popen[str], file: Path) -> dict[str, np.ndarray]:
    _ask(process, f"save {file}")
    with np.load(file) as arrays:
        return {name: array.ravel() for name, array in arrays.items()}


def steps(job: Job, contenders: Contenders, rounds: int, scratch: Path) -> dict[str, Side]:
    """Each side as a process that does the job on request, three times in each round."""
    if job.kind != "product":
        job = _write_weights(job, scratch)
    commands = {}
    for name, checkout in contenders.checkouts.items():
        command = [sys.executable, checkout / "benchmarks/ours.py", json.dumps(job)]
        commands[name] = command, _environment(scratch / name, checkout)
    for name, python in contenders.peers.items():
        own = job._replace(compiled=name == "compiled")
        commands[name] = [python, HERE / "peer.py", json.dumps(own)], _environment(scratch)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        processes, turns, updates, operations = {}, {}, {}, None
        for name, (command, environment) in commands.items():
            process = stack.enter_context(subprocess.Popen(command, env=environment, **pipes))
            first = _turn(process, 1)
            if contenders.peers:
                updates[name] = _read_momentum(process, scratch / "momentum.npz")
            processes[name], turns[name] = process, [first + _turn(process, 2)]
        for _ in range(rounds):
            for name, process in processes.items():
                turns[name].append(_turn(process, 3))
        if "eager" in processes:
            operations = int(_ask(processes["eager"], "count"))
    return {
        name: Side(
            [float(np.median([call["seconds"] for call in turn])) for turn in timed],
            first[0]["seconds"],
            timed[-1][-1]["memory"],
            [call["check"] for call in first],
            operations,
            updates.get(name),
        )
        for name, (first, *timed) in turns.items()
    }


def whole(command: list[Any], scratch: Path, checkout: Path = HERE.parent) -> Side:
    started, environment = time.perf_counter(), _environment(scratch, checkout)
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return Side([time.perf_counter() - started], None, usage.ru_maxrss / 1e6, printed)


def _plan_steps(results: jaxinc.Results, data: Path) -> list[dict[str, list[str]]]:
    """The files of each step for PyTorch: the run's classes, and as many draws from each."""
    dataset, rng = jaxinc.open_dataset(data), np.random.default_rng(0)
    splits = {role: dataset.select(None, role) for role in ("train", "test")}
    steps = []
    for (name,) in results["schedule"]:
        step = {k: [e.image.name for e in own if e.label == name] for k, own in splits.items()}
        step["train"] = rng.choice(step["train"], results["stream"]["images"]).tolist()
        steps.append(step)
    return steps


def icarl(job: Job, contenders: Contenders, data: Path | None, scratch: Path) -> dict[str, Side]:
    """Each side as one process, on the same classes. `data` also brings ImageNet's weights."""
    if data:
        weights = str(weights_file(ARCHITECTURES[job.backbone].default_weights))
    else:
        weights, data = _write_weights(job, scratch).weights, seeded.class_folders(scratch / "data")
    sides, results = {}, {}
    for name, checkout in contenders.checkouts.items():
        command = [*JAXINC, "run", ICARL, f"--data={data}", f"--out={scratch / name / 'run'}"]
        command += [f"weights={weights}", f"precision={job.precision}"]
        side = whole(command, scratch / name, checkout)
        results[name] = json.loads((scratch / name / "run/results.json").read_bytes())
        sides[name] = side._replace(check=results[name]["last"])

    plan = {"settings": results["ours"]["settings"], "weights": weights, "precision": job.precision}
    plan["steps"] = _plan_steps(results["ours"], data)
    for name, python in contenders.peers.items():
        (scratch / "plan.json").write_text(json.dumps(plan | {"compiled": name == "compiled"}))
        side = whole([python, HERE / "peer_icarl.py", scratch / "plan.json"], scratch)
        sides[name] = side._replace(check=float(side.check))
    return sides
