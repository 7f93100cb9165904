"""Data sets as people publish them: what is declared, how files pair, and what is left over."""

import json
from pathlib import Path

import pytest
from layouts import NAMES, Item, box_table, coco, images, kitti, labelme, save, voc, yolo

from jaxinc import UserError
from jaxinc.data import describe_account, open_dataset
from jaxinc.data.holdout import hold_out, split_for_scoring

BOX = [40, 10, 72, 30]
CAT, OTHER = Item("", "", "", [("cat", *BOX)]), Item("", "", "", [("007", 1, 2, 9, 9)])
NAMED = f"names: {json.dumps(NAMES)}\n"


def yolo_pairs(*names):
    return images(*(f"images/{n}" for n in names)) | {f"labels/{n}.txt": yolo(CAT) for n in names}


def kitti_pairs(folder, *names):
    labels = {f"{folder}label_2/{name}.txt": kitti(CAT) for name in names}
    return images(*(f"{folder}image_2/{name}" for name in names)) | labels


def voc_pairs(*names):
    return images(*names) | {f"{name}.xml": voc(CAT) for name in names}


def coco_of(*names, item=CAT):
    return coco({f"{name}.png": item for name in names})


def summarise(data, **options):
    """Each split as `path:label` for its images, with a `+` between the labels of boxes."""
    dataset = open_dataset(data, **options)

    def describe(record):
        path = Path(record.image.name).relative_to(dataset.name).with_suffix("")
        return f"{path}:{'+'.join(record.labels) if hasattr(record, 'boxes') else record.label}"

    return {name: " ".join(map(describe, split)) for name, split in dataset.splits.items()}


def told(dataset):
    return "\n".join(describe_account(dataset.account.to_json())).replace(f"{dataset.name}/", "")


