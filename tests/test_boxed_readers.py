import numpy as np
import PIL.Image
import pytest
import shapes
import toy
from shapes import voc_xml, write

import jaxinc
from jaxinc import UserError
from jaxinc.data.sources import open_dataset

NAMES = ["blue", "red"]
BLANK = np.zeros((96, 96, 3), np.uint8)
ONE = {"boxes": [[10, 20, 30, 50]], "labels": ["red"]}


def yolo_text(target):
    rows = [
        [NAMES.index(name), *np.array([x1 + x2, y1 + y2, 2 * (x2 - x1), 2 * (y2 - y1)]) / 192]
        for name, (x1, y1, x2, y2) in zip(target["labels"], target["boxes"], strict=True)
    ]
    return "\ufeff" + "".join(" ".join(map(str, row)) + " \r\n\r\n" for row in rows)


def kitti_text(target):
    rows = zip(target["labels"], target["boxes"], strict=True)
    return "\n".join(f"{name} 0 0 0 {' '.join(map(str, box))}{' 1' * 7}" for name, box in rows)


def coco(files, targets):
    rows = [
        {"image_id": i, "category_id": 7 * NAMES.index(name), "bbox": [x, y, x2 - x, y2 - y]}
        for i, target in enumerate(targets)
        for name, (x, y, x2, y2) in zip(target["labels"], target["boxes"], strict=True)
    ]
    return {
        "images": [{"id": i, "file_name": name} for i, name in enumerate(files)],
        "annotations": rows,
        "categories": [{"id": 7 * i, "name": name} for i, name in enumerate(NAMES)],
    }


