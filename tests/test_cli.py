import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import toy

import jaxinc
from jaxinc.classify.problem import CLASSIFICATION
from jaxinc.detect.problem import DETECTION


def test_a_models_life(cli):
    odd = "[red]<b>\x1b 007"
    toy.folder("one", ["red", "blue"])
    toy.folder("two", [odd])
    assert cli("learn", "m", "one", *toy.arguments()) == "created m: 2 classes from 12 images\n"
    assert cli("learn", "m", "two") == "m: 2 → 3 classes, 6 new images\n"
    assert "unchanged" in cli("learn", "m", "two")

    rows = list(
        map(json.loads, cli("predict", "m", "one/red/0-000.png", "two", "--json").splitlines())
    )
    assert [row["label"] for row in rows] == ["red"] + [odd] * 6
    assert list(rows[0]) == ["image", "label", "score"] and rows[0]["image"] == "one/red/0-000.png"
    assert "\t[red]<b>\\x1b 007\t" in cli("predict", "m", "two")
    assert "accuracy 100.0% on 12 images, of which 12 were trained on" in cli("eval", "m", "one")
    assert json.loads(cli("eval", "m", "two", "--json"))["per_class"] == {odd: 1}

    cli("rename", "m", odd, "a-b")
    cli("forget", "m", "red")
    assert list(json.loads(cli("inspect", "m", "--json"))["classes"]) == ["blue", "a-b"]
    cli("undo", "m")
    assert "  red   6" in cli("inspect", "m")


def test_run(cli, preset):
    toy.folder("data", toy.COLOURS)
    out = cli("run", preset, "--data", "data", "stream.per_step=2", "--out", "r", "--seed", 4)
    assert "ridge classifier, 2 steps" in out and "held out" in out
    assert json.loads(Path("r/results.json").read_text())["settings"]["seed"] == 4
    assert [line.split()[0] for line in cli("presets").splitlines()] == list(jaxinc.presets())


def test_a_users_method_runs_but_a_model_cannot_make_it_run(cli, monkeypatch):
    source = Path(__file__).parents[1] / "examples/replay.py"
    Path("mine.py").write_text(source.read_text())
    toy.folder("one", ["red", "blue"])
    path = sys.path.copy()
    method = "--method", "mine:Replay"
    assert "options.smooth" in cli("learn", "m", "one", *method, "options.smooth=1", code=2)
    cli("learn", "m", "one", *method, *toy.arguments("icarl-nd"), "options.smoothing=0.2")
    assert jaxinc.load("m").settings.options == {"smoothing": 0.2}

    del sys.modules["mine"]
    sys.path[:] = path
    assert "100.0%" in cli("eval", "m", "one")
    assert "pass --method mine:Replay" in cli("learn", "m", "one", code=2)
    assert "mine" not in sys.modules


RUN = ["run", "small/cifar20", "--data", "data", "--out", "r"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["learn", "m", "absent"], "absent"),
        (["learn", "m", "data", "lr=fast"], "lr=fast"),
        (["learn", "m", "data", "lr=nan"], "lr=nan"),
        (["learn", "m", "data", "lr_marks=[0.5"], "lr_marks"),
        (["learn", "m", "data", "data2"], "data2"),
        (["learn", "m", "data", "backbone=resnet19"], "did you mean resnet18"),
        (["learn", "m", "data", "--method", "icarl"], "icarl-nd"),
        (["learn", "m", "data", "--method", "json:loads"], "not a method"),
        (["learn", "m", "data", "--split", "val"], "no split val"),
        (["learn", "m", "data", "--nope"], "--nope"),
        (["learn", "m"], "DATA"),
        (["predict", "data", "data"], "not a model"),
        (["predict", "m", "data", "--min-score", "50"], "--min-score"),
        (["inspect", "bad.yaml"], "bad.yaml"),
        (["run", "small/cifar2", *RUN[2:]], "did you mean small/cifar20"),
        (["run", "bad.yaml", *RUN[2:]], "bad.yaml"),
        ([*RUN, "--data", "data", "stream.per_step=2"], "no effect with several data sets"),
        ([*RUN, "--data", "data", "stream.unsupervised=true"], "--data once"),
        (["settings", "rigde"], "did you mean ridge"),
        (["settings", "json:loads"], "not a method"),
        ([*RUN, "stream.per_step=0"], "stream.per_step=0"),
        ([*RUN, "stream=3"], "stream"),
        ([*RUN, "--seed", "-1"], "seed"),
        ([*RUN, "stream.steps=absent.txt"], "absent.txt"),
        ([*RUN, "stream.unsupervised=true", "--method", "lwf"], "no class means"),
        ([*RUN, "stream.unsupervised=true", "stream.per_step=2"], "one object"),
        ([*RUN, "stream.unsupervised=true", "stream.calibrate=true"], "needs the labels"),
        ([*RUN, "stream.calibrate=true"], "stream.repeats"),
        (["learn", "m", "data", "--unsupervised"], "one clip of one object"),
        (["learn", "m", "data/red", "--unsupervised", "--method", "joint"], "no class means"),
        (["learn", "m", "data/red", "--unsupervised", "--split", "val"], "--split"),
        (["render", "absent", "--out", "d"], "absent"),
        (["render", "data", "--out", "d"], "no 3D model"),
        (["render", "toys", "--out", "data"], "not a render"),
        (["render", "toys", "--out", "d", "--size", "8"], "size=8"),
        (["render", "toys", "--out", "d", "--workers", "0"], "--workers"),
        (["render", "toys", "--out", "d", "frame=3"], "did you mean frames"),
        (["render", "toys", "--out", "d", "kelvin=[6000, 4000]"], "lower bound first"),
        (["render", "toys", "--out", "d", "exclude=[duck]"], "duck"),
        (["render", "toys", "--out", "d", "poses=bad.yaml"], "pose_list"),
        (["render", "toys", "--out", "d", "--config", "bad.yaml"], "bad.yaml"),
        (["render", "toys", "--out", "d", "--blender", "absent"], "install Blender"),
        (["demo", "--out", "data"], "not a demo"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(cli, arguments, named):
    toy.folder("data", ["red", "blue"], 2)
    Path("bad.yaml").write_text("a: [1\nb: 2")
    error = cli(*arguments, code=2)
    assert named in error and error.count("\n") == 1
    assert sorted(path.name for path in Path().iterdir()) == ["bad.yaml", "data"]


@pytest.mark.slow
def test_the_installed_command(tmp_path):
    command = [Path(sys.executable).with_name("jaxinc"), "inspect", tmp_path, "--json"]
    failed = subprocess.run(command, capture_output=True, text=True)
    assert (failed.returncode, failed.stdout, failed.stderr.count("\n")) == (2, "", 1)
    toy.folder(tmp_path, ["é"], 2)
    assert json.loads(subprocess.check_output(command))["classes"] == {"é": 2}


def test_help_imports_no_jax():
    script = (
        "import sys; from jaxinc.cli import invoke\n"
        "assert invoke(['--help']) == invoke(['learn', '--help']) == 0\n"
        "assert not {'jax', 'flax', 'tensorflow'} & set(sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert {"learn", "predict", "settings", "history"} <= set(printed.split())


def test_help_names_every_method(cli):
    words = re.findall(r"[\w+-]+", re.sub(r"-\n\s+", "-", cli("learn", "--help")))
    assert {*CLASSIFICATION.methods, *DETECTION.methods} <= set(words)
