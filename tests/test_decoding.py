"""Deep and transparent images keep their content, in the same way wherever a model reads them."""

import shutil
import struct
import zlib
from dataclasses import replace
from pathlib import Path

import deployed
import detectors
import numpy as np
import PIL.Image
import pytest
import shapes
import toy

import jaxinc
from jaxinc import UserError
from jaxinc.data.decoding import Decoding
from jaxinc.data.images import FileImage
from jaxinc.data.screening import screen
from jaxinc.detect.settings import Settings
from jaxinc.nn.vit import VITS, ViTConfig

VITS["tiny-detector"] = ViTConfig(3, 12, 2, patch=8, grid=4)
LABELS = ["lying", "standing"] * 6


def bars(seed=0):
    """[12, 32, 32] from 0 to 1: a bright bar on a dark ground, with a little noise."""
    rng = np.random.default_rng(seed)
    images = rng.uniform(0, 0.1, (len(LABELS), 32, 32))
    for image, label in zip(images, LABELS, strict=True):
        top = rng.integers(11, 14)
        (image if label == "lying" else image.T)[top : top + 8, 2:30] += 0.9
    return images


def thermal(images, low=7480):
    return np.uint16(low + 85 * images)


def with_bad_pixels(images):
    values = thermal(images)
    values[:, 0, 0], values[:, 5, 5], values[:, -2:] = 65535, 30000, 0
    return values


def with_gaps(images):
    values = np.float32(20 + 3 * images)
    values[:, 0, 0] = np.nan
    return values


def cut_out(images, level):
    alpha = np.uint8(255 * (images > 0.5))
    return np.stack([np.full_like(alpha, level)] * 3 + [alpha], -1)


KINDS = {  # a suffix, and the values to save
    "12-bit": ("png", lambda x: np.uint16(4095 * x)),
    "10-bit": ("pgm", lambda x: np.uint16(1023 * x)),
    "thermal": ("png", thermal),
    "big-endian": ("tif", lambda x: thermal(x).astype(">u2")),
    "bad pixels": ("png", with_bad_pixels),
    "drifting": ("png", lambda x: thermal(x, 5000 + 900 * np.arange(12)[:, None, None])),
    "signed": ("tif", lambda x: np.int32(-900 + 300 * x)),
    "degrees": ("tif", with_gaps),
    "faint floats": ("tif", lambda x: np.float32(0.5 + x / 1000)),
    "white": ("png", lambda x: cut_out(x, 255)),
    "nearly white": ("webp", lambda x: cut_out(x, 250)),
    "grey and alpha": ("png", lambda x: cut_out(x, 255)[..., 2:]),
    "white and black": ("png", lambda x: np.concatenate([cut_out(x[:6], 255), cut_out(x[6:], 0)])),
}


def save(root, kind, seed=0):
    suffix, convert = KINDS[kind]
    for number, (image, label) in enumerate(zip(convert(bars(seed)), LABELS, strict=True)):
        shapes.write(Path(root, label, f"{seed}-{number:02}.{suffix}"), image)
    return root


def screened(data):
    records = jaxinc.open_dataset(data).select(None)
    return (screening := screen(records, Decoding())).decoding, screening.apply(records)


@pytest.mark.parametrize("kind", KINDS)
def test_the_bars_stay_visible(tmp_path, kind):
    _, examples = screened(save(tmp_path, kind))
    for example in examples:
        want = bars()[int(Path(example.image.name).stem[-2:])][1:-2].ravel()
        got = example.image.pixels(32)[1:-2, :, 0].ravel()
        assert abs(np.corrcoef(got, want)[0, 1]) > 0.95 and np.ptp(got) > 100


@pytest.mark.parametrize(
    ("images", "want"),
    [
        (np.uint8(255 * bars()), {}),
        (bars(), {}),
        (np.uint16(4095 * bars()), {"pixel_range": (0, 4095)}),
        (np.uint16(65535 * bars()), {"pixel_range": (0, 65535)}),
        (cut_out(bars(), 30), {"background": "white"}),
        (cut_out(bars(), 255), {"background": "grey"}),
        (cut_out(bars() + 1, 255) - np.uint8(bars() > 0.5)[..., None] * np.uint8([9, 9, 9, 0]), {}),
    ],
    ids=range(7),
)
def test_only_what_the_images_need_is_decided(images, want):
    assert screened((images, LABELS))[0] == Decoding(**want)


