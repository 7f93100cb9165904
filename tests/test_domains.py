"""`run` on several data sets of labels, and what any run records."""

import csv
import json
from pathlib import Path

import numpy as np
import pydantic
import pytest
import rich.progress
import shapes
import toy
from test_run import scalars, without_times

import jaxinc
from jaxinc.classify.scenario import DomainStream

DAY = toy.split(["red", "blue"])
# The same names for each other's colours, and a class of its own.
NIGHT = {
    split: (images, [{"red": "blue", "blue": "red"}.get(name, name) for name in labels])
    for split, (images, labels) in (
        ("train", toy.arrays(["red", "blue", "green"], 18, seed=2)),
        ("test", toy.arrays(["red", "blue", "green"], 4, seed=3)),
    )
}


def assert_typed(results):
    class Strict(pydantic.BaseModel, strict=True, extra="forbid"):
        results: jaxinc.Results

    assert Strict(results=results).results == results


def test_each_data_set_is_a_step_and_a_score(tmp_path, preset, monkeypatch):
    results = jaxinc.run(preset, [DAY, NIGHT], tmp_path / "run", method="ncm")
    assert results["classes"] == ["the data (1)", "the data (2)"]
    assert results["matrix"] == [[1, None], [0, 1]]
    assert results["forgetting_matrix"] == [[None, None], [1, None]]
    summary = [results[key] for key in ("last", "average", "forgetting", "backward_transfer")]
    assert summary == [0.5, 0.75, 1, -1]
    scores = [jaxinc.evaluate(tmp_path / "run/model", data).per_class for data in (DAY, NIGHT)]
    assert list(results["steps"][-1]["per_class"].values()) == scores
    assert_typed(results)

    toy.kill_at(monkeypatch, DomainStream, "evaluate", 2)
    with pytest.raises(toy.Killed):
        jaxinc.run(preset, [DAY, NIGHT], tmp_path / "broken", method="ncm")
    resumed = jaxinc.run(preset, [DAY, NIGHT], tmp_path / "broken", method="ncm")
    assert without_times(resumed) == without_times(results)
    with pytest.raises(jaxinc.UserError, match="other data"):
        jaxinc.run(preset, [NIGHT, DAY], tmp_path / "run", method="ncm")


def test_joint_learns_all_data_sets_in_one_step(tmp_path, preset):
    data = [DAY, toy.split(["green", "yellow"])]
    results = jaxinc.run(preset, data, tmp_path / "r", method="joint", settings={"epochs": 20})
    assert results["matrix"] == [[1, 1]] and results["backward_transfer"] is None
    assert len(jaxinc.load(tmp_path / "r/model").seen) == 24


@pytest.mark.reports
def test_the_command_shows_scores_and_each_loss_term_everywhere(cli, preset, monkeypatch):
    toy.folder("day", ["red", "blue"], 10)
    toy.folder("night", ["red", "green"], 10, seed=1)
    statuses, update = [], rich.progress.Progress.update

    def spy(display, task, **fields):
        statuses.append(fields.get("status", ""))
        update(display, task, **fields)

    monkeypatch.setattr(rich.progress.Progress, "update", spy)
    data = "--data", "day", "--data", "night"
    printed = cli("run", preset, *data, "--out", "r", "--method", "der++")
    results = json.loads(Path("r/results.json").read_text())
    assert_typed(results)
    (first, _), (later, night) = results["matrix"]
    lines = [" ".join(line.split()) for line in printed.splitlines()]
    assert {f"day {first:.1%} → {later:.1%}", f"night {night:.1%}"} <= set(lines)
    assert f"backward transfer {later - first:.1%}" in lines

    terms, board = ["classification", "replayed_labels", "replayed_logits"], scalars(Path("r"))
    assert [sorted(step["losses"]) for step in results["steps"]] == [terms[:1], terms]
    assert any(status.split()[::2] == terms for status in statuses)
    with Path("r/report-files/1-losses.csv").open(encoding="utf-8-sig") as file:
        table = list(csv.DictReader(file))
    for term in terms:
        steps = [(k, step) for k, step in enumerate(results["steps"], 1) if term in step["losses"]]
        means = [mean for _, step in steps for mean in step["epoch_losses"][term]]
        lasts = list(zip([k for k, _ in steps], means[1::2], strict=True))
        assert [(k, step["losses"][term]) for k, step in steps] == lasts and min(means) > 0
        np.testing.assert_allclose(board[f"losses/{term}"], lasts, rtol=1e-6)
        np.testing.assert_allclose(board[f"epoch_losses/{term}"], [*enumerate(means, 1)], rtol=1e-6)
        assert [float(row["loss"]) for row in table if row["term"] == term] == means
    assert "Each data set" in Path("r/report.html").read_text("utf-8")


@pytest.mark.parametrize("key", ["base", "unsupervised", "calibrate"])
def test_a_class_streams_results_have_the_declared_types(tmp_path, preset, key):
    stream = {"classes": 2, "repeats": 2, key: 1}
    assert_typed(jaxinc.run(preset, DAY, tmp_path / "r", settings={"stream": stream}))


def test_labels_and_boxes_do_not_mix(tmp_path, preset):
    with pytest.raises(jaxinc.UserError, match="pass one kind"):
        jaxinc.run(preset, [DAY, shapes.scenes(["red"], 2)], tmp_path / "r")


@pytest.mark.slow
def test_a_detectors_results_have_the_declared_types(tmp_path):
    data = [shapes.folder(tmp_path / name, [name], 4) for name in ("red", "blue")]
    settings = shapes.settings("afd", epochs=1, batch_size=4)
    assert_typed(jaxinc.run("detect/paper", data, tmp_path / "r", method="afd", settings=settings))
