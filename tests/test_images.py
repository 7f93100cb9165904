import doctest
import hashlib
import io
import struct
import subprocess
import sys
import threading
import time
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import jaxinc
from jaxinc import UserError
from jaxinc.data.images import ArrayImage, FileImage
from jaxinc.data.loading import decode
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


def exif_block(*entries):
    """Little-endian EXIF of (tag, type, count, four bytes) each."""
    rows = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + rows + bytes(4)


TURNED = 0x0112, 3, 1, b"\6"


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize(
    ("exif", "turns"),
    [
        (exif_block(TURNED, (0x011A, 2, 3, b"72")), 1),  # a resolution as text
        (exif_block((0x010F, 3, 1, b"\7"), TURNED, (0x8769, 2, 2, b"x")), 1),
        (exif_block((0x0112, 4, 1, b"\6")), 1),
        (exif_block((0x0112, 2, 3, b"up")), 0),
        (exif_block((0x0112, 3, 1, b"\x63")), 0),
        (exif_block(TURNED)[:17], 0),
        (b"Exif\0\0not a TIFF header", 0),
    ],
    ids=range(7),
)
def test_a_faulty_exif_tag_is_no_error(tmp_path, suffix, exif, turns):
    picture(np.rot90(RGB[:24], turns)).save(path := tmp_path / f"a.{suffix}", exif=exif, quality=98)
    with PIL.Image.open(path) as opened:
        for image in FileImage(path), ArrayImage(opened, ""):
            assert image.size == (32, 24)
            assert np.abs(image.resized(32, 24).astype(int) - RGB[:24]).mean() < 3


def test_a_png_is_measured_by_its_header_unless_its_orientation_follows_the_pixels(tmp_path):
    picture(np.rot90(RGB[:24])).save(file := io.BytesIO(), "PNG")
    content, chunk = file.getvalue(), b"eXIf" + exif_block(TURNED)[6:]
    (path := tmp_path / "a.png").write_bytes(content[:60])
    assert FileImage(path).size == (24, 32)
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    path.write_bytes(content[:-12] + chunk + content[-12:])
    assert FileImage(path).size == (32, 24)
    np.testing.assert_array_equal(FileImage(path).resized(32, 24), RGB[:24])


def test_an_iphone_photo_is_read_upright(tmp_path):
    # `RGB[:24]`, stored on its side with orientation 6 by pillow-heif: pi-heif has no encoder.
    content = (Path(__file__).parent / "fixtures/turned.heic").read_bytes()
    for name in "IMG_1.HEIC", "renamed.jpg":
        (tmp_path / name).write_bytes(content)
    for image in open_images(tmp_path):
        assert (image.size, image.orientation) == ((32, 24), 6)
        assert np.abs(image.resized(32, 24).astype(int) - RGB[:24]).mean() < 3
    (tmp_path / "cut.heic").write_bytes(content[:-40])
    with pytest.raises(UserError, match=r"cut\.heic[^\n]*\Z"):
        FileImage(tmp_path / "cut.heic").pixels(8)


def test_other_images_do_not_wait_for_the_heic_decoder(tmp_path):
    picture(RGB).save(tmp_path / "a.jpg")
    code = (
        "import sys, jaxinc.data.images as i; i.FileImage('a.jpg').pixels(8); print(*sys.modules)"
    )
    assert b"heif" not in subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)


@pytest.mark.parametrize("start", [b"", b"\xff\xd8\xff", b"RIFF\xff\xff\xff\x7fWEBPVP8 "])
@pytest.mark.parametrize(("size", "message"), [(12 * 10**9, "12.0 GB"), (10**9, "damaged")])
def test_a_huge_file_is_refused_without_being_read(tmp_path, start, size, message):
    with (tmp_path / "a.jpg").open("wb") as file:
        file.write(start)
        file.truncate(size)
    with pytest.raises(UserError, match=message):
        FileImage(tmp_path / "a.jpg").pixels(8)


@pytest.mark.parametrize(("room", "most"), [(2.5, 2), (0.5, 1)])
def test_only_so_many_pixels_are_decoded_at_once(tmp_path, monkeypatch, room, most):
    picture(RGB).save(tmp_path / "a.png")
    resize, busy, counts = PIL.Image.Image.resize, set(), []

    def watched(*arguments):
        busy.add(threading.get_ident())
        time.sleep(0.005)
        counts.append(len(busy))
        busy.remove(threading.get_ident())
        return resize(*arguments)

    monkeypatch.setattr("jaxinc.data.image_files.PIXELS_AT_ONCE", room * 32 * 32)
    monkeypatch.setattr(PIL.Image.Image, "resize", watched)
    assert (decode([FileImage(tmp_path / "a.png")] * 8, 32) == RGB).all()
    assert max(counts) <= most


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
