from collections import Counter

import pytest
import toy

import jaxinc
from jaxinc import UserError
from jaxinc.classify.methods import METHODS
from jaxinc.data.holdout import hold_out_by_class
from jaxinc.data.records import by_class
from jaxinc.data.streams import Stream
from jaxinc.experiment.presets import load_preset
from jaxinc.metrics.accuracy import summarise
from jaxinc.utils.config import merge, parse_assignments

NAMES = [f"{i:02}" for i in range(100)]


def test_base_then_equal_steps():
    steps = Stream(order="sorted", classes=12, base=5, per_step=3).schedule(NAMES, 0)
    assert steps == [NAMES[:5], NAMES[5:8], NAMES[8:11], NAMES[11:12]]


def test_the_icarl_preset_has_the_published_order():
    steps = Stream.parse(load_preset("cifar100/icarl").settings["stream"]).schedule(NAMES, 5)
    assert list(map(int, steps[0])) == [68, 56, 78, 8, 23, 84, 90, 65, 74, 76]
    assert list(map(len, steps)) == [10] * 10


@pytest.mark.parametrize("seed", range(5))
def test_repeats_are_one_shuffle_that_keeps_the_order_of_first_sight(seed):
    flat = [name for (name,) in Stream(order="sorted", classes=9, repeats=4).schedule(NAMES, seed)]
    assert Counter(flat) == dict.fromkeys(NAMES[:9], 4)
    assert list(dict.fromkeys(flat)) == NAMES[:9] != flat[:9]


def test_the_seed_decides_the_order_and_the_draws():
    stream, pool = Stream(images=30), by_class(toy.examples(["red"], 20))
    assert stream.schedule(NAMES, 1) == stream.schedule(NAMES[::-1], 1) != stream.schedule(NAMES, 2)
    (first, later), (again, _) = (stream.exposures(pool, [["red"]] * 2, 0) for _ in range(2))
    assert first == again != later and len(first) == 30


def test_a_users_order_stays_text(tmp_path):
    names = ["007", "no", "1.10", "é"]
    (tmp_path / "order.txt").write_bytes("\ufeffé \r\n\r\n1.10\r\nno\r\n007".encode())
    for order in tmp_path / "order.txt", "[e\u0301, 1.10, no, 007]":
        stream = Stream.parse(merge(parse_assignments([f"stream.order={order}"]))["stream"])
        assert stream.schedule(names, 0) == [[name] for name in names[::-1]]
    assert Stream.parse({"order": tmp_path / "order.txt"}).schedule(names, 0)[0] == ["é"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"order": ["01", "1"]}, "no class 1"),
        ({"order": ["01", "01"]}, "twice"),
        ({"order": "absent.txt"}, "absent.txt"),
        ({"base": 101}, "stream.base"),
        ({"perstep": 2}, "did you mean per_step"),
        ({"validation": 1}, "validation"),
        ({"images": 10**6 + 1}, "^images=1000001: .* 1000000$"),
        ({"repeats": str(10**30)}, "^repeats=10+: .* 1000000$"),
    ],
)
def test_bad_streams_are_named(values, message):
    with pytest.raises(UserError, match=message):
        Stream.parse(values).schedule(NAMES, 0)


def test_a_million_draws_or_repeats_are_allowed():
    assert Stream.parse({"images": 10**6, "repeats": 10**6}).images == 10**6
    assert Stream.parse({"images": "null"}).images is None


@pytest.mark.parametrize("key", Stream.model_fields)
def test_every_key_has_a_description_that_fits_a_table_cell(key):
    description = Stream.model_fields[key].description
    assert description.endswith(".") and not any(sign in description for sign in ("|", "](", "\n"))


def test_holding_out_leaves_every_class_something_to_train_on():
    examples = toy.examples(["red"], 10) + toy.examples(["blue"], 2) + toy.examples(["green"], 1)
    kept, held = hold_out_by_class(examples, 0.2, 0, "test")
    assert Counter(e.label for e in held) == {"red": 2, "blue": 1}
    assert Counter(kept + held) == Counter(examples)


def preset_settings(name, method):
    preset = load_preset(name)
    values = merge(preset.settings, preset.methods.get(method, {}))
    return Stream.parse(values.pop("stream", {})), METHODS[method].make_settings(values)


@pytest.mark.parametrize("name", [name for name in jaxinc.presets() if "detect" not in name])
def test_every_preset_suits_every_method(name):
    streams = {preset_settings(name, method)[0] for method in METHODS}
    assert len(streams) == 1


@pytest.mark.parametrize(
    ("name", "want"),
    [
        ("cifar100/single", (100, 0.05, 70, True, "crop-flip")),
        ("cifar100/single-scratch", (100, 0.2, 70, False, "crop-flip")),
        ("cifar20/repeated", (1000, 0.002, 5, True, "icarl")),
    ],
)
def test_paper_presets_hold_sections_c_and_d(name, want):
    stream, s = preset_settings(name, "icarl-nd")
    assert (len(stream.schedule(NAMES, 0)), s.lr, s.epochs, s.pretrained, s.augment) == want
    assert (s.momentum, s.weight_decay, s.lr_decay, s.normalize) == (0.9, 1e-5, 5, "mean-image")


@pytest.mark.parametrize(
    ("name", "method", "want"),
    [  # steps, memory, epochs, balanced epochs, batch, decay of the rate
        ("single", "lwf", (200, 600, 20, 14, 100, 5)),
        ("single", "e2eil-d", (200, 600, 20, 14, 200, 10)),
        ("repeated", "icarl-nd", (500, 600, 20, 14, 100, 5)),
        ("single-scratch", "lwf", (200, 600, 20, 14, 100, 5)),
        ("single-scratch", "icarl-d", (200, 600, 10, 14, 100, 5)),
        ("repeated-scratch", "e2eil-nd", (500, 600, 15, 10, 200, 10)),
        ("shapenet", "icarl-nd", (500, 1500, 20, 14, 100, 5)),
        ("unsupervised", "icarl-nd", (500, 600, 10, 14, 100, 5)),
    ],
)
def test_crib_presets_hold_tables_2_and_3(name, method, want):
    stream, s = preset_settings(f"crib/{name}", method)
    steps = len(stream.schedule([str(number) for number in range(300)], 0))
    assert (steps, s.memory, s.epochs, s.balance_epochs, s.batch_size, s.lr_decay) == want
    assert (s.lr, s.balance_lr, s.pretrained) == (0.01, 0.001, "scratch" not in name)
    assert stream.unsupervised == (name == "unsupervised")


def test_summaries_of_a_matrix():
    matrix = [[1.0, None, None, None], [0.5, 0.7, None, None], [0.4, 0.9, 0.8, None]]
    want = {"last": 0.7, "average": (1 + 0.6 + 0.7) / 3, "forgetting": (0.6 - 0.2) / 2}
    assert summarise(matrix) == pytest.approx(want | {"backward_transfer": (-0.6 + 0.2) / 2})
    undefined = {"forgetting": None, "backward_transfer": None}
    assert summarise(matrix[:1]) == {"last": 1, "average": 1} | undefined
    assert summarise([]) == {"last": None, "average": None} | undefined


def test_backward_transfer_starts_from_the_first_score_and_forgetting_from_the_best():
    summary = summarise([[0.0, None, None], [0.9, 0.6, None], [0.5, 0.4, 1.0]])
    assert summary["backward_transfer"] == pytest.approx((0.5 - 0.2) / 2)
    assert summary["forgetting"] == pytest.approx((0.4 + 0.2) / 2)
