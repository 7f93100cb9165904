import csv
import json
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import toy
from toy import Killed, kill_at

import jaxinc
from jaxinc.classify.scenario import ClassStream
from jaxinc.reporting import figures
from jaxinc.reporting.groups import Run
from jaxinc.reporting.page import write_report

NAMES = ["007", "=1+1", "<img src=x onerror=alert(1)>", "$\\frac$ 猫"]


def rows(path):
    """Numbers come back as floats, and text as text."""
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))


def results(folder):
    return json.loads(Path(folder, "results.json").read_text())


@pytest.mark.reports
def test_a_runs_page_shows_its_results_and_keeps_names_as_text(tmp_path, preset, browser):
    out, data = tmp_path / "run", toy.split(NAMES)
    data["test"] = data["test"][0], np.roll(data["test"][1], 1).tolist()  # one wrong in each class
    done = jaxinc.run(preset, data, out, method="icarl-nd", settings={"stream.order": NAMES})
    page = browser(shutil.copy(out / "report.html", tmp_path / "alone.html"))
    assert f"{100 * done['last']:.1f}" in page.inner_text("#summary")
    assert page.locator(".strips figcaption").all_inner_texts() == NAMES
    text = page.inner_text("#configuration")
    assert f"numpy {np.__version__}" in text and "2 × cpu" in text and "memory\t12" in text
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    with page.expect_download() as download:
        page.get_by_text("1-confusions.csv").click()

    labels = [row.label for row in jaxinc.predict(out / "model", data["test"][0])]
    pairs = list(zip(data["test"][1], labels, strict=True))
    header, *counts = rows(download.value.path())
    assert header[1:] == [row[0] for row in counts] == ["007", "'=1+1", *NAMES[2:]]
    assert [row[1:] for row in counts] == [[pairs.count((t, p)) for p in NAMES] for t in NAMES]
    assert counts[1][1] + counts[1][3] > 0
    matrix = [row[-1] for row in rows(out / "report-files/1-matrix.csv")[1:]]
    assert matrix == done["matrix"][-1]
    for name in "curves", "1-matrix", "1-confusions":
        assert np.asarray(PIL.Image.open(out / f"report-files/{name}.png")).std() > 10


@pytest.mark.slow
def test_a_sweep_resumes_and_averages_over_seeds_alone(cli, preset, monkeypatch, browser):
    toy.folder("data", toy.COLOURS)
    command = "sweep", preset, "--data", "data", "--out", "s", "--methods", "finetune,joint"
    command += ("lr=0.001",)  # too low to forget all, so that the seeds differ
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_at(patch, ClassStream, "prepare", 7)
        cli(*command)
    assert "1 of 4 steps" in cli("report", "s", "--out", "early.html")
    steps = kill_at(monkeypatch, ClassStream, "prepare", None)
    printed = cli(*command)
    assert len(steps) == 3 * (4 + 1) - 6

    averages = [results(f"s/finetune/seed-{seed}")["average"] for seed in range(3)]
    mean, deviation = np.mean(averages), np.std(averages, ddof=1)
    header, finetune, joint = rows("s/report-files/summary.csv")
    assert (finetune[:2], joint[:2]) == (["finetune", "0 1 2"], ["joint", "0 1 2"])
    assert finetune[header.index("average") :][:2] == pytest.approx([mean, deviation])
    shown = f"{100 * mean:.1f} ± {100 * deviation:.1f}"
    assert deviation > 0 and shown in printed
    assert shown in browser("s/report.html").inner_text("#summary")
    seen = [row[5] for row in rows("s/report-files/curves.csv") if row[:2] == ["finetune", 0]]
    assert seen == [1, 2, 3, 4]


def test_runs_that_differ_by_more_than_the_seed_are_never_averaged(tmp_path, preset):
    def run(out, seed, data=None, **settings):
        settings = {"seed": seed, "stream.per_step": 4, "threshold": 1.2} | settings
        jaxinc.run(preset, data or toy.split(), tmp_path / out, method="ncm", settings=settings)

    run("a", 0), run("b", 1), run("c", 2, toy.split(count=7))
    run("d", 3, threshold=0.9), run("e", 0)
    report = jaxinc.report([tmp_path, tmp_path / "a"], tmp_path / "all.html")
    assert [(row["run"], row["seeds"]) for row in report.summary] == [
        ("ncm, threshold=1.2", "0 1"),
        ("ncm, threshold=1.2 (2)", "2"),
        ("ncm, threshold=0.9", "3"),
        ("ncm, threshold=1.2 (3)", "0"),
    ]