READ = {
    "suffixes": (
        images("training_set/a/1", "Test Data/a/2", "single_prediction/3"),
        {"test": "Test Data/a/2:a", "train": "training_set/a/1:a"},
    ),
    "a common prefix": (
        images("cars_train/a/1", "cars_test/a/2", "cars_pred/cars_pred/3"),
        {"test": "cars_test/a/2:a", "train": "cars_train/a/1:a"},
    ),
    "classes with a split's word": (
        images("bullet_train/1", "test_tube/1", "valid/1"),
        {"all": "bullet_train/1:bullet_train test_tube/1:test_tube valid/1:valid"},
    ),
    "folders of one role": (
        images("train2021/a/1", "train2022/b/1", "train2022_old/b/1", "val/a/1"),
        {"train": "train2021/a/1:a train2022/b/1:b", "val": "val/a/1:a"},
    ),
    "data.yaml against folder names": (
        yolo_pairs("train/1", "val/1", "test/1")
        | {"data.yaml": f"{NAMED}train: [images/train, images/val]\nval: images/test"},
        {"train": "images/train/1:cat images/val/1:cat", "val": "images/test/1:cat"},
    ),
    "a split that data.yaml omits, and one without labels": (
        yolo_pairs("train/1", "valid/1")
        | images("images/train/empty/2", "images/test/1")
        | {"data.yaml": f"{NAMED}train: images/train\ntest: images/test"},
        {"train": "images/train/1:cat images/train/empty/2:", "valid": "images/valid/1:cat"},
    ),
    "one split's folder within another's": (
        yolo_pairs("1", "night/1") | {"data.yaml": f"{NAMED}train: images\nval: images/night"},
        {"train": "images/1:cat", "val": "images/night/1:cat"},
    ),
    "a stray label and a background of its name": (
        yolo_pairs("train/1", "val/1")
        | images("images/train/0")
        | {"labels/val/0.txt": yolo(OTHER), "labels/val/val7.txt": yolo(CAT), "d.yaml": NAMED},
        {"train": "images/train/1:cat images/train/0:", "val": "images/val/1:cat"},
    ),
    "labels of a split without its images": (
        yolo_pairs("val/1")
        | images("images/val/2")
        | {"labels/train/2.txt": yolo(OTHER), "d.yaml": NAMED},
        {"all": "images/val/1:cat images/val/2:"},
    ),
    "a model's output, also for a background": (
        yolo_pairs("1")
        | images("images/2", "predict/1")
        | {f"{folder}/{n}.txt": yolo(OTHER) for folder in ("exp", "predict/labels") for n in "12"}
        | {"data.yaml": NAMED},
        {"all": "images/1:cat images/2:"},
    ),
    "names that tools changed": (
        images("images/A", "images/b c", "images/d", "images/e")
        | {f"labels/{name}.txt": yolo(CAT) for name in ("a", "b%20c", "d.png", "0a1b2c3d-e")}
        | {"data.yaml": NAMED},
        {"all": "images/e:cat images/A:cat images/b c:cat images/d:cat"},
    ),
    "KITTI's lists": (
        kitti_pairs("training/", "0", "1")
        | images("testing/image_2/0", "testing/image_2/1")
        | {"ImageSets/train.txt": "0", "ImageSets/val.txt": "1", "ImageSets/test.txt": "0\n1"},
        {"train": "training/image_2/0:cat", "val": "training/image_2/1:cat"},
    ),
    "KITTI's lists without its test images": (
        kitti_pairs("", "0", "1")
        | {"ImageSets/train.txt": "0", "ImageSets/val.txt": "1", "ImageSets/test.txt": "0\n1\n2"},
        {"train": "image_2/0:cat", "val": "image_2/1:cat"},
    ),
    "a test list of one's own for KITTI": (
        kitti_pairs("training/", "0", "1")
        | images("testing/image_2/1")
        | {"ImageSets/train.txt": "0", "ImageSets/test.txt": "1"},
        {"test": "training/image_2/1:cat", "train": "training/image_2/0:cat"},
    ),
    "KITTI's names with spaces, and a score": (
        images("image_2/0")
        | {"label_2/0.txt": kitti(CAT).replace("cat", "zone 2") + kitti(CAT).strip() + " 0.9"},
        {"all": "image_2/0:zone 2+cat"},
    ),
    "only a split to score on is named": (
        voc_pairs("photos/1", "test_images/1"),
        {"train": "photos/1:cat", "test": "test_images/1:cat"},
    ),
    "exports that were sorted into folders": (
        images("train/images/1", "val/images/1")
        | {f"{s}/annotations/instances_train.json": coco_of("1") for s in ("train", "val")},
        {"train": "train/images/1:cat", "val": "val/images/1:cat"},
    ),
    "a whole file beside those of the splits": (
        images("1", "2")
        | {"all.json": coco_of("1", "2"), "train.json": coco_of("1"), "val.json": coco_of("2")}
        | {"val_predictions.json": coco_of("2", item=OTHER)},
        {"train": "1:cat", "val": "2:cat"},
    ),
    "a further file beside those of the splits": (
        images("1", "2") | {"train.json": coco_of("1"), "extra.json": coco_of("2")},
        {"train": "1:cat", "extra": "2:cat"},
    ),
    "the paper's COCO": (
        images("val2014/1", "val2014/2")
        | {"annotations/instances_minival2014.json": coco_of("1")}
        | {"annotations/instances_valminusminival2014.json": coco_of("2")}
        | {"annotations/person_keypoints_minival2014.json": coco_of("1", item=OTHER)},
        {"minival2014": "val2014/1:cat", "valminusminival2014": "val2014/2:cat"},
    ),
    "one split's images, named like the other's": (
        images("val/1") | {"train.json": coco_of("1", item=OTHER), "val.json": coco_of("1")},
        {"all": "val/1:cat"},
    ),
    "BlenderProc's scenes, one without images": (
        images("a/images/0", "b/images/0")
        | {f"{s}/coco_annotations.json": coco_of("images/0") for s in "abc"},
        {"all": "a/images/0:cat b/images/0:cat"},
    ),
    "a table with ids and a column of splits": (
        images("images/001", "images/002", "images/003")
        | {"labels.csv": "Report;;\n\nID;Class;Split\n1;3,0;Train\n2;3;test\n3;;train\n;;"},
        {"train": "images/001:3", "test": "images/002:3"},
    ),
    "a table without a header": (
        images("1", "2", "3") | {"x.csv": "1.png,a\n2.png,b\n3.png,a"},
        {"all": "1:a 2:b 3:a"},
    ),
    "a table over folders that are no classes": (
        images("monday/1", "monday/2", "friday/3") | {"x.csv": "id,label\n1,a\n2,b\n3,a"},
        {"all": "monday/1:a monday/2:b friday/3:a"},
    ),
    "class folders with a table of the same": (
        images("a/1", "b/1") | {"x.csv": "path,class_id\nb/1.png,0\na/1.png,1"},
        {"all": "a/1:a b/1:b"},
    ),
    "class folders with tables of other things": (
        images("a/1", "a/2", "b/3")
        | {"credits.csv": "file,author\n1.png,Jo\n2.png,Al\n3.png,Jo"}
        | {"out.csv": "image,label,score\n1.png,b,0.7"},
        {"all": "a/1:a a/2:a b/3:b"},
    ),
    "names that differ in their spaces": (
        images("red cat/1", "red\u00a0cat/2", "a\u00a0b/3"),
        {"all": "a\u00a0b/3:a\u00a0b red cat/1:red cat red\u00a0cat/2:red cat"},
    ),
}


