"""The same C4 detector from torchvision's Faster R-CNN parts, and AFD on it."""

from collections import OrderedDict
from functools import partial
from typing import Any

import torch
import work
from peer_common import (
    DEVICE,
    autocast,
    fastest,
    momentum,
    normalised,
    resnet,
    sgd,
    trained_parameters,
)
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse
from torchvision import ops
from torchvision.models.detection import anchor_utils, faster_rcnn, image_list, roi_heads, rpn
from work import STRIDE, Job, Work


def _stages(job: Job, arrays: dict[str, Tensor], prefix: str, *names: str) -> Any:
    """Those layers of the ResNet, with the arrays under `prefix`. Only kernels are trained."""
    own = {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
    model = resnet(job.backbone, arrays | own)
    part = nn.Sequential(OrderedDict((name, getattr(model, name)) for name in names)).eval()
    trained = job.kind != "detect" and prefix != "teacher." and "conv1" not in names
    for parameter in part.parameters():
        parameter.requires_grad_(trained and parameter.ndim == 4)
    return fastest(part if trained else fuse(part), job.compiled)


def _backbone(job: Job, arrays: dict[str, Tensor]) -> tuple[Any, Any]:
    frozen = _stages(job, arrays, "", "conv1", "bn1", "relu", "maxpool", "layer1")
    return frozen, _stages(job, arrays, "", "layer2", "layer3")


def _sample(draws: Tensor, count: int, share: float, labels: list[Tensor]) -> tuple[Any, Any]:
    """torchvision's sampler with jaxinc's random numbers, so that the gradients can be compared."""
    positives, negatives = [], []
    for ranks, own in zip(draws, labels, strict=True):
        if len(own) < len(ranks):  # regions, where jaxinc pads the proposals and the true boxes
            ranks = torch.cat([ranks[: len(own) - work.BOXES], ranks[work.PROPOSALS :]])[: len(own)]
        positives.append(_highest(ranks, own >= 1, int(count * share)))
        negatives.append(_highest(ranks, own == 0, count - int(positives[-1].sum())))
    return positives, negatives


def _highest(ranks: Tensor, allowed: Tensor, count: int) -> Tensor:
    rows = torch.where(allowed, ranks, -1).topk(count).indices
    return allowed & torch.zeros_like(allowed).index_fill(0, rows, True)


def iou_with_ties(boxes: Tensor, anchors: Tensor) -> Tensor:
    """Anchors that overlap a box equally but for rounding are all its best, as in jaxinc."""
    ious = ops.box_iou(boxes, anchors)
    best = ious.amax(1, keepdim=True)
    return torch.where(ious >= best - 1e-6, best, ious)


class Head(nn.Module):
    """One task's RPN and second stage."""

    def __init__(self, job: Job, arrays: dict[str, Tensor], prefix: str) -> None:
        super().__init__()
        anchors = anchor_utils.AnchorGenerator((work.ANCHORS,), ((0.5, 1, 2),))
        sides = torch.tensor([(s / r**0.5, s * r**0.5) for s in work.ANCHORS for r in (0.5, 1, 2)])
        anchors.cell_anchors = [(torch.cat([-sides, sides], 1) + STRIDE) / 2]
        features = arrays[f"{prefix}scores.weight"].shape[1]
        first = rpn.RPNHead(features // 2, len(sides))
        last = faster_rcnn.FastRCNNPredictor(features, 1 + work.BOX_CLASSES)
        layers = {
            "rpn.conv": first.conv[0][0],
            "rpn.scores": first.cls_logits,
            "rpn.deltas": first.bbox_pred,
            "scores": last.cls_score,
            "deltas": last.bbox_pred,
        }
        for name, layer in layers.items():
            own = layer.state_dict().items()
            layer.load_state_dict({k: arrays[f"{prefix}{name}.{k}"].view_as(v) for k, v in own})

        counts = (
            dict.fromkeys(("training", "testing"), n) for n in (work.CANDIDATES, work.PROPOSALS)
        )
        first = first.to(memory_format=torch.channels_last)
        self.rpn = rpn.RegionProposalNetwork(anchors, first, 0.7, 0.3, 256, 0.5, *counts, 0.7)
        layer4 = _stages(job, arrays, prefix, "layer4", "avgpool")
        self.second = roi_heads.RoIHeads(
            self._pool, layer4, last, 0.5, 0.5, work.ROIS, 0.25, None, 1e-3, 0.5, 100
        )
        anchor_draws, region_draws = (
            arrays[f"draws.{k}"].to(DEVICE) for k in ("anchors", "regions")
        )
        self.rpn.box_similarity = iou_with_ties
        self.rpn.fg_bg_sampler = partial(_sample, anchor_draws, 256, 0.5)
        self.second.fg_bg_sampler = partial(_sample, region_draws, work.ROIS, 0.25)
        self.to(DEVICE).eval()
        self.trained = trained_parameters(layer4, prefix)
        for name, layer in layers.items():
            self.trained |= trained_parameters(layer, f"{prefix}{name}.")
        self.rpn.training = self.second.training = job.kind != "detect"  # but not BatchNorm

    @staticmethod
    def _pool(maps: dict[str, Tensor], boxes: list[Tensor], _: Any) -> Tensor:
        crops = ops.roi_align(maps["c4"], boxes, 7, 1 / STRIDE, 2, aligned=True)
        return crops.contiguous(memory_format=torch.channels_last)

    def forward(self, x: Tensor, features: Tensor, targets: Any = None) -> tuple[Any, Any, Any]:
        """The proposals, the detections, and the sum of the losses."""
        images, maps = image_list.ImageList(x, [x.shape[2:]] * len(x)), {"c4": features}
        proposals, first = self.rpn(images, maps, targets)
        found, second = self.second(maps, proposals, images.image_sizes, targets)
        return proposals, found, sum((first | second).values())


def top_down_map(proposals: Tensor, boxes: Tensor, rows: int, columns: int) -> Tensor:
    ious = ops.box_iou(proposals, boxes)
    chosen = (ious > ious.amax(0) / 2).float()
    weights = (chosen / chosen.sum(0).clamp(min=1)).sum(1)

    def covered(axis: int, count: int) -> Tensor:
        cells = proposals[:, axis::2, None] / STRIDE - torch.arange(count, device=DEVICE)
        return cells.clamp(0, 1).diff(dim=1)[:, 0]

    return (covered(1, rows).T * weights) @ covered(0, columns)


def afd_loss(student: Tensor, teacher: Tensor, top_down: Tensor) -> Tensor:
    def unit(attention: Tensor) -> Tensor:
        return attention / attention.square().sum((1, 2, 3), keepdim=True).add(1e-12).sqrt()

    ours, theirs = (maps.square().sum(1, keepdim=True) for maps in (student, teacher))
    squares = (unit(ours) * student - unit(theirs) * teacher).square()
    squares = squares + (unit(top_down[:, None]) * (student - teacher)).square()
    return (work.DISTIL / theirs.mean((1, 2, 3)) * squares.sum((1, 2, 3)) / 2).mean()


def train(job: Job, distil: bool = False) -> Work:
    arrays = load_file(job.weights)
    (frozen, shared), head = _backbone(job, arrays), Head(job, arrays, "task0.")
    teacher = _stages(job, arrays, "teacher.", "layer2", "layer3")
    named = trained_parameters(shared) | head.trained
    trained = list(named.values())
    optimiser = sgd(
        [
            {"params": [p for p in trained if p.ndim > 1]},
            {"params": [p for p in trained if p.ndim == 1], "weight_decay": 0},
        ]
    )
    pixels, boxes, labels = map(torch.from_numpy, work.boxed(job))

    def step() -> float:
        x, truth = normalised(pixels), boxes.to(DEVICE)
        targets = [{"boxes": b, "labels": n} for b, n in zip(truth, labels.to(DEVICE), strict=True)]
        with autocast(job.precision):
            with torch.no_grad():
                early = frozen(x)
                taught = teacher(early) if distil else None
            features = shared(early)
            proposals, _, loss = head(x, features, targets)
        if taught is not None:
            pairs = zip(proposals, truth, strict=True)
            maps = torch.stack([top_down_map(*pair, *features.shape[2:]) for pair in pairs])
            loss = loss + afd_loss(features.float(), taught.float(), maps)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(trained, work.CLIP)
        optimiser.step()
        return loss.item()

    return Work(step, lambda: momentum(optimiser, named))


def detect(job: Job) -> Work:
    arrays, pixels = load_file(job.weights), torch.from_numpy(work.boxed(job)[0])
    frozen, shared = _backbone(job, arrays)
    heads = [Head(job, arrays, f"task{index}.") for index in range(job.tasks)]

    @torch.no_grad()
    def step() -> list[list[list[float]]]:
        with autocast(job.precision):
            features = shared(frozen(x := normalised(pixels)))
            found = [head(x, features)[1] for head in heads]
        return [[one["scores"][: work.BEST].tolist() for one in task] for task in found]

    return Work(step)