def test_classes_that_differ_only_in_level_share_one_range():
    rng = np.random.default_rng(0)
    images = [np.uint16(rng.normal(7000 + k % 2 * 2000, 3, (32, 32))) for k in range(12)]
    cold, warm, *_ = (example.image.pixels(8).mean() for example in screened((images, LABELS))[1])
    assert cold < 40 and warm > 215


def test_small_objects_are_not_taken_for_hot_pixels():
    def frames(levels, brighter):
        images = np.random.default_rng(0).normal(levels, 3, (12, 128, 128))
        images[:, 40:47, 60:67] += brighter
        return np.uint16(images), LABELS

    for example in screened(frames(5000 + 3000 * np.arange(12)[:, None, None], 40))[1]:
        pixels = example.image.pixels(128)
        assert pixels[40:47, 60:67].mean() - pixels.mean() > 100
    stars = jaxinc.open_dataset(frames(1000, 50000)).select(None)
    screen(stars, Decoding(pixel_range=(0, 65535)))


def write_png(path, values, colour_type):
    """Pillow writes no 16-bit colour. Each row is stored as its difference from the one above."""

    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    rows = values.astype(">u2").reshape(len(values), -1).view(np.uint8)
    rows = np.insert(np.diff(rows, axis=0, prepend=np.zeros_like(rows[:1])), 0, 2, axis=1)
    header = struct.pack(">IIBBBBB", values.shape[1], len(values), 16, colour_type, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND"
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))


def write_tiff(path, values, compressed):
    content = values.astype("<u2").tobytes()
    content = zlib.compress(content) if compressed else content
    tags = {256: values.shape[1], 257: len(values), 258: 16, 259: 8 if compressed else 1, 262: 2}
    tags |= {273: 8, 277: 3, 278: len(values), 279: len(content)}
    rows = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    start = b"II*\0" + struct.pack("<I", 8 + len(content))
    path.write_bytes(start + content + struct.pack("<H", len(tags)) + rows + bytes(4))


@pytest.mark.parametrize("form", ["RGB", "RGBA", "LA", "TIFF", "compressed TIFF"])
def test_colour_keeps_all_its_bits(tmp_path, form):
    want = np.random.default_rng(0).integers(256, size=(6, 8, 1 if form == "LA" else 3))
    values, path = 7400 + want, tmp_path / "a"
    if form.endswith("A"):
        values = np.dstack([values, np.full((6, 8), 65535)])
    if "TIFF" in form:
        write_tiff(path, values, form != "TIFF")
    else:
        write_png(path, values, {"RGB": 2, "LA": 4, "RGBA": 6}[form])
    image = FileImage(path).with_decoding(Decoding(pixel_range=(7400, 7655)))
    assert (image.resized(8, 6) == want).all() and 7400 <= image.contrast.extent.low < 7430


def test_a_large_image_converts_as_a_small_one_does(tmp_path, monkeypatch):
    save(tmp_path / "a", "thermal"), save(tmp_path / "a", "white", seed=1)
    _, examples = screened(tmp_path / "a")
    whole = [example.image.pixels(32) for example in examples]
    monkeypatch.setattr("jaxinc.data.decoding._STRIP_PIXELS", 32 * 5)
    np.testing.assert_array_equal([example.image.pixels(32) for example in examples], whole)


@pytest.mark.parametrize("kind", ["thermal", "drifting", "white"])
def test_learn_predict_eval_and_the_export_agree(cli, kind):
    cli("learn", "m", save("train", kind), *toy.arguments())
    assert jaxinc.evaluate("m", save("test", kind, seed=1)).accuracy == 1
    files = sorted(map(str, Path("test").rglob("*.png")))
    lines = cli("predict", "m", *files, "--draw", "drawn").splitlines()
    assert [line.split("\t")[1] for line in lines] == sorted(LABELS)
    assert np.ptp(np.asarray(PIL.Image.open("drawn/1-01.jpg"))[24, 4:28]) > 100
    cli("export", "m", "--out", "m.onnx")
    assert deployed.example("deploy", "m.onnx", *files) == lines
    features = jaxinc.embed("m", files)
    for opened in list(map(PIL.Image.open, files)), [np.array(PIL.Image.open(f)) for f in files]:
        np.testing.assert_array_equal(jaxinc.embed("m", opened), features)


