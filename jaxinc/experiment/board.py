"""A run's figures for TensorBoard."""

import shutil
from contextlib import ExitStack, closing
from pathlib import Path

from jaxinc.engine.hosts import on_first
from jaxinc.experiment.folder import Results
from jaxinc.metrics.accuracy import summarise
from jaxinc.text import printable

_COUNTS = "unique_seen", "learner_count"  # in the record of a step


class Board:
    @on_first
    def __init__(self, folder: Path, results: Results, held: ExitStack) -> None:
        from tensorboardX import FileWriter

        shutil.rmtree(folder, ignore_errors=True)  # rewritten, so no step appears twice
        self._writer = held.enter_context(closing(FileWriter(str(folder))))
        for step in range(len(results["matrix"])):
            self.chart(results, step)

    @on_first
    def chart(self, results: Results, step: int) -> None:
        from tensorboardX.proto.summary_pb2 import Summary

        matrix = results["matrix"][: step + 1]
        by_class = zip(results["classes"], matrix[-1], strict=True)
        scalars = {f"{results['metric']}/{key}": value for key, value in summarise(matrix).items()}
        scalars |= {f"objects/{key}": results["steps"][step].get(key) for key in _COUNTS}
        scalars |= {f"classes/{name}": score for name, score in by_class}
        # `add_scalar` would replace accents and spaces in a tag, and so merge classes.
        values = [
            Summary.Value(tag=printable(tag), simple_value=value)
            for tag, value in scalars.items()
            if value is not None
        ]
        self._writer.add_summary(Summary(value=values), step + 1)
        self._writer.flush()
