"""The detector's parts, against torchvision's recorded answers and against NumPy."""

from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
import shapes
from scipy.special import softmax

from jaxinc.data.sources import open_dataset
from jaxinc.detect import boxes, canvas, exemplars, head, rpn
from jaxinc.detect.batches import Pool
from jaxinc.detect.matching import IGNORED, Targets, sample
from jaxinc.detect.model import Labelled, Task
from jaxinc.detect.nms import nms
from jaxinc.detect.roi_align import roi_align
from jaxinc.detect.settings import Settings
from jaxinc.metrics.precision import overlaps

RECORDED = dict(np.load(Path(__file__).parent / "fixtures/torchvision.npz"))
BOXES, KEY = RECORDED["boxes"], jax.random.key(0)
close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)


def test_iou_and_box_coding_are_torchvisions():
    close(boxes.iou(BOXES[:20], BOXES[20:50]), RECORDED["iou"])
    close(boxes.encode(BOXES[:20], BOXES[20:40], head.WEIGHTS), RECORDED["encoded"])
    close(boxes.decode(RECORDED["deltas"], BOXES[:20], head.WEIGHTS), RECORDED["decoded"])


@pytest.mark.parametrize("grouped", [False, True])
def test_nms_is_torchvisions(grouped):
    scores = np.append(RECORDED["scores"], [-np.inf] * 5)
    groups = np.pad(RECORDED["groups"], (0, 5)) if grouped else None
    run = jax.jit(nms, static_argnums=3)
    for threshold in 0.1, 0.3, 0.7:
        want = RECORDED[f"{'grouped ' * grouped}nms {threshold}"].tolist()
        for count in 30, 700:
            rows, real = run(np.pad(BOXES, ((0, 5), (0, 0))), scores, threshold, count, groups)
            assert np.asarray(rows)[real].tolist() == want[:count]


@pytest.mark.parametrize("name", ["wide", "tall"])
def test_roi_align_and_its_gradient_are_torchvisions(name):
    align = jax.jit(partial(roi_align, boxes=BOXES[:12]))
    crops, pull = jax.vjp(align, RECORDED[f"{name} features"][0])
    close(crops, RECORDED[f"{name} crops"])
    close(pull(np.cos(crops))[0], RECORDED[f"{name} gradient"][0])


def test_anchors_lie_on_their_cells_in_the_maps_order():
    anchors = np.reshape(boxes.anchors(2, 3, (32, 64)), (2, 3, 2, 3, 4))
    close(anchors[1, 2, 0, 1], [40 - 16, 24 - 16, 40 + 16, 24 + 16])
    sides = anchors[0, 0, 1, :, 2:] - anchors[0, 0, 1, :, :2]
    close([sides.prod(1), sides[:, 1] / sides[:, 0]], [[64**2] * 3, [0.5, 1, 2]])
    usable = np.reshape(rpn.usable_anchors(anchors.reshape(-1, 4), np.array([17, 16])), (2, 3, 6))
    assert usable.sum(2).tolist() == [[6, 6, 0], [0, 0, 0]]


def test_sampling_keeps_its_rules():
    draw = jax.jit(partial(sample, count=64, share=0.25, thresholds=(0.3, 0.5)))
    for seed in range(10):
        rng = np.random.default_rng(seed)
        slots, usable = rng.integers(-1, 3, 12), rng.random(600) < 0.1 * (seed + 1)
        targets = Targets(rng.permutation(BOXES)[:12], slots, None)
        rows, matches, positive, real = jax.device_get(draw(KEY, BOXES, usable, targets))
        ious, covered = overlaps(BOXES, targets.boxes)
        best = (ious * (slots > 0)).max(1)
        doubtful = ((ious >= 0.3) | (covered >= 0.5))[:, slots == IGNORED].any(1)
        negatives = usable & (best < 0.3) & ~doubtful
        assert positive.sum() == min((usable & (best >= 0.5)).sum(), 16)
        assert real.sum() == min(positive.sum() + negatives.sum(), 64) == len(set(rows[real]))
        assert negatives[rows[real & ~positive]].all() and usable[rows[real]].all()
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
    anchors, size = boxes.anchors(20, 15, (24,)), np.array([240, 320])
    small = np.asarray(anchors[1::3]) + np.array([9, 9, -9, -9])
    options = {"count": 900, "share": 1, "thresholds": (0.3, 0.7), "rescue": True}
    crowded = Targets(small, np.ones(300, int), None)
    drawn = jax.jit(partial(sample, **options))(KEY, anchors, np.ones(900, bool), crowded)
    assert set(np.asarray(drawn.matches)[drawn.positive].tolist()) == set(range(300))

    empty = Targets(np.zeros((4, 4)), np.zeros(4, int), None)
    loss, gradients = jax.jit(jax.value_and_grad(rpn.rpn_loss, (1, 2)))(
        KEY, np.zeros(900), np.ones((900, 4)), anchors, rpn.usable_anchors(anchors, size), empty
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
    close(loss, balanced if balance else each.mean())


@pytest.mark.parametrize("unlabelled", [[True, False, False], [True, True, False]])
def test_the_heads_loss_is_cross_entropy_and_smooth_l1(unlabelled):
    rng = np.random.default_rng(0)
    logits, deltas, wanted = (rng.normal(size=shape) for shape in ((3, 3), (3, 3, 4), (3, 4)))
    regions = head.Regions(None, np.array([2, 0, 1]), wanted, np.array([True, True, False]))
    errors, chances = abs(deltas[0, 2] - wanted[0]), softmax(logits, 1)
    box = np.where(errors < 0.5, errors**2, errors - 0.25).sum()
    want = (box - np.log(chances[0, 2]) - np.log(chances[1, unlabelled].sum())) / 2
    close(jax.jit(head.head_loss)(logits, deltas, regions, np.array(unlabelled), 0.5), want)


def test_canvases_are_few_and_hold_their_images():
    sizes = [
        canvas.scaled(tuple(s), 100) for s in np.random.default_rng(0).integers(1, 900, (200, 2))
    ]
    groups = canvas.shared_canvases(sizes, 100, 3)
    assert len(groups) == 3 and sorted(sum(groups.values(), [])) == list(range(200))  # noqa: RUF017
    assert all((np.array(sizes)[rows] <= shape).all() for shape, rows in groups.items())


def test_a_batchs_boxes_follow_scaling_and_flips():
    images = open_dataset(shapes.scenes(["red"], 8)).select(None)
    pool = Pool(Task("t", 48, {}, ("blue", "red")), [Labelled(i, ("red",)) for i in images], 1)
    sharded, _ = pool.loader((64, 48), range(8), 8, True, np.random.default_rng(0))()
    part = jax.tree.map(np.concatenate, sharded)
    assert 0 < (part.targets.boxes[:, 0, 0] > 20).sum() < 8
    for pixels, corners, slots, unlabelled in zip(part.pixels, *part.targets, strict=True):
        assert slots[:3].tolist() == [2, 2, 0] and unlabelled.tolist() == [True, True, False]
        for x1, y1, x2, y2 in corners[:2].astype(int):
            assert (pixels[y1 + 2 : y2 - 1, x1 + 2 : x2 - 1] == (220, 30, 30)).all()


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