@pytest.mark.reports
def test_a_report_is_no_data_and_replaces_only_its_own_files(cli, preset):
    toy.folder("data", ["red", "blue"])
    command = "run", preset, "--data", "data", "--out", "data/run", "stream.per_step=2"
    cli(*command, "--method", "icarl-nd")
    assert jaxinc.inspect("data")["classes"] == {"blue": 6, "red": 6}
    assert "image/jpeg" in Path("data/run/report.html").read_text("utf-8")
    cli("report", "data/run", "--out", "bare.html", "--no-images")
    assert "image/jpeg" not in Path("bare.html").read_text("utf-8")

    Path("data/run/report-files/notes.txt").write_text("mine")
    cli(*command, "--method", "ncm", "--restart")
    assert "icarl" not in Path("data/run/report.html").read_text("utf-8")
    assert not Path("data/run/.pictures").exists()
    Path("data/run/report.html").write_text("mine")
    cli(*command, "--method", "ridge", "--restart")
    for name in "report.html", "report-files/notes.txt":
        assert Path("data/run", name).read_text() == "mine"


def test_mistakes_change_nothing(cli, preset):
    toy.folder("data", ["red", "blue"])
    toy.folder("theirs-files", ["red"])
    cli("run", preset, "--data", "data", "--out", "run")
    shutil.unpack_archive(Path(__file__).parent / "fixtures/detector-1.zip", "boxes")
    Path("mine.html").write_text("mine")
    before, sweep = toy.contents("."), ("sweep", preset, "--data", "data", "--out")
    for arguments, message in [
        (("report", "run", "--out", "mine.html"), "mine.html exists"),
        (("report", "run", "--out", "theirs.html"), "theirs-files exists"),
        (("report", "run", "--out", "run/results.json"), "end it with .html"),
        (("report", "data", "--out", "x.html"), "data holds no run"),
        (("report", "run", "boxes", "--out", "x.html"), "a report for each kind"),
        ((*sweep, "run"), "holds a single run"),
        ((*sweep, "s", "--methods", "ncm,rigde"), "rigde"),
        ((*sweep, "s", "--vary", "lr=0.1,fast"), "lr=fast"),
        ((*sweep, "s", "--vary", "lr="), "lr has no values"),
        ((*sweep, "s", "--seeds", "0-2"), "0,1,2"),
        ((*sweep, "s", "seed=1"), "--seeds"),
    ]:
        assert message in cli(*arguments, code=2)
    assert toy.contents(".") == before


@pytest.mark.parametrize("name", ["format-1", "detector-1"])
def test_runs_of_the_first_format_are_reported(name, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / f"fixtures/{name}.zip", tmp_path)
    (stored,) = tmp_path.rglob("results.json")
    (row,) = jaxinc.report(tmp_path, tmp_path / "old.html").summary
    assert row["last"] == results(stored.parent)["last"]


def stored_run(tmp_path, name="format-1", **changes):
    """A fixture's run, with some of its results replaced."""
    shutil.unpack_archive(Path(__file__).parent / f"fixtures/{name}.zip", tmp_path / name)
    (stored,) = (tmp_path / name).rglob("results.json")
    return Run(stored.parent, results(stored.parent) | changes)


def test_backward_transfer_follows_the_other_columns_and_may_be_missing(tmp_path, browser):
    old = stored_run(tmp_path, "detector-1", method="old")
    runs = [old]
    for seed, value in enumerate([-0.1, -0.3]):
        settings = old.results["settings"] | {"seed": seed}
        changes = {"method": "new", "settings": settings, "backward_transfer": value}
        runs.append(Run(old.folder, old.results | changes))
    write_report(runs, tmp_path / "a.html")
    header, without, averaged = rows(tmp_path / "a-files/summary.csv")
    on_tasks = [f"last on {task}" for task in old.results["tasks"]]
    assert header[2::2] == ["last", "average", "forgetting", *on_tasks, "backward_transfer"]
    assert without[-2:] == ["", ""] and averaged[-2:] == pytest.approx([-0.2, 0.02**0.5])
    cells = browser(tmp_path / "a.html").locator("#summary tr > :last-child").all_inner_texts()
    assert cells == ["backward transfer", "", "-20.0 ± 14.1"]


