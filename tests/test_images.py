import doctest
import hashlib
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest

import jaxinc
from jaxinc import UserError
from jaxinc.data.images import ArrayImage, FileImage
from jaxinc.data.sources import open_dataset, open_images

Y, X = np.mgrid[:32, :32]
RGB = np.stack([X * 8, Y * 8, 255 - X * 3 - Y * 4], -1).astype(np.uint8)
GREY = (X * 5 + Y * 3).astype(np.uint8)
DEEP = GREY.astype(np.uint16) * 257
picture = PIL.Image.fromarray


@pytest.mark.parametrize(
    ("name", "image", "options", "want", "tolerance"),
    [
        ("a.png", picture(RGB), {}, RGB, 0),
        ("a.bmp", picture(RGB), {}, RGB, 0),
        ("a.tiff", picture(RGB), {}, RGB, 0),
        ("a.webp", picture(RGB), {"lossless": True}, RGB, 0),
        ("a.JPG", picture(RGB), {"quality": 98}, RGB, 2),
        ("png.jpg", picture(RGB), {"format": "PNG"}, RGB, 0),
        ("rgba.png", picture(RGB).convert("RGBA"), {}, RGB, 0),
        ("cmyk.jpg", picture(RGB).convert("CMYK"), {"quality": 98}, RGB, 2),
        ("cmyk.tif", picture(RGB).convert("CMYK"), {}, RGB, 0),
        ("palette.png", picture(RGB).quantize(), {}, RGB, 5),
        ("grey.png", picture(GREY), {}, GREY[..., None], 0),
        ("alpha.png", picture(GREY).convert("LA"), {}, GREY[..., None], 0),
        ("deep.png", picture(DEEP), {}, GREY[..., None], 0),
        ("deep.tif", picture(DEEP), {}, GREY[..., None], 0),
        ("big-endian.tif", picture(DEEP.astype(">u2")), {}, GREY[..., None], 0),
        ("deep.pgm", picture(DEEP), {}, GREY[..., None], 0),
        ("float.tif", picture(np.float32(GREY / 255)), {}, GREY[..., None], 0),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_way_of_saving_reads_as_the_same_picture(
    tmp_path, name, image, options, want, tolerance
):
    image.save(tmp_path / name, **options)
    (found,) = open_images(tmp_path)
    pixels = found.pixels(32)
    assert (pixels.shape, pixels.dtype) == ((32, 32, 3), np.uint8)
    assert np.abs(pixels.astype(int) - want).mean() <= tolerance


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_undone(tmp_path, suffix, orientation, turns):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"photo.{suffix}"
    picture(np.rot90(RGB, turns)).save(
        path, exif=exif, **({} if suffix == "tif" else {"quality": 98})
    )
    with PIL.Image.open(path) as opened:
        for image in FileImage(path), ArrayImage(opened, ""):
            assert np.abs(image.pixels(32).astype(int) - RGB).mean() < 3


def test_what_lies_under_transparent_pixels_is_not_seen():
    rgba = np.dstack([RGB, np.where(X < 16, 0, 255).astype(np.uint8)])
    np.testing.assert_array_equal(
        ArrayImage(rgba, "").pixels(32), np.where(X[..., None] < 16, 255, RGB)
    )


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp", "tif"])
@pytest.mark.parametrize("share", [0, 0.1, 0.8])
def test_a_truncated_file_is_named(tmp_path, suffix, share):
    path = tmp_path / f"cut.{suffix}"
    picture(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(UserError, match=path.name):
        FileImage(path).pixels(1)


@pytest.mark.parametrize("array", [RGB / 255, RGB.astype(np.uint16) * 257, RGB.astype(int)])
def test_arrays_of_other_types_are_the_same_image(array):
    np.testing.assert_array_equal(ArrayImage(array, "").pixels(32), RGB)
    assert ArrayImage(array, "").digest == ArrayImage(RGB, "").digest


@pytest.mark.parametrize("array", [RGB * 1.0, RGB / 128 - 1, RGB * np.nan, RGB.transpose(2, 0, 1)])
def test_ambiguous_arrays_are_refused(array):
    with pytest.raises(UserError, match=r"images\[0\]"):
        open_dataset(([array], ["a"])).select(None)[0].image.pixels(8)


def test_digests_keep_their_recipe(tmp_path):
    (tmp_path / "a.png").write_bytes(b"abc")
    assert FileImage(tmp_path / "a.png").digest.hex() == "ba7816bf8f01cfea414140de5dae2223"
    want = hashlib.sha256(b"(32, 32, 3)" + RGB.tobytes()).digest()[:16]
    assert ArrayImage(RGB, "").digest == want


def test_extras_leave_an_example_hashable_and_equal():
    (example,) = open_dataset(([RGB], ["a"])).select(None)
    with_logits = replace(example, extras={"logits": np.ones(3)})
    assert example.extras == {} and with_logits.extras["logits"].sum() == 3
    assert len({example, with_logits}) == 1


def test_what_is_already_open_is_passed_through():
    image = ArrayImage(RGB, "mine")
    assert open_images(image) == [image] and open_images(iter([RGB, image]))[1] is image
    for label in "a", {"boxes": [[1, 2, 3, 4]], "labels": ["a"]}:
        dataset = open_dataset([[image], [label]])
        assert open_dataset(dataset) is dataset and dataset.select(None)[0].image is image


NEITHER = [None, 3, 0.5, object(), len, b"abc", np.array(3), np.arange(3), {}, {"a": 1}, [None]]
NEITHER += [[1, 2], [object()] * 2, [[[1, 2], [3]]], np.array([["a", "b"]] * 2), (None, None)]


@pytest.mark.parametrize("value", NEITHER)
def test_what_is_no_image_is_a_users_error(value):
    with pytest.raises(UserError, match=": p"):
        open_images(value)


@pytest.mark.parametrize(
    "value",
    [
        *NEITHER,
        *([], RGB, np.stack([RGB, RGB]), [RGB, RGB], [GREY] * 3, ["a.png", "b.png"], picture(RGB)),
        *({"train": None}, {"train": RGB}, {"train": "folder"}, {0: ([RGB], ["a"])}),
        *(([None], ["a"]), ([RGB], 1), (iter([RGB]), ["a"]), ([RGB], [[1, [2]]])),
        ([RGB], [b"\xff"]),
        ([RGB, RGB], [{"boxes": [], "labels": []}, None]),
    ],
)
def test_what_is_no_data_set_is_a_users_error(value):
    with pytest.raises(UserError):
        open_dataset(value)


def test_the_example_of_open_dataset_runs(monkeypatch):
    monkeypatch.setattr(jaxinc, "open_dataset", open_dataset, raising=False)
    (example,) = doctest.DocTestFinder().find(open_dataset, globs={})
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed
