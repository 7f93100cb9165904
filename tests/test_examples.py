"""deploy.py runs in test_export.py and test_detect.py, and replay.py in test_cli.py."""

import toy
from deployed import example

import jaxinc


def test_teach(tmp_path):
    model, test = tmp_path / "model", toy.folder(tmp_path / "test", toy.COLOURS, seed=1)
    jaxinc.learn(model, toy.arrays(["red"]), settings=toy.SETTINGS)
    lessons = [toy.folder(tmp_path / name, [name]) for name in ("blue", "green")]
    _, last = example("teach", model, test, *lessons)
    assert last == f"after {lessons[1]}: blue 100%, green 100%, red 100%"


def test_compare(tmp_path, preset):
    lines = example("compare", preset, toy.folder(tmp_path / "d", ["red", "blue"]), tmp_path / "o")
    assert lines == [f"icarl-nd, memory={memory}: 100.0% ± 0.0%" for memory in (20, 200)]
