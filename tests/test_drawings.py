"""What `--draw` writes is not read as data."""

from pathlib import Path

import numpy as np
import PIL.Image

from jaxinc.data import open_dataset
from jaxinc.data.images import FileImage
from jaxinc.data.sources import open_clip
from jaxinc.reporting.drawing import draw_boxes, save_drawing


def list_images(dataset):
    return [
        Path(one.image.name).relative_to(dataset.name).as_posix() for one in dataset.select(None)
    ]


def test_drawings_are_never_learned_with_or_without_their_mark(tmp_path):
    rng, marks = np.random.default_rng(0), [("cat", 0.9, (10, 10, 70, 50))]
    for folder in "cat", "dog", "drawn":
        (tmp_path / folder).mkdir()
    photos = ["cat/a-2.jpg", "cat/a.jpg", "dog/a.jpg", "dog/b.png"]
    for name in photos:  # encoded as drawings are
        noise = PIL.Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8))
        noise.resize((128, 96)).save(tmp_path / name, quality=92)
    assert list_images(open_dataset(tmp_path)) == photos

    save_drawing(FileImage(tmp_path / "cat/a.jpg"), marks, tmp_path / "cat")
    for original, name in ("dog/a.jpg", "dog/a-2.jpg"), ("dog/b.png", "drawn/b.jpg"):
        unmarked = PIL.Image.fromarray(draw_boxes(FileImage(tmp_path / original), marks))
        unmarked.save(tmp_path / name, quality=92)
    dataset = open_dataset(tmp_path)
    (row,) = dataset.account.to_json()["left_out"]
    assert list_images(dataset) == photos
    assert (row["reason"], row["count"]) == ("that jaxinc drew on", 3)
    assert len(open_clip(tmp_path / "cat")) == 2
