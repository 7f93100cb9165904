"""Two real processes of two devices each, on loopback. As a script, this file is one of them."""

import ipaddress
import json
import os
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import jax
import launch
import numpy as np
import pytest
import shapes
import toy
from marks import slow

import jaxinc
from jaxinc import UserError
from jaxinc.classify import batches as classifier_batches
from jaxinc.classify import network
from jaxinc.detect import batches, illustrations, inference
from jaxinc.train import TrainStep, cluster
from jaxinc.train.cluster import ProcessInfo

STREAM = {"stream.steps": [["red", "blue"], ["green"]], "epochs": 1, "batch_size": 9}
TASKS = ("warm", ["red", "yellow"], 3), ("cool", ["blue", "green"], 7)
BOXES = shapes.settings(epochs=1, batch_size=3, warmup=0, memory=2)


def listening():
    """The addresses on which this process accepts connections."""
    found = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as one:
            if one.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                found.append(one.getsockname()[0].removeprefix("::ffff:"))
    return found


def counted(module, name):
    """The number of images in each later call of that function."""
    sizes, real = [], getattr(module, name)

    def counting(images, *rest, **options):
        sizes.append(len(images))
        return real(images, *rest, **options)

    setattr(module, name, counting)
    return sizes


def run_icarl(place):
    train = toy.arrays(["red", "blue"], 3), toy.arrays(["green"], 13)
    data = {"train": (np.concatenate([p[0] for p in train]), train[0][1] + train[1][1])}
    data["test"] = toy.arrays(["red", "blue", "green"], 4, seed=1)
    settings = toy.settings("icarl-d", augment="icarl") | STREAM
    run = partial(jaxinc.run, "empty.yaml", data, **place)
    results = run("icarl", method="icarl-d", settings=settings)
    if place:
        with pytest.raises(UserError, match="the processes differ"):
            run("no", method="icarl-d", settings=settings | {"seed": place["process_id"]})
        with pytest.raises(UserError, match="holds a run with method=icarl-d"):
            run("icarl", method="icarl-nd", settings=settings)
    return results


def run_afd(place):
    tasks = [shapes.folder(name, names, count) for name, names, count in TASKS]
    return jaxinc.run("empty.yaml", tasks, "afd", method="afd", settings=BOXES, **place)


def play(run, coordinator=None, number=None):
    """Each run's second step is three updates with a teacher and exemplars, the last one short."""
    place = (
        {"coordinator": coordinator, "processes": 2, "process_id": int(number)} if number else {}
    )
    Path("empty.yaml").write_text("{}")
    facts = {
        "batches": counted(classifier_batches, "decode"),
        "scored": counted(network, "decode"),
        "canvases": counted(batches, "resize_and_pad"),
        "drawn": counted(illustrations, "make_batch"),
        "detected": counted(inference, "resize_and_pad"),
    }
    facts[run] = {"icarl": run_icarl, "afd": run_afd}[run](place)
    facts |= {"listening": listening(), "devices": jax.device_count()}
    Path("facts.json").write_text(json.dumps(facts))


def played(run, home):
    """Each process has a folder of its own, as hosts without a shared disk do."""
    start, address = partial(launch.start, run, script=__file__), launch.free_address()
    outcomes = launch.finish(*(start(address, n, cwd=home / str(n)) for n in (0, 1)))
    outcomes += launch.finish(start(cwd=home / "alone", devices=1))
    for code, output in outcomes:
        assert code == 0, output
    return home


@pytest.fixture(scope="module")
def icarl(tmp_path_factory):
    return played("icarl", tmp_path_factory.mktemp("hosts"))


@pytest.fixture(scope="module")
def afd(tmp_path_factory):
    return played("afd", tmp_path_factory.mktemp("hosts"))


def facts(home):
    return [json.loads((home / name / "facts.json").read_bytes()) for name in ("0", "1", "alone")]


def weights(classifier):
    return classifier.network.backbone, classifier.network.head


def assert_close(one, other):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), one, other)


def test_icarl_on_two_hosts_has_the_weights_and_the_memory_of_one_device(icarl):
    four, one = (jaxinc.load(icarl / name / "icarl/model") for name in ("0", "alone"))
    assert_close(weights(four), weights(one))
    start, trained = network.Network.create(one.settings).backbone, one.network.backbone
    assert abs(trained["conv1.weight"] - start["conv1.weight"]).max() > 1e-3
    kept = [{name: [i.digest for i in m.memory[name]] for name in m.classes} for m in (four, one)]
    assert kept[0] == kept[1] and sum(map(len, kept[0].values())) == 3 + 3 + 4


@pytest.mark.slow
def test_afd_on_two_hosts_has_the_weights_and_the_memory_of_one_device(afd):
    four, one = (jaxinc.load(afd / name / "afd/model") for name in ("0", "alone"))
    assert_close(*((m.network.trained, [task.head for task in m.tasks]) for m in (four, one)))
    jaxinc.undo(afd / "alone/afd/model")
    before = jaxinc.load(afd / "alone/afd/model").network.trained
    assert max(abs(one.network.trained[name] - before[name]).max() for name in before) > 1e-3
    kept = [[e.boxed.image.digest for t in m.tasks for e in t.exemplars] for m in (four, one)]
    assert kept[0] == kept[1] and len(kept[0]) == 4


