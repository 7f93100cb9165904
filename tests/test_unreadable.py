"""A few unreadable images are named and left out, and cost none of the others' results."""

import errno
import json
import pickle
from pathlib import Path

import detectors
import PIL.Image
import pytest
import shapes
import toy

import jaxinc
from jaxinc import UserError
from jaxinc.reporting.files import Destination
from jaxinc.reporting.tables import Table

NAMES = ["blue", "green", "red"]
BAD = ["data/blue/0-001.png", "data/green/0-002.png", "data/red/0-000.png", "data/red/0-003.png"]


def cut(path):
    Path(path).write_bytes(Path(path).read_bytes()[:90])


@pytest.fixture
def data(cli):
    """42 images, of which two are empty, one is cut short and one is a link to nothing."""
    toy.folder("data", NAMES, 14)
    cut(BAD[0])
    Path(BAD[1]).write_bytes(b"")
    Path(BAD[2]).write_bytes(b"")
    Path(BAD[3]).unlink()
    Path(BAD[3]).symlink_to("gone.png")
    return "data"


def assert_all_named(caplog):
    assert [caplog.text.count(name) for name in BAD] == [1] * 4
    assert "two classes" not in caplog.text
    caplog.clear()


def test_they_are_left_out_until_they_are_fixed(data, caplog):
    facts = jaxinc.inspect(data)
    assert facts["classes"] == {"blue": 13, "green": 13, "red": 12}
    assert (facts["images"], list(facts["unreadable"])) == (38, BAD)
    assert_all_named(caplog)
    assert jaxinc.learn("m", data, settings=toy.settings()).images == 38
    assert_all_named(caplog)
    scores = jaxinc.evaluate("m", data)
    assert (scores.images, scores.trained_on, scores.accuracy) == (38, 38, 1)
    assert_all_named(caplog)
    assert jaxinc.learn("m", data).images == 0
    assert_all_named(caplog)

    Path(BAD[3]).unlink()
    done = jaxinc.learn("m", toy.folder(data, NAMES, 14))
    assert (done.images, done.known) == (4, 38)


def test_a_run_is_that_of_the_other_images(data, preset, caplog):
    results = jaxinc.run(preset, data, "with", method="ncm")
    assert_all_named(caplog)
    for name in BAD:
        Path(name).unlink()
    assert jaxinc.run(preset, data, "without", method="ncm")["id"] == results["id"]


def test_over_a_tenth_is_refused_in_one_line_that_names_all(data, cli, preset):
    jaxinc.learn("m", toy.arrays(NAMES), settings=toy.settings())
    cut("data/red/0-009.png")
    before = toy.contents(".")
    for command in [
        ("learn", "m", data),
        ("learn", "new", data, *toy.arguments()),
        ("eval", "m", data),
        ("inspect", data),
        ("run", preset, "--data", data, "--out", "run"),
    ]:
        (line,) = cli(*command, code=2).splitlines()
        assert "5 of 42 images" in line and all(name in line for name in BAD)
    assert toy.contents(".") == before


def test_many_are_named_in_notes(cli):
    files = sorted(Path(toy.folder("data", NAMES)).rglob("*.png"))
    for path in files:
        cut(path)
    *notes, last = cli("inspect", "data", code=2).splitlines()
    assert all(str(path) in note for path, note in zip(files, notes, strict=True))
    assert "18 of 18" in last


def test_predict_gives_the_others_results_and_then_fails(data, capsys):
    from jaxinc.cli import invoke

    jaxinc.learn("m", toy.arrays(NAMES), settings=toy.settings())
    assert invoke(["predict", "m", data, "missing.png", "--json", "--draw", "drawn"]) == 2
    out, err = capsys.readouterr()
    rows = list(map(json.loads, out.splitlines()))
    bad, good = ([row for row in rows if ("error" in row) == side] for side in (True, False))
    assert [row["image"] for row in bad] == [*BAD, "missing.png"]
    assert all(list(row) == ["image", "error"] and row["error"] in err for row in bad)
    alone = jaxinc.predict("m", [row["image"] for row in good])
    assert good == [pytest.approx(vars(row), abs=1e-5) for row in alone]
    assert len(list(Path("drawn").iterdir())) == len(good) == 38

    with pytest.raises(UserError, match=BAD[0]) as raised:
        jaxinc.predict("m", [BAD[0], good[0]["image"]])
    failure, result = pickle.loads(pickle.dumps(raised.value)).results
    assert isinstance(failure, jaxinc.Unreadable) and result.label == "blue"
    assert invoke(["predict", "m", BAD[0], "--draw", "nothing"]) == 2
    assert not Path("nothing").exists()