# Each split has images of the same names, except where lists tell the splits apart.
LAYOUTS = {
    "beside": ("{s}/{n}.png", "{s}/{n}.xml", voc_xml),
    "devkit": ("VOC2007/JPEGImages/{s}{n}.png", "VOC2007/Annotations/{s}{n}.xml", voc_xml),
    "ultralytics": ("images/{s}/{n}.png", "labels/{s}/{n}.txt", yolo_text),
    "roboflow": ("{s}/images/{n}.png", "{s}/labels/{n}.txt", yolo_text),
    "cvat": ("obj_{s}_data/{n}.png", "obj_{s}_data/{n}.txt", yolo_text),
    "kitti": ("{s}/image_2/{n}.png", "{s}/label_2/{n}.txt", kitti_text),
    "coco": ("{s}2017/{n}.png", "annotations/instances_{s}2017.json", None),
    "roboflow coco": ("{s}/{n}.png", "{s}/_annotations.coco.json", None),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_boxes(tmp_path, layout):
    picture, label, text = LAYOUTS[layout]
    data = {"train": shapes.scenes(NAMES, 3), "valid": shapes.scenes(NAMES, 2, seed=1)}
    for split, (images, targets) in data.items():
        for n, (image, target) in enumerate(zip(images, targets, strict=True)):
            write(tmp_path / picture.format(s=split, n=n), image)
            if text:
                write(tmp_path / label.format(s=split, n=n), text(target))
        if not text:
            files = [f"C:\\exports\\{n}.png" for n in range(len(images))]
            write(tmp_path / label.format(s=split), coco(files, targets))
        if layout == "devkit":
            names = "".join(f"{split}{n}\r\n" for n in range(len(images)))
            write(tmp_path / f"VOC2007/ImageSets/Main/{split}.txt", names)
            write(tmp_path / f"VOC2007/ImageSets/Main/red_{split}.txt", "train0 -1")
            write(tmp_path / f"VOC2007/SegmentationClass/{split}0.png", BLANK)
    if text is yolo_text:
        files = {"ultralytics": "names:\n  1: red\n  0: blue", "roboflow": "names: [blue, red]"}
        name = "data.yaml" if layout in files else "obj.names"
        write(tmp_path / name, files.get(layout, "blue\r\nred\r\n"))

    dataset = open_dataset(tmp_path)
    for role, (images, targets) in zip(("train", "validation"), data.values(), strict=True):
        for got, image, target in zip(dataset.select(None, role), images, targets, strict=True):
            np.testing.assert_array_equal(got.image.resized(96, 96), image)
            np.testing.assert_allclose(got.boxes, target["boxes"], atol=1e-6)
            assert list(got.labels) == target["labels"]
    assert len(dataset.splits) == 2 and dataset.classes == ("blue", "red")


def test_voc_as_tools_write_it(tmp_path):
    part = "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"
    target = {"boxes": [[-1, 2.5, 200, 3.5], [4, 4, 5, 5]], "labels": ["e\u0301", "007"]}
    write(tmp_path / "a.JPG", BLANK)
    write(tmp_path / "a.xml", voc_xml(target, (0, 0), part))
    write(tmp_path / "b.png", BLANK)
    write(tmp_path / "b.xml", voc_xml(ONE, extra="<difficult> 1 </difficult>"))
    write(tmp_path / "not yet labelled.png", BLANK)
    a, b = open_dataset(tmp_path).select(None)
    assert a.boxes.tolist() == [[0, 2.5, 96, 3.5], [4, 4, 5, 5]] and a.objects == ["é", "007"]
    assert b.labels == ("red",) and not b.objects


def test_a_yolo_image_without_labels_is_background(tmp_path):
    for name in "abc":
        write(tmp_path / f"images/{name}.png", BLANK)
    write(tmp_path / "labels/a.txt", "1 .25 .25 .75 .25 .5 .5")  # a polygon
    write(tmp_path / "labels/b.txt", "")
    write(tmp_path / "labels/classes.txt", "blue\nred")
    images = open_dataset(tmp_path).select(None)
    assert [image.boxes.tolist() for image in images] == [[[24, 24, 72, 48]], [], []]


@pytest.mark.parametrize("suffix", ["png", "jpg", "tiff"])
@pytest.mark.parametrize("turn", [5, 6, 7, 8])
def test_boxes_follow_the_pixels_that_they_were_drawn_on(tmp_path, turn, suffix):
    stored, exif = np.zeros((64, 96, 3), np.uint8), PIL.Image.Exif()
    stored[20:50, 10:30], exif[274] = 255, turn
    PIL.Image.fromarray(stored).save(tmp_path / f"a.{suffix}", exif=exif)
    write(tmp_path / "a.xml", voc_xml(ONE, (96, 64)))
    (boxed,) = open_dataset(tmp_path).select(None)
    rows, columns = np.nonzero(boxed.image.resized(64, 96)[..., 0] > 128)
    extent = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert boxed.image.size == (64, 96) and boxed.boxes.tolist() == [extent]
    write(tmp_path / "a.xml", voc_xml(ONE, (64, 96)))
    assert open_dataset(tmp_path).select(None)[0].boxes.tolist() == ONE["boxes"]


YOLO = {"a.txt": "0 .5 .5 .2 .2", "classes.txt": "red"}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.xml": "<annotation><object>"}, "a.xml is not XML"),
        (
            dict.fromkeys(["a.xml", "b.xml", "c.xml"], voc_xml(ONE)),
            "b.xml has no image b, and 2 of 3",
        ),
        ({"a.xml": voc_xml(ONE), "a.jpg": BLANK}, "could mean"),
        ({"a.xml": voc_xml(ONE | {"boxes": [[9, 9, 900, 900]]}, (990, 900))}, "is for 990 × 900"),
        ({"x.json": coco(["../../etc/b.png"], [ONE])}, "has no image b"),
        ({"x.json": coco(["a.png"], [ONE]) | {"categories": []}}, "has the category_id 7"),
        (YOLO | {"a.txt": "3 .5 .5 .2 .2"}, "line 1, has class 3"),
        (YOLO | {"a.txt": "0 50 50 20 20"}, "in pixels"),
        (YOLO | {"a.txt": "0 .5 .5 .2 nan"}, "line 1, has 'nan'"),
        (YOLO | {"a.txt": "0 .5 .5 .2"}, "is not `class x y"),
        (YOLO | {"a.txt": "0 .5 .5 .2 .2 -1.2"}, "no score or track number"),
        (YOLO | {"a.txt": "0 .7 .7 .4 .4 .6 .6 .8 .8"}, "add kpt_shape"),
        (
            YOLO | {"a.txt": "0 .5 .5 .2 .2 .5 .5", "d.yaml": "names: [red]\nkpt_shape: [2, 2]"},
            "4 values",
        ),
        (YOLO | {"labels/a.txt": "0 .5 .5 .4 .4"}, "a.txt and .*labels/a.txt both label"),
        ({"x.json": coco(["a.png"], [ONE | {"boxes": [[0.1, 0.1, 0.5, 0.5]]}])}, "fractions"),
        (YOLO | {"data.yaml": "names: [blue]"}, "name the classes differently"),
        (YOLO | {"a.xml": voc_xml(ONE | {"labels": ["blue"]})}, "voc and yolo annotations"),
        ({"labels/a.txt": "0 .5 .5 .2 .2"}, "without names"),
    ],
)
def test_a_broken_or_ambiguous_set_is_refused(tmp_path, files, message):
    for name, content in ({"a.png": BLANK} | files).items():
        write(tmp_path / name, content)
    with pytest.raises(UserError, match=message):
        jaxinc.inspect(tmp_path)


VOC = {"a.xml": voc_xml(ONE)}
KITTI = {"label_2/a.txt": kitti_text({"boxes": ONE["boxes"] * 2, "labels": ["red", "DontCare"]})}
CVAT = """<annotations><meta><job><labels>
<label><name>red</name><attributes><attribute><name>worn</name></attribute></attributes></label>
<label><name>sky blue</name><type>any</type></label><label><name>day</name><type>tag</type></label>
</labels></job></meta>
<image name="a.png"><box label="red" xtl="1" ytl="1" xbr="9" ybr="9"/></image></annotations>"""
CATEGORIES = [{"id": 7, "name": "red"}, {"id": 9, "name": "sky blue"}]
LABELMAP = "# label:color_rgb:parts:actions\nbackground:0,0,0::\nsky blue:1,2,3::\nred:9,0,0:a,b:c"
PBTXT = """item { id: 1 name: 'red' }\n# name: 'old'\nitem {\n  name: "sky blue"\n  id: 2\n}"""


