"""Random data sets in every format and layout come back as they were written."""

import json
import random
import re
import shutil
from pathlib import Path

import pytest
from layouts import LAYOUTS, NAMES, Item, draw_items, save

from jaxinc import UserError
from jaxinc.data import open_dataset

STEMS = ["000001", "000002", "a b", "shot.v2", "été", "Big", "x-2", "frame_10"]


def read_back(dataset):
    """Each role's images, by their bytes, with their labels."""

    def describe(record):
        if not hasattr(record, "boxes"):
            return record.label
        rows = zip(record.labels, record.boxes.round(6).tolist(), strict=True)
        return [(label, *box) for label, box in rows]

    return sorted(
        (split, Path(record.image.name).read_bytes(), describe(record))
        for split, role in (("train", "train"), ("val", "validation"))
        for record in dataset.select(None, role)
    )


def written(layout, items):
    return sorted((i.split, i.png, i.boxes if layout.has_boxes else i.label) for i in items)


def falsify(items):
    """The same images with other labels, as an older version or a model gives them."""
    return [
        item._replace(boxes=[(NAMES[NAMES.index(item.label) - 1], 1, 2, 30, 33)]) for item in items
    ]


def rename(files, change):
    return {change(Path(name)): content for name, content in files.items()}


def draw_clutter(rng, layout, items):
    """Return files that must change nothing."""
    stale = layout.files(falsify(items))
    old_labels = {name: one for name, one in stale.items() if not name.endswith(".png")}
    stray = Item("val", "clip0", "deleted", items[0].boxes)
    kinds = [
        {"README.txt": "0 0.5 0.5 0.1 0.1", "notes.json": {"images": 3}, "log.csv": "a,b\n1,2"},
        rename(stale, lambda path: f"__MACOSX/{path}"),
        rename(stale, lambda path: path.parent / ".ipynb_checkpoints" / path.name),
        rename(old_labels, lambda path: f"{path}.bak"),
        rename(old_labels, lambda path: path.with_stem(f"{path.stem} - Copy")),
        rename(old_labels, lambda path: path.with_stem(f"{path.stem}_old")),
        rename(old_labels, lambda path: f"backup/{path}"),
        rename(old_labels, lambda path: f"runs/detect/val/{path}"),
        {"sample_submission.csv": f"id,label\n{Path(items[0].fill(layout.image)).name},cat"},
    ]
    if layout.own_file:
        path, write = layout.own_file
        kinds.append({stray.fill(path): write(stray)})
    return {name: one for kind in rng.sample(kinds, 4) for name, one in kind.items()}


def check_layout(root, layout, seed):
    rng = random.Random(seed)
    items = draw_items(rng, rng.sample(STEMS, 3))
    save(root, layout.files(items) | draw_clutter(rng, layout, items))
    if rng.random() < 0.5:  # its labels stay, and must not go to another image of its name
        (root / items.pop(rng.randrange(len(items))).fill(layout.image)).unlink()
    dataset = open_dataset(root)
    assert dataset.format == layout.format and len(dataset.splits) == 2
    assert read_back(dataset) == written(layout, items)

    account = dataset.account.to_json()
    kinds = "image", "annotation file", "file"
    left_out = sum(row["count"] for row in account["left_out"] if row["kind"] in kinds)
    present = [
        path
        for path in root.rglob("*")
        if path.is_file() and not re.search(r"__MACOSX|\.ipynb|README", str(path))
    ]
    assert account["images"] == len(items)
    assert account["images"] + account["annotation_files"] + left_out == len(present)


@pytest.mark.parametrize("name", LAYOUTS)
def test_strays_and_backups_change_nothing_and_are_all_counted(tmp_path, name):
    for seed in range(4):
        check_layout(tmp_path / str(seed), LAYOUTS[name], f"{name} {seed}")


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYOUTS)
def test_many_more_random_data_sets(tmp_path, name):
    for seed in range(4, 60):
        check_layout(tmp_path / str(seed), LAYOUTS[name], f"{name} {seed}")


@pytest.mark.parametrize("name", [name for name in LAYOUTS if not name.startswith("folders")])
def test_other_labels_under_an_unknown_name_never_replace_the_right_ones(tmp_path, name):
    layout, items = LAYOUTS[name], draw_items(random.Random(0), STEMS[:2])
    others = {n: one for n, one in layout.files(falsify(items)).items() if not n.endswith(".png")}
    save(tmp_path, layout.files(items) | rename(others, lambda path: f"second/{path}"))
    try:
        assert read_back(open_dataset(tmp_path)) == written(layout, items)
    except UserError as error:
        assert "second" in str(error)


JUNK = [
    *(None, True, -1, 0, 1e308, 10**400, float("nan"), "", " ", "x", "1,5", "../a", "\0", "\ud800"),
    *([], [[]], [None], [1, 2, 3, 4], ["a"] * 4, {}, {"a": 1}, [{}]),
]


def replace_a_value(rng, value):
    if not (isinstance(value, list | dict) and value and rng.random() < 0.9):
        return rng.choice(JUNK)
    copy = value.copy()
    key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if rng.random() < 0.1:
        del copy[key]
    else:
        copy[key] = replace_a_value(rng, copy[key])
    return copy


def damage(rng, name, content):
    """Change a value, a word or some bytes of a file."""
    if rng.random() < 0.7 and name.endswith((".json", ".jsonl")):
        lines = [content] if name.endswith(".json") else map(json.loads, content.splitlines())
        return "\n".join(json.dumps(replace_a_value(rng, line)) for line in lines)
    data = (content if isinstance(content, str) else json.dumps(content)).encode()
    if rng.random() < 0.7:
        word = rng.choice(list(re.finditer(rb"[\w.]+", data)))
        junk = str(rng.choice(JUNK)).encode(errors="replace")
        return data[: word.start()] + junk + data[word.end() :]
    start = rng.randrange(len(data))
    return data[:start] + rng.randbytes(rng.randrange(3)) + data[start + rng.choice([1, 9, 999]) :]


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, one in LAYOUTS.items() if one[2:4] != ((), ())])
def test_damaged_annotations_give_data_or_one_line_and_never_a_traceback(tmp_path, name, caplog):
    caplog.set_level("ERROR", "jaxinc")  # pytest-xdist cannot pass on notes with lone surrogates
    rng = random.Random(name)
    files = LAYOUTS[name].files(draw_items(rng, STEMS[:2], clips=1))
    texts = {path: content for path, content in files.items() if not path.endswith(".png")}
    save(tmp_path, files)
    for _ in range(500):
        path = rng.choice(list(texts))
        save(tmp_path, {path: damage(rng, path, texts[path])})
        try:
            dataset = open_dataset(tmp_path)
            assert all(dataset.splits.values())
            json.dumps(dataset.account.to_json())
        except UserError as error:
            assert not re.search(r"\w(Error|Exception)\b|Traceback", str(error))
        save(tmp_path, {path: texts[path]})


@pytest.mark.slow
def test_a_damaged_zip_file_gives_data_or_one_line(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    rng = random.Random(0)
    root = save(tmp_path / "data", LAYOUTS["coco"].files(draw_items(rng, STEMS[:1], clips=1)))
    whole = (path := Path(shutil.make_archive(root, "zip", root))).read_bytes()
    for _ in range(1000):
        start = rng.randrange(len(whole))
        path.write_bytes(whole[:start] + rng.randbytes(1) + whole[start + 1 :])
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        try:
            open_dataset(path)
        except UserError:
            assert not list(tmp_path.glob("cache/jaxinc/unpacked/unfinished*"))
