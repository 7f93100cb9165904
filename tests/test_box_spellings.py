"""Each way in which a tool writes one and the same box."""

import numpy as np
import pytest
from layouts import NAMES, Item, coco, images, save, voc, yolo

from jaxinc.data import open_dataset

BOX = [40, 10, 72, 30]
CAT = Item("", "", "", [("cat", *BOX)])
NAMED = f"names: [{NAMES[0]}]"


def coco_with(**values):
    document = coco({"1.png": CAT})
    document["annotations"][0] |= values
    return document


def shape(kind, points, **more):
    return {"label": "cat", "shape_type": kind, "points": points} | more


def task(**value):
    region = {"original_width": 80, "original_height": 40, "value": value | {"labels": ["cat"]}}
    return [
        {"data": {"img": "/data/upload/3/0a1b2c3d-1.png"}, "annotations": [{"result": [region]}]}
    ]


PIECES = [[[40, 10], [50, 10], [50, 20]], [[60, 20], [72, 30], [60, 30]]]
SAME_BOX = {
    "COCO polygons": {"x.json": coco_with(bbox=[], segmentation=[[40, 10, 50, 10], [72, 30]])},
    "CVAT's mask in COCO": {
        "x.json": coco_with(
            iscrowd=1,
            segmentation={"counts": []},
            attributes={"occluded": False},
        )
    },
    "a resized image": {
        "1.xml": voc(Item("", "", "", [("cat", 80, 20, 144, 60)]))
        .replace("h>80", "h>160")
        .replace("t>40", "t>80")
    },
    "a wrong size": {"1.xml": voc(CAT).replace("h>80", "h>500")},
    "YOLO with a score": {"1.txt": yolo(CAT, " 0.87"), "d.yaml": NAMED},
    "YOLO with a track": {"1.txt": yolo(CAT, " 12"), "d.yaml": NAMED},
    "YOLO pose with flags": {"1.txt": yolo(CAT, " .6 .6 2 0 0 0"), "d.yaml": NAMED},
    "CVAT skeleton": {
        "x.xml": '<annotations><image name="1.png"><skeleton label="b"><points points="1,2"/>'
        '</skeleton><box label="cat" xtl="40" ytl="10" xbr="72" ybr="30"/></image></annotations>'
    },
    "LabelMe pieces": {
        "1.json": {
            "shapes": [shape("point", [[1, 1]]), *(shape("polygon", p, group_id=0) for p in PIECES)]
        }
    },
    "Label Studio, turned": {"x.json": task(x=90, y=25, width=25, height=80, rotation=90)},
    "Label Studio ellipse": {"x.json": task(x=70, y=50, radiusX=20, radiusY=25)},
    "Label Studio JSON-MIN": {
        "x.json": [
            {
                "image": "s3://b/1.png?key=1",
                "label": [{"points": [[50, 25], [90, 75]], "polygonlabels": ["cat"]}],
            }
        ]
    },
    "a spreadsheet": {
        "x.csv": "\ufeffsep=;\r\nFile Name;Class;X Min;Y Min;X Max;Y Max;\r\n"
        "1.png;cat;40,0;10;72;30;\r\n"
    },
    "Open Images": {
        "x.csv": "ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax\n1,cat,1,.5,.9,.25,.75"
    },
    "RetinaNet": {"x.csv": "/data/1.png,40,10,72,30,cat"},
    "MakeSense": {
        "x.csv": "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ncat,40,10,32,20,1.png"
    },
}


@pytest.mark.parametrize("name", SAME_BOX)
def test_each_way_to_write_a_box_gives_that_box(tmp_path, name):
    (record,) = open_dataset(save(tmp_path, images("1") | SAME_BOX[name])).select(None)
    assert record.objects == ["cat"]
    np.testing.assert_allclose(record.boxes, [BOX], atol=1e-6)