@pytest.mark.parametrize(
    "files",
    [
        {"x.json": coco(["a.png"], [ONE]) | {"categories": CATEGORIES}},
        YOLO | {"classes.txt": "red\nsky blue"},
        {"annotations.xml": CVAT},
        VOC | {"labelmap.txt": LABELMAP},
        VOC | {"label_map.pbtxt": PBTXT},
        VOC | {"class_names.txt": "_background_\r\nred\r\nsky blue\r\n"},
        KITTI | {"label_colors.txt": "0 0 0 background\n9 0 0 red\n1 2 3 sky blue"},
        KITTI | {"label_2/classes.txt": "red\nsky blue\nDontCare"},
    ],
    ids=lambda files: " ".join(files),
)
def test_declared_classes_count_without_a_box(tmp_path, files):
    for name, content in ({"a.png": BLANK} | files).items():
        write(tmp_path / name, content)
    dataset = open_dataset(tmp_path)
    assert dataset.classes == ("red", "sky blue")
    assert dataset.select(None)[0].objects == ["red"]


def test_classes_join_every_splits_labels_and_open_no_image(tmp_path):
    for split, label in ("train", "red"), ("val", "background"), ("test", "Zebra"):
        write(tmp_path / f"{split}/a.png", "not an image")
        target = ONE | {"labels": [label]}
        write(tmp_path / f"{split}/a.xml", voc_xml(target, extra="<difficult>1</difficult>"))
    write(tmp_path / "labelmap.txt", LABELMAP)
    assert open_dataset(tmp_path).classes == ("Zebra", "background", "red", "sky blue")


def test_an_unrelated_or_unreadable_list_declares_nothing(tmp_path, caplog):
    for name, content in (VOC | {"a.png": BLANK, "labels.txt": "a.png 3"}).items():
        write(tmp_path / name, content)
    (tmp_path / "classes.txt").write_text("red\ncafé", "cp1252")
    assert open_dataset(tmp_path).classes == ("red",)
    assert f"not UTF-8: {tmp_path / 'classes.txt'}" in caplog.text


def test_the_classes_of_arrays_are_the_labels_that_occur():
    crowd = ONE | {"labels": [3], "crowd": [True]}
    dataset = open_dataset({"train": ([BLANK], [ONE]), "test": ([BLANK], [crowd])})
    assert dataset.classes == ("3", "red")


def test_coco_declares_its_80_classes_where_48_occur(real_data):
    assert len(open_dataset(real_data / "coco_tiny").classes) == 80


def test_captions_and_notes_leave_class_folders_as_they_are(tmp_path):
    toy.folder(tmp_path, NAMES, 2)
    notes = {"red/0-000.txt": "a red square", "red/0-001.xml": "<xmp/>", "log.json": "{}\n{}"}
    for name, content in notes.items():
        write(tmp_path / name, content)
    assert jaxinc.inspect(tmp_path)["classes"] == {"blue": 2, "red": 2}


@pytest.mark.parametrize("boxes", [[[1, 2, 3]], [[30, 20, 10, 50]], [[5, 5, 5, 9]]])
def test_bad_boxes_in_memory_are_refused(boxes):
    with pytest.raises(UserError, match=r"labels\[1\]"):
        open_dataset(([BLANK] * 2, [ONE, ONE | {"boxes": boxes}]))


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("bccd", ("voc", 364, 4888, 0, 3)),
        ("playing_cards", ("voc", 363, 670, 0, 6)),
        ("kitti", ("kitti", 75, 311 + 188, 188, 8)),
        ("coco_tiny", ("coco", 50, 382, 5, 48)),
        ("voc100", ("voc", 100, 273, 38, 20)),
    ],
)
def test_real_sets_have_their_published_counts(real_data, name, counts):
    facts = jaxinc.inspect(real_data / name)
    keys = "format", "images", "boxes", "ignored"
    assert (*(facts[key] for key in keys), len(facts["classes"])) == counts


def test_three_exports_of_voc_agree_to_a_pixel(real_data):
    def boxes(name):
        images = open_dataset(real_data / "voc100" / name).select(None)
        rows = [
            (i.image.digest, *row)
            for i in images
            for row in zip(i.labels, i.boxes.round(2).tolist(), strict=True)
        ]
        return list(zip(*sorted(rows), strict=True))

    *identities, corners = boxes("pascalvoc_format")
    for export in "coco_format_v1", "yolo_format":
        *same, others = boxes(export)
        assert same == identities and len(others) == 273
        np.testing.assert_allclose(others, corners, atol=1.001)
