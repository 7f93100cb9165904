"""Exports under onnxruntime, and the scripts in examples/."""

import contextlib
import io
import json
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime

import jaxinc

EXAMPLES = Path(__file__).parents[1] / "examples"


def exported(model, folder, **options):
    jaxinc.export(model, path := folder / "model.onnx", **options)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    facts = session.get_modelmeta().custom_metadata_map
    return session, {key: json.loads(text) for key, text in facts.items()}


def assert_same_boxes(model, images, folder, **options):
    """A detector's export finds what `predict` does. Returns the number of boxes."""
    session, facts = exported(model, folder, **options)
    rows = jaxinc.predict(model, images, **options)
    for image, row in zip(images, rows, strict=True):
        boxes, scores, labels, tasks = session.run(None, {"image": image})
        names = [
            (facts["tasks"][t], facts["classes"][c]) for t, c in zip(tasks, labels, strict=True)
        ]
        assert sorted(names) == sorted((one.task, one.label) for one in row.detections)
        assert (np.diff(scores) <= 0).all()
        for one in row.detections:  # scores that all but tie may swap places
            close = (abs(boxes - one.box).max(1) < 0.5) & (abs(scores - one.score) < 0.005)
            assert (one.task, one.label) in [names[index] for index in np.flatnonzero(close)]
    return sum(len(row.detections) for row in rows)


def example(name, *arguments):
    """The lines that it prints."""
    script, printed = EXAMPLES / f"{name}.py", io.StringIO()
    command = mock.patch.object(sys, "argv", [str(script), *map(str, arguments)])
    with command, contextlib.redirect_stdout(printed):
        runpy.run_path(str(script), run_name="__main__")
    return printed.getvalue().splitlines()
