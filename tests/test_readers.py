import shutil
import unicodedata

import numpy as np
import pytest
import toy

import jaxinc
from jaxinc import UserError
from jaxinc.data.loading import deduplicate
from jaxinc.data.sources import open_dataset


def layout(root, *folders):
    for index, folder in enumerate(folders):
        toy.folder(root, [folder], 2, seed=index)
    return root


def test_clutter_is_neither_image_nor_class(tmp_path, caplog):
    layout(
        tmp_path, "cat", "cat/2019", "dog", "__MACOSX/cat", "cat/.ipynb_checkpoints", "dog/@eaDir"
    )
    for name in ".DS_Store", "cat/._x.jpg", "cat/Thumbs.db", "README.txt":
        (tmp_path / name).write_bytes(b"junk")
    (tmp_path / "empty").mkdir()
    (tmp_path / "dog" / "up").symlink_to(tmp_path)
    assert jaxinc.inspect(tmp_path) == {
        "format": "folders",
        "images": 6,
        "boxes": 0,
        "ignored": 0,
        "splits": {"all": 6},
        "classes": {"cat": 4, "dog": 2},
        "account": {"images": 6, "annotation_files": 0, "left_out": [], "notes": []},
    }
    assert not caplog.messages


def test_what_is_left_out_is_said(tmp_path, caplog):
    layout(tmp_path, "cat", "dog", ".")
    (tmp_path / "cat" / "clip.mov").write_bytes(b"")
    assert jaxinc.inspect(tmp_path)["images"] == 4
    assert "clip.mov" in caplog.text and "2 images in no class folder" in caplog.text


def test_names_stay_text_and_decomposed_accents_join(tmp_path):
    names = ["007", "7", "<b>", "crème brûlée", "train"]
    layout(tmp_path, *names, unicodedata.normalize("NFD", "crème brûlée"))
    assert jaxinc.inspect(tmp_path)["classes"] == dict.fromkeys(names, 2) | {"crème brûlée": 4}


def test_splits_are_chosen_by_role(tmp_path):
    dataset = open_dataset(layout(tmp_path, "Train/a", "valid/b", "test"))  # an unlabelled test
    assert dataset.select(None, "train")[0].label == "a"
    assert dataset.select(None, "test", "validation")[0].label == "b"
    assert dataset.select("train", "test")[0].label == "a"
    with pytest.raises(UserError, match="no split extra"):
        dataset.select("extra", "train")
    with pytest.raises(UserError, match="no test split: pass --split"):
        dataset.select(None, "test")


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["."], "no class folders"),
        (["train", "test"], "no class folders"),
        (["pets/cat", "pets/dog"], "pets could be one class or a folder of classes"),
        (["pets/cat", "pets/dog", "pets"], "pets could be one class"),
        (["train/steam", "car"], "train could be a split or a class"),
        (["cat/train", "cat/test", "dog/train"], "cat holds splits"),
        (["train/images", "test/images"], "not named after a class"),
        ([], "holds no images"),
    ],
)
def test_an_ambiguous_layout_is_refused(tmp_path, folders, message):
    with pytest.raises(UserError, match=message):
        open_dataset(layout(tmp_path, *folders))


def test_copies_count_once_and_a_clash_is_named(tmp_path, caplog):
    layout(tmp_path, "cat", "dog")
    shutil.copy(tmp_path / "cat/0-000.png", tmp_path / "cat/copy.png")
    shutil.copy(tmp_path / "cat/0-001.png", tmp_path / "dog/clash.png")
    assert [e.label for e in deduplicate(open_dataset(tmp_path).select(None))] == [
        "cat",
        "dog",
        "dog",
    ]
    assert "0-001.png" in caplog.text and "clash.png" in caplog.text


def test_labels_in_memory():
    images = toy.pictures("red", 4)
    labels = [np.int64(3), 3.0, np.array([3]), "3"]
    assert jaxinc.inspect((images, labels))["classes"] == {"3": 4}
    for bad in np.eye(4), [1, 2, 3, np.nan], [1, 2, 3, None], [1, 2, 3]:
        with pytest.raises(UserError, match="labels"):
            open_dataset((images, bad))