@pytest.mark.parametrize("name", READ)
def test_a_layout_is_read_as_it_was_meant(tmp_path, name):
    files, expected = READ[name]
    assert summarise(save(tmp_path, files)) == expected


def edit(document, key, **values):
    document[key][0] |= values
    return document


ONE = images("1")
REFUSED = [
    (images("train_images/1", "test_images/1"), "has no class folders"),
    (images("a/1", "b/1", "test/1"), "test is named like a split"),
    (ONE | {"a/1.xml": voc(CAT), "b/1.xml": voc(OTHER)}, "a/1.xml and .*b/1.xml both label"),
    (ONE | {"a.json": coco_of("1"), "b.json": coco_of("1", item=OTHER)}, "a.json and .*b.json"),
    (images("a/1", "b/1") | {"x.json": coco_of("1")}, "1.png in .*x.json could mean"),
    (ONE | {"x.json": coco_of("1", "2", "3")}, "no image 2.png, and 2 of 3"),
    (voc_pairs("a/1", "b/1") | {"train.txt": "1"}, "train.txt, line 1, could mean"),
    (
        ONE | {"x.json": edit(coco_of("1"), "annotations", id=17, bbox=[])},
        "annotation 17 in .*bbox",
    ),
    (ONE | {"x.json": edit(coco_of("1"), "categories", name=None)}, "no name for category 1"),
    (ONE | {"x.json": json.dumps(coco_of("1"))[:-99]}, "x.json is not valid JSON at line 1"),
    (ONE | {"1.xml": voc(CAT).replace("72", "7,2")}, "object 1 in .*'7,2' as bndbox/xmax"),
    (ONE | {"x.csv": "file,label,class\n1.png,a,x\n1.png,a,y"}, "both label and class"),
    (ONE | {"x.csv": "file,a,b\n1.png,1,1"}, "several classes"),
    (ONE | {"x.csv": "file,xmin,ymin,xmax,ymax\n1.png,1,1,9,9"}, "boxes without classes"),
    (ONE | {"x.csv": 'file,label,bbox\n1.png,a,"[40, 10, 72, 30]"'}, "leaves its image"),
    (images("1", "2") | {"x.csv": "id,label\n1,cat\n2,Cat"}, "'Cat' for 2 .* and 'cat' for 1"),
    (images("a/1", "b/2") | {"x.csv": "id,label\n1,a\n2,a"}, "--format csv or --format folders"),
    (images("part_1/1", "part_2/2") | {"x.csv": "id,dx,age\n1,a,30\n2,b,40"}, "one called label"),
    (
        images("1", "2") | {"train.csv": "id,x,y\n1,a,b", "val.csv": "id,label\n2,a"},
        "train.csv lists",
    ),
    (images("photos/1") | {"x.json": {"1.png": {"boxes": []}}}, "x.json has labels in a format"),
    (ONE | {"x.csv": "image,label,score\n1.png,a,0.7"}, "has scores, as predictions do"),
    (ONE | {"x.json": coco({"1.png": CAT, "./1.png": OTHER})}, "1.png twice"),
    (images("pets_train/a/1", "pets_other/a/2"), "pets_train could be a split or a class"),
    (ONE | {"1.txt": "0 .9 .5 .5 .2 .2", "d.yaml": NAMED}, "a score before its box"),
    (ONE | {"labels.xlsx": "x"}, "labels.xlsx is a spreadsheet file"),
    (images("a/1", "b/2") | {"a/1.txt": "1 1 9 1 9 9 1 9 ship 0"}, "DOTA"),
    (images("a/1", "b/2") | {"a/1.png.json": {"objects": [{"classTitle": "a"}]}}, "Supervisely"),
]


