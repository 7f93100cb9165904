"""What a `LightHead` makes of a batch. Each thing is computed when it is first asked for."""

from dataclasses import dataclass
from functools import cached_property, partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxinc.detect import ops
from jaxinc.detect.distillation import top_down_map
from jaxinc.detect.frozen import losses
from jaxinc.detect.frozen.head import BINS, LightHead, locate_cells
from jaxinc.detect.matching import Targets
from jaxinc.detect.rpn import NMS, Proposals
from jaxinc.detect.settings import StepSettings
from jaxinc.detect.views import LOSS_NAMES, Batch


@dataclass(frozen=True)
class HeadOutputs:
    """One head on the backbone's maps of a batch. All boxes are in cells.

    Attributes:
        head: Its layers.
        features: The backbone's maps, [n, h, w, c].
        sizes: [n, 2], each image's width and height in cells.
        settings: Of the proposals in training.
    """

    head: LightHead
    features: Array
    sizes: Array
    settings: StepSettings

    @cached_property
    def cells(self) -> Array:
        """bool [n, h, w]: the cells that are not padding."""
        _, rows, columns, _ = self.features.shape
        return jax.vmap(partial(ops.valid_cells, rows=rows, columns=columns, stride=1))(self.sizes)

    @cached_property
    def activations(self) -> list[Array]:
        """What `LightHead.encode` returns."""
        return self.head.encode(self.features, self.cells)

    @property
    def map(self) -> Array:
        """The head's own map, [n, h, w, width], which both stages read."""
        return self.activations[-1]

    @cached_property
    def rpn(self) -> tuple[Array, Array]:
        """Each cell's logits [n, h × w, columns] and box [n, h × w, 4]."""
        return self.head.read_cells(self.map)

    def propose(self, candidates: int, count: int) -> tuple[Proposals, Array]:
        """Return each image's `count` proposals and their logits, with no gradient."""

        def choose(logits: Array, boxes: Array, cells: Array) -> tuple[Proposals, Array]:
            ranked = jnp.where(cells.ravel(), logits.max(1), -jnp.inf)
            rows, valid = ops.nms(boxes, ranked, NMS, count, candidates=candidates)
            return Proposals(boxes[rows], valid), logits[rows]

        return jax.vmap(choose)(*lax.stop_gradient(self.rpn), self.cells)

    @cached_property
    def proposals(self) -> Proposals:
        """Those of training: `boxes` [n, count, 4] and `valid` [n, count]."""
        return self.propose(self.settings.candidates, self.settings.proposals)[0]

    def top_down(self, targets: Targets, proposals: Proposals | None = None) -> Array:
        """Compute equation 5's attention [n, h, w], by default from the head's own proposals."""
        _, rows, columns = self.cells.shape
        draw = partial(top_down_map, rows=rows, columns=columns, stride=1)
        return jax.vmap(draw)(proposals or self.proposals, targets)

    def crop(self, rois: Array) -> Array:
        """Apply RoIAlign to the head's map: `rois` [n, r, 4] → [n, r, 5, 5, width]."""
        return jax.vmap(partial(ops.roi_align, stride=1, bins=BINS))(self.map, rois)

    def outputs(self, rois: Array) -> tuple[Array, Array]:
        """Compute the logits [n, r, 1 + columns] and refined boxes of `rois` [n, r, 4]."""
        crops = self.crop(rois)
        flat = self.head.read_crops(crops.reshape(-1, *crops.shape[2:]), rois.reshape(-1, 4))
        return flat[0].reshape(*rois.shape[:2], -1), flat[1].reshape(rois.shape)

    def losses(self, batch: Batch) -> dict[str, Array]:
        """Compute `rpn_class`, `rpn_box`, `head_class` and `head_box` on `batch`, each [n]."""
        targets, (n, rows, columns) = batch.targets, self.cells.shape
        first = jax.vmap(losses.cell_loss, (0, 0, None, 0, 0))(
            *self.rpn, locate_cells(rows, columns), self.cells.reshape(n, -1), targets
        )
        regions = jax.vmap(losses.add_jittered)(batch.random(1), self.proposals, targets)
        second = jax.vmap(losses.region_loss)(*self.outputs(regions.boxes), regions, targets)
        return dict(zip(LOSS_NAMES, (*first, *second), strict=True))
