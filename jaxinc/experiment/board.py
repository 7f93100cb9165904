"""A run's figures for TensorBoard."""

import shutil
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from jaxinc.experiment.results import Results
from jaxinc.metrics.accuracy import summarise
from jaxinc.utils.hosts import on_first
from jaxinc.utils.text import printable

_COUNTS = "unique_seen", "learner_count"  # in the record of a step


class Board:
    """Writes the steps in `results` to `folder`, and stays open for more until `held` closes."""

    @on_first
    def __init__(self, folder: Path, results: Results, held: ExitStack) -> None:
        from tensorboardX import FileWriter

        shutil.rmtree(folder, ignore_errors=True)  # rewritten, so no step appears twice
        self._writer = held.enter_context(closing(FileWriter(str(folder))))
        for step in range(len(results["matrix"])):
            self.chart(results, step)

    @on_first
    def chart(self, results: Results, step: int) -> None:
        """Add the scores and the losses of `step`, counted from 0."""
        matrix, record = results["matrix"][: step + 1], results["steps"][step]
        by_class = zip(results["classes"], matrix[-1], strict=True)
        scalars: dict[str, Any] = {}
        scalars |= {f"{results['metric']}/{key}": value for key, value in summarise(matrix).items()}
        scalars |= {f"objects/{key}": record.get(key) for key in _COUNTS}
        scalars |= {f"classes/{name}": score for name, score in by_class}
        scalars |= {f"losses/{term}": loss for term, loss in record["losses"].items()}
        self._add(scalars, step + 1)
        for term, means in record["epoch_losses"].items():
            earlier = sum(len(one["epoch_losses"].get(term, ())) for one in results["steps"][:step])
            for epoch, loss in enumerate(means, earlier + 1):
                self._add({f"epoch_losses/{term}": loss}, epoch)
        self._writer.flush()

    def _add(self, scalars: Mapping[str, Any], step: int) -> None:
        from tensorboardX.proto.summary_pb2 import Summary

        # `add_scalar` would replace accents and spaces in a tag, and so merge classes.
        values = [
            Summary.Value(tag=printable(tag), simple_value=value)
            for tag, value in scalars.items()
            if value is not None
        ]
        self._writer.add_summary(Summary(value=values), step)