def domain_run(tmp_path):
    """A run over two data sets of the same classes."""
    return stored_run(
        tmp_path,
        method="domains",
        classes=["photos", "sketches"],
        matrix=[[0.9, None], [0.6, 0.8]],
        forgetting_matrix=[[None, None], [0.3, None]],
        tasks={"photos": 0.6, "sketches": 0.8},
        scored_on={"photos": "the test split", "sketches": "the val split"},
        trained_on=3,
        confusions={"cat": {"cat": 6, "dog": 4}, "dog": {"dog": 8, "fox": 2}},
        planned_steps=2,
        steps=[
            {"taught": ["photos"], "accuracy": 0.9, "seconds": 1},
            {"taught": ["sketches"], "accuracy": 0.7, "seconds": 1},
        ],
    )


@pytest.mark.slow
def test_a_domain_incremental_run_is_reported_by_data_set(tmp_path, browser):
    run = domain_run(tmp_path)
    write_report([run], tmp_path / "a.html")
    text = browser(tmp_path / "a.html").inner_text("body")
    for phrase in [
        "the mean over the data sets",
        "photos is scored on the test split. sketches is scored on the val split.",
        "also hold 3 of those images",
        "Each data set's accuracy",
        "What each data set lost in each step",
        "cat\tdog\t4\t40.0",
    ]:
        assert phrase in text
    assert "AP" not in text and "task" not in text and "Each class" not in text
    files = tmp_path / "a-files"
    assert rows(files / "1-matrix.csv")[1:] == [["photos", 0.9, 0.6], ["sketches", "", 0.8]]
    assert rows(files / "1-forgetting.csv")[1:] == [["photos", "", 0.3], ["sketches", "", ""]]
    counts = [["", "cat", "dog", "fox"], ["cat", 6, 4, 0], ["dog", 0, 8, 2]]
    assert rows(files / "1-confusions.csv") == counts
    summary = dict(zip(*rows(files / "summary.csv"), strict=True))
    assert (summary["last on photos"], summary["last on sketches"]) == (0.6, 0.8)

    write_report([run, stored_run(tmp_path)], tmp_path / "b.html")
    text = browser(tmp_path / "b.html").inner_text("body")
    assert "over the classes or data sets" in text and "Each class's accuracy" in text


@pytest.mark.slow
def test_losses_are_shown_by_term_step_and_epoch_where_a_run_has_any(
    tmp_path, browser, monkeypatch
):
    trained, frozen = domain_run(tmp_path), stored_run(tmp_path)
    frozen.results["steps"][0] |= {"losses": {}, "epoch_losses": {}}
    first, second = trained.results["steps"]
    first |= {"losses": {"classification": 1.0}, "epoch_losses": {"classification": [3, 2, 1.0]}}
    second["losses"] = {"classification": 0.5, "stage2/$x$ <b>": None, "=last only": -4.0}
    second["epoch_losses"] = {"classification": [0.5], "stage2/$x$ <b>": [7, float("inf"), None]}
    drawn, save = [], figures._render
    monkeypatch.setattr(figures, "_render", lambda figure: drawn.append(figure) or save(figure))
    write_report([trained, frozen], tmp_path / "a.html")

    assert rows(tmp_path / "a-files/1-losses.csv") == [
        ["term", "step", "epoch", "loss"],
        *(["classification", *row] for row in [(1, 1, 3), (1, 2, 2), (1, 3, 1), (2, 1, 0.5)]),
        *(["stage2/$x$ <b>", 2, *row] for row in [(1, 7), (2, ""), (3, "")]),
        ["'=last only", 2, "", -4],
    ]
    lines = {axes.get_title(): axes.lines for figure in drawn for axes in figure.axes}
    points = lines["classification"][0].get_xydata()
    assert points[np.isfinite(points[:, 1])].tolist() == [[0.75, 3], [1, 2], [1.25, 1], [2, 0.5]]
    assert lines["=last only"][0].get_xydata()[0].tolist() == [2, -4]
    assert np.asarray(PIL.Image.open(tmp_path / "a-files/1-losses.png")).std() > 10
    assert not list(tmp_path.glob("a-files/2-losses.*"))
    assert browser(tmp_path / "a.html").locator("figure[id$=losses]").count() == 1