@pytest.mark.parametrize("method", ["ridge", "icarl-nd"])
def test_a_range_gives_the_model_of_the_same_pictures_in_8_bits(cli, method):
    plain, settings = np.uint8(255 * bars()), toy.settings(method)
    deep = 7000 + 2 * plain.astype(np.uint16)
    jaxinc.learn("plain", (plain, LABELS), method=method, settings=settings)
    settings["pixel_range"] = [7000, 7510]
    jaxinc.learn("deep", (deep, LABELS), method=method, settings=settings)
    toy.assert_same(jaxinc.load("plain"), jaxinc.load("deep"))
    assert jaxinc.learn("deep", (deep, LABELS)).known == 12


def test_images_in_memory_that_would_be_flat_are_not_taken_for_copies(cli):
    white = list(map(PIL.Image.fromarray, cut_out(bars()[:2], 255)))
    for name, images in ("a", thermal(bars()[:2])), ("b", white):
        assert jaxinc.learn(name, (images, LABELS[:2]), settings=toy.settings()).images == 2
        assert jaxinc.evaluate(name, (images, LABELS[:2])).trained_on == 2


def test_the_first_such_images_decide_and_the_model_keeps_that(cli, caplog):
    jaxinc.learn("m", toy.arrays(["red"]), settings=toy.settings())
    assert "decoding" not in jaxinc.inspect("m")
    jaxinc.learn("m", save("first", "thermal"))
    low, high = (chosen := jaxinc.inspect("m")["decoding"])["pixel_range"]
    assert 7460 < low <= 7480 and 7565 <= high < 7585
    jaxinc.learn("m", (thermal(bars(1), 7540), LABELS))
    assert jaxinc.inspect("m")["decoding"] == chosen and "cuts off" in caplog.text

    before, warmer = toy.contents("m"), (thermal(bars(2), 9000), LABELS)
    for call in jaxinc.learn, jaxinc.evaluate:
        with pytest.raises(UserError, match=r"flat colour.*12 images.*pixel_range=per-image"):
            call("m", warmer)
    for text, message in ("[0,4095]", "has learned with"), ("[9,1]", "LOW"), ("x", "LOW"):
        assert message in cli("learn", "m", "first", f"pixel_range={text}", code=2)
    assert toy.contents("m") == before
    jaxinc.predict("m", list(warmer[0]))
    assert "flat colour" in caplog.text
    jaxinc.undo("m", steps=2)
    assert "decoding" not in jaxinc.inspect("m")


def test_data_that_stays_flat_is_refused(cli, preset):
    masks = np.uint8(bars() > 0.5)
    with pytest.raises(UserError, match="same flat colour"):
        jaxinc.learn("m", (masks, LABELS), settings=toy.settings())
    with pytest.raises(UserError, match="same flat colour"):
        jaxinc.run(preset, (masks, LABELS), "run")
    error = cli("learn", "m", save("data", "white"), *toy.arguments(background="white"), code=2)
    assert "background=grey" in error and not Path("m").exists()
    speck = np.zeros((2, 300, 300), np.uint8)
    speck[1, 9, 9] = 255
    screened((speck, LABELS[:2]))


def test_a_run_scores_and_stores_its_decoding(cli, preset):
    save("data/train", "thermal"), save("data/test", "thermal", seed=1)
    results = jaxinc.run(preset, "data", "run", method="ridge")
    assert results["last"] == 1 == jaxinc.evaluate("run/model", "data").accuracy
    assert results["decoding"] == jaxinc.inspect("run/model")["decoding"]
    assert jaxinc.run(preset, "data", "run", method="ridge") == results


