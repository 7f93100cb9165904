"""The detector's parts, against torchvision's recorded answers and against NumPy."""

from collections import Counter
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
import shapes
from hypothesis import given
from hypothesis import settings as search
from hypothesis import strategies as st
from scipy.special import softmax

from jaxinc import UserError, open_dataset
from jaxinc.data.records import BoxedImage
from jaxinc.detect import Settings, canvas, exemplars, head, make_batch, ops, rpn
from jaxinc.detect.matching import IGNORED, Targets, sample
from jaxinc.detect.ops import nms, roi_align
from jaxinc.metrics.precision import overlaps

RECORDED = dict(np.load(Path(__file__).parent / "fixtures/torchvision.npz"))
BOXES, KEY = RECORDED["boxes"], jax.random.key(0)
close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)


def test_iou_and_box_coding_are_torchvisions():
    close(ops.iou(BOXES[:20], BOXES[20:50]), RECORDED["iou"])
    close(ops.encode(BOXES[:20], BOXES[20:40], head.WEIGHTS), RECORDED["encoded"])
    close(ops.decode(RECORDED["deltas"], BOXES[:20], head.WEIGHTS), RECORDED["decoded"])


@pytest.mark.parametrize("grouped", [False, True])
def test_nms_is_torchvisions(grouped):
    scores = np.append(RECORDED["scores"], [-np.inf] * 5)
    groups = np.pad(RECORDED["groups"], (0, 5)) if grouped else None
    run = jax.jit(nms, static_argnums=3)
    for threshold in 0.1, 0.3, 0.7:
        want = RECORDED[f"{'grouped ' * grouped}nms {threshold}"].tolist()
        for count in 30, 700:
            rows, valid = run(np.pad(BOXES, ((0, 5), (0, 0))), scores, threshold, count, groups)
            assert np.asarray(rows)[valid].tolist() == want[:count]


@pytest.mark.parametrize("name", ["wide", "tall"])
def test_roi_align_and_its_gradient_are_torchvisions(name):
    align = jax.jit(partial(roi_align, boxes=BOXES[:12]))
    crops, pull = jax.vjp(align, RECORDED[f"{name} features"][0])
    close(crops, RECORDED[f"{name} crops"])
    close(pull(np.cos(crops))[0], RECORDED[f"{name} gradient"][0])


def test_anchors_lie_on_their_cells_in_the_maps_order():
    anchors = np.reshape(ops.make_anchors(2, 3, (32, 64)), (2, 3, 2, 3, 4))
    close(anchors[1, 2, 0, 1], [40 - 16, 24 - 16, 40 + 16, 24 + 16])
    sides = anchors[0, 0, 1, :, 2:] - anchors[0, 0, 1, :, :2]
    close([sides.prod(1), sides[:, 1] / sides[:, 0]], [[64**2] * 3, [0.5, 1, 2]])
    usable = rpn.usable_anchors(anchors.reshape(-1, 4), np.array([17, 16]), 16)
    assert np.reshape(usable, (2, 3, 6)).sum(2).tolist() == [[6, 6, 0], [0, 0, 0]]
    close(ops.make_anchors(2, 3, (8,), stride=4)[-2], [10 - 4, 6 - 4, 10 + 4, 6 + 4])


def test_sampling_keeps_its_rules():
    draw = jax.jit(partial(sample, count=64, share=0.25, thresholds=(0.3, 0.5)))
    for seed in range(10):
        rng = np.random.default_rng(seed)
        slots, usable = rng.integers(-1, 3, 12), rng.random(600) < 0.1 * (seed + 1)
        targets = Targets(rng.permutation(BOXES)[:12], slots, None)
        rows, matches, positive, valid = jax.device_get(draw(KEY, BOXES, usable, targets))
        ious, covered = overlaps(BOXES, targets.boxes)
        best = (ious * (slots > 0)).max(1)
        ignored = ((ious >= 0.3) | (covered >= 0.5))[:, slots == IGNORED].any(1)
        negatives = usable & (best < 0.3) & ~ignored
        assert positive.sum() == min((usable & (best >= 0.5)).sum(), 16)
        assert valid.sum() == min(positive.sum() + negatives.sum(), 64) == len(set(rows[valid]))
        assert negatives[rows[valid & ~positive]].all() and usable[rows[valid]].all()
        close(ious[rows, matches][positive], best[rows][positive])