@pytest.mark.parametrize("run", ["icarl", *slow("afd")])
def test_each_host_reads_its_share_and_only_the_first_writes(request, run):
    first, second, alone = facts(home := request.getfixturevalue(run))
    assert [one["devices"] for one in (first, second, alone)] == [4, 4, 1]
    if run == "icarl":
        assert alone["batches"] == [6, 9, 9, 1]
        assert (first["batches"], second["batches"]) == ([6, 6, 6, 1], [0, 3, 3, 0])
    for one in first, second, alone:  # every host reads the few images of a report's pictures
        one["canvases"].append(-sum(one["drawn"]))
    for work in {"icarl": ["scored"], "afd": ["canvases", "detected"]}[run]:
        shares = sum(first[work]), sum(second[work])
        assert min(shares) > 0 and sum(shares) == sum(alone[work]), work
    assert first[run]["matrix"] == second[run]["matrix"] and not (home / "1" / run).exists()
    matrices = (np.array(one[run]["matrix"], float) for one in (first, alone))
    np.testing.assert_allclose(*matrices, atol=0.02)


def test_only_the_given_address_listens_and_alone_nothing_does(icarl):
    first, second, alone = (one["listening"] for one in facts(icarl))
    assert len(first) > len(second) and not alone
    assert all(ipaddress.ip_address(address).is_loopback for address in first + second)


def pair(tmp_path, **faults):
    """Of which the second gets the fault."""
    toy.folder(tmp_path / "data", toy.COLOURS)
    (tmp_path / "toy.yaml").write_text("stream: {per_step: 4}")
    command = ["run", "toy.yaml", "--data=data", "--method=icarl-nd"]
    command += toy.arguments("icarl-nd", epochs=6)
    place = [*command, "--out=out", f"--coordinator={launch.free_address()}", "--processes=2"]
    first = launch.start(*place, "--process-id=0", cwd=tmp_path)
    second = launch.start(*place, "--process-id=1", cwd=tmp_path, **faults)
    return command, launch.finish(first, second)


def test_a_signal_to_one_stops_both_and_fewer_devices_resume(tmp_path, cli, monkeypatch):
    command, outcomes = pair(tmp_path, update=[3, signal.SIGTERM])
    for code, output in outcomes:
        assert code == 128 + signal.SIGTERM and "saved at epoch 2, update 2" in output, output
    cli(*command, "--out=unbroken")
    updates = toy.kill_at(monkeypatch, TrainStep, "__call__", None)
    cli(*command, "--out=out")
    assert len(updates) == 6 * 3 - 5
    assert_close(*(weights(jaxinc.load(f"{out}/model")) for out in ("out", "unbroken")))


@pytest.mark.slow
def test_when_one_dies_the_other_ends_with_an_error(tmp_path):
    _, ((code, output), (killed, _)) = pair(tmp_path, update=[3, signal.SIGKILL])
    assert killed == -signal.SIGKILL and code not in (0, -signal.SIGKILL), output
    assert not (tmp_path / "out/model").exists()


SLURM = {
    "SLURM_JOB_ID": "1",
    "SLURM_STEP_ID": "2",
    "SLURM_STEP_NUM_TASKS": "3",
    "SLURM_PROCID": "2",
}


@pytest.mark.parametrize(
    ("asked", "environment", "want"),
    [
        (ProcessInfo(), {}, None),
        (
            ProcessInfo(),
            {"SLURM_NTASKS": "4", "SLURM_PROCID": "0"},
            None,
        ),  # a batch script, no srun
        (ProcessInfo(), {"TPU_WORKER_HOSTNAMES": "localhost", "TPU_WORKER_ID": "0"}, None),
        (ProcessInfo(), SLURM | {"SLURM_STEP_NODELIST": "n[07-08,11]x,m"}, ("n07x:61458", 3, 2)),
        (ProcessInfo("a:1"), SLURM | {"SLURM_STEP_NODELIST": "n1,n2"}, ("a:1", 3, 2)),
        (ProcessInfo(processes=1), SLURM | {"SLURM_STEP_NODELIST": "n"}, None),
        (ProcessInfo(), {"TPU_WORKER_HOSTNAMES": "a,b", "TPU_WORKER_ID": "1"}, ("a:8476", 2, 1)),
    ],
)
def test_launchers_are_read_from_the_environment_alone(asked, environment, want):
    assert cluster.resolve(asked, environment) == want


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--processes=2", "pass all three"),
        ("--coordinator=127.0.0.1:1 --processes=2 --process-id=2", "--process-id 2"),
        ("--coordinator=127.0.0.1 --processes=2 --process-id=0", ":PORT"),
        ("--coordinator=127.0.0.1:{} --processes=2 --process-id=0", "in use"),
    ],
)
def test_a_bad_place_is_one_line(cli, options, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = options.format(taken.getsockname()[1]).split()
        assert message in cli("run", "small/crib", "--data=a", "--out=b", *options, code=2)


if __name__ == "__main__":
    play(*sys.argv[1:])
