"""Files as annotation tools, Windows and people write them."""

import json
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import toy
from shapes import voc_xml, write

import jaxinc
from jaxinc import UserError
from jaxinc.data.boxed.annotations import MAX_BOXES
from jaxinc.data.boxed.files import IMAGE_BYTES
from jaxinc.data.sources import open_dataset
from jaxinc.utils.config import read_settings

BLANK = np.zeros((96, 96, 3), np.uint8)
ONE = {"boxes": [[24, 24, 72, 48]], "labels": ["café"]}
LINE = "1 0.500000 0.375000 0.500000 0.250000\n"
CVAT = """<?xml version="1.0" encoding="utf-8"?>
<annotations>
  <version>1.1</version>
  <image id="0" name="a.png" width="96" height="96">{}<tag label="day"/></image>
</annotations>
"""
BOX = '<box label="café" occluded="0" xtl="24.00" ytl="24.00" xbr="72.00" ybr="48.00"/>'
COCO = {
    "images": [{"id": 0, "file_name": "a.png", "width": 96, "height": 96}],
    "annotations": [{"image_id": 0, "category_id": 1, "bbox": [24, 24, 48, 24], "area": 1152}],
    "categories": [{"id": 0, "name": "things"}, {"id": 1, "name": "café"}],  # Roboflow's first
}
EXPORTS = {  # each beside images/a.png
    "LabelImg VOC": {"images/a.xml": voc_xml(ONE).replace("><", ">\n<")},
    "LabelImg YOLO": {"images/a.txt": LINE, "images/classes.txt": "dog\ncafé\n"},
    "CVAT": {"annotations.xml": CVAT.format(BOX)},
    "CVAT COCO": {"annotations/instances_default.json": json.dumps(COCO, indent=1)},
    "Roboflow Darknet": {"images/a.txt": LINE, "images/_darknet.labels": "dog\ncafé"},
    "Ultralytics": {"labels/a.txt": LINE, "data.yaml": "train: images\nnames:\n- dog\n- café\n"},
    "KITTI": {"labels/a.txt": "café 0.0 0 0.0 24 24 72 48 0 0 0 0 0 0 0\n"},
}
SAVED = {
    "clean": lambda text: text.encode(),
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "sloppy": lambda text: ("\n" + text.replace("\n", "  \n\n")).encode(),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "ANSI": lambda text: text.encode("cp1252"),
}


def found(root, role="train"):
    images = open_dataset(root).select(None, role)
    return [{"boxes": one.boxes.round(6).tolist(), "labels": list(one.labels)} for one in images]


def lay_out(root, files):
    for name, content in files.items():
        write(root / name, content)
    return root


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_reads_the_same_however_it_was_saved_or_the_cause_is_named(
    tmp_path, export, saved
):
    lay_out(tmp_path, {"images/a.png": BLANK} | EXPORTS[export])
    for name, text in EXPORTS[export].items():
        (tmp_path / name).write_bytes(SAVED[saved](text))
    try:
        assert found(tmp_path) == [ONE]
    except UserError as error:
        assert saved in ("PowerShell", "ANSI") and "utf-8" in str(error).lower()
        assert any(name in str(error) for name in EXPORTS[export])


@pytest.mark.parametrize(
    "shape",
    [
        '<box label="café" xtl="36" ytl="12" xbr="60" ybr="60" rotation="90"/>',
        '<ellipse label="café" cx="48" cy="36" rx="24" ry="12"/>',
        '<polygon label=" café " points="24,24;72,30;40,48"/>',
        '<mask label="café" rle="0, 1152" left="24" top="24" width="48" height="24"/>',
    ],
)
def test_cvats_other_shapes_become_their_boxes(tmp_path, shape):
    files = {"images/a.png": BLANK, "annotations.xml": CVAT.format(shape)}
    assert found(lay_out(tmp_path, files)) == [ONE]


@pytest.mark.parametrize(
    "entries",
    [
        "path: /content/data\ntrain: ../images/day\nval: [images/night]",
        "train: C:\\data\\images\\day\nval: C:\\data\\second.txt",
    ],
)
def test_ultralytics_yaml_says_which_folders_are_splits(tmp_path, entries, caplog):
    files = {f"images/{folder}/a.png": BLANK for folder in ("day", "night", "dusk")}
    files["labels/dusk/a.txt"] = LINE
    files |= {"labels/day/a.txt": LINE, "labels/night/a.txt": "", "second.txt": "./night/a.png"}
    lay_out(tmp_path, files | {"data.yaml": f"{entries}\nnames: [dog, café]"})
    assert found(tmp_path) == [ONE]
    assert found(tmp_path, "validation") == [{"boxes": [], "labels": []}]
    assert "left out 1 image in no split" in caplog.text


def test_one_folder_given_for_training_and_validation_is_not_scored_on_itself(tmp_path):
    files = {"images/a.png": BLANK, "labels/a.txt": LINE}
    lay_out(tmp_path, files | {"data.yaml": "train: images\nval: images\nnames: [dog, café]"})
    assert list(open_dataset(tmp_path).splits) == ["all"]


