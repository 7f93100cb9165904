"""Writers of data sets in each format and layout, which share no code with the readers.

A data set is a list of `Item`s. A layout turns it into a mapping from paths to contents.
"""

import io
import json
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote
from xml.sax.saxutils import escape, quoteattr

import PIL.Image

WIDTH, HEIGHT = 80, 40
NAMES = ["cat", "sky blue", "café", "007"]
_buffer = io.BytesIO()
PIL.Image.new("L", (WIDTH, HEIGHT)).save(_buffer, "PNG")
PNG = _buffer.getvalue()


class Item(NamedTuple):
    """An image. Stems repeat across splits and clips."""

    split: str
    clip: str
    stem: str
    boxes: list  # of (label, x1, y1, x2, y2)

    @property
    def label(self):
        return self.boxes[0][0]

    @property
    def png(self):
        """The picture, and after its end what tells it from the others."""
        return PNG + repr(self[:3]).encode()

    def fill(self, pattern):
        unique = f"{self.split}-{self.clip}-{self.stem}"
        return pattern.format(s=self.split, c=self.clip, n=self.stem, u=unique, l=self.label)


def draw_items(rng, stems, clips=2):
    """Return random items: one for each of the `stems` in each clip of each split."""

    def draw_box():
        x, y = rng.randrange(WIDTH - 20), rng.randrange(HEIGHT - 20)
        return rng.choice(NAMES), x, y, x + rng.randint(4, 20), y + rng.randint(4, 20)

    return [
        Item(split, f"clip{clip}", stem, [draw_box() for _ in range(rng.randint(1, 3))])
        for split in ("train", "val")
        for clip in range(clips)
        for stem in stems
    ]


def images(*names):
    return {f"{name}.png": PNG for name in names}


def save(root, files):
    for name, content in files.items():
        (path := Path(root, name)).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
    return Path(root)


