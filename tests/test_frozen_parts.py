"""The parts of the detector on a frozen backbone, each against a formula worked in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.signal
from flax import nnx
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import mahalanobis
from scipy.special import expit, log_softmax, softmax

import jaxinc
from jaxinc.detect import Targets, ops
from jaxinc.detect.frozen import arbitration, gate, losses, moments, tiling
from jaxinc.detect.frozen.head import locate_cells
from jaxinc.detect.frozen.module import FrozenFasterRCNN
from jaxinc.detect.frozen.task import FrozenTask, Group
from jaxinc.detect.rpn import Proposals
from jaxinc.metrics.precision import overlaps
from jaxinc.nn import conv2d
from jaxinc.nn.conv import attend
from jaxinc.nn.vit import VITS, ViTConfig
from jaxinc.train import OptimizerConfig, make_optimizer


def giou(a, b):
    shared = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
    union = np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared
    hull = np.prod(np.maximum(a[2:], b[2:]) - np.minimum(a[:2], b[:2]))
    return shared / union - (hull - union) / hull


def random_boxes(rng, count, extent=8):
    starts = rng.uniform(0, extent - 3, (count, 2))
    return np.hstack([starts, starts + rng.uniform(0.5, 3, (count, 2))]).astype(np.float32)


def test_giou():
    first, second = (random_boxes(np.random.default_rng(seed), 50) for seed in (0, 1))
    expected = list(map(giou, first, second))
    np.testing.assert_allclose(ops.generalized_iou(first, second), expected, atol=1e-5)


@pytest.mark.numerics
def test_the_first_stages_loss_and_its_gradient():
    """A large box, one smaller than a cell, one that is ignored, and padding."""
    rng, centres = np.random.default_rng(0), np.asarray(locate_cells(8, 8))
    truth = np.float32([[0.2, 0.2, 4.8, 3.9], [6.05, 6.05, 6.4, 6.4], [0, 6, 3, 8], [0, 0, 0, 0]])
    targets = Targets(truth, np.int32([2, 1, -1, 0]), None)
    logits = rng.normal(size=(64, 2)).astype(np.float32)
    boxes = np.hstack([centres + sign * rng.uniform(0.3, 3, (64, 2)) for sign in (-1, 1)])

    ious, goals = overlaps(truth[:2], boxes)[0], np.zeros((64, 2))
    inside = np.flatnonzero((centres > truth[0, :2]).all(1) & (centres < truth[0, 2:]).all(1))
    fit = np.sqrt(expit(logits[:, 1])) * (ious[0] + 0.01) ** 4
    taken = list({*inside[np.argsort(-fit[inside])[:10]], 2 * 8 + 2})  # and its centre's cell
    goals[taken, 1] = fit[taken] / fit[taken].max() * max(ious[0, taken].max(), 0.2)
    goals[6 * 8 + 6, 0] = max(ious[1, 6 * 8 + 6], 0.2)
    owners = dict.fromkeys(taken, 0) | {6 * 8 + 6: 1}
    counted = ~((centres[:, 0] < 3) & (centres[:, 1] > 6))

    def expected(logits, boxes):
        entropy = np.logaddexp(0, logits) - goals * logits
        errors = sum(goals[c].sum() * (1 - giou(boxes[c], truth[k])) for c, k in owners.items())
        return np.array([entropy[counted].sum(), 3 * errors]) / max(goals.sum(), 4)

    def compute(logits, boxes):
        own = jax.tree.map(jnp.asarray, targets)
        return jnp.stack(losses.cell_loss(logits, boxes, centres, jnp.ones(64, bool), own))

    np.testing.assert_allclose(jax.jit(compute)(logits, boxes), expected(logits, boxes), rtol=1e-4)
    grads = jax.jit(jax.grad(lambda *x: compute(*x).sum(), (0, 1)))(logits, boxes)
    steps = [1e-6 * rng.normal(size=x.shape) for x in (logits, boxes)]
    after, before = (expected(logits + k * steps[0], boxes + k * steps[1]) for k in (1, 0))
    along = sum((np.asarray(g) * step).sum() for g, step in zip(grads, steps, strict=True))
    assert along == pytest.approx((after - before).sum(), rel=1e-3)


def test_the_second_stages_loss():
    truth = np.float32([[0, 0, 4, 4], [10, 10, 14, 14], [0, 0, 0, 0]])
    # An object, one at an IoU of 0.45, background, one within the ignored box, and padding.
    rois = np.float32([[0, 0, 4, 3], [0, 0, 4, 1.8], [5, 5, 7, 7], [11, 11, 12, 12], [0, 0, 4, 4]])
    logits, refined = np.random.default_rng(0).normal(size=(5, 3)), rois + np.float32(0.3)
    regions = Proposals(rois, np.arange(5) < 4)
    targets = Targets(jnp.asarray(truth), jnp.int32([2, -1, 0]), None)
    entropy = -log_softmax(logits, 1)[[0, 1, 2], [2, 0, 0]].mean()
    error = np.mean([1 - giou(box, truth[0]) for box in refined[:2]])
    found = losses.region_loss(logits, refined, regions, targets)
    np.testing.assert_allclose(found, [2 * entropy, 3 * error], rtol=1e-4)


def test_an_image_without_boxes_has_finite_gradients():
    VITS["tiny-parts"] = ViTConfig(3, 8, 2, patch=8, grid=4)
    module = FrozenFasterRCNN("tiny-parts", {"a": ["x"]}, pretrained=False, rngs=nnx.Rngs(0))
    data = [np.zeros((32, 32, 3), np.uint8)], [{"boxes": [], "labels": []}]
    batch = jaxinc.detect.make_batch(jaxinc.open_dataset(data).select(None), ["x"], 32, stride=8)

    def loss(module):
        return sum(module.outputs(batch.pixels, batch.sizes).losses(batch).values()).sum()

    grads = nnx.to_flat_state(nnx.jit(nnx.grad(loss))(module))
    assert {path[0] for path, _ in grads} == {"heads"}
    assert all(np.isfinite(grad[...]).all() for _, grad in grads)
    assert any(abs(grad[...]).max() > 0 for _, grad in grads)


def test_a_descriptor_is_the_unit_mean_over_the_box():
    features = np.random.default_rng(0).normal(size=(4, 5, 6))
    fine = features.repeat(2, 0).repeat(2, 1)[1:6, 3:8].mean((0, 1))
    for xp in np, jnp:
        (found,) = gate.describe_regions(xp.asarray(features), xp.asarray([[1.5, 0.5, 4, 3]]))
        np.testing.assert_allclose(found, fine / np.linalg.norm(fine), atol=1e-6)


def learn_statistics(lessons, columns=8):
    statistics = gate.Statistics.empty(columns, lessons[0][0].shape[1])
    for points, labels in lessons:
        statistics = statistics.update(points[:, None].astype(np.float32), labels[:, None])
    return statistics


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 12), min_size=1, max_size=8), st.integers(0, 99))
def test_lessons_keep_each_classes_count_mean_and_scatter(sizes, seed):
    rng = np.random.default_rng(seed)
    lessons = [(rng.normal(size=(n, 5)), rng.integers(2, size=n)) for n in sizes]
    means, counts, covariance, _ = learn_statistics(lessons)
    points, labels = map(np.concatenate, zip(*lessons, strict=True))
    for column in 0, 1:
        assert counts[column].sum() == (labels == column).sum()
        np.testing.assert_allclose(
            counts[column] @ means[column], points[labels == column].sum(0), atol=1e-4
        )
    between = np.einsum("cm,cmi,cmj->ij", counts, means, means)
    np.testing.assert_allclose(len(points) * covariance + between, points.T @ points, atol=1e-3)


def test_the_gate_passes_its_classes_unseen_regions_and_stops_others():
    rng, scales = np.random.default_rng(0), np.linspace(0.01, 0.1, 20)
    labels = rng.integers(2, size=1200)
    points = rng.normal(size=(1200, 20)) * scales + np.eye(20)[labels]
    statistics = learn_statistics([(points[:600], labels[:600])])
    inverse = np.linalg.inv(statistics.shrink_covariance())
    centres = [points[:600][labels[:600] == column].mean(0) for column in (0, 1)]
    distances = np.array([[mahalanobis(x, c, inverse) ** 2 for c in centres] for x in points[600:]])
    ratios, own = distances / statistics.radii[:2], (np.arange(600), labels[600:])
    assert 0.98 <= (ratios[own] <= 1).mean() < 1

    factors = np.asarray(gate.Gate(statistics)(jnp.asarray(points[600:]), 1.5))[:, :2]
    expected = np.exp(-gate.STEEPNESS * (ratios - 1.5).clip(0))
    np.testing.assert_allclose(factors, expected, atol=1e-3)
    assert factors[own[0], 1 - own[1]].max() < 0.01


def test_arbitration_lowers_only_a_box_that_a_rival_covers_and_resembles_more():
    rng, centres = np.random.default_rng(0), {"cat": np.eye(4)[0], "dog": np.eye(4)[1]}

    def make_task(name, *classes):
        groups = []
        for slot, label in enumerate(classes, 1):
            lesson = centres[label] + 0.2 * rng.normal(size=(50, 4)), np.zeros(50, int)
            groups.append(Group({}, learn_statistics([lesson], 1), np.int32([slot])))
        return FrozenTask(name, None, {}, classes, groups=tuple(groups))

    def settle(tasks, looks, covered=1.0):
        descriptors = np.float32([centres[looks]] * 2)
        claims = arbitration.Claims(None, np.float32([0.8, 0.8]), np.arange(2), descriptors)
        return arbitration.Arbiter.from_tasks(tasks).settle(
            claims, claims, np.full((2, 2), covered)
        )

    tasks = make_task("a", "cat"), make_task("b", "dog")
    first, second = (task.groups[0].statistics for task in tasks)
    pooled = first._replace(
        counts=first.counts + second.counts, covariance=(first.covariance + second.covariance) / 2
    )
    inverse = np.linalg.inv(pooled.shrink_covariance())
    means = [x.means[0][x.counts[0] > 0][0] for x in (first, second)]
    to_cat, to_dog = (mahalanobis(centres["dog"], mean, inverse) ** 2 for mean in means)
    lowered = 0.8 * np.exp(-(to_cat - to_dog) / arbitration.TEMPERATURE)
    np.testing.assert_allclose(settle(tasks, "dog"), [lowered, 0.8], rtol=1e-3)
    assert (settle(tasks, "dog", covered=0.3) == np.float32(0.8)).all()
    assert (settle([tasks[0], make_task("b", "cat")], "dog") == np.float32(0.8)).all()
    # Within a task, only the later class yields.
    both = [make_task("a", "cat", "dog")]
    assert (settle(both, "dog") == np.float32(0.8)).all()
    assert settle(both, "cat")[1] < 0.3


def test_the_loss_on_old_images_is_the_relative_change_of_a_layers_outputs_on_them():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(30, 6)) @ rng.normal(size=(6, 6))
    inputs -= inputs.mean(0)
    old, new = ({"a.weight": rng.normal(size=(6, 3)), "a.bias": rng.normal(size=3)} for _ in "ab")
    before, after = (inputs @ head["a.weight"] + head["a.bias"] for head in (old, new))
    expected = 5 * np.square(after - before).sum() / np.square(before - old["a.bias"]).sum()
    scaled = moments.scale_moments(old, {"a": inputs.T @ inputs / 30}, weight=5)
    assert moments.drift_loss(new, old, scaled) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("size", "side", "scale"),
    [
        ((640, 480), 100, 336),
        ((640, 480), 15, 504),
        ((4000, 3000), 40, 1344),
        ((4000, 3000), 5, 2016),  # the largest
        ((400, 300), 4, 504),  # at most twice the image's own size
    ],
)
def test_the_scale_follows_the_boxes(size, side, scale):
    image = np.broadcast_to(np.uint8(0), (*size[::-1], 3))
    data = [image], [{"boxes": [[0, 0, side, side]], "labels": ["x"]}]
    assert tiling.choose_scale(jaxinc.open_dataset(data).select(None), 14) == scale


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(1000, 4000), st.integers(1000, 4000), st.integers(200, 2000))
def test_a_grid_keeps_an_images_shape_roughly_and_divides_into_tiles(width, height, scale):
    grid = tiling.choose_grid((width, height), scale, 14)
    assert 0.8 < grid[0] / grid[1] / (width / height) < 1.25
    across, down = map(tiling.count_tiles, grid)
    cells = np.arange(grid[0] * grid[1]).reshape(1, grid[1], grid[0], 1)
    tiles = tiling.split_tiles(cells, down, across)
    assert (tiles[-1] == cells[0, -tiles.shape[1] :, -tiles.shape[2] :]).all()
    assert (tiling.join_tiles(tiles, down, across) == cells).all()


@pytest.mark.parametrize("name", ["vit_tiny_patch32_224", "vit_large_patch14_dinov2"])
def test_any_transformer_gives_three_evenly_spaced_blocks(name):
    module = nnx.eval_shape(lambda: FrozenFasterRCNN(name, pretrained=False, rngs=nnx.Rngs(0)))
    depth, width = VITS[name].depth, VITS[name].width
    assert module.joined == tuple(f"block{depth * k // 3}" for k in (1, 2, 3))
    assert module.feature.channels == 3 * width


@pytest.mark.parametrize("dilation", [2, 4])
def test_a_dilated_convolution(dilation):
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(1, 9, 7, 1)), rng.normal(size=(3, 3, 1, 1))
    spread = np.zeros((2 * dilation + 1,) * 2)
    spread[::dilation, ::dilation] = kernel[..., 0, 0]
    expected = scipy.signal.correlate2d(x[0, ..., 0], spread, "same")
    found = conv2d(jnp.asarray(x), jnp.asarray(kernel), dilation=dilation)
    np.testing.assert_allclose(found[0, ..., 0], expected, atol=1e-4)


def test_attention_over_a_long_sequence():
    q, k, v = np.random.default_rng(0).normal(size=(3, 2, 450, 3, 4)).astype(np.float32)
    expected = np.einsum("nhts,nshd->nthd", softmax(np.einsum("nthd,nshd->nhts", q, k) / 2, -1), v)
    np.testing.assert_allclose(attend(q, k, v), expected, atol=1e-5)


@pytest.mark.numerics
def test_muon_equals_optaxs_on_wide_layers_and_leaves_the_rest_to_adam():
    """The gradients' singular values span four orders of magnitude, as real ones do."""
    rng = np.random.default_rng(0)
    shapes = {"conv.weight": (3, 3, 16, 32), "flat.weight": (8, 40), "narrow.weight": (32, 4)}

    def draw():
        return {
            name: jnp.float32(rng.normal(size=shape) * np.logspace(-4, 0, shape[-1]))
            for name, shape in shapes.items()
        }

    axes = optax.contrib.MuonDimensionNumbers
    hidden = {"conv.weight": axes((0, 1, 2), 3), "flat.weight": axes(0, 1), "narrow.weight": None}
    optimizers = (
        make_optimizer(OptimizerConfig("muon", momentum=0.95, weight_decay=0.1), lr=0.5),
        optax.contrib.muon(
            0.5, weight_decay=0.1, muon_weight_dimension_numbers=hidden, consistent_rms=0.2
        ),
    )
    params = draw()
    states = [optimizer.init(params) for optimizer in optimizers]
    for grads in draw(), draw(), draw():
        results = [
            jax.jit(o.update)(grads, s, params) for o, s in zip(optimizers, states, strict=True)
        ]
        (ours, theirs), states = zip(*results, strict=True)
        for name in shapes:
            assert np.linalg.norm(ours[name] - theirs[name]) < 0.01 * np.linalg.norm(theirs[name])