@pytest.mark.parametrize(("balance", "chances"), [(False, [0.9, 0.08, 0.02]), (True, [1 / 3] * 3)])
def test_a_balanced_draw_gives_each_class_the_same_chance(balance, chances):
    """Four objects of three classes, with 45, 4 and 1 positives among 70 candidates."""
    places = np.arange(5)[:, None] * 20.0 + np.array([[0, 0, 10, 10]])
    candidates = places.repeat([30, 15, 4, 1, 20], 0)
    targets = Targets(places[:4], np.array([1, 1, 2, 3]), None)
    draw = partial(sample, count=4, share=0.25, thresholds=(0.5, 0.5), balance=balance)
    drawn = jax.jit(jax.vmap(draw, (0, None, None, None)))(
        jax.random.split(KEY, 4000), candidates, np.ones(70, bool), targets
    )
    slots = targets.slots[np.asarray(drawn.matches)[drawn.positive]]
    np.testing.assert_allclose(np.bincount(slots)[1:] / 4000, chances, atol=0.025)


def test_each_of_300_objects_gets_an_anchor_and_an_empty_image_has_finite_gradients():
    anchors, size = ops.make_anchors(20, 15, (24,)), np.array([240, 320])
    small = np.asarray(anchors[1::3]) + np.array([9, 9, -9, -9])
    options = {
        "count": 900,
        "share": 1,
        "thresholds": (0.3, 0.7),
        "allow_low_quality_matches": True,
    }
    crowded = Targets(small, np.ones(300, int), None)
    drawn = jax.jit(partial(sample, **options))(KEY, anchors, np.ones(900, bool), crowded)
    assert set(np.asarray(drawn.matches)[drawn.positive].tolist()) == set(range(300))

    empty = Targets(np.zeros((4, 4)), np.zeros(4, int), None)
    loss, gradients = jax.jit(jax.value_and_grad(lambda *a: sum(rpn.rpn_loss(*a)), (1, 2)))(
        KEY, np.zeros(900), np.ones((900, 4)), anchors, rpn.usable_anchors(anchors, size, 16), empty
    )
    close([loss, gradients[0].sum(), abs(gradients[1]).sum()], [np.log(2), 0.5, 0])


@pytest.mark.parametrize("balance", [False, True])
@pytest.mark.parametrize("slots", [[1, 1, 1, 2], [2, 0, 0, 0], [0, 0, 0, 0]])
def test_the_rpns_loss_weighs_anchors_or_classes_alike(slots, balance):
    """Ten anchors apart, of which the first lie exactly on the objects."""
    rng, slots = np.random.default_rng(0), np.array(slots)
    anchors = np.arange(10)[:, None] * 20.0 + np.array([[0, 0, 10, 10]])
    logits, deltas = rng.normal(size=10), rng.uniform(1, 2, (10, 4))
    classes = np.pad(slots, (0, 6))
    hit = np.log1p(np.exp(-logits)) + (deltas - 1 / 18).sum(1)
    each = np.where(classes, hit, np.log1p(np.exp(logits)))
    means = [each[classes == slot].mean() for slot in np.unique(classes)]
    balanced = 3 / 4 * means[0] + sum(means[1:]) / max(len(means) - 1, 1) / 4
    loss = jax.jit(partial(rpn.rpn_loss, balance=balance))(
        KEY, logits, deltas, anchors, np.ones(10, bool), Targets(anchors[:4], slots, None)
    )
    close(sum(loss), balanced if balance else each.mean())


@pytest.mark.parametrize("unlabelled", [[True, False, False], [True, True, False]])
def test_the_heads_loss_is_cross_entropy_and_smooth_l1(unlabelled):
    rng = np.random.default_rng(0)
    logits, deltas, wanted = (rng.normal(size=shape) for shape in ((3, 3), (3, 3, 4), (3, 4)))
    regions = head.Regions(None, np.array([2, 0, 1]), wanted, np.array([True, True, False]))
    errors, chances = abs(deltas[0, 2] - wanted[0]), softmax(logits, 1)
    box = np.where(errors < 0.5, errors**2, errors - 0.25).sum()
    want = -(np.log(chances[0, 2]) + np.log(chances[1, unlabelled].sum())) / 2, box / 2
    close(jax.jit(head.head_loss)(logits, deltas, regions, np.array(unlabelled), 0.5), want)


def test_canvases_are_few_and_hold_their_images():
    images = np.random.default_rng(0).integers(1, 900, (200, 2)).tolist()
    sizes = np.array([canvas.scale_size(size, 100) for size in images])
    own = [canvas.choose_canvas(size, 100, 14) for size in images]
    groups = canvas.group_by_canvas(canvas.share_canvases(own, 3))
    assert len(groups) == 3 and sorted(sum(groups.values(), [])) == list(range(200))  # noqa: RUF017
    assert all((sizes[rows] <= shape).all() for shape, rows in groups.items())
    assert not np.mod(list(groups), 14).any()


