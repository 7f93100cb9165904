"""The second check on a detection: what two heads both claim goes to the class that it resembles.

No head has seen the others' classes, so their scores cannot settle it. One linear discriminant
does, from all heads' means and the mean of their covariances. The functions take NumPy or JAX.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxinc.detect.frozen.gate import measure_distances
from jaxinc.detect.frozen.task import FrozenTask

CLAIM = 0.2  # the score from which a detection is a rival to others
COVER = 0.5  # the share of a box that a rival must cover
TEMPERATURE = 2  # the lead in squared distance for which a score falls by a factor of e
TRUST = 2  # the power of the ratio of two scores by which the surer box is spared


class Claims(NamedTuple):
    """Detections in one image. A column is counted through all heads of all tasks."""

    boxes: Any  # [n, 4], in the image's own pixels
    scores: Any  # [n]
    columns: Any  # int [n]
    descriptors: Any  # [n, d]


class Arbiter(NamedTuple):
    """The discriminant over the columns of all heads.

    Attributes:
        means: Those of all heads' `Statistics`, like `counts`.
        counts: [columns, 4].
        whitening: Of the mean covariance.
        yields: [columns, columns]: 1 where the row's class can lose a region to the column's.
    """

    means: np.ndarray
    counts: np.ndarray
    whitening: np.ndarray
    yields: np.ndarray

    @classmethod
    def from_tasks(cls, tasks: Sequence[FrozenTask]) -> "Arbiter":
        """Join the statistics of `tasks`.

        A class does not yield to one of its name, nor to one that came later in its own task.
        """
        groups = [group for task in tasks for group in task.groups]
        means, counts, covariances, _ = zip(*(group.statistics for group in groups), strict=True)
        covariance = np.mean(np.array(covariances, float), 0)
        pooled = groups[0].statistics._replace(
            means=np.concatenate(means), counts=np.concatenate(counts), covariance=covariance
        )
        owners = [
            (task.name, place, name)
            for task in tasks
            for place, group in enumerate(task.groups)
            for name in task.name_columns(group)
        ]
        owner, order, name = (np.array(column) for column in zip(*owners, strict=True))
        known = pooled.counts.sum(1) > 0
        yields = (owner[:, None] != owner) | (order[:, None] > order)
        yields &= (name[:, None] != name) & known[:, None] & known
        return cls(*pooled[:2], pooled.compute_whitening(), yields.astype(np.float32))

    def settle(self, found: Claims, rivals: Claims, covered: Any) -> Any:
        """Return the scores [n] of `found`. That of a box which no rival wins is unchanged.

        Args:
            found: n detections.
            rivals: Those m of them that score at least `CLAIM`.
            covered: [n, m]: the share of each box that lies within each rival.
        """
        xp, every = covered.__array_namespace__(), np.arange(len(self.yields), dtype=np.int32)
        ours, theirs = ((x.columns[:, None] == every[None]).astype("f") for x in (found, rivals))
        distances = measure_distances(found.descriptors, self.means, self.counts, self.whitening)
        distances = xp.where(self.counts.any(1)[None], distances, 0)
        lead = (distances * ours).sum(1)[:, None] - distances @ theirs.T
        # A rival that is less sure than the box itself needs a clearer lead.
        doubt = xp.maximum(xp.log(found.scores[:, None] / rivals.scores[None]), 0)
        contested = (covered >= COVER) & (ours @ self.yields @ theirs.T > 0)
        losses = xp.where(contested, lead / TEMPERATURE - TRUST * doubt, 0)
        return found.scores * xp.exp(-losses.max(1, initial=0))