BOMB = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"x/a.json": {"version": "5", "shapes": []}}, "LabelMe"),
        ({"x/a.json": [{"image": "a.png", "annotations": [{"label": "cat"}]}]}, "CreateML"),
        ({"x/_annotations.csv": "filename,width,height,class,xmin,ymin"}, "CSV"),
        ({"x/_annotations.txt": "a.png 1,2,3,4,0"}, "Keras"),
        ({"x/a.txt": LINE}, "YOLO labels without names"),
        ({"x/a.txt": LINE.replace(".", ","), "classes.txt": "a\nb"}, "line 1"),
        ({"x/a.txt": LINE, "data.yaml": "names: [a, [b]]"}, "not text"),
        ({"x/a.txt": LINE, "data.yaml": "names: {1: a, 1: b}"}, "the key 1 twice"),
        ({"b.xml": '<annotations><track id="0"/></annotations>'}, "CVAT for images"),
        ({"x/a.txt": LINE * (MAX_BOXES + 1), "classes.txt": "a\nb"}, "cut it into tiles"),
        ({"x/a.xml": " " * (IMAGE_BYTES + 1)}, "limit of 16 MB"),
        ({"x/a.xml": f'<!DOCTYPE a [<!ENTITY e0 "a">{BOMB}]><annotation>&e9;</annotation>'}, "XML"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_boxes_that_cannot_be_read_never_pass_for_class_folders(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        jaxinc.inspect(lay_out(tmp_path, {"x/a.png": BLANK, "y/b2.png": BLANK} | files))


def test_an_annotation_cannot_reach_outside_the_data(tmp_path):
    outside = lay_out(tmp_path / "outside", {"b.png": BLANK, "name.txt": "secret"})
    entity = f'<!DOCTYPE a [<!ENTITY x SYSTEM "{(outside / "name.txt").as_uri()}">]>'
    attempts = [{"a.xml": entity + voc_xml(ONE | {"labels": ["&x;"]})}]
    for name in "../outside/b.png", str(outside / "b.png"):
        attempts.append({"c.json": COCO | {"images": [{"id": 0, "file_name": name}]}})
        attempts.append({"c.xml": CVAT.format(BOX).replace("a.png", name)})
    for number, files in enumerate(attempts):
        with pytest.raises(UserError, match=r"has no image b|not XML"):
            jaxinc.inspect(lay_out(tmp_path / str(number), {"a.png": BLANK} | files))
    files = {"images/a.png": BLANK, "labels/a.txt": LINE, "val.txt": str(outside / "b.png")}
    files["data.yaml"] = f"train: images\nval: {outside}\nnames: [dog, café]"
    files["train.txt"] = "images/a.png"
    assert jaxinc.inspect(lay_out(tmp_path / "yolo", files))["images"] == 1


def test_the_command_takes_200_megapixels_and_refuses_more_by_the_header(tmp_path):
    def message(width, height):
        write(path := tmp_path / "cat/huge.png", BLANK)
        content = bytearray(path.read_bytes())
        content[16:24] = struct.pack(">II", width, height)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
        path.write_bytes(content[:45])
        command = [Path(sys.executable).with_name("jaxinc"), "inspect", tmp_path]
        return subprocess.run(command, capture_output=True, text=True).stderr

    assert "truncated" in message(16320, 12240)
    assert message(20000, 20000).endswith("huge.png is over 300 megapixels: cut it into tiles\n")


@pytest.mark.parametrize("saved", ["clean", "Notepad", "sloppy", "PowerShell"])
def test_a_config_and_a_list_of_classes_read_the_same_however_they_were_saved(tmp_path, saved):
    text = "method: ncm\nlr: 1e-4\nstrength: ~\nstream:\n  order: [007, no, café]\n"
    (tmp_path / "a.yaml").write_bytes(SAVED[saved](text))
    settings = toy.settings("ncm")
    data = toy.split(["007", "no", "café"])
    results = jaxinc.run(tmp_path / "a.yaml", data, tmp_path / "run", settings=settings)
    assert results["settings"]["lr"] == 1e-4 and results["classes"] == ["007", "no", "café"]

    (tmp_path / "order.txt").write_bytes(SAVED[saved]("café\n007\n"))
    settings["stream"] = {"order": tmp_path / "order.txt"}
    try:
        results = jaxinc.run(tmp_path / "a.yaml", data, tmp_path / "other", settings=settings)
        assert results["classes"] == ["café", "007"]
    except UserError as error:
        assert saved == "PowerShell" and "UTF-8" in str(error)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr: 1\nlr: 2", "the key lr twice"),
        ("stream:\n\tbase: 2", r"'\\t'"),
        ("lr:1", "key: value"),
    ],
)
def test_a_config_that_is_unclear_names_the_cause(tmp_path, text, message):
    write(tmp_path / "a.yaml", text)
    with pytest.raises(UserError, match=message):
        read_settings(tmp_path / "a.yaml")


def test_without_a_network_one_line_says_how_to_supply_weights(cli, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    error = cli("learn", "new/model", toy.folder("data", ["red"]), code=2)
    assert "weights=FILE" in error and error.count("\n") == 1 and not Path("new").exists()
