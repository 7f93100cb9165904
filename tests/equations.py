"""Faster R-CNN's losses and the paper's equations for one image, in float64 NumPy.

Nothing is sampled: the tests use so few anchors and proposals that the detector takes them all.
"""

import numpy as np
from scipy.special import log_softmax, logsumexp

STRIDE, SIDE = 16, 24


def iou(first, second):
    low = np.maximum(first[:, None, :2], second[None, :, :2])
    high = np.minimum(first[:, None, 2:], second[None, :, 2:])
    shared = (high - low).clip(0).prod(2)
    a, b = ((boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (first, second))
    return shared / (a[:, None] + b[None] - shared)


def encode(boxes, references):
    sides = references[:, 2:] - references[:, :2]
    shift = (boxes[:, :2] + boxes[:, 2:] - references[:, :2] - references[:, 2:]) / 2
    return np.hstack([shift / sides, np.log((boxes[:, 2:] - boxes[:, :2]) / sides)])


def smooth_l1(errors, knee):
    return np.where(abs(errors) < knee, errors**2 / knee / 2, abs(errors) - knee / 2).sum(-1)


class Answers:
    """What one network makes of one image, cut to the cells that the image covers.

    Args:
        size: The image's width and height.
        features: The backbone's map on the whole canvas.
        rpn: The logit and the deltas of each of the canvas's anchors.
        head: A function from regions to their logits and deltas.
    """

    def __init__(self, size, features, rpn, head):
        self.size, self.head = size, head
        columns, rows = np.ceil(size / STRIDE).astype(int)
        self.map = features[:rows, :columns]
        self.logits = rpn[0].reshape(*features.shape[:2], 3)[:rows, :columns].ravel()
        self.deltas = rpn[1].reshape(*features.shape[:2], 3, 4)[:rows, :columns].reshape(-1, 4)
        self.anchors = np.array(
            [
                STRIDE * (np.tile([x, y], 2) + 0.5) + np.array([-1, -r, 1, r]) * SIDE / r**0.5 / 2
                for y in range(rows)
                for x in range(columns)
                for r in (0.5, 1, 2)
            ]
        )

    def propose(self, count):
        sides = self.anchors[:, 2:] - self.anchors[:, :2]
        centres = self.anchors[:, :2] + sides * (0.5 + self.deltas[:, :2])
        halves = sides * np.exp(self.deltas[:, 2:]) / 2
        boxes = np.hstack([centres - halves, centres + halves]).clip(0, np.tile(self.size, 2))
        kept = np.zeros((0, 4))
        for box in boxes[np.argsort(-self.logits)]:
            if (box[2:] > box[:2]).all() and not (iou(box[None], kept) > 0.7).any():
                kept = np.vstack([kept, box])
        return kept[:count]


def detection_losses(answers, boxes, slots, unlabelled, proposals):
    """Ren et al.'s four terms. A region without a box may be any of the `unlabelled` slots."""
    ious = iou(answers.anchors, boxes)
    positive = (ious.max(1) >= 0.7) | (ious > ious.max(0) - 1e-6).any(1)
    taken = positive | (ious.max(1) < 0.3)
    errors = answers.deltas - encode(boxes[ious.argmax(1)], answers.anchors)
    losses = {
        "rpn_class": np.logaddexp(0, np.where(positive, -1, 1) * answers.logits)[taken].mean(),
        "rpn_box": smooth_l1(errors[positive], 1 / 9).sum() / taken.sum(),
    }

    regions = np.vstack([answers.propose(proposals), boxes])
    logits, deltas = answers.head(regions)
    ious, logs, rows = iou(regions, boxes), log_softmax(logits, 1), np.arange(len(regions))
    positive, wanted = ious.max(1) >= 0.5, slots[ious.argmax(1)]
    errors = deltas[rows, wanted] - encode(boxes[ious.argmax(1)], regions) * [10, 10, 5, 5]
    background = logsumexp(logs[:, unlabelled], 1)
    return losses | {
        "head_class": -np.where(positive, logs[rows, wanted], background).mean(),
        "head_box": smooth_l1(errors[positive], 1 / 9).sum() / len(regions),
    }


def unit(attention):
    return attention / np.linalg.norm(attention)


def equation_4(answers):
    return (answers.map**2).sum(2)


def attended(student, teacher, ours, theirs):
    """Equations 3 and 5."""
    difference = unit(ours)[..., None] * student.map - unit(theirs)[..., None] * teacher.map
    return (difference**2).sum() / 2


def top_down_map(answers, boxes, proposals):
    """For each true box, the mean of the filled proposals with over half of the best IoU."""
    attention, proposed = np.zeros(answers.map.shape[:2]), answers.propose(proposals)
    for ious in iou(boxes, proposed):
        chosen = proposed[ious > ious.max() / 2] / STRIDE
        for y, x in np.ndindex(attention.shape):
            for x1, y1, x2, y2 in chosen:
                across, down = min(x2, x + 1) - max(x1, x), min(y2, y + 1) - max(y1, y)
                attention[y, x] += max(across, 0) * max(down, 0) / len(chosen)
    return attention


def shmelkov(rehearsed, teacher, scored, kept, slots):
    """On the first `slots` outputs, for the regions that the teacher least takes for background."""
    regions = teacher.propose(scored)
    regions = regions[np.argsort(log_softmax(teacher.head(regions)[0], 1)[:, 0])[:kept]]
    pairs = zip(rehearsed.head(regions), teacher.head(regions), strict=True)
    logits, deltas = ((ours - theirs)[:, :slots] for ours, theirs in pairs)
    return logits.var(1).mean() + smooth_l1(deltas[:, 1:], 1).mean()