@pytest.mark.parametrize(("files", "message"), REFUSED, ids=[row[1] for row in REFUSED])
def test_an_unclear_layout_is_refused_in_one_line(tmp_path, files, message):
    with pytest.raises(UserError, match=message) as caught:
        summarise(save(tmp_path, files))
    assert "\n" not in str(caught.value)


def test_format_settles_a_folder_that_holds_several(tmp_path):
    files = {"a/1.xml": voc(CAT), "a/1.json": labelme(OTHER), "x.csv": box_table({"1.png": OTHER})}
    save(tmp_path, images("a/1") | files)
    with pytest.raises(UserError, match="pass --format voc or --format labelme"):
        open_dataset(tmp_path)
    for format, label in ("voc", "cat"), ("labelme", "007"), ("csv", "007"), ("folders", "a"):
        assert summarise(tmp_path, format=format) == {"all": f"a/1:{label}"}
    for format, message in ("coco", "has no coco annotations"), ("vox", "no format vox.*voc"):
        with pytest.raises(UserError, match=message):
            open_dataset(tmp_path, format)


def test_the_account_has_every_file_and_is_logged_once(tmp_path, caplog):
    difficult = voc(OTHER).replace("</name>", "</name><difficult>1</difficult>")
    files = voc_pairs(*"abcdefghij") | images("new", "newer") | {"gone.xml": voc(CAT)}
    dataset = open_dataset(save(tmp_path, files | {"a.png": b"", "b.xml": difficult}))
    assert len(dataset.select(None)) == 9
    assert told(dataset).splitlines() == [
        "used 9 images and 10 annotation files",
        "left out 1 annotation file with no image: gone.xml",
        "left out 1 image that cannot be read: a.png",
        "left out 2 images without an annotation, such as new.png",
        "found 1 class with only difficult or crowd boxes, which are not learned until those "
        "flags are cleared: 007",
    ]
    assert len(caplog.messages) == 4
    row = {"kind": "image", "reason": "without an annotation", "count": 2}
    assert dataset.account.to_json()["left_out"][2] == row | {"example": str(tmp_path / "new.png")}

    with pytest.raises(UserError, match=r"over a tenth .*a\.png, .*c\.png"):
        summarise(save(tmp_path, {"c.png": b""}))


def test_joined_files_can_still_be_chosen_and_are_then_not_trained_on(tmp_path):
    files = images("1", "2") | {"day.json": coco_of("1"), "night.json": coco_of("2", item=OTHER)}
    dataset = open_dataset(save(tmp_path, files))
    train = list(dataset.select(None, "train"))
    assert len(train) == 2
    options = {"holdout": 0.2, "validation": 0, "seed": 0}
    (day,), (night,), _ = split_for_scoring(dataset, train, "night", hold_out, **options)
    assert (day.labels, night.labels) == (("cat",), ("007",))


def test_folds_are_not_joined_and_an_overlap_is_told(tmp_path):
    lists = {"train_1.txt": "a", "val_1.txt": "b", "train_2.txt": "b", "val_2.txt": "a"}
    dataset = open_dataset(save(tmp_path, voc_pairs("a", "b") | lists))
    assert sorted(dataset.splits) == ["train_1", "train_2", "val_1", "val_2"]
    assert "2 images in both the train and the validation split" in told(dataset)


def test_a_data_yaml_is_data_wherever_it_lies(tmp_path):
    root = save(tmp_path / "sets/pets", yolo_pairs("a/1", "b/1") | {"images/a/1.xml": voc(OTHER)})
    splits = "train: images/a\nval: images/b"
    files = {
        "sets/pets/own.yaml": NAMED + splits,
        "configs/x.yaml": f"{NAMED}path: ../sets/pets\n{splits}",
    }
    save(tmp_path, files | {"sets/pets/other.yaml": "names: [dog]"})
    for name in files:
        assert summarise(tmp_path / name) == {"train": "images/a/1:cat", "val": "images/b/1:cat"}
        assert open_dataset(tmp_path / name).title == root.name