def voc(item):
    objects = "".join(
        f"<object><name>{escape(label)}</name><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for label, x, y, x2, y2 in item.boxes
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation>\n{size}\n{objects}</annotation>\n"


def yolo(item, tail=""):
    return "".join(
        f"{NAMES.index(label)} {(x + x2) / 2 / WIDTH} {(y + y2) / 2 / HEIGHT} "
        f"{(x2 - x) / WIDTH} {(y2 - y) / HEIGHT}{tail}\n"
        for label, x, y, x2, y2 in item.boxes
    )


def kitti(item):
    line = "{} 0.00 0 -1.57 {} {} {} {} 1.5 1.6 3.9 0.1 1.7 20.0 -1.5\n"
    return "".join(line.format(*box) for box in item.boxes)


def labelme(item):
    shapes = [
        {"label": label, "points": [[x2, y], [x, y2]], "shape_type": "rectangle"}
        for label, x, y, x2, y2 in item.boxes
    ]
    return {"shapes": shapes, "imagePath": "old.png", "imageWidth": WIDTH, "imageHeight": HEIGHT}


def coco(named):
    boxes = [(id, box) for id, item in enumerate(named.values()) for box in item.boxes]
    return {
        "images": [
            {"id": id, "file_name": name, "width": WIDTH, "height": HEIGHT}
            for id, name in enumerate(named)
        ],
        "annotations": [
            {"id": id, "image_id": image, "category_id": NAMES.index(label) + 1}
            | {"bbox": [x, y, x2 - x, y2 - y], "iscrowd": 0}
            for id, (image, (label, x, y, x2, y2)) in enumerate(boxes)
        ],
        "categories": [{"id": id, "name": name} for id, name in enumerate(NAMES, 1)],
    }


def cvat(named):
    images = "".join(
        f'<image name={quoteattr(name)} subset="{item.split}" width="{WIDTH}" height="{HEIGHT}">\n'
        + "".join(
            f'<box label="{label}" xtl="{x}" ytl="{y}" xbr="{x2}" ybr="{y2}"/>\n'
            for label, x, y, x2, y2 in item.boxes
        )
        + '<polyline label="edge" points="0,5;70,9"/></image>\n'
        for name, item in named.items()
    )
    return f"<annotations>\n{images}</annotations>\n"


def label_studio(named, choices=False):
    def results(item):
        if choices:
            return [{"type": "choices", "value": {"choices": [item.label]}}]
        return [
            {
                "type": "rectanglelabels",
                "value": {"x": 100 * x / WIDTH, "y": 100 * y / HEIGHT, "rotation": 0}
                | {"width": 100 * (x2 - x) / WIDTH, "height": 100 * (y2 - y) / HEIGHT}
                | {"rectanglelabels": [label]},
            }
            for label, x, y, x2, y2 in item.boxes
        ]

    return [
        {"id": id, "annotations": [{"result": results(item)}]}
        | {"data": {"image": f"/data/local-files/?d=photos/{quote(name)}"}}
        for id, (name, item) in enumerate(named.items())
    ]


def via(named):
    def region(label, x, y, x2, y2):
        shape = {"name": "polygon", "all_points_x": [x, x2, x], "all_points_y": [y, y, y2]}
        return {"shape_attributes": shape, "region_attributes": {"animal": label}}

    return {
        f"{name}123": {"filename": name, "regions": [region(*box) for box in item.boxes]}
        for name, item in named.items()
    }


def box_table(named):
    return "filename,width,height,class,xmin,ymin,xmax,ymax\n" + "".join(
        f"{name},{WIDTH},{HEIGHT},{','.join(map(str, box))}\n"
        for name, item in named.items()
        for box in item.boxes
    )


def label_table(named):
    return "image_id,label\n" + "".join(f"{name},{item.label}\n" for name, item in named.items())


def one_hot_table(named):
    return f"filename, {', '.join(NAMES)}\n" + "".join(
        f"{name}, {', '.join(str(int(one == item.label)) for one in NAMES)}\n"
        for name, item in named.items()
    )


def box_lines(named):
    def objects(item):
        boxes = [[x, y, x2 - x, y2 - y] for _, x, y, x2, y2 in item.boxes]
        return {"bbox": boxes, "category": [box[0] for box in item.boxes]}

    rows = ({"file_name": name, "objects": objects(item)} for name, item in named.items())
    return "".join(json.dumps(row) + "\n" for row in rows)


def label_lines(named):
    rows = ({"file_name": name, "label": item.label} for name, item in named.items())
    return "".join(json.dumps(row) + "\n" for row in rows)


def listing(named):
    return "".join(f"{name}\n" for name in named)


class Layout(NamedTuple):
    """Patterns for `Item.fill`: of the image's path, and of the files that label it."""

    format: str
    image: str
    own_file: tuple = ()  # the path of an image's own label file, and its writer
    shared_file: tuple = ()  # the path of a file for many, an image's name in it, and its writer
    extra: dict = {}
    has_boxes: bool = True

    def files(self, items):
        files = {item.fill(self.image): item.png for item in items} | self.extra
        if self.own_file:
            path, write = self.own_file
            files |= {item.fill(path): write(item) for item in items}
        if self.shared_file:
            path, name, write = self.shared_file
            groups = {}
            for item in items:
                groups.setdefault(item.fill(path), {})[item.fill(name)] = item
            files |= {path: write(named) for path, named in groups.items()}
        return files


def _config(splits):
    return {"data.yaml": f"{splits}\nnames: {json.dumps(NAMES, ensure_ascii=False)}\n"}


_labelled = partial(Layout, has_boxes=False)
LAYOUTS = {
    "folders": _labelled("folders", "{s}/{l}/{c}/{n}.png"),
    "folders, wrapped": _labelled("folders", "seg_{s}/seg_{s}/{l}/{u}.png"),
    "folders, lists": _labelled("folders", "{l}/{u}.png", (), ("{s}.txt", "{l}/{u}", listing)),
    "voc, beside": Layout("voc", "{s}/{c}/{n}.png", ("{s}/{c}/{n}.xml", voc)),
    "voc, prefixes": Layout("voc", "{s}_images/{c}/{n}.png", ("{s}_xml/{c}/{n}.xml", voc)),
    "voc, devkit": Layout(
        "voc",
        "VOC/JPEGImages/{u}.png",
        ("VOC/Annotations/{u}.xml", voc),
        ("VOC/ImageSets/Main/{s}.txt", "{u}", listing),
    ),
    "kitti": Layout(
        "kitti",
        "training/image_2/{u}.png",
        ("training/label_2/{u}.txt", kitti),
        ("ImageSets/{s}.txt", "{u}", listing),
    ),
    "yolo, ultralytics": Layout(
        "yolo",
        "images/{s}/{c}/{n}.png",
        ("labels/{s}/{c}/{n}.txt", yolo),
        extra=_config("path: ../datasets/pets\ntrain: images/train\nval: images/val"),
    ),
    "yolo, pose": Layout(
        "yolo",
        "{s}/images/{u}.png",
        ("{s}/labels/{u}.txt", partial(yolo, tail=" 0.1 0.2 0.9 0.8")),
        extra=_config("train: ../train/images\nval: ../val/images\nkpt_shape: [2, 2]"),
    ),
    "yolo, darknet": Layout(
        "yolo",
        "obj/{c}{s}x/{n}.png",
        ("obj/{c}{s}x/{n}.txt", yolo),
        ("{s}.txt", "C:\\darknet\\obj\\{c}{s}x\\{n}.png", listing),
        {"obj.names": "\n".join(NAMES)},
    ),
    "labelme": Layout("labelme", "{s}/{c}/{n}.png", ("{s}/{c}/{n}.json", labelme)),
    "coco": Layout(
        "coco",
        "{s}2017/{c}/{n}.png",
        shared_file=("annotations/instances_{s}2017.json", "{c}/{n}.png", coco),
    ),
    "coco, scenes": Layout(
        "coco", "{s}/{c}/rgb/{n}.png", (), ("{s}/{c}/scene_gt_coco.json", "rgb/{n}.png", coco)
    ),
    "cvat": Layout(
        "cvat", "images/{s}/{c}/{n}.png", (), ("annotations.xml", "{s}/{c}/{n}.png", cvat)
    ),
    "label studio": Layout("label-studio", "{u}.png", (), ("{s}.json", "{u}.png", label_studio)),
    "label studio, choices": _labelled(
        "label-studio", "{u}.png", (), ("{s}.json", "{u}.png", partial(label_studio, choices=True))
    ),
    "via": Layout("via", "{s}/{c}/{n}.png", (), ("{s}/{c}/via_region_data.json", "{n}.png", via)),
    "csv, boxes": Layout("csv", "{s}/{u}.png", (), ("{s}/_annotations.csv", "{u}.png", box_table)),
    "csv, kaggle": _labelled("csv", "{s}_images/{u}.png", (), ("{s}.csv", "{u}", label_table)),
    "csv, one-hot": _labelled(
        "csv", "{s}/{u}.png", (), ("{s}/_classes.csv", "{u}.png", one_hot_table)
    ),
    "jsonl, boxes": Layout(
        "jsonl", "{s}/{c}/{n}.png", (), ("{s}/metadata.jsonl", "{c}/{n}.png", box_lines)
    ),
    "jsonl": _labelled(
        "jsonl", "{s}/{c}/{n}.png", (), ("{s}/metadata.jsonl", "{c}/{n}.png", label_lines)
    ),
}