def test_a_model_of_format_1_keeps_the_full_range_and_white(cli):
    shutil.unpack_archive(Path(__file__).parent / "fixtures/format-1.zip", ".")
    deep = np.uint16(4095 * bars())
    jaxinc.learn("ridge", (deep, LABELS))
    assert jaxinc.inspect("ridge")["decoding"] == {"pixel_range": [0, 65535], "background": "white"}
    same = [np.uint8(np.rint(deep[0] / 257)), np.full((32, 32), 255, np.uint8)]
    features = jaxinc.embed("ridge", [deep[0], cut_out(bars(), 255)[0]])
    np.testing.assert_array_equal(features, jaxinc.embed("ridge", same))


FROZEN = {"backbone": "tiny-detector", "pretrained": False, "scale": 64, "epochs": 1}


@pytest.mark.slow
@pytest.mark.parametrize("settings", [shapes.settings(memory=2), FROZEN], ids=["afd", "frozen-vit"])
def test_a_detectors_later_task_decides_for_all(cli, monkeypatch, settings):
    detectors.skip_training(monkeypatch)
    jaxinc.learn("plain", shapes.scenes(detectors.WARM, 4), task="warm", settings=settings)
    shutil.copytree("plain", "deep")
    images, targets = shapes.scenes(detectors.COOL, 4, seed=1)
    deep = [16 * image.astype(np.uint16) + image // 17 for image in images]
    jaxinc.learn("plain", (images, targets), task="cool")
    jaxinc.learn("deep", (deep, targets), task="cool")
    assert jaxinc.inspect("deep")["decoding"] == {"pixel_range": [0, 4095]}
    toy.assert_same(jaxinc.load("plain"), jaxinc.load("deep"))
    found = jaxinc.predict("deep", deep, min_score=0)
    assert found == jaxinc.predict("plain", images, min_score=0)
    assert jaxinc.evaluate("deep", (deep, targets)) == jaxinc.evaluate("plain", (images, targets))
    np.testing.assert_array_equal(jaxinc.embed("deep", deep), jaxinc.embed("plain", images))


@pytest.mark.slow
@pytest.mark.parametrize("settings", [shapes.settings(), FROZEN], ids=["afd", "frozen-vit"])
def test_a_detectors_run_and_export_use_its_range(cli, monkeypatch, settings):
    detectors.skip_training(monkeypatch)
    images, targets = shapes.scenes(detectors.WARM, 12)
    for number, (image, target) in enumerate(zip(images, targets, strict=True)):
        shapes.write(f"data/{number}.png", 7000 + image[..., 0].astype(np.uint16))
        shapes.write(f"data/{number}.xml", shapes.voc_xml(target))
    Path("data/0.png").write_bytes(Path("data/0.png").read_bytes()[:200])
    shapes.write("preset.yaml", settings)
    method = "frozen-vit" if settings is FROZEN else "afd"
    low, high = jaxinc.run("preset.yaml", "data", "run", method=method)["decoding"]["pixel_range"]
    assert 7080 < low <= 7100 and 7220 <= high < 7240
    cli("export", "run/model", "--out", "m.onnx", "--min-score", 0)
    ours = cli("predict", "run/model", "data/1.png", "--min-score", 0).splitlines()
    assert ours[0] in deployed.example("deploy", "m.onnx", "data/1.png")


def test_merged_detectors_must_agree_where_they_have_decided(cli):
    data = detectors.task_data("a", ["red"], Settings(**shapes.settings()), [(64, 64)])
    plain = detectors.untrained(data)

    def variant(name, **decided):
        return replace(plain.rename("a", name), decoding=Decoding(**decided))

    deep, clear = variant("b", pixel_range=(0, 4095)), variant("c", background="grey")
    jaxinc.merge([plain, deep, clear], "m")
    assert jaxinc.load("m").decoding == Decoding(pixel_range=(0, 4095), background="grey")
    with pytest.raises(UserError, match=r"pixel_range=\[0, 4095\] and .* pixel_range=per-image"):
        jaxinc.merge([plain, deep, variant("d", pixel_range="per-image")], "other")