def test_a_batchs_boxes_follow_scaling_and_flips():
    images = open_dataset(shapes.scenes(["red"], 8)).select(None)
    part = make_batch(images, ["blue", "red"], 48, canvas=(64, 48), rng=np.random.default_rng(0))
    assert part.pixels.shape == (8, 48, 64, 3) and not part.pixels[:, :, 48:].any()
    assert 0 < (part.targets.boxes[:, 0, 0] > 20).sum() < 8
    for pixels, corners, slots, unlabelled in zip(part.pixels, *part.targets, strict=True):
        assert slots[:3].tolist() == [2, 2, 0] and unlabelled.tolist() == [True, False, False]
        for x1, y1, x2, y2 in corners[:2].astype(int):
            assert (pixels[y1 + 2 : y2 - 1, x1 + 2 : x2 - 1] == (220, 30, 30)).all()


def test_a_batch_is_plain_by_default_and_refuses_what_does_not_fit():
    pixels, targets = shapes.scenes(["red", "blue"], 4)
    images = open_dataset((pixels, targets)).select(None)
    batch = make_batch(images, ["red"], 96)
    np.testing.assert_array_equal(batch.pixels, pixels)
    for target, boxes, slots in zip(targets, batch.targets.boxes, batch.targets.slots, strict=True):
        red = np.array(target["labels"]) == "red"
        close(boxes[slots == 1], np.array(target["boxes"])[red])
        assert not boxes[slots != 1].any()
    for options, message in ({"canvas": (96, 80)}, "larger canvas"), ({"capacity": 1}, "2 boxes"):
        with pytest.raises(UserError, match=message):
            make_batch(images, ["red", "blue"], 96, **options)
    with pytest.raises(UserError, match="needs an image"):
        make_batch([], ["red"])


def test_exemplars_come_from_the_top_of_each_classs_ranking():
    labels = [["a"] * count for count in range(1, 31)] + [["rare"]]
    targets = [{"boxes": [[0, 0, 1, 1]] * len(names), "labels": names} for names in labels]
    images = open_dataset((np.zeros((31, 4, 4, 3), np.uint8), targets)).select(None)
    for sampling, first in ("hard", 26), ("adaptive", 18), ("random", 0):
        settings, drawn = Settings(memory=5, sampling=sampling, eta=3), set()
        for seed in range(60):
            rows = exemplars.choose(images, settings, np.random.default_rng(seed))
            assert len(set(rows)) == 5 and 30 in rows
            drawn |= set(rows)
        assert drawn == set(range(first, 31))


def showing(labels):
    """An image without pixels, with a box for each of `labels`."""
    flags = np.zeros(len(labels), bool)
    return BoxedImage(None, np.zeros((len(labels), 4)), tuple(labels), flags, flags, flags)


@search(max_examples=60, derandomize=True, database=None, deadline=None)
@given(
    steps=st.lists(st.integers(1, 4), max_size=20),
    new=st.lists(st.integers(1, 5), max_size=40),
    memory=st.integers(0, 24),
    sampling=st.sampled_from(["hard", "adaptive", "random"]),
)
def test_old_exemplars_and_new_images_share_a_class_equally(steps, new, memory, sampling):
    """Though the new images have more boxes, and so head the ranking."""
    images = [showing("a")] * len(steps) + [showing("a" * count) for count in new]
    settings = Settings(memory=memory, sampling=sampling)
    rows = exemplars.choose(images, settings, np.random.default_rng(0), steps)
    assert len(rows) == len(set(rows)) == min(memory, len(images))
    kept = Counter(steps[row] for row in rows if row < len(steps))
    assert kept.total() >= min(len(steps), memory // 2)
    assert len(rows) - kept.total() >= min(len(new), memory // 2)
    for step, offered in Counter(steps).items():  # an earlier step is behind only if it ran out
        assert kept[step] == offered or kept[step] >= max(kept.values(), default=0) - 1


@search(max_examples=60, derandomize=True, database=None, deadline=None)
@given(
    old=st.lists(st.text("abc", max_size=3), max_size=12),
    new=st.lists(st.text("bcd", max_size=3), max_size=12),
    memory=st.integers(0, 12),
)
def test_exemplars_are_distinct_within_the_budget_and_cover_every_class(old, new, memory):
    labels, rng = old + new, np.random.default_rng(0)
    rows = exemplars.choose([*map(showing, labels)], Settings(memory=memory), rng, [1] * len(old))
    assert len(set(rows)) == len(rows) <= memory and all(labels[row] for row in rows)
    if memory >= 4:
        assert set("".join(labels[row] for row in rows)) == set("".join(labels))
