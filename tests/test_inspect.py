"""What the commands say and draw of a data set, and `--format`."""

import json
from pathlib import Path

import numpy as np
import PIL.Image
import shapes
import toy

BOX = {"boxes": [[10, 20, 50, 70]], "labels": ["cat"]}


def two_formats(root):
    """VOC and YOLO files that disagree."""
    for number in range(2):
        shapes.write(root / f"{number}.png", np.full((96, 96, 3), 100 + number, np.uint8))
        shapes.write(root / f"{number}.xml", shapes.voc_xml(BOX))
        shapes.write(root / f"{number}.txt", "0 0.5 0.5 0.2 0.2\n0 0.2 0.2 0.1 0.1\n")
    shapes.write(root / "classes.txt", "dog\n")
    return root


def test_format_settles_a_folder_that_holds_several(cli, tmp_path):
    data = two_formats(tmp_path / "data")
    assert "pass --format voc or --format yolo" in cli("inspect", data, code=2)
    for name, classes in ("voc", {"cat": 2}), ("yolo", {"dog": 4}):
        assert json.loads(cli("inspect", data, "--format", name, "--json"))["classes"] == classes


def test_every_command_that_reads_data_takes_a_format(cli, tmp_path):
    data = toy.folder(tmp_path / "data", ["red", "blue"])
    cli("learn", "model", data, "--format", "folders", *toy.arguments())
    for command in (
        ["learn", "model", data],
        ["eval", "model", data],
        ["run", "small/demo", "--data", data, "--out", "out"],
        ["sweep", "small/demo", "--data", data, "--out", "out"],
    ):
        assert "has no coco annotations" in cli(*command, "--format", "coco", code=2)


def test_inspect_and_learn_account_for_every_file(cli, tmp_path, capsys):
    from jaxinc.cli import invoke

    data = toy.folder(tmp_path / "data", ["red", "blue"])
    (data / "red/cut.png").write_bytes(min(data.glob("red/*.png")).read_bytes()[:60])
    (data / "blue/notes.docx").write_text("")
    account = json.loads(cli("inspect", data, "--json"))["account"]
    assert account["images"] == 12
    assert {(Path(row["example"]).name, row["count"]) for row in account["left_out"]} == {
        ("cut.png", 1),
        ("notes.docx", 1),
    }
    assert all(word in cli("inspect", data) for word in ("used 12 images", "cut.png", "notes.docx"))
    assert invoke(["learn", "model", str(data), *toy.arguments()]) == 0
    notes = capsys.readouterr().err
    assert all(word in notes for word in ("used 12 images", "cut.png", "notes.docx"))


def test_inspect_draws_the_boxes_as_they_were_understood(cli, tmp_path):
    data = two_formats(tmp_path / "data")
    cli("inspect", data, "--format", "voc", "--draw", data / "drawn")
    drawn = np.asarray(PIL.Image.open(data / "drawn/0.jpg"), int)
    rows, columns = np.nonzero(abs(drawn - 100).max(-1) > 50)
    np.testing.assert_allclose(
        [columns.min(), rows.min(), columns.max(), rows.max()], BOX["boxes"][0], atol=2
    )
    assert json.loads(cli("inspect", data, "--format", "voc", "--json"))["images"] == 2