def test_predict_and_eval_decode_each_image_once_and_learn_no_known_one(cli, monkeypatch):
    jaxinc.learn("m", toy.folder("data", NAMES), settings=toy.settings())
    opened = toy.kill_at(monkeypatch, PIL.Image, "open", call=0)
    for call, count in (jaxinc.predict, 18), (jaxinc.evaluate, 18), (jaxinc.learn, 0):
        opened.clear()
        call("m", "data")
        assert len(opened) == count


def test_a_detector_leaves_them_out_too(cli, monkeypatch):
    detectors.skip_training(monkeypatch)
    shapes.folder("data", detectors.WARM, count=12)
    cut("data/train/0-3.png")
    assert jaxinc.inspect("data")["splits"] == {"train": 11, "test": 8}
    assert jaxinc.learn("m", "data", settings=shapes.settings()).images == 11
    assert jaxinc.evaluate("m", "data", split="train").images == 11

    Path("empty.png").touch()
    files = ["empty.png", "data/train/0-3.png", "data/train/0-4.png"]
    with pytest.raises(jaxinc.UnreadableImagesError) as raised:
        jaxinc.predict("m", files, min_score=0, coco="found.json")
    *failures, found = raised.value.results
    assert [one.image for one in failures] == files[:2]
    assert [found] == jaxinc.predict("m", files[2], min_score=0) and found.detections
    assert {row["image_id"] for row in json.loads(Path("found.json").read_bytes())} == {files[2]}


@pytest.mark.slow
def test_a_damaged_crib_frame_is_left_out(cli):
    frame = toy.crib("crib", NAMES) / "train_data/red/1/0002.png"
    frame.write_bytes(frame.read_bytes()[:500])
    assert jaxinc.learn("m", "crib", settings=toy.settings()).images == 23
    with pytest.raises(jaxinc.UnreadableImagesError) as raised:
        jaxinc.predict("m", frame.parent)
    assert [getattr(row, "label", 0) for row in raised.value.results] == ["red", "red", 0, "red"]


def fill_disk(monkeypatch, after):
    """Every write but the first `after` leaves part of a file, and fails."""
    write, calls = Path.write_bytes, []

    def limited(path, content):
        calls.append(path)
        if len(calls) <= after:
            return write(path, content)
        write(path, content[:3])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", limited)


def test_an_export_to_a_full_disk_leaves_nothing(cli, monkeypatch):
    jaxinc.learn("m", toy.arrays(NAMES), settings=toy.settings())
    before = toy.contents(".")
    fill_disk(monkeypatch, 0)
    assert "free space" in cli("export", "m", "--out", "m.onnx", code=2)
    assert toy.contents(".") == before


@pytest.mark.parametrize("after", range(4))
def test_a_report_on_a_full_disk_leaves_nothing(tmp_path, monkeypatch, after):
    fill_disk(monkeypatch, after)
    with pytest.raises(OSError, match="No space"):
        Destination(tmp_path / "a.html").write("page", {"a.csv": b"1,2,3", "b.csv": b"4,5,6"})
    assert not list(tmp_path.iterdir())


def test_a_name_cannot_reorder_a_line(cli):
    name, hebrew = "a\u202egnp\u2066\u200f", "שלום\u200c"
    shown = cli("inspect", toy.folder("data", [name, hebrew], 1))
    for text in shown, Table(["class"], [[name], [hebrew]]).csv().decode():
        assert r"a\u202egnp\u2066\u200f" in text and hebrew in text
